"""Python's operators, subscripts and tests, for operands of every shape."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from functools import partial

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import FALSE, TRUE, Const, Value
from liftgpu.packing import classes
from liftgpu.packing.columns import ITEMS, By, Slot
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import (
    AbstractValue,
    Number,
    Packed,
    Records,
    Static,
    Tuple,
    describe,
)
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.specialiser import NONE, Specialiser, static
from liftgpu.specialise.library import (
    attributes,
    emission,
    iteration,
    lists,
    packed,
    records,
    sequence_functions,
    sequence_recipes,
    sequences,
    short_lists,
)
from liftgpu.specialise.library.ndarrays import (
    array_reductions,  # noqa: F401 (which registers lowerings)
    arrays,
    assignment,
    contractions,  # noqa: F401
    differences,  # noqa: F401
    elementwise,
    indexing,
    joining,  # noqa: F401
    reshaping,  # noqa: F401
    updates,  # noqa: F401
    views,
)
from liftgpu.specialise.library.ndarrays.views import Layout

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_SPELLINGS = {"div": "truediv", "shl": "lshift", "shr": "rshift"}
_NOT_IMPLEMENTED = Static(NotImplemented)


def _bool(value: Value) -> AbstractValue:
    return abstract.number(bool, value)


def _is_sequence(value: AbstractValue) -> bool:
    kind = abstract.class_of(value.shape)
    return kind is list or bool(kind and issubclass(kind, tuple))


def operate(
    ctx: Specialiser, name: str, operands: Sequence[AbstractValue], in_place: bool = False
) -> AbstractValue:
    if all(abstract.is_number(x.shape) for x in operands):
        if name == "matmul":
            raise Raises
        return ctx.objects.operator(name, *operands)
    if found := _overloaded(ctx, name, operands, in_place):
        return found
    if in_place and name == "add" and abstract.class_of(operands[0].shape) is list:
        if not arrays.is_array(operands[1]):  # which would have its say first
            sequence_functions.extend(ctx, *operands)
            return operands[0]
    elif any(map(arrays.is_array, operands)):
        return elementwise.operate(ctx, name, operands, in_place)
    elif any(map(_is_sequence, operands)) and len(operands) == 2:
        return _on_sequences(ctx, name, operands[0], operands[1], in_place)
    if name in ("eq", "ne") and (equal := _equal(ctx, *operands)):
        return _bool(equal if name == "eq" else ctx.builder.apply("not", equal))
    return ctx.objects.operator(name, *operands)


def _overloaded(
    ctx: Specialiser, name: str, operands: Sequence[AbstractValue], in_place: bool
) -> AbstractValue | None:
    """Apply an operator that a class written in Python overloads."""
    a, *others = operands
    spelt = _SPELLINGS.get(name, name)
    ways = [(a, f"__i{spelt}__", others)] * in_place + [(a, f"__{spelt}__", others)]
    for b in others:
        kinds = abstract.class_of(a.shape), abstract.class_of(b.shape)
        reflected = f"__{_MIRRORED[name]}__" if name in _MIRRORED else f"__r{spelt}__"
        if attributes.special(ctx, b, reflected):
            numpy = arrays.is_array(a) or any(_is_numpy(x) for x in abstract.options(a.shape))
            derived = (
                kinds[0] and kinds[1] and kinds[0] != kinds[1] and issubclass(kinds[1], kinds[0])
            )
            if numpy or derived:  # for which other rules apply
                raise Unsupported(f"`{reflected}` of {describe(b.shape)} here")
            ways.append((b, reflected, [a]))
    for owner, method, arguments in ways:
        if function := attributes.special(ctx, owner, method):
            result = ctx.call(function, *arguments)
            if result.shape != _NOT_IMPLEMENTED:
                if _NOT_IMPLEMENTED in abstract.options(result.shape):
                    raise Unsupported(f"`{method}`, which is implemented on some paths only")
                return result
    if name == "ne" and any(attributes.special(ctx, x, "__eq__") for x in operands):
        return ctx.operate("not", operate(ctx, "eq", operands))
    return None


def _is_numpy(shape: abstract.AbstractType) -> bool:
    return isinstance(shape, Number) and issubclass(shape.kind, np.generic)


def _equal(ctx: Specialiser, a: AbstractValue, b: AbstractValue) -> Value | None:
    """Compare values that are not numbers, arrays or sequences."""
    for x, y in ((a, b), (b, a)):
        if isinstance(x.shape, Packed) and x.shape.kind is str and isinstance(y.shape, Static):
            return packed.equals(ctx, x, y.shape.value) if type(y.shape.value) is str else FALSE
        if abstract.is_number(x.shape) and y == NONE:
            return FALSE
    kinds = [abstract.class_of(x.shape) for x in (a, b)]
    if all(
        kind and classes.member(kind, "__eq__") is classes.member(object, "__eq__")
        for kind in kinds
    ):
        return identical(ctx, a, b)
    return None


def _on_sequences(
    ctx: Specialiser, name: str, a: AbstractValue, b: AbstractValue, in_place: bool
) -> AbstractValue:
    kinds = [
        list if abstract.class_of(x.shape) is list else tuple for x in (a, b) if _is_sequence(x)
    ]
    alike = len(kinds) == 2 and kinds[0] is kinds[1]
    if name == "add" and alike:
        return lists.joined(ctx, [a, b], kinds[0])
    if name == "mul" and len(kinds) == 1 and not (in_place and kinds[0] is list):
        sequence, times = (a, b) if _is_sequence(a) else (b, a)
        if times is b or abstract.options(a.shape) == (Number(int),):
            return lists.repeated(ctx, sequence, times)
    if name in _MIRRORED and alike and isinstance(a.shape, Tuple) and isinstance(b.shape, Tuple):
        first, second = abstract.parts(a), abstract.parts(b)
        result = ctx.truth(
            ctx.objects.operator(name, *(abstract.literal(len(x)) for x in (first, second)))
        )
        for x, y in reversed(list(zip(first, second, strict=False))):
            same = _matches(ctx, x, y)
            decided = (
                (FALSE if name == "eq" else TRUE)
                if name in ("eq", "ne")
                else ctx.truth(ctx.operate(name, x, y))
            )
            result = ctx.builder.apply("select", same, result, decided)
        return _bool(result)
    if name in ("eq", "ne") and NONE in (a, b):
        return abstract.literal(name == "ne")
    raise Unsupported(f"arithmetic on {describe((a if _is_sequence(a) else b).shape)}")


def _matches(ctx: Specialiser, a: AbstractValue, b: AbstractValue) -> Value:
    """Compare as containers do. Identity decides for a NaN, and a kernel cannot see that."""
    if abstract.is_number(a.shape) and abstract.is_number(b.shape):
        ctx.builder.check(
            ctx.builder.apply("or", *(ctx.truth(ctx.operate("eq", x, x)) for x in (a, b)))
        )
    equal = ctx.truth(ctx.operate("eq", a, b))
    if isinstance(a.shape, Packed) and isinstance(b.shape, Packed):
        return ctx.builder.apply("or", identical(ctx, a, b), equal)
    return equal


def identical(ctx: Specialiser, a: AbstractValue, b: AbstractValue) -> Value:
    if isinstance(a.shape, Packed) and isinstance(b.shape, Packed):
        return ctx.builder.apply("eq", packed.identity(ctx, a), packed.identity(ctx, b))
    unique = [
        x for x in (a.shape, b.shape) if isinstance(x, Static) and type(x.value) not in (str, int)
    ]
    if len(unique) == 2 or NONE in (a, b):
        return TRUE if a.shape == b.shape else FALSE
    if unique and len({None, abstract.class_of(a.shape), abstract.class_of(b.shape)}) == 3:
        return FALSE
    for x, y in ((a, b), (b, a)):
        if x.shape == Number(bool) and isinstance(x.leaves[0], Const):
            flags = (
                ctx.builder.apply("and", on, ctx.truth(ctx.operate("eq", x, z)))
                for on, z in abstract.cases(y)
                if z.shape == Number(bool)
            )
            return functools.reduce(partial(ctx.builder.apply, "or"), flags, FALSE)
    raise Unsupported(f"`is` with {describe(a.shape)} and {describe(b.shape)}")


def truth(ctx: Specialiser, value: AbstractValue) -> Value:
    if method := attributes.special(ctx, value, "__bool__"):
        if (result := ctx.call(method)).shape != Number(bool):
            raise Unsupported("a `__bool__` that may return no bool")
        return result.leaves[0]
    if (
        _is_sequence(value)
        or isinstance(value.shape, abstract.Bytes | abstract.Range)
        or attributes.special(ctx, value, "__len__")
    ):
        return ctx.objects.truth(ctx.apply(len, value))
    kind = abstract.class_of(value.shape)
    if isinstance(value.shape, abstract.Helper | abstract.Closure | abstract.Method):
        return TRUE
    return TRUE if kind and classes.is_written_in_python(kind) else ctx.objects.truth(value)


def contains(ctx: Specialiser, item: AbstractValue, items: AbstractValue) -> AbstractValue:
    if method := attributes.special(ctx, items, "__contains__"):
        return _bool(ctx.truth(ctx.call(method, item)))
    if isinstance(items.shape, Tuple) and items.shape.names is None:
        found = (_matches(ctx, item, other) for other in abstract.parts(items))
        return _bool(functools.reduce(partial(ctx.builder.apply, "or"), found, FALSE))
    if abstract.class_of(items.shape) is dict:
        cases = abstract.cases(sequence_functions.look_up(ctx, items, item))
        flags = (flag for flag, x in cases if x.shape != abstract.NOTHING)
        return _bool(functools.reduce(partial(ctx.builder.apply, "or"), flags, FALSE))
    if arrays.is_array(items) and arrays.is_scalar(item):
        return _bool(ctx.truth(ctx.apply(np.any, ctx.operate("eq", items, item))))
    if not (_is_sequence(items) or isinstance(items.shape, abstract.Range | abstract.Generator)):
        raise Unsupported(f"`in` with {describe(items.shape)}")
    return ctx.apply(sequence_recipes.contains, items, item)


def _subscripts(
    ctx: Specialiser, value: AbstractValue, subscript: AbstractValue
) -> list[AbstractValue]:
    """A tuple whose length is not known is taken to have an index for each axis."""
    kind = abstract.class_of((subscript := short_lists.all_as_now(ctx, subscript)).shape)
    if kind and issubclass(kind, tuple) and not isinstance(subscript.shape, Tuple):
        view = abstract.parts(value)[0] if isinstance(value.shape, Records) else value
        subscript = abstract.pack(iteration.unpack(ctx, subscript, len(arrays.extents(view))))
    return views.subscripts(subscript)


def _is_advanced(parts: Sequence[AbstractValue]) -> bool:
    return any(arrays.is_array(x) or _is_sequence(x) for x in parts)


def _field_name(ctx: Specialiser, value: AbstractValue, subscript: AbstractValue) -> str | None:
    if isinstance(subscript.shape, Static) and type(name := subscript.shape.value) is str:
        return name
    if not arrays.extents(abstract.parts(value)[0]):
        if not isinstance(index := ctx.objects.index(subscript), Const):
            raise Unsupported("a field that is chosen as the loop runs")
        if not -len(names := records.names(ctx, value)) <= index.value < len(names):
            raise Raises
        return str(names[index.value])
    return None


def _records(ctx: Specialiser, value: AbstractValue, subscript: AbstractValue) -> AbstractValue:
    layout = Layout.of(abstract.parts(value)[0])
    return records.at(value, views.select(ctx, layout, _subscripts(ctx, value, subscript))[0])


def get_item(ctx: Specialiser, value: AbstractValue, subscript: AbstractValue) -> AbstractValue:
    if arrays.is_array(value):
        parts = _subscripts(ctx, value, subscript)
        if _is_advanced(parts):
            return indexing.get_item(ctx, value, parts)
        return assignment.get_item(ctx, value, parts)
    if isinstance(value.shape, Records):
        name = _field_name(ctx, value, subscript)
        return _records(ctx, value, subscript) if name is None else records.field(ctx, value, name)
    if value.shape == Static(np.s_):
        return subscript
    if method := attributes.special(ctx, value, "__getitem__"):
        return ctx.call(method, subscript)
    if abstract.class_of(value.shape) is dict:
        return ctx.bound(sequence_functions.look_up(ctx, value, subscript))
    if isinstance(value.shape, abstract.Stream):
        raise Unsupported(f"a subscript of {describe(value.shape)}")
    return lists.get_item(ctx, value, subscript)


def set_item(
    ctx: Specialiser, item: AbstractValue, value: AbstractValue, subscript: AbstractValue
) -> None:
    if arrays.is_array(value):
        parts = _subscripts(ctx, value, subscript)
        if _is_advanced(parts):
            indexing.set_item(ctx, item, value, parts)
        else:
            assignment.set_item(ctx, item, value, parts)
    elif isinstance(value.shape, Records):
        name = _field_name(ctx, value, subscript)
        _assign_fields(
            ctx,
            _records(ctx, value, subscript) if name is None else records.place(ctx, value, name),
            item,
        )
    elif method := attributes.special(ctx, value, "__setitem__"):
        ctx.call(method, subscript, item)
    elif isinstance(subscript.shape, abstract.Slice) and abstract.class_of(value.shape) is list:
        ends = views.cut(ctx, subscript, sequences.run(ctx, ctx.consult(value)).extent)
        ctx.apply(sequence_recipes.assign_slice, value, *map(abstract.whole_number, ends), item)
    elif not isinstance(value.shape, Packed):
        lists.set_item(ctx, item, value, subscript)
    elif value.shape.kind is list:
        index = ctx.objects.position(subscript, packed.length(ctx, value))
        is_known = isinstance(index, Const) and packed.count_of_objects(ctx, value)
        slot = Slot(By.INDEX, static(abstract.whole_number(index))) if is_known else ITEMS
        emission.assign(ctx, value, slot, abstract.whole_number(index), item)
    elif value.shape.kind is dict:
        if not all(
            isinstance(x, _HASHABLE) or abstract.is_tuple(x)
            for x in abstract.within(subscript.shape)
        ):
            raise Unsupported(f"{describe(subscript.shape)} as a key")
        slot = sequence_functions.key_slot(subscript) or Slot(By.KEY)
        emission.assign(ctx, value, slot, subscript, item)
    else:
        raise Unsupported(f"an assignment to an item of {describe(value.shape)}")


_HASHABLE = (Number, Static, abstract.Choice)


def _assign_fields(ctx: Specialiser, target: AbstractValue, item: AbstractValue) -> None:
    if isinstance(target.shape, abstract.View):
        assignment.assign(ctx, Layout.of(target), item)
        return
    if not isinstance(target.shape, Records) or arrays.extents(abstract.parts(target)[0]):
        raise Unsupported(f"an assignment to {describe(target.shape)}")
    names = records.names(ctx, target)
    if not (abstract.is_tuple(item.shape) or isinstance(item.shape, Records)):
        raise Unsupported(f"{describe(item.shape)} as a record")
    for name, part in zip(names, iteration.unpack(ctx, item, len(names)), strict=True):
        _assign_fields(ctx, records.place(ctx, target, name), part)
