"""What Python's operations do to objects: arithmetic, subscripts, attributes and calls."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from liftgpu.errors import Unsupported
from liftgpu.ir.builder import Builder
from liftgpu.ir.model import FALSE, TRUE, Const, Value, integer
from liftgpu.ir.types import NUMBERS, Type
from liftgpu.passes import shapes
from liftgpu.passes.arithmetic import operate
from liftgpu.passes.functions import RULES
from liftgpu.passes.inputs import Inputs, read_attribute
from liftgpu.passes.library import ATTRIBUTES, METHODS
from liftgpu.passes.scalars import Num, Raises, Scalars
from liftgpu.passes.shapes import NOTHING, Number, Object, Range, Static, Tuple, View, describe


def _bool(value: Value) -> Object:
    return shapes.number(bool, value)


def _int(value: Value) -> Object:
    return shapes.number(int, value)


def as_number(value: Object, what: str) -> Num:
    match value.shape:
        case Number(kind):
            return Num(kind, value.leaves[0])
        case Static(int(large)) if 0 <= large <= Type.U64.high:
            return Num(int, Const(large, Type.U64))
    raise Unsupported(f"{what} {describe(value.shape)}")


class Objects:
    """Operands may be choices of numbers, but of nothing else: the caller branches on those."""

    def __init__(self, builder: Builder, inputs: Inputs, exact: bool) -> None:
        self._builder = builder
        self._inputs = inputs
        self._scalars = Scalars(builder, exact)

    def numeric(self, lower: Callable[..., Num], what: str, *operands: Object) -> Object:
        """Lower an operation for each combination of classes, and choose among the results.

        No branch is made. Combinations that need the same primitives share them, so `float` or
        `np.float64` costs nothing where the two behave alike.
        """
        combinations = list(itertools.product(*map(shapes.cases, operands)))
        results = []
        for combination in combinations:
            flags = (flag for flag, _ in combination)
            when = functools.reduce(partial(self._builder.apply, "and"), flags, TRUE)
            scalars = Scalars(self._builder, self._scalars.exact, when)
            try:
                result = lower(scalars, *(as_number(x, what) for _, x in combination))
            except Raises:
                scalars.require(FALSE)
            else:
                results.append((when, shapes.number(*result)))
        if not results:
            raise Raises
        return shapes.choose(self._builder, results)

    def _converted(self, convert: Callable[[Scalars, Num], Value], what: str, x: Object) -> Value:
        def lower(scalars: Scalars, number: Num) -> Num:
            value = convert(scalars, number)
            return Num(value.type.dtype.type, value)

        return self.numeric(lower, what, x).leaves[0]

    def cast(self, value: Object, kind: type) -> Object:
        """As NumPy converts an operand."""
        return self.numeric(lambda s, x: Num(kind, s.operand(x, kind)), "arithmetic on", value)

    def operator(self, name: str, *operands: Object) -> Object:
        texts = [x.shape.value for x in operands if isinstance(x.shape, Static)]
        if name in ("eq", "ne") and len(texts) == 2:
            return shapes.literal((texts[0] == texts[1]) == (name == "eq"))
        if name not in ("eq", "ne") and None in texts:  # perhaps on a path that `is` rules out
            raise Raises
        return self.numeric(lambda s, *xs: operate(s, name, *xs), "arithmetic on", *operands)

    def truth(self, value: Object) -> Value:
        match value.shape:
            case Static(known):
                return TRUE if known else FALSE
            case Tuple(items):
                return TRUE if items else FALSE
        return self._converted(Scalars.truth, "the truth of", value)

    def negation(self, value: Object) -> Object:
        return _bool(self._builder.apply("not", self.truth(value)))

    def identical(self, a: Object, b: Object) -> Object:
        if Static(None) not in (a.shape, b.shape):
            raise Unsupported("`is` with anything but None")
        return shapes.literal(a.shape == b.shape)

    def contains(self, item: Object, items: Object) -> Object:
        if not isinstance(items.shape, Tuple):
            raise Unsupported(f"`in` with {describe(items.shape)}")
        found: Value = FALSE
        for other in self.items(items):
            # `in` tests identity first, which decides for a NaN and which a kernel cannot see.
            if not any(isinstance(x.shape, Static) for x in (item, other)):
                either = (self.truth(self.operator("eq", x, x)) for x in (item, other))
                self._builder.check(self._builder.apply("or", *either))
            found = self._builder.apply("or", found, self.truth(self.operator("eq", item, other)))
        return _bool(found)

    def items(self, value: Object) -> list[Object]:
        """The items of a tuple."""
        if not isinstance(value.shape, Tuple):
            raise Unsupported(f"unpacking {describe(value.shape)}")
        return shapes.unpack(value.shape.items, value.leaves)

    def attribute(self, value: Object, name: str) -> Object:
        if all(isinstance(option, Number) for option in shapes.options(value.shape)):
            if name in ATTRIBUTES:
                return self.numeric(RULES[ATTRIBUTES[name]].lower, name, value)
            if name in METHODS:
                return Object(shapes.Method(METHODS[name], value.shape), value.leaves)
        match value.shape, name:
            case shapes.Module(source), _:
                found = self._inputs.get(read_attribute, source, name, name)
                if found.shape != NOTHING:
                    return found
            case View(array, depth), "shape":
                return shapes.pack([_int(length) for length in array.shape[depth:]])
            case View(array, depth), "ndim":
                return shapes.literal(len(array.shape) - depth)
            case View(array, depth), "size":
                multiply = partial(self._builder.apply, "mul")
                return _int(functools.reduce(multiply, array.shape[depth:], integer(1)))
        raise Unsupported(f"the attribute `{name}` of {describe(value.shape)}")

    # Subscripts

    def get_item(self, value: Object, subscript: Object) -> Object:
        if isinstance(value.shape, Tuple):
            return self._tuple_item(self.items(value), subscript)
        view, indices = self._indexed(value, subscript)
        if view.depth < len(view.array.shape):
            return Object(view, indices)
        return shapes.number(
            self._inputs.elements[view.array], self._builder.load(view.array, indices)
        )

    def set_item(self, item: Object, value: Object, subscript: Object) -> None:
        view, indices = self._indexed(value, subscript)
        if view.depth < len(view.array.shape):
            raise Unsupported(f"an assignment to {describe(view)}")
        if view.array in self._inputs.read_only:
            raise Raises
        kind = self._inputs.elements[view.array]
        stored = self._converted(lambda s, x: s.stored(x, kind), "a store of", item)
        self._builder.store(view.array, indices, stored)

    def _indexed(self, value: Object, subscript: Object) -> tuple[View, tuple[Value, ...]]:
        if not isinstance(view := value.shape, View):
            raise Unsupported(f"a subscript of {describe(view)}")
        parts = self.items(subscript) if isinstance(subscript.shape, Tuple) else [subscript]
        if any(Number(kind) in shapes.options(x.shape) for x in parts for kind in _BOOLS):
            raise Unsupported("a bool as a subscript")
        indices = list(map(self.index, parts))
        lengths = view.array.shape[view.depth :]
        if len(indices) > len(lengths):
            raise Raises
        wrapped = tuple(map(self._wrapped, indices, lengths))
        return View(view.array, view.depth + len(indices)), value.leaves + wrapped

    def _wrapped(self, index: Value, length: Value) -> Value:
        apply = self._builder.apply
        self._builder.check(apply("lt", index, length))
        self._builder.check(apply("le", apply("neg", length), index))
        return apply("wrap", index, length)

    def index(self, value: Object, what: str = "a subscript that is") -> Value:
        return self._converted(Scalars.index, what, value)

    def position(self, subscript: Object, length: Value) -> Value:
        """In a tuple or a list."""
        index = self.index(subscript)
        if isinstance(length, Const):
            known = index.value if isinstance(index, Const) else 0
            if not -length.value <= known < length.value:
                raise Raises
        return self._wrapped(index, length)

    def _tuple_item(self, items: list[Object], subscript: Object) -> Object:
        index = self.position(subscript, integer(len(items)))
        if isinstance(index, Const):
            chosen: Object = items[index.value]
            return chosen
        tests = (self._builder.apply("eq", index, integer(k)) for k in range(len(items)))
        return shapes.choose(self._builder, list(zip(tests, items, strict=True)))

    # Calls

    def call(self, function: Any, arguments: Sequence[Object]) -> Object:
        """A call to a known function, with positional arguments."""
        name = getattr(function, "__name__", "a method")
        what, count = f"`{name}` of", len(arguments)
        if function is len and count == 1:
            return self._length(arguments[0])
        if function is range and 1 <= count <= 3:
            return self._range([self.index(x, what) for x in arguments])
        if function is divmod and count == 2:
            return shapes.pack([self.operator(name, *arguments) for name in ("floordiv", "mod")])
        if function in (min, max) and count:
            return self.extreme("lt" if function is min else "gt", arguments, what)
        if function is float and count == 1 and isinstance(text := arguments[0].shape, Static):
            return shapes.literal(_parsed(text.value))
        if function in RULES and count in RULES[function].arities:
            return self.numeric(RULES[function].lower, what, *arguments)
        raise Unsupported(f"`{name}` with {count} arguments")

    def _length(self, value: Object) -> Object:
        match value.shape:
            case View(array, depth) if depth < len(array.shape):
                return _int(array.shape[depth])
            case Tuple(items):
                return shapes.literal(len(items))
            case shapes.List(length=length):
                return _int(length)
        raise Unsupported(f"`len` of {describe(value.shape)}")

    def _range(self, values: list[Value]) -> Object:
        start, stop, step = [integer(0), *values, integer(1)][len(values) > 1 :][:3]
        self._builder.check(self._scalars.apply("ne", step, 0))
        if step not in (integer(1), integer(-1)):  # the index may step past `stop`
            self._builder.check(self._builder.apply("can_add", stop, step))
        return Object(Range(), (start, stop, step))

    def extreme(self, beats: str, arguments: Sequence[Object], what: str) -> Object:
        if len(arguments) == 1 and not isinstance(arguments[0].shape, Tuple):
            raise Unsupported(f"{what} {describe(arguments[0].shape)}")
        items = self.items(arguments[0]) if len(arguments) == 1 else arguments
        if not items:
            raise Raises
        best = items[0]
        for item in items[1:]:
            wins = self.truth(self.operator(beats, item, best))
            best = shapes.choose(self._builder, [(wins, item), (TRUE, best)])
        return best


_BOOLS = [kind for kind, type in NUMBERS.items() if type is Type.BOOL]


def _parsed(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        raise Raises from None
