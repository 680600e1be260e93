"""Lists and arrays that an iteration makes for itself, as a kernel's local arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from liftgpu.errors import Unsupported
from liftgpu.ir.builder import Builder, constant
from liftgpu.ir.kernel import Array
from liftgpu.ir.model import Label, Op, Value, integer
from liftgpu.ir.operators import IN_PLACE
from liftgpu.ir.types import NUMBERS, Type
from liftgpu.passes import shapes
from liftgpu.passes.functions import ALLOCATORS
from liftgpu.passes.inputs import Inputs
from liftgpu.passes.objects import Objects
from liftgpu.passes.scalars import Raises
from liftgpu.passes.shapes import List, Number, Object, Shape, Static, Tuple, describe

_EMPTY = List(None, None, (), integer(0))


def allocates(callee: Object) -> bool:
    return isinstance(callee.shape, Static) and callee.shape.value in ALLOCATORS


class Scratch:
    """`items` has the shape of each list's items by its origin, and grows as stores are met."""

    def __init__(
        self, builder: Builder, objects: Objects, inputs: Inputs, items: dict[Op, Shape]
    ) -> None:
        self._builder = builder
        self._objects = objects
        self._inputs = inputs
        self._items = items

    def array(
        self, op: Op, callee: Object, arguments: Sequence[Object], keywords: tuple[str, ...]
    ) -> Object:
        assert isinstance(callee.shape, Static)
        name = describe(callee.shape)
        if len(arguments) - len(keywords) not in (1, 2) or not {"dtype"}.issuperset(keywords):
            raise Unsupported(f"{name} with these arguments")
        size, *given = arguments
        dtype = given[0].shape if given else Static(float)
        if len(given) > 1 or not isinstance(dtype, Static) or dtype.value not in NUMBERS:
            raise Unsupported(f"{name} with a dtype that is not a class of numbers")
        assert isinstance(dtype.value, type)
        parts = self._objects.items(size) if isinstance(size.shape, Tuple) else [size]
        if any(Number(bool) in shapes.options(x.shape) for x in parts):
            raise Raises
        lengths = [self._objects.index(x, "a length that is") for x in parts]
        for length in lengths:
            self._builder.check(self._builder.apply("le", integer(0), length))
        array = self._allocate(op, NUMBERS[dtype.value], lengths)
        self._inputs.elements[array] = (
            array.type.dtype.type if dtype.value in (bool, int, float, complex) else dtype.value
        )
        value = constant(ALLOCATORS[callee.shape.value], array.type)
        self._each(lengths, lambda *indices: self._builder.store(array, indices, value))
        return Object(shapes.View(array))

    def display(self, op: Op, items: Sequence[Object]) -> Object:
        if not items:
            return Object(_EMPTY)
        made = self._list(op, [item.shape for item in items], integer(len(items)))
        for k, item in enumerate(items):
            self._store(made, integer(k), item)
        return Object(made)

    def extended(self, op: Op, start: Object, items: Object) -> Object:
        if start.shape != _EMPTY:
            raise Unsupported("a starred item in a list")
        return self.display(op, self._objects.items(items))

    def repeated(self, op: Op, a: Object, b: Object) -> Object:
        source, times = (a.shape, b) if isinstance(a.shape, List) else (b.shape, a)
        assert isinstance(source, List)
        if op.attribute == IN_PLACE or not source.item:
            raise Unsupported("arithmetic on a list")
        if not {Number(int)}.issuperset(shapes.options(times.shape)) and source is b.shape:
            raise Unsupported("a NumPy number times a list")
        builder, count = self._builder, self._objects.index(times, "a list repeated by")
        builder.check(builder.apply("le", integer(0), count))
        builder.check(builder.apply("can_mul", source.length, count))
        made = self._list(op, [source.item], builder.apply("mul", source.length, count))

        def copy(turn: Value, k: Value) -> None:
            index = builder.apply("add", builder.apply("mul", turn, source.length), k)
            self._store(made, index, self._load(source, k))

        self._each([count, source.length], copy)
        return Object(made)

    def get_item(self, value: Object, subscript: Object) -> Object:
        assert isinstance(value.shape, List)
        return self._load(value.shape, self._objects.position(subscript, value.shape.length))

    def set_item(self, item: Object, value: Object, subscript: Object) -> None:
        assert isinstance(value.shape, List)
        self._store(value.shape, self._objects.position(subscript, value.shape.length), item)

    def _allocate(self, op: Op, type: Type, lengths: Sequence[Value]) -> Array:
        order = tuple(range(len(lengths)))
        array = Array(op.result.name or "list", type, tuple(lengths), order, dense=True, local=True)
        self._builder.emit("allocate", lengths, attribute=array)
        return array

    def _list(self, op: Op, first: Sequence[Shape], length: Value) -> List:
        item = self._grown(op, first)
        arrays = tuple(self._allocate(op, type, [length]) for type in shapes.slots(item))
        return List(op, item, arrays, length)

    def _grown(self, origin: Op, stored: Sequence[Shape]) -> Shape:
        for shape in (option for x in stored for option in shapes.options(x)):
            if not isinstance(shape, Number):
                raise Unsupported(f"a list that holds {describe(shape)}")
        known = [self._items[origin]] if origin in self._items else []
        item = self._items[origin] = shapes.join([*known, *stored])
        return item

    def _load(self, source: List, index: Value) -> Object:
        assert source.item
        return Object(source.item, tuple(self._builder.load(x, [index]) for x in source.arrays))

    def _store(self, target: List, index: Value, item: Object) -> None:
        assert isinstance(target.origin, Op)
        assert target.item
        if self._grown(target.origin, [item.shape]) == target.item:  # or else another walk follows
            leaves = shapes.filled(shapes.widen(item, target.item), target.item)
            for array, leaf in zip(target.arrays, leaves, strict=True):
                self._builder.store(array, [index], leaf)

    def _each(self, lengths: Sequence[Value], fill: Callable[..., None], *indices: Value) -> None:
        if len(indices) == len(lengths):
            fill(*indices)
            return
        label, index = Label(), Value(Type.I64, "k")

        def body() -> None:
            self._each(lengths, fill, *indices, index)
            self._builder.emit("jump", attribute=label)

        span = (integer(0), lengths[len(indices)], integer(1))
        self._builder.emit("for", span, (), label, [self._builder.block(body, [index])])
