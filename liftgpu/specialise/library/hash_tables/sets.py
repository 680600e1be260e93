"""The operations and methods of `set` and `frozenset`.

The order of a set's items rests on CPython's own table, which a kernel does not have. So those of a
set that the loop makes or changes go only to consumers that cannot tell their order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Value
from liftgpu.packing.columns import MAPPINGS, SETS
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import AbstractValue, Static, literal
from liftgpu.specialise.core.registry import lowering
from liftgpu.specialise.core.signature import FRAME
from liftgpu.specialise.core.specialiser import NONE, Specialiser
from liftgpu.specialise.library.hash_tables import keys, private, recipes
from liftgpu.specialise.library.hash_tables.table import Table, as_table, table_of

_FEW = 16  # constants, which are quicker to compare one by one
_HELD_BY_ALL_CLASSES = range(-2048, 2049)  # so `==` agrees with the hashes, even for a float16


def _is_set(value: AbstractValue) -> bool:
    return value.shape.python_class() in SETS


def _is_lazy(items: AbstractValue) -> bool:
    return isinstance(items.shape, abstract.Generator | abstract.Stream)


def _few_constants(items: AbstractValue) -> tuple[object, ...]:
    """Return the items of a small constant set, in an order that is the same in every process."""
    constants = items.shape.value if isinstance(items.shape, Static) else None
    if isinstance(constants, frozenset) and len(constants) <= _FEW:
        return tuple(sorted(constants, key=repr))
    return ()


def _members(ctx: Specialiser, items: AbstractValue) -> AbstractValue:
    """Return an iterable for a consumer to which the order of its items makes no difference."""
    if constants := _few_constants(items):
        return literal(constants)
    return ctx.apply(recipes.in_order_of_entry, items) if _is_set(items) else items


# Constants, which the compiler makes of displays as in `x in {1, 2}`


def _read_constant(_: object, key: tuple[int, object]) -> object:
    return key[1]


@as_table.register(Static, when=lambda shape: type(shape.value) is frozenset)
def _constant(ctx: Specialiser, value: AbstractValue) -> Table:
    assert isinstance(value.shape, Static)
    # Equal sets may differ in order and in classes, so the object's identity is part of the key.
    key = id(value.shape.value), value.shape.value
    return table_of(ctx, ctx.inputs.get(_read_constant, FRAME, key, "members"))


@protocol.contains.register(*SETS)
def _contains(ctx: Specialiser, value: AbstractValue, item: AbstractValue) -> Value:
    constants = _few_constants(value)
    are_exact = all(type(x) is str or x in _HELD_BY_ALL_CLASSES for x in constants)
    if constants and are_exact and keys.is_hashable(item.shape):
        return ctx.truth(ctx.operate("in", item, literal(constants)))
    return table_of(ctx, value).find(item).is_present


# Changing


@lowering(set.add)
def add(ctx: Specialiser, value: AbstractValue, item: AbstractValue, /) -> AbstractValue:
    table_of(ctx, value).entry_for(item, None)
    return NONE


@lowering(set.discard)
def _discard(ctx: Specialiser, value: AbstractValue, item: AbstractValue, /) -> AbstractValue:
    table_of(ctx, value).discard(item)
    return NONE


@lowering(set.remove)
def _remove(ctx: Specialiser, value: AbstractValue, item: AbstractValue, /) -> AbstractValue:
    table = table_of(ctx, value)
    table.remove(table.require(item))
    return NONE


@lowering(set.update)
def update(ctx: Specialiser, value: AbstractValue, /, *others: AbstractValue) -> AbstractValue:
    for other in others:
        if other.shape.python_class() in MAPPINGS | SETS:
            _require_private(value, "an update by a set or a dict")
        ctx.apply(recipes.add_items, value, _members(ctx, other))
    return NONE


@lowering(set.difference_update)
def _difference_update(
    ctx: Specialiser, value: AbstractValue, /, *others: AbstractValue
) -> AbstractValue:
    _require_private(value, "`difference_update`")
    for other in others:
        ctx.apply(recipes.discard_items, value, _members(ctx, other))
    return NONE


def _require_private(value: AbstractValue, what: str) -> None:
    """CPython resizes its table in those operations, which changes the order of a given set."""
    if not isinstance(value.shape, private.Private):
        raise Unsupported(f"{what} of a set that the loop is given")


# Making


def _made(
    ctx: Specialiser, kind: type | None, fill: Callable[[AbstractValue], object]
) -> AbstractValue:
    """Make a set, fill it, and then give it its class."""
    fill(made := private.make(ctx, set))
    assert kind
    return abstract.compound(private.Private, abstract.parts(made), kind)


def _new(kind: type, ctx: Specialiser, items: AbstractValue | None = None, /) -> AbstractValue:
    iterables = [] if items is None else [items]
    return _made(ctx, kind, lambda made: update(ctx, made, *iterables))


lowering(set)(partial(_new, set))
lowering(frozenset)(partial(_new, frozenset))


@lowering(set.copy)
def _copy(ctx: Specialiser, a: AbstractValue, /) -> AbstractValue:
    return _new(set, ctx, a)


@lowering(set.union, frozenset.union)
def _union(ctx: Specialiser, a: AbstractValue, /, *others: AbstractValue) -> AbstractValue:
    return _made(ctx, a.shape.python_class(), lambda made: update(ctx, made, a, *others))


@lowering(set.intersection, frozenset.intersection)
def _intersection(ctx: Specialiser, a: AbstractValue, b: AbstractValue, /) -> AbstractValue:
    def fill(made: AbstractValue) -> None:
        if _is_set(b):
            ctx.apply(recipes.intersect_sets, made, a, b)
        elif _is_lazy(b):  # CPython may stop early
            raise Unsupported(f"the intersection of a set and {b.shape.describe()}")
        else:
            ctx.apply(recipes.add_common, made, b, a)

    return _made(ctx, a.shape.python_class(), fill)


def _as_a_set(ctx: Specialiser, items: AbstractValue) -> AbstractValue:
    return items if _is_set(items) else ctx.apply(recipes.as_set, items)


@lowering(set.difference, frozenset.difference)
def _difference(ctx: Specialiser, a: AbstractValue, b: AbstractValue, /) -> AbstractValue:
    kind = a.shape.python_class()
    if _is_lazy(b):  # CPython copies the set before it runs code that may change it
        a = ctx.apply(recipes.as_set, a)
    b = _as_a_set(ctx, b)
    return _made(ctx, kind, lambda x: ctx.apply(recipes.add_absent, x, a, b))


@lowering(set.symmetric_difference, frozenset.symmetric_difference)
def _symmetric_difference(ctx: Specialiser, a: AbstractValue, b: AbstractValue, /) -> AbstractValue:
    b = _as_a_set(ctx, b)
    return _made(ctx, a.shape.python_class(), lambda x: ctx.apply(recipes.add_unshared, x, a, b))


# Comparing


@lowering(set.issubset, frozenset.issubset)
def _is_subset(ctx: Specialiser, a: AbstractValue, b: AbstractValue, /) -> AbstractValue:
    return ctx.apply(recipes.is_subset, a, _as_a_set(ctx, b))


@lowering(set.isdisjoint, frozenset.isdisjoint)
def _is_disjoint(ctx: Specialiser, a: AbstractValue, b: AbstractValue, /) -> AbstractValue:
    return ctx.apply(recipes.has_none, a, _members(ctx, b))


_NEW = {"or": _union, "and": _intersection, "sub": _difference, "xor": _symmetric_difference}
_IN_PLACE = {"or": update, "sub": _difference_update}
# Each comparison is one of the lengths, and a test that the smaller set is within the other.
_SMALLER_FIRST = {"eq": True, "le": True, "lt": True, "ge": False, "gt": False}


@protocol.operate.register(*SETS)
def _operate(
    ctx: Specialiser, _: AbstractValue, name: str, operands: Sequence[AbstractValue], in_place: bool
) -> AbstractValue | None:
    if len(operands) != 2 or not all(map(_is_set, operands)):
        return None
    a, b = operands
    if in_place and a.shape.python_class() is set:
        if name not in _IN_PLACE:
            return None
        _IN_PLACE[name](ctx, a, b)
        return a
    if name in _NEW:
        made: AbstractValue = _NEW[name](ctx, a, b)
        return made
    if name == "ne":
        return ctx.operate("not", ctx.operate("eq", a, b))
    if name not in _SMALLER_FIRST:
        return None
    lengths = ctx.operate(name, ctx.apply(len, a), ctx.apply(len, b))
    return ctx.operate(
        "and", lengths, _is_subset(ctx, *((a, b) if _SMALLER_FIRST[name] else (b, a)))
    )
