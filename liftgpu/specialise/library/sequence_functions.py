"""Built-in functions of iterables, and the methods of lists, tuples and dicts."""

from __future__ import annotations

import functools
import math
import operator
from functools import partial

from liftgpu.errors import Unsupported
from liftgpu.ir.core import FALSE, Const
from liftgpu.ir.types import PYTHON_NUMBERS, Type
from liftgpu.packing.columns import LENGTH, By, Slot
from liftgpu.specialise.core import shapes
from liftgpu.specialise.core.registry import idiom
from liftgpu.specialise.core.scalars import Num, Raises, Scalars
from liftgpu.specialise.core.shapes import (
    NOTHING,
    Number,
    Object,
    Packed,
    describe,
    literal,
    whole_number,
)
from liftgpu.specialise.core.walk import NONE, Walk, static
from liftgpu.specialise.library import (
    attributes,
    emission,
    iteration,
    lists,
    packed,
    sequences,
    views,
)
from liftgpu.specialise.library import sequence_recipes as recipes

# The classes of term for which this CPython's `sum` keeps the rounding errors of a float total.
_COMPENSATED = [kind for kind in (bool, int, float) if sum([1e100, kind(1), -1e100]) == 1]
_COMPENSATES_COMPLEX = sum([1e100 + 0j, 1 + 0j, -1e100 + 0j]) == 1
_ZERO, _ONE, _NO = literal(0), literal(1), literal(False)


@idiom(len)
def _len(m: Walk, value: Object, /) -> Object:
    if method := attributes.special(m, value, "__len__"):
        size = m.objects.index(m.call(method))
        m.builder.check(m.builder.apply("le", views.ZERO, size))
        return whole_number(size)
    if isinstance(value.shape, shapes.Stream):
        raise Raises
    is_lazy = isinstance(value.shape, shapes.Lazy)
    extent = value.leaves[0] if is_lazy else sequences.run(m, value, "`len` of").extent
    plain = isinstance(value.shape, Packed | shapes.List)
    return whole_number(extent if plain else views.length(m, extent))


def _collected(kind: type, m: Walk, items: Object | None = None, /) -> Object:
    items = items or literal(())
    if sequences.has_positions(items.shape):
        return lists.joined(m, [items], kind)
    made = lists.make(m, None, kind)

    def add(item: Object) -> None:
        lists.hand_over(m, item.shape)
        lists.push(m, made, item)

    iteration.for_each(m, items, add)
    return Object(made)


idiom(list)(partial(_collected, list))
idiom(tuple)(partial(_collected, tuple))


@idiom(sum)
def _sum(m: Walk, items: Object, /, start: Object = _ZERO) -> Object:
    if Number(bool) in shapes.options(start.shape):
        raise Unsupported("a `sum` that starts from a bool")
    return m.apply(recipes.total, items, start)


@idiom(recipes.rounding_error)
def _rounding_error(m: Walk, total: Object, term: Object) -> Object:
    def lower(s: Scalars, a: Num, b: Num) -> Num:
        if _COMPENSATES_COMPLEX and complex in (a.kind, b.kind):
            raise Unsupported("a `sum` of complex numbers")
        if a.kind is not float or b.kind not in _COMPENSATED:
            return Num(float, Const(0.0, Type.F64))
        x, y = a.value, s.cast(b, Type.F64)
        taken = s.apply("sub", both := s.apply("add", x, y), x)  # Knuth's way, which has no branch
        errors = s.apply("sub", x, s.apply("sub", both, taken)), s.apply("sub", y, taken)
        return Num(float, s.apply("add", *errors))

    plain = shapes.is_number(total.shape) and shapes.is_number(term.shape)
    return m.objects.numeric(lower, "a sum of", total, term) if plain else literal(0.0)


@idiom(recipes.corrected)
def _corrected(m: Walk, total: Object, lost: Object, term: Object = NONE) -> Object:
    def lower(s: Scalars, a: Num, error: Num, *following: Num) -> Num:
        goes_on = any(x.kind in PYTHON_NUMBERS and x.kind is not complex for x in following)
        if a.kind is not float or goes_on or not _COMPENSATED:
            return a
        finite = s.apply("isfinite", error.value)  # unless the sum is not, or an error overflowed
        s.require(s.apply("or", finite, s.apply("not", s.apply("isfinite", a.value))))
        counts = s.apply("and", s.apply("ne", error.value, 0), finite)
        return Num(float, s.apply("select", counts, s.apply("add", a.value, error.value), a.value))

    if not shapes.is_number(total.shape):
        return total
    return m.objects.numeric(lower, "a sum of", total, lost, *[term] * shapes.is_number(term.shape))


@idiom(math.prod)
def _prod(m: Walk, items: Object, /, *, start: Object = _ONE) -> Object:
    return m.apply(recipes.product, items, start)


@idiom(math.dist)
def _dist(m: Walk, p: Object, q: Object, /) -> Object:
    return m.apply(recipes.distance, p, q)


