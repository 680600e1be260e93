"""How NumPy would lay out the arrays of an iteration, whatever the kernel does with them.

That decides the order of a sum, the result of a copy between views that overlap, and the strides of
an array that outlives the loop. It is worked out only in a kernel that has one of those.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import TRUE, Const, Value, integer
from liftgpu.ir.kernel import OPEN, Array
from liftgpu.packing.columns import Column
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, Lazy, Order, Pick, Storage, View
from liftgpu.specialise.core.specialiser import NONE, Specialiser, static
from liftgpu.specialise.library.ndarrays.views import ONE, ZERO, Layout

_TRACKED, _KEPT = "strides", "arrays are kept"
ALWAYS_TRACKED = _TRACKED, _KEPT  # the assumptions of a walk whose arrays are real ones
_MOST_UNSURE = 8  # extents that may be 1, of which every combination is tried
ELIDED_BYTES = 256 << 10  # from this size, an operator may reuse a temporary for its result


def track(ctx: Specialiser, kept: bool = False) -> None:
    """Call this before relying on layouts. `kept` says that an array will outlive the loop."""
    ctx.assumptions.need(_TRACKED, *([_KEPT] if kept else []))


def c_order(rank: int) -> Order:
    return tuple(range(rank))


# What the signature knows of a given array. One in a list is asked together with its neighbours.


def _members(owner: Any) -> Sequence[Any]:
    return owner.objects if type(owner) is Column else (owner,)


def _agreed(answers: Collection[Any], otherwise: Any) -> Any:
    return next(iter(answers)) if len(answers) == 1 else otherwise


def _read_ranks(owner: Any, key: tuple[tuple[int, ...], bool]) -> str:
    """For some axes, numbers that compare as the sizes of their strides do. Empty if unsure."""
    arrays = _members(owner)
    if all(x.flags.c_contiguous for x in arrays):
        return " ".join(str(-axis) for axis in key[0])
    return str(_agreed({_ranks(x.shape, x.strides, *key) for x in arrays}, ""))


@functools.lru_cache(maxsize=256)
def _ranks(
    shape: tuple[int, ...], strides: tuple[int, ...], axes: tuple[int, ...], stepped: bool
) -> str:
    sizes = [abs(strides[axis]) if shape[axis] > 1 else 0 for axis in axes]
    moving = sorted((size, shape[axis]) for size, axis in zip(sizes, axes, strict=True) if size)
    interleaved = any(
        size * (n - 1) >= above for (size, n), (above, _) in itertools.pairwise(moving)
    )
    if stepped and interleaved:  # as in sliding windows, where a step can change the order
        return ""
    return " ".join(str(sorted({0, *sizes}).index(size)) for size in sizes)


def _read_strides(owner: Any, _: None) -> Any:
    return _agreed({x.strides for x in _members(owner)}, None)


def _read_address(owner: Any, _: None) -> Any:
    return None if type(owner) is Column else owner.ctypes.data


def _read_encoding(owner: Any, _: None) -> str:
    forms = set(map(operator.attrgetter("flags.aligned", "dtype.isnative"), _members(owner)))
    return {(True, True): "native", (True, False): "swapped"}.get(_agreed(forms, None), "irregular")


def _read_class(owner: Any, _: None) -> str:
    return type(_members(owner)[0]).__name__


def _ask(
    ctx: Specialiser, array: Array, read: Callable[[Any, Any], Any], key: Hashable = None
) -> AbstractValue:
    source = ctx.inputs.stacks.get(array) or ctx.inputs.sources[array]
    return ctx.inputs.get(read, source, key, f"{array.name}_{read.__name__.removeprefix('_read_')}")


def _given(value: AbstractValue) -> Array | None:
    shape = value.shape
    return shape.array if isinstance(shape, View) and not shape.array.local else None


def encoding(ctx: Specialiser, value: AbstractValue) -> str:
    """ "native", "swapped", or "irregular" if some of its views may not be aligned."""
    array = _given(value)
    return str(static(_ask(ctx, array, _read_encoding))) if array else "native"


def require_plain(
    ctx: Specialiser,
    value: AbstractValue,
    *,
    inherits_class: bool = True,
    inherits_dtype: bool = True,
) -> None:
    """Decline an array whose class or byte order a result would inherit, as a kernel's cannot."""
    if not (_TRACKED in ctx.assumptions and (array := _given(value))):
        return
    if inherits_dtype and encoding(ctx, value) != "native":
        raise Unsupported(f"an array made after the byte-swapped or unaligned `{array.owner}`")
    if (
        inherits_class
        and _KEPT in ctx.assumptions
        and static(_ask(ctx, array, _read_class)) != "ndarray"
    ):
        raise Unsupported(f"an array made after `{array.owner}`, which is no plain `ndarray`")


