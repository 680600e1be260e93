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
from liftgpu.specialise.core.registry import idiom
from liftgpu.specialise.core.shapes import Object, View, literal, whole_number
from liftgpu.specialise.core.signature import FRAME
from liftgpu.specialise.core.walk import Walk, static
from liftgpu.specialise.library import array_recipes as recipes
from liftgpu.specialise.library import arrays, strides, views
from liftgpu.specialise.library.array_functions import size
from liftgpu.specialise.library.arrays import element, extents, kind_of
from liftgpu.specialise.library.loops import either, fold, up_to
from liftgpu.specialise.library.views import ONE, ZERO, Layout

_ACCUMULATORS = 8  # of which a complex number takes two
_ROUNDS = 16  # the most terms of a block that one accumulator gets
_DEPTH = 32  # of halvings
_LEAST_BUFFER = 256
# Before, every chunk but a core's last filled the buffer.
_CHUNKS_FOLLOW_AXES = np.lib.NumpyVersion(np.__version__) >= "2.3.0rc1"


def _read_buffer_size(_: Any, __: None) -> str:
    """As text, so that it is part of the signature."""
    return str(np.getbufsize())


def total(m: Walk, a: Object, axes: Collection[int], others: Sequence[Value], kind: type) -> Object:
    """Over these axes, at these indices of the others, in a class of floats."""
    strides.track(m)
    storage = strides.iterated(m, [a])
    assert storage
    arrays.in_bulk(m)
    kept = (k for k in range(len(storage.order)) if k not in axes)
    return _over(m, a, storage.order, dict(zip(kept, others, strict=True)), kind)


def _over(m: Walk, a: Object, order: Sequence[int], kept: dict[int, Value], kind: type) -> Object:
    """`order` has the axes from the outermost, and `kept` the index along those not summed."""
    lengths = extents(a)
    split = max((place + 1 for place, k in enumerate(order) if k in kept), default=0)
    outer, core = [k for k in order[:split] if k not in kept], order[split:]

    def add_cores(start: Object, fixed: dict[int, Value]) -> Object:
        if (axis := next((k for k in outer if k not in fixed), None)) is None:
            return _add_core(m, a, core, fixed, start, kind)
        span = up_to(lengths[axis])
        return fold(m, span, [start], lambda k, x: [add_cores(x[0], {**fixed, axis: k})])[0]

    apart = partial(add_cores, literal(kind(0)), kept)
    if not outer:
        return apart()
    border = order[split - 1]  # which does not end the core if it has one element
    joined = partial(_over, m, a, [k for k in order if k != border], kept, kind)
    if (is_one := strides.is_one(m, lengths[border])) is not None:
        return joined() if is_one else apart()
    return either(m, m.builder.apply("eq", lengths[border], ONE), joined, apart)


def _add_core(
    m: Walk, a: Object, core: Sequence[int], fixed: dict[int, Value], start: Object, kind: type
) -> Object:
    """Of its three ways, those that the lengths rule out are pruned once those are known."""
    working = np.float32 if kind is np.float16 else kind
    whole = arrays.along(m, a, core, [fixed[k] for k in sorted(fixed)])
    terms = arrays.mapped(m, working, whole, lambda x: m.objects.cast(x, working))
    apply, lanes, count = m.builder.apply, _lanes(working), size(m, terms)

    def added(term: Object) -> Object:
        return m.objects.cast(m.operate("add", start, term), kind)

    if not core:
        return added(element(m, terms, ()))

    def in_turn() -> Object:
        return added(m.apply(recipes.total, terms, _nothing(working)))

    def in_chunks() -> Object:
        sizes = map(whole_number, _chunks(m, a, core, count, kind))
        stacks = (views.allocate(m, x, [integer(_DEPTH)]).view() for x in (working, np.int64))
        shape = literal(lanes), literal(lanes * _ROUNDS)
        return m.apply(recipes.pairwise_total, terms, start, *sizes, *shape, *stacks)

    def pairwise() -> Object:
        is_block = apply("le", count, integer(lanes * _ROUNDS))
        return either(m, is_block, lambda: added(_block(m, terms, ZERO, count)), in_chunks)

    return either(m, apply("lt", count, integer(lanes)), in_turn, pairwise)


def _lanes(kind: type) -> int:
    return _ACCUMULATORS // 2 if NUMBERS[kind].is_complex else _ACCUMULATORS


def _nothing(kind: type) -> Object:
    """What leaves every number as it is when added, whichever sign a zero has."""
    return literal(-kind(0))


