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
from liftgpu.specialise.core import shapes
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.shapes import Number, Object, Packed, Records, Static, Tuple, describe
from liftgpu.specialise.core.walk import NONE, Walk
from liftgpu.specialise.library import (
    array_functions,
    arrays,
    attributes,
    emission,
    iteration,
    lists,
    packed,
    records,
    sequence_functions,
    sequence_recipes,
    sequences,
    views,
)
from liftgpu.specialise.library.views import Layout

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_SPELLINGS = {"div": "truediv", "shl": "lshift", "shr": "rshift"}
_NOT_IMPLEMENTED = Static(NotImplemented)


def _bool(value: Value) -> Object:
    return shapes.number(bool, value)


def _is_sequence(value: Object) -> bool:
    kind = shapes.class_of(value.shape)
    return kind is list or bool(kind and issubclass(kind, tuple))


def operate(m: Walk, name: str, operands: Sequence[Object], in_place: bool = False) -> Object:
    if all(shapes.is_number(x.shape) for x in operands):
        if name == "matmul":
            raise Raises
        return m.objects.operator(name, *operands)
    if found := _overloaded(m, name, operands, in_place):
        return found
    if in_place and name == "add" and shapes.class_of(operands[0].shape) is list:
        if not arrays.is_array(operands[1]):  # which would have its say first
            sequence_functions.extend(m, *operands)
            return operands[0]
    elif any(map(arrays.is_array, operands)):
        return arrays.operate(m, name, operands, in_place)
    elif any(map(_is_sequence, operands)) and len(operands) == 2:
        return _on_sequences(m, name, operands[0], operands[1], in_place)
    if name in ("eq", "ne") and (equal := _equal(m, *operands)):
        return _bool(equal if name == "eq" else m.builder.apply("not", equal))
    return m.objects.operator(name, *operands)


def _overloaded(m: Walk, name: str, operands: Sequence[Object], in_place: bool) -> Object | None:
    """By a class that is written in Python."""
    a, *others = operands
    spelt = _SPELLINGS.get(name, name)
    ways = [(a, f"__i{spelt}__", others)] * in_place + [(a, f"__{spelt}__", others)]
    for b in others:
        kinds = shapes.class_of(a.shape), shapes.class_of(b.shape)
        reflected = f"__{_MIRRORED[name]}__" if name in _MIRRORED else f"__r{spelt}__"
        if attributes.special(m, b, reflected):
            numpy = arrays.is_array(a) or any(_is_numpy(x) for x in shapes.options(a.shape))
            derived = (
                kinds[0] and kinds[1] and kinds[0] != kinds[1] and issubclass(kinds[1], kinds[0])
            )
            if numpy or derived:  # for which other rules apply
                raise Unsupported(f"`{reflected}` of {describe(b.shape)} here")
            ways.append((b, reflected, [a]))
    for owner, method, arguments in ways:
        if function := attributes.special(m, owner, method):
            result = m.call(function, *arguments)
            if result.shape != _NOT_IMPLEMENTED:
                if _NOT_IMPLEMENTED in shapes.options(result.shape):
                    raise Unsupported(f"`{method}`, which is implemented on some paths only")
                return result
    if name == "ne" and any(attributes.special(m, x, "__eq__") for x in operands):
        return m.operate("not", operate(m, "eq", operands))
    return None


def _is_numpy(shape: shapes.Shape) -> bool:
    return isinstance(shape, Number) and issubclass(shape.kind, np.generic)


def _equal(m: Walk, a: Object, b: Object) -> Value | None:
    """For what is no number, array or sequence."""
    for x, y in ((a, b), (b, a)):
        if isinstance(x.shape, Packed) and x.shape.kind is str and isinstance(y.shape, Static):
            return packed.equals(m, x, y.shape.value) if type(y.shape.value) is str else FALSE
        if shapes.is_number(x.shape) and y == NONE:
            return FALSE
    kinds = [shapes.class_of(x.shape) for x in (a, b)]
    if all(
        kind and classes.member(kind, "__eq__") is classes.member(object, "__eq__")
        for kind in kinds
    ):
        return identical(m, a, b)
    return None