# Orders


def identity_of(value: AbstractValue) -> Hashable:
    return value.shape.alloc_site if isinstance(value.shape, Lazy) else Layout.of(value).array


def stored(ctx: Specialiser, value: AbstractValue) -> Storage:
    """Return the storage of an array that the iteration has made, or that it is a view of."""
    shape = value.shape
    rank = shape.rank if isinstance(shape, Lazy) else len(Layout.of(value).starts)
    return ctx.storage.get(identity_of(value), Storage(c_order(rank)))


def store(ctx: Specialiser, value: AbstractValue, storage: Storage | None) -> AbstractValue:
    """Note how NumPy stores an array that has just been made, and return that array."""
    if storage:
        ctx.storage[identity_of(value)] = storage
    return value


def is_whole(ctx: Specialiser, value: AbstractValue) -> bool:
    """Whether it is an array that the iteration has made, and in NumPy no view of one."""
    if _given(value) or stored(ctx, value).is_view:
        return False
    if not isinstance(view := value.shape, View):
        return True
    picks = zip(view.picks, view.array.shape, strict=True)
    return (
        view.axes == c_order(len(view.picks))
        and all(pick is (Pick.PREFIX if n == OPEN else Pick.WHOLE) for pick, n in picks)
        and ctx.paths.marks.get(("whole", view.array), True)
    )


def is_single(ctx: Specialiser, value: AbstractValue) -> bool:
    """Whether one stride is known to walk all of it."""
    is_vector = isinstance(value.shape, View) and len(value.shape.axes) == 1
    return is_vector or is_whole(ctx, value)


class _Axis(NamedTuple):
    extent: Value
    rank: int  # it compares with the others' as the size of the stride does, and is 0 if that is


def _axes(ctx: Specialiser, value: AbstractValue) -> list[_Axis]:
    storage = stored(ctx, value)
    known = storage.ranks or [
        len(storage.order) - storage.order.index(k) for k in sorted(storage.order)
    ]
    if isinstance(value.shape, Lazy):
        return list(map(_Axis, value.leaves, known))
    layout = Layout.of(value)
    array, own = layout.array, [axis.of for axis in layout.axes if axis.of is not None]
    if array.local or len(own) < 2:
        ranks = [known[k] for k in own]
    else:
        stepped = any(axis.step not in (ONE, integer(-1)) for axis in layout.axes)
        key = tuple(k - len(array.shape) for k in own), stepped
        if not (ranks := list(map(int, static(_ask(ctx, array, _read_ranks, key)).split()))):
            raise Unsupported(f"a part of `{array.owner}` whose order in memory may vary")
    by_axis: dict[int | None, int] = dict(zip(own, ranks, strict=True))
    return [_Axis(axis.extent, by_axis.get(axis.of, 0)) for axis in layout.axes]


def ranks_of(ctx: Specialiser, value: AbstractValue) -> list[int]:
    """Return numbers that compare as the sizes of its strides do."""
    track(ctx)
    return [axis.rank for axis in _axes(ctx, value)]


def may_merge_axes(ctx: Specialiser, value: AbstractValue) -> bool:
    """Whether one stride might walk two of its axes, as it does unless a transpose parts them."""
    ranks = ranks_of(ctx, value)
    if len({0, *ranks}) <= len(ranks) or any(is_one(ctx, x.extent) for x in _axes(ctx, value)):
        return True
    return not {*itertools.pairwise(ranks)}.isdisjoint(itertools.pairwise(sorted(ranks)[::-1]))


def like(ctx: Specialiser, value: AbstractValue) -> Storage | None:
    """Return the storage of a copy with `order="K"`."""
    if _TRACKED not in ctx.assumptions:
        return None
    axes = _axes(ctx, value)
    return Storage(tuple(sorted(c_order(len(axes)), key=lambda k: -axes[k].rank)))


