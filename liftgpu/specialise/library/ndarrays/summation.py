"""Sums of floats, added in the order of NumPy's `add.reduce`.

NumPy goes through an array in memory order. The summed axes that lie innermost are the *core*. It
cuts each core into *chunks* that suit its buffer, sums each chunk pairwise, and adds those sums to
the total one after another. Pairwise means that a chunk is halved until the parts are *blocks* of
at most 128 floats, and that a block is dealt to 8 accumulators.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import FALSE, Value, integer
from liftgpu.ir.kernel import OPEN
from liftgpu.ir.types import NUMBERS
from liftgpu.specialise.core.abstract import AbstractValue, View, literal, whole_number
from liftgpu.specialise.core.registry import lowering
from liftgpu.specialise.core.signature import FRAME
from liftgpu.specialise.core.specialiser import Specialiser, static
from liftgpu.specialise.library.loops import either, fold, up_to
from liftgpu.specialise.library.ndarrays import array_recipes as recipes
from liftgpu.specialise.library.ndarrays import arrays, strides, views
from liftgpu.specialise.library.ndarrays.arrays import element, extents, kind_of, size
from liftgpu.specialise.library.ndarrays.views import ONE, ZERO, Layout

_ACCUMULATORS = 8  # of which a complex number takes two
_ROUNDS = 16  # the most terms of a block that one accumulator gets
_DEPTH = 32  # of halvings
_LEAST_BUFFER = 256
# Before, every chunk but a core's last filled the buffer.
_CHUNKS_FOLLOW_AXES = np.lib.NumpyVersion(np.__version__) >= "2.3.0rc1"


def _read_buffer_size(_: Any, __: None) -> str:
    """Return NumPy's buffer size as text, so that it is part of the signature."""
    return str(np.getbufsize())


def total(
    ctx: Specialiser, a: AbstractValue, axes: Collection[int], others: Sequence[Value], kind: type
) -> AbstractValue:
    """Over these axes, at these indices of the others, in a class of floats."""
    strides.track(ctx)
    storage = strides.iterated(ctx, [a])
    assert storage
    arrays.in_bulk(ctx)
    kept = (k for k in range(len(storage.order)) if k not in axes)
    return _over(ctx, a, storage.order, dict(zip(kept, others, strict=True)), kind)


def _over(
    ctx: Specialiser, a: AbstractValue, order: Sequence[int], kept: dict[int, Value], kind: type
) -> AbstractValue:
    """`order` has the axes from the outermost, and `kept` the index along those not summed."""
    lengths = extents(a)
    split = max((place + 1 for place, k in enumerate(order) if k in kept), default=0)
    outer, core = [k for k in order[:split] if k not in kept], order[split:]

    def add_cores(start: AbstractValue, fixed: dict[int, Value]) -> AbstractValue:
        if (axis := next((k for k in outer if k not in fixed), None)) is None:
            return _add_core(ctx, a, core, fixed, start, kind)
        span = up_to(lengths[axis])
        return fold(ctx, span, [start], lambda k, x: [add_cores(x[0], {**fixed, axis: k})])[0]

    apart = partial(add_cores, literal(kind(0)), kept)
    if not outer:
        return apart()
    border = order[split - 1]  # which does not end the core if it has one element
    joined = partial(_over, ctx, a, [k for k in order if k != border], kept, kind)
    if (is_one := strides.is_one(ctx, lengths[border])) is not None:
        return joined() if is_one else apart()
    return either(ctx, ctx.builder.apply("eq", lengths[border], ONE), joined, apart)


def _add_core(
    ctx: Specialiser,
    a: AbstractValue,
    core: Sequence[int],
    fixed: dict[int, Value],
    start: AbstractValue,
    kind: type,
) -> AbstractValue:
    """Of its three ways, those that the lengths rule out are pruned once those are known."""
    working = np.float32 if kind is np.float16 else kind
    whole = arrays.along(ctx, a, core, [fixed[k] for k in sorted(fixed)])
    terms = arrays.mapped(ctx, working, whole, lambda x: ctx.objects.cast(x, working))
    apply, lanes, count = ctx.builder.apply, _lanes(working), size(ctx, terms)

    def added(term: AbstractValue) -> AbstractValue:
        return ctx.objects.cast(ctx.operate("add", start, term), kind)

    if not core:
        return added(element(ctx, terms, ()))

    def in_turn() -> AbstractValue:
        return added(ctx.apply(recipes.total, terms, _nothing(working)))

    def in_chunks() -> AbstractValue:
        sizes = map(whole_number, _chunks(ctx, a, core, count, kind))
        stacks = (views.allocate(ctx, x, [integer(_DEPTH)]).view() for x in (working, np.int64))
        shape = literal(lanes), literal(lanes * _ROUNDS)
        return ctx.apply(recipes.pairwise_total, terms, start, *sizes, *shape, *stacks)

    def pairwise() -> AbstractValue:
        is_block = apply("le", count, integer(lanes * _ROUNDS))
        return either(ctx, is_block, lambda: added(_block(ctx, terms, ZERO, count)), in_chunks)

    return either(ctx, apply("lt", count, integer(lanes)), in_turn, pairwise)


def _lanes(kind: type) -> int:
    return _ACCUMULATORS // 2 if NUMBERS[kind].is_complex else _ACCUMULATORS


def _nothing(kind: type) -> AbstractValue:
    """What leaves every number as it is when added, whichever sign a zero has."""
    return literal(-kind(0))