def _chunks(
    m: Walk, a: Object, core: Sequence[int], count: Value, kind: type
) -> tuple[Value, Value]:
    """A length that no chunk crosses a multiple of, and the length of a full chunk."""
    apply, room = m.builder.apply, int(static(m.inputs.get(_read_buffer_size, FRAME, None, "")))
    if room < _LEAST_BUFFER:
        raise Unsupported(f"a sum after `np.setbufsize({room})`")
    buffer = integer(room)
    if not _CHUNKS_FOLLOW_AXES:
        return count, buffer
    encoding = strides.encoding(m, a)
    steps = None
    if len(core) == 1 or strides.is_whole(m, a):
        inner, run = ONE, count
    elif (
        isinstance(a.shape, View)
        and OPEN not in a.shape.array.shape
        and (steps := strides.of_view(m, a))
    ):
        axes = Layout.of(a).axes
        inner, run = _runs(m, [(axes[k].extent, steps[k]) for k in reversed(core)], buffer)
    else:
        inner, run, encoding = ONE, count, "irregular"
    if encoding == "irregular":
        m.builder.check(apply("le", count, buffer))
    chunk = apply("mul", inner, apply("floordiv", buffer, inner))
    if encoding == "native" and kind is kind_of(m, a):  # so a single run needs no buffer
        chunk = apply("select", apply("eq", inner, ONE), run, chunk)
    return apply("mul", inner, run), chunk


def _runs(m: Walk, axes: Sequence[tuple[Value, Value]], buffer: Value) -> tuple[Value, Value]:
    """From the lengths and strides of axes, innermost first. Neighbours that one stride can walk
    form a *run*. Returns the size of the first runs that fit the buffer together, and the length
    of the next. If all fit, the last counts as the next."""
    apply = m.builder.apply
    inner, run, reach, ended = ONE, ONE, ZERO, FALSE
    for length, stride in axes:
        ways = apply("eq", length, ONE), apply("eq", run, ONE), apply("eq", stride, reach)
        joins, so_far = functools.reduce(partial(apply, "or"), ways), apply("mul", inner, run)
        ended = apply("or", ended, apply("and", apply("not", joins), apply("lt", buffer, so_far)))
        inner = apply("select", apply("or", ended, joins), inner, so_far)
        run = apply("select", ended, run, apply("select", joins, apply("mul", run, length), length))
        reach = apply("select", ways[0], reach, apply("mul", stride, length))
    return inner, run


@idiom(recipes.block_total)
def _block_total(m: Walk, terms: Object, start: Object, stop: Object) -> Object:
    """The bounds change nothing, but show the analyses which terms it reads."""
    apply, most = m.builder.apply, integer(_lanes(kind_of(m, terms)) * _ROUNDS)
    first, end = (m.objects.index(x) for x in (start, stop))
    first = apply("min", apply("max", first, ZERO), size(m, terms))
    count = apply("sub", apply("min", end, size(m, terms)), first)
    return _block(m, terms, first, apply("min", count, most))


def _block(m: Walk, terms: Object, first: Value, count: Value) -> Object:
    """The accumulators take turns at the front, so that a term's code is emitted once for all."""
    apply, kind, lanes = m.builder.apply, kind_of(m, terms), _lanes(kind_of(m, terms))
    place, read = _reader(m, terms, first)

    def add(width: int, offset: Value, carried: Sequence[Object]) -> list[Object]:
        term, following = read(apply("add", first, offset), carried[width:])
        return [*carried[1:width], m.operate("add", carried[0], term), *following]

    def deal(offset: Value, carried: Sequence[Object]) -> Sequence[Object]:
        span = up_to(integer(lanes))
        return fold(m, span, carried, lambda k, x: add(lanes, apply("add", offset, k), x))

    rounds = ZERO, apply("sub", count, integer(lanes - 1)), integer(lanes)
    dealt = fold(m, rounds, [*[_nothing(kind)] * lanes, *place], deal)
    sums = dealt[:lanes]
    while len(sums) > 1:
        sums = list(map(partial(m.operate, "add"), sums[::2], sums[1::2]))
    rest = apply("max", apply("sub", count, apply("mod", count, integer(lanes))), ZERO)
    return fold(m, (rest, count, ONE), [*sums, *dealt[lanes:]], partial(add, 1))[0]


_Read = Callable[[Value, Sequence[Object]], tuple[Object, list[Object]]]


def _reader(m: Walk, terms: Object, first: Value) -> tuple[list[Object], _Read]:
    """The indices of the first term, and a function from a term's number and indices to that term
    and the next one's indices. Carrying them spares a division. A vector needs none."""
    apply, lengths = m.builder.apply, extents(terms)
    if len(lengths) == 1:
        return [], lambda number, _: (element(m, terms, [number]), [])

    def read(_: Value, place: Sequence[Object]) -> tuple[Object, list[Object]]:
        indices = [  # bounded for the analyses
            apply("min", apply("max", index.leaves[0], ZERO), apply("sub", length, ONE))
            for index, length in zip(place, lengths, strict=True)
        ]
        following, carry = list[Object](), ONE
        for index, length in zip(place[::-1], lengths[::-1], strict=True):
            raised = apply("add", index.leaves[0], carry)
            wraps = apply("eq", raised, length)
            following.insert(0, whole_number(apply("select", wraps, ZERO, raised)))
            carry = apply("select", wraps, ONE, ZERO)
        return element(m, terms, indices), following

    start = [ZERO] * len(lengths) if first == ZERO else arrays.unravelled(m, first, lengths)
    return list(map(whole_number, start)), read