def is_one(ctx: Specialiser, extent: Value) -> bool | None:
    """Whether the extent is 1, or None if the signature does not settle it."""
    return extent == ONE if isinstance(extent, Const) else ctx.inputs.is_one(extent)


def _sorted(operands: Sequence[Sequence[_Axis]], ones: Collection[Value]) -> Order:
    """Sort axes as NumPy's iterator does.

    One moves inwards past another only if every operand that moves along both says so.
    """
    inwards = list[int]()
    for axis in reversed(range(len(operands[0]))):
        place = len(inwards)
        for k in reversed(range(place)):
            pairs = ((x[axis], x[inwards[k]]) for x in operands)
            votes = [
                a.rank < b.rank
                for a, b in pairs
                if a.rank and b.rank and a.extent not in ones and b.extent not in ones
            ]
            if not all(votes):
                break
            place = k if votes else place
        inwards.insert(place, axis)
    return tuple(reversed(inwards))


def iterated(ctx: Specialiser, values: Sequence[AbstractValue]) -> Storage | None:
    """The order in which a ufunc goes through these arrays, which is also that of its result.

    An axis of length 1 has no say. Where that would change the order, it is a fault.
    """
    if _TRACKED not in ctx.assumptions:
        return None
    own = [_axes(ctx, value) for value in values]
    rank = max(map(len, own))
    operands = [[_Axis(ONE, 0)] * (rank - len(axes)) + axes for axes in own]
    if all(_sorted([axes], ()) == c_order(rank) for axes in operands):
        return Storage(c_order(rank))
    known = {axis.extent: is_one(ctx, axis.extent) for axes in operands for axis in axes}
    ones, unsure = ([n for n, answer in known.items() if answer is x] for x in (True, None))
    if len(unsure) > _MOST_UNSURE:
        raise Unsupported("arrays with many axes that are not in C order")
    order, excluded, apply = _sorted(operands, ones), list[set[Value]](), ctx.builder.apply
    for count in range(1, len(unsure) + 1):
        for more in itertools.combinations(unsure, count):
            short = {*ones, *more}
            long = [k for k in order if not short.issuperset(x[k].extent for x in operands)]
            differs = long != [k for k in _sorted(operands, short) if k in long]
            if differs and not any(map(short.issuperset, excluded)):
                excluded.append(short)
                tests = (apply("ne", n, ONE) for n in more)
                ctx.builder.check(functools.reduce(partial(apply, "or"), tests))
    return Storage(order)