def _on_sequences(m: Walk, name: str, a: Object, b: Object, in_place: bool) -> Object:
    kinds = [list if shapes.class_of(x.shape) is list else tuple for x in (a, b) if _is_sequence(x)]
    alike = len(kinds) == 2 and kinds[0] is kinds[1]
    if name == "add" and alike:
        return lists.joined(m, [a, b], kinds[0])
    if name == "mul" and len(kinds) == 1 and not (in_place and kinds[0] is list):
        sequence, times = (a, b) if _is_sequence(a) else (b, a)
        if times is b or shapes.options(a.shape) == (Number(int),):
            return lists.repeated(m, sequence, times)
    if name in _MIRRORED and alike and isinstance(a.shape, Tuple) and isinstance(b.shape, Tuple):
        first, second = shapes.parts(a), shapes.parts(b)
        result = m.truth(
            m.objects.operator(name, *(shapes.literal(len(x)) for x in (first, second)))
        )
        for x, y in reversed(list(zip(first, second, strict=False))):
            same = _matches(m, x, y)
            decided = (
                (FALSE if name == "eq" else TRUE)
                if name in ("eq", "ne")
                else m.truth(m.operate(name, x, y))
            )
            result = m.builder.apply("select", same, result, decided)
        return _bool(result)
    if name in ("eq", "ne") and NONE in (a, b):
        return shapes.literal(name == "ne")
    raise Unsupported(f"arithmetic on {describe((a if _is_sequence(a) else b).shape)}")


def _matches(m: Walk, a: Object, b: Object) -> Value:
    """As containers compare items. Identity decides for a NaN, and a kernel cannot see that."""
    if shapes.is_number(a.shape) and shapes.is_number(b.shape):
        m.builder.check(m.builder.apply("or", *(m.truth(m.operate("eq", x, x)) for x in (a, b))))
    equal = m.truth(m.operate("eq", a, b))
    if isinstance(a.shape, Packed) and isinstance(b.shape, Packed):
        return m.builder.apply("or", identical(m, a, b), equal)
    return equal


def identical(m: Walk, a: Object, b: Object) -> Value:
    if isinstance(a.shape, Packed) and isinstance(b.shape, Packed):
        return m.builder.apply("eq", packed.identity(m, a), packed.identity(m, b))
    unique = [
        x for x in (a.shape, b.shape) if isinstance(x, Static) and type(x.value) not in (str, int)
    ]
    if len(unique) == 2 or NONE in (a, b):
        return TRUE if a.shape == b.shape else FALSE
    if unique and len({None, shapes.class_of(a.shape), shapes.class_of(b.shape)}) == 3:
        return FALSE
    for x, y in ((a, b), (b, a)):
        if x.shape == Number(bool) and isinstance(x.leaves[0], Const):
            flags = (
                m.builder.apply("and", on, m.truth(m.operate("eq", x, z)))
                for on, z in shapes.cases(y)
                if z.shape == Number(bool)
            )
            return functools.reduce(partial(m.builder.apply, "or"), flags, FALSE)
    raise Unsupported(f"`is` with {describe(a.shape)} and {describe(b.shape)}")


def truth(m: Walk, value: Object) -> Value:
    if method := attributes.special(m, value, "__bool__"):
        if (result := m.call(method)).shape != Number(bool):
            raise Unsupported("a `__bool__` that may return no bool")
        return result.leaves[0]
    if (
        _is_sequence(value)
        or isinstance(value.shape, shapes.Buffer | shapes.Range)
        or attributes.special(m, value, "__len__")
    ):
        return m.objects.truth(m.apply(len, value))
    kind = shapes.class_of(value.shape)
    if isinstance(value.shape, shapes.Helper | shapes.Closure | shapes.Method):
        return TRUE
    return TRUE if kind and classes.is_written_in_python(kind) else m.objects.truth(value)


def contains(m: Walk, item: Object, items: Object) -> Object:
    if method := attributes.special(m, items, "__contains__"):
        return _bool(m.truth(m.call(method, item)))
    if isinstance(items.shape, Tuple) and items.shape.names is None:
        found = (_matches(m, item, other) for other in shapes.parts(items))
        return _bool(functools.reduce(partial(m.builder.apply, "or"), found, FALSE))
    if shapes.class_of(items.shape) is dict:
        cases = shapes.cases(sequence_functions.look_up(m, items, item))
        flags = (flag for flag, x in cases if x.shape != shapes.NOTHING)
        return _bool(functools.reduce(partial(m.builder.apply, "or"), flags, FALSE))
    if arrays.is_array(items) and arrays.is_scalar(item):
        return _bool(m.truth(m.apply(np.any, m.operate("eq", items, item))))
    if not (_is_sequence(items) or isinstance(items.shape, shapes.Range | shapes.Generator)):
        raise Unsupported(f"`in` with {describe(items.shape)}")
    return m.apply(sequence_recipes.contains, items, item)