def _extreme(
    beats: object, m: Walk, /, *items: Object, key: Object = NONE, default: Object | None = None
) -> Object | None:
    if not items or (default and len(items) > 1):
        raise Raises
    if default:
        return m.apply(recipes.best, items[0], key, Object(shapes.Static(beats)), default)
    if len(items) == 1 and isinstance(items[0].shape, shapes.Tuple) and not items[0].shape.names:
        items = tuple(shapes.parts(items[0]))
    elif len(items) == 1:
        return m.apply(recipes.best, items[0], key, Object(shapes.Static(beats)))
    if items and key == NONE and all(shapes.is_number(x.shape) for x in items):
        return m.objects.extreme("lt" if beats is operator.lt else "gt", items)
    return m.apply(recipes.best, shapes.pack(items), key, Object(shapes.Static(beats)))


idiom(min)(partial(_extreme, operator.lt))
idiom(max)(partial(_extreme, operator.gt))


@idiom(any)
def _any(m: Walk, items: Object, /) -> Object:
    return m.apply(recipes.any_true, items)


@idiom(all)
def _all(m: Walk, items: Object, /) -> Object:
    return m.apply(recipes.all_true, items)


@idiom(sorted)
def _sorted(m: Walk, items: Object, /, *, key: Object = NONE, reverse: Object = _NO) -> Object:
    m.apply(recipes.sort, copy := m.apply(list, items), key, reverse)
    return copy


@idiom(isinstance)
def _isinstance(m: Walk, value: Object, classes: Object, /) -> Object:
    given = shapes.parts(classes) if shapes.is_tuple(classes.shape) else [classes]
    wanted = tuple(map(static, given))
    if not all(type(kind) is type for kind in wanted):
        raise Unsupported("`isinstance` with such a class")
    flags = (flag for flag, x in shapes.cases(value) if issubclass(_class(x), wanted))
    return shapes.number(bool, functools.reduce(partial(m.builder.apply, "or"), flags, FALSE))


@idiom(type)
def _type(m: Walk, value: Object, /) -> Object:
    found = [(flag, Object(shapes.Static(_class(x)))) for flag, x in shapes.cases(value)]
    return shapes.gather(found)


def _class(value: Object) -> type:
    if not (kind := shapes.class_of(value.shape)):
        raise Unsupported(f"the class of {describe(value.shape)}")
    return kind


# Methods


@idiom(list.append)
def append(m: Walk, target: Object, item: Object, /) -> Object:
    if isinstance(target.shape, Packed) and target.shape.kind is list:
        emission.send(m, target, LENGTH, None, item)
    else:
        own = lists.changeable(m, target, resized=True)
        lists.hand_over(m, item.shape)
        lists.push(m, own, item)
    return NONE


@idiom(list.extend)
def extend(m: Walk, target: Object, items: Object, /) -> Object:
    if isinstance(items.shape, shapes.Tuple) and items.shape.names is None:
        for item in shapes.parts(items):
            append(m, target, item)
    else:
        iteration.for_each(m, items, partial(append, m, target))
    return NONE


@idiom(list.sort)
def _sort(m: Walk, items: Object, /, *, key: Object = NONE, reverse: Object = _NO) -> Object:
    return m.apply(recipes.sort, items, key, reverse)


@idiom(list.reverse)
def _reverse(m: Walk, items: Object, /) -> Object:
    return m.apply(recipes.reverse, items)


@idiom(list.pop)
def _pop(m: Walk, items: Object, /) -> Object:
    return lists.pop(m, items)


@idiom(list.copy)
def _copy(m: Walk, items: Object, /) -> Object:
    return m.apply(list, items)


@idiom(list.count, tuple.count)
def _count(m: Walk, items: Object, wanted: Object, /) -> Object:
    return m.apply(recipes.count, items, wanted)


@idiom(list.index, tuple.index)
def _index(m: Walk, items: Object, wanted: Object, /) -> Object:
    return m.apply(recipes.index, items, wanted)


def key_slot(key: Object) -> Slot | None:
    if isinstance(key.shape, shapes.Static) and type(key.shape.value) is str:
        return Slot(By.KEY, key.shape.value)
    if key.shape == Number(int) and isinstance(key.leaves[0], Const):
        return Slot(By.KEY, key.leaves[0].value)
    return None


def look_up(m: Walk, table: Object, key: Object) -> Object:
    """What a dict has under a key, which may be nothing."""
    if not isinstance(table.shape, Packed) or table.shape.kind is not dict:
        raise Raises
    if not (slot := key_slot(key)):
        raise Unsupported(f"{describe(table.shape)} that is read by a key which is no constant")
    return packed.get(m, table, slot)


@idiom(dict.get)
def _get(m: Walk, table: Object, key: Object, default: Object = NONE, /) -> Object:
    cases = shapes.cases(look_up(m, table, key))
    return shapes.choose(m.builder, [(on, default if x.shape == NOTHING else x) for on, x in cases])