def check_elision(ctx: Specialiser, operand: AbstractValue, result: AbstractValue) -> None:
    """A large temporary may become an operator's result, and so keep an order of its own."""
    assert isinstance(result.shape, Lazy)
    if _TRACKED in ctx.assumptions and is_whole(ctx, operand):
        own, order = stored(ctx, operand).order, stored(ctx, result).order
        if len(own) == len(order) and own != order:
            extents = (axis.extent for axis in _axes(ctx, operand))
            size = functools.reduce(partial(ctx.builder.apply, "mul"), extents)
            most = integer(ELIDED_BYTES // np.dtype(result.shape.kind).itemsize)
            ctx.builder.check(ctx.builder.apply("lt", size, most))


def require_c_order(ctx: Specialiser, value: AbstractValue, what: str) -> None:
    """Require C order of an operand, for an operation whose result then has it too."""
    if _TRACKED in ctx.assumptions:
        axes = _axes(ctx, value)
        if _sorted([axes], ()) != c_order(len(axes)):
            raise Unsupported(f"{what} of an array that is not in C order")


def require_falling(ctx: Specialiser, value: AbstractValue, what: str) -> None:
    """The same where even a stride of zero has a say, as it has among arrays that are joined."""
    if _TRACKED in ctx.assumptions:
        ranks = [axis.rank for axis in _axes(ctx, value) if axis.extent != ONE]
        if ranks != sorted(ranks, reverse=True):
            raise Unsupported(f"{what} an array that is not in C order")


def require_forwards(ctx: Specialiser, value: AbstractValue, what: str) -> None:
    """Make a negative stride a fault."""
    if isinstance(value.shape, View):
        layout = Layout.of(value)
        steps = [x.step for x in layout.axes] if layout.array.local else of_view(ctx, value)
        if steps is None:
            raise Unsupported(f"{what} whose strides are not known")
        for step in steps:
            ctx.builder.check(ctx.builder.apply("le", ZERO, step))


def is_temporary(ctx: Specialiser, value: AbstractValue) -> bool:
    """Whether it is an operand of the present operation that nothing else refers to."""
    is_array = isinstance(value.shape, View | Lazy)
    if not (is_array and identity_of(value) in ctx.temporaries):
        return False
    return is_whole(ctx, value) and not stored(ctx, value).may_have_base


def moved(ctx: Specialiser, value: AbstractValue) -> Storage | None:
    """Return the storage of a copy that stands for the array itself."""
    if _TRACKED not in ctx.assumptions:
        return None
    if is_whole(ctx, value):
        return stored(ctx, value)
    found = iterated(ctx, [value])
    return found and found._replace(is_view=True)


# Strides


def _of_array(ctx: Specialiser, value: AbstractValue) -> list[Value] | None:
    """Return the strides, in bytes, of the array that it is a view of."""
    array = Layout.of(value).array
    if not array.local:
        if (found := _ask(ctx, array, _read_strides)) == NONE:
            return None
        return [*[ZERO] * (len(array.shape) - len(found.leaves)), *found.leaves]
    if (storage := stored(ctx, value)).is_view:
        return None
    strides, stride = {}, integer(array.type.dtype.itemsize)
    for axis in reversed(storage.order):
        strides[axis] = stride
        length = _OPEN_LENGTH if array.shape[axis] == OPEN else array.shape[axis]
        stride = ctx.builder.apply("mul", stride, length)
    return [strides[axis] for axis in sorted(strides)]


_OPEN_LENGTH = integer(math.isqrt(OPEN.value))  # stands in for a length that is not known


def of_view(ctx: Specialiser, value: AbstractValue) -> list[Value] | None:
    """Return its strides in bytes, if known.

    Those of an array that grows only have the right order.
    """
    if (strides := _of_array(ctx, value)) is None:
        return None
    return [
        ZERO if axis.of is None else ctx.builder.apply("mul", strides[axis.of], axis.step)
        for axis in Layout.of(value).axes
    ]


def is_contiguous(ctx: Specialiser, value: AbstractValue) -> bool:
    """Whether NumPy finds it dense and in C order: a guess, and a fault where that is wrong."""
    track(ctx)
    apply, axes = ctx.builder.apply, _axes(ctx, value)
    for axis in axes:
        ctx.builder.check(apply("lt", ZERO, axis.extent))
    is_ordered = _sorted([axes], ()) == c_order(len(axes))
    if is_ordered and is_whole(ctx, value):
        return True
    if isinstance(value.shape, Lazy):
        ctx.materialise(value.shape.alloc_site)
        return False
    if (steps := of_view(ctx, value)) is None:
        raise Unsupported("an array whose strides are not known")
    layout, is_dense = Layout.of(value), TRUE
    array, dense = layout.array, integer(layout.array.type.dtype.itemsize)
    for axis, step in zip(axes[::-1], steps[::-1], strict=True):
        fits = apply("or", apply("eq", axis.extent, ONE), apply("eq", step, dense))
        is_dense, dense = apply("and", is_dense, fits), apply("mul", dense, axis.extent)
    moving = [axis for axis in layout.axes if axis.of is not None]
    inner = (stored(ctx, value).order if array.local else array.order)[
        len(array.shape) - len(moving) :
    ]
    guess = array.dense and [x.of for x in moving] == list(inner)
    guess &= all(x.step == ONE for x in moving)
    guess &= all(x.extent == array.shape[k] for x, k in zip(moving[1:], inner[1:], strict=True))
    ctx.builder.check(is_dense if guess else apply("not", is_dense))
    return guess


def distance(ctx: Specialiser, first: AbstractValue, second: AbstractValue) -> Value | None:
    """Return the bytes from the start of one view to that of another, if that is known."""
    apply, layouts, places = ctx.builder.apply, [Layout.of(first), Layout.of(second)], []
    for value, layout in zip((first, second), layouts, strict=True):
        is_shared = layouts[0].array is layouts[1].array
        base = abstract.literal(0) if is_shared else _ask(ctx, layout.array, _read_address)
        if base == NONE or (strides := _of_array(ctx, value)) is None:
            return None
        offsets = map(partial(apply, "mul"), layout.starts, strides)
        places.append(functools.reduce(partial(apply, "add"), offsets, base.leaves[0]))
    return apply("sub", places[1], places[0])