def _chunks(
    ctx: Specialiser, a: AbstractValue, core: Sequence[int], count: Value, kind: type
) -> tuple[Value, Value]:
    """A length that no chunk crosses a multiple of, and the length of a full chunk."""
    apply, room = ctx.builder.apply, int(static(ctx.inputs.get(_read_buffer_size, FRAME, None, "")))
    if room < _LEAST_BUFFER:
        raise Unsupported(f"a sum after `np.setbufsize({room})`")
    buffer = integer(room)
    if not _CHUNKS_FOLLOW_AXES:
        return count, buffer
    encoding = strides.encoding(ctx, a)
    steps = None
    if len(core) == 1 or strides.is_whole(ctx, a):
        inner, run = ONE, count
    elif (
        isinstance(a.shape, View)
        and OPEN not in a.shape.array.shape
        and (steps := strides.of_view(ctx, a))
    ):
        axes = Layout.of(a).axes
        inner, run = _runs(ctx, [(axes[k].extent, steps[k]) for k in reversed(core)], buffer)
    else:
        inner, run, encoding = ONE, count, "irregular"
    if encoding == "irregular":
        ctx.builder.check(apply("le", count, buffer))
    chunk = apply("mul", inner, apply("floordiv", buffer, inner))
    if encoding == "native" and kind is kind_of(ctx, a):  # so a single run needs no buffer
        chunk = apply("select", apply("eq", inner, ONE), run, chunk)
    return apply("mul", inner, run), chunk


def _runs(
    ctx: Specialiser, axes: Sequence[tuple[Value, Value]], buffer: Value
) -> tuple[Value, Value]:
    """From the lengths and strides of axes, innermost first. Neighbours that one stride can walk
    form a *run*. Returns the size of the first runs that fit the buffer together, and the length
    of the next. If all fit, the last counts as the next."""
    apply = ctx.builder.apply
    inner, run, reach, ended = ONE, ONE, ZERO, FALSE
    for length, stride in axes:
        ways = apply("eq", length, ONE), apply("eq", run, ONE), apply("eq", stride, reach)
        joins, so_far = functools.reduce(partial(apply, "or"), ways), apply("mul", inner, run)
        ended = apply("or", ended, apply("and", apply("not", joins), apply("lt", buffer, so_far)))
        inner = apply("select", apply("or", ended, joins), inner, so_far)
        run = apply("select", ended, run, apply("select", joins, apply("mul", run, length), length))
        reach = apply("select", ways[0], reach, apply("mul", stride, length))
    return inner, run


@lowering(recipes.block_total)
def _block_total(
    ctx: Specialiser, terms: AbstractValue, start: AbstractValue, stop: AbstractValue
) -> AbstractValue:
    """The bounds change nothing, but show the analyses which terms it reads."""
    apply, most = ctx.builder.apply, integer(_lanes(kind_of(ctx, terms)) * _ROUNDS)
    first, end = (ctx.objects.index(x) for x in (start, stop))
    first = apply("min", apply("max", first, ZERO), size(ctx, terms))
    count = apply("sub", apply("min", end, size(ctx, terms)), first)
    return _block(ctx, terms, first, apply("min", count, most))


def _block(ctx: Specialiser, terms: AbstractValue, first: Value, count: Value) -> AbstractValue:
    """The accumulators take turns at the front, so that a term's code is emitted once for all."""
    apply, kind, lanes = ctx.builder.apply, kind_of(ctx, terms), _lanes(kind_of(ctx, terms))
    place, read = _reader(ctx, terms, first)

    def add(width: int, offset: Value, carried: Sequence[AbstractValue]) -> list[AbstractValue]:
        term, following = read(apply("add", first, offset), carried[width:])
        return [*carried[1:width], ctx.operate("add", carried[0], term), *following]

    def deal(offset: Value, carried: Sequence[AbstractValue]) -> Sequence[AbstractValue]:
        span = up_to(integer(lanes))
        return fold(ctx, span, carried, lambda k, x: add(lanes, apply("add", offset, k), x))

    rounds = ZERO, apply("sub", count, integer(lanes - 1)), integer(lanes)
    dealt = fold(ctx, rounds, [*[_nothing(kind)] * lanes, *place], deal)
    sums = dealt[:lanes]
    while len(sums) > 1:
        sums = list(map(partial(ctx.operate, "add"), sums[::2], sums[1::2]))
    rest = apply("max", apply("sub", count, apply("mod", count, integer(lanes))), ZERO)
    return fold(ctx, (rest, count, ONE), [*sums, *dealt[lanes:]], partial(add, 1))[0]


_Read = Callable[[Value, Sequence[AbstractValue]], tuple[AbstractValue, list[AbstractValue]]]


def _reader(
    ctx: Specialiser, terms: AbstractValue, first: Value
) -> tuple[list[AbstractValue], _Read]:
    """The indices of the first term, and a function from a term's number and indices to that term
    and the next one's indices. Carrying them spares a division. A vector needs none."""
    apply, lengths = ctx.builder.apply, extents(terms)
    if len(lengths) == 1:
        return [], lambda number, _: (element(ctx, terms, [number]), [])

    def read(_: Value, place: Sequence[AbstractValue]) -> tuple[AbstractValue, list[AbstractValue]]:
        indices = [  # bounded for the analyses
            apply("min", apply("max", index.leaves[0], ZERO), apply("sub", length, ONE))
            for index, length in zip(place, lengths, strict=True)
        ]
        following, carry = list[AbstractValue](), ONE
        for index, length in zip(place[::-1], lengths[::-1], strict=True):
            raised = apply("add", index.leaves[0], carry)
            wraps = apply("eq", raised, length)
            following.insert(0, whole_number(apply("select", wraps, ZERO, raised)))
            carry = apply("select", wraps, ONE, ZERO)
        return element(ctx, terms, indices), following

    start = [ZERO] * len(lengths) if first == ZERO else arrays.unravelled(ctx, first, lengths)
    return list(map(whole_number, start)), read