def _subscripts(m: Walk, value: Object, subscript: Object) -> list[Object]:
    """A tuple whose length is not known is taken to have an index for each axis."""
    kind = shapes.class_of(subscript.shape)
    if kind and issubclass(kind, tuple) and not isinstance(subscript.shape, Tuple):
        view = shapes.parts(value)[0] if isinstance(value.shape, Records) else value
        subscript = shapes.pack(iteration.unpack(m, subscript, len(arrays.extents(view))))
    return views.subscripts(subscript)


def _picker(parts: Sequence[Object]) -> Object | None:
    """The subscript, if it is an array or a list."""
    if not any(arrays.is_array(x) or _is_sequence(x) for x in parts):
        return None
    if not all(x == shapes.literal(slice(None)) for x in parts[1:]):
        raise Unsupported("an array or a list among other subscripts")
    return parts[0]


def _field_name(m: Walk, value: Object, subscript: Object) -> str | None:
    if isinstance(subscript.shape, Static) and type(name := subscript.shape.value) is str:
        return name
    if not arrays.extents(shapes.parts(value)[0]):
        if not isinstance(index := m.objects.index(subscript), Const):
            raise Unsupported("a field that is chosen as the loop runs")
        if not -len(names := records.names(m, value)) <= index.value < len(names):
            raise Raises
        return str(names[index.value])
    return None


def _records(m: Walk, value: Object, subscript: Object) -> Object:
    layout = Layout.of(shapes.parts(value)[0])
    return records.at(value, views.select(m, layout, _subscripts(m, value, subscript))[0])


def get_item(m: Walk, value: Object, subscript: Object) -> Object:
    if arrays.is_array(value):
        parts = _subscripts(m, value, subscript)
        if picker := _picker(parts):
            if len(parts) > len(arrays.extents(value)):
                raise Raises
            return array_functions.picked(m, value, picker)
        return arrays.get_item(m, value, parts)
    if isinstance(value.shape, Records):
        name = _field_name(m, value, subscript)
        return _records(m, value, subscript) if name is None else records.field(m, value, name)
    if method := attributes.special(m, value, "__getitem__"):
        return m.call(method, subscript)
    if shapes.class_of(value.shape) is dict:
        return m.bound(sequence_functions.look_up(m, value, subscript))
    if isinstance(value.shape, shapes.Stream):
        raise Unsupported(f"a subscript of {describe(value.shape)}")
    return lists.get_item(m, value, subscript)


def set_item(m: Walk, item: Object, value: Object, subscript: Object) -> None:
    if arrays.is_array(value):
        parts = _subscripts(m, value, subscript)
        if picker := _picker(parts):
            array_functions.fill_picked(m, item, value, picker)
        else:
            arrays.set_item(m, item, value, parts)
    elif isinstance(value.shape, Records):
        name = _field_name(m, value, subscript)
        _assign_fields(
            m,
            _records(m, value, subscript) if name is None else records.place(m, value, name),
            item,
        )
    elif method := attributes.special(m, value, "__setitem__"):
        m.call(method, subscript, item)
    elif isinstance(subscript.shape, shapes.Slice) and shapes.class_of(value.shape) is list:
        ends = views.cut(m, subscript, sequences.run(m, m.consult(value)).extent)
        m.apply(sequence_recipes.assign_slice, value, *map(shapes.whole_number, ends), item)
    elif not isinstance(value.shape, Packed):
        lists.set_item(m, item, value, subscript)
    elif value.shape.kind is list:
        index = m.objects.position(subscript, packed.length(m, value))
        emission.assign(m, value, ITEMS, shapes.whole_number(index), item)
    elif value.shape.kind is dict:
        if not all(
            isinstance(x, _HASHABLE) or shapes.is_tuple(x) for x in shapes.within(subscript.shape)
        ):
            raise Unsupported(f"{describe(subscript.shape)} as a key")
        slot = sequence_functions.key_slot(subscript)
        emission.assign(m, value, slot or Slot(By.KEY), subscript, item)
    else:
        raise Unsupported(f"an assignment to an item of {describe(value.shape)}")


_HASHABLE = (Number, Static, shapes.Choice)


def _assign_fields(m: Walk, target: Object, item: Object) -> None:
    if isinstance(target.shape, shapes.View):
        arrays.assign(m, Layout.of(target), item)
        return
    if not isinstance(target.shape, Records) or arrays.extents(shapes.parts(target)[0]):
        raise Unsupported(f"an assignment to {describe(target.shape)}")
    names = records.names(m, target)
    if not (shapes.is_tuple(item.shape) or isinstance(item.shape, Records)):
        raise Unsupported(f"{describe(item.shape)} as a record")
    for name, part in zip(names, iteration.unpack(m, item, len(names)), strict=True):
        _assign_fields(m, records.place(m, target, name), part)
