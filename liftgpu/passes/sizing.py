"""Room for the local arrays that grow as an iteration runs, and for a kernel's append buffers."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from liftgpu.analysis.ranges.bounds import Bounds
from liftgpu.analysis.ranges.preconditions import Preconditions
from liftgpu.analysis.ranges.ranges import Ranges, analyse, by_array
from liftgpu.analysis.ranges.symbolic import ONE, Poly, compile_function, maximum
from liftgpu.ir.builder import Builder
from liftgpu.ir.core import Op, Value, integer
from liftgpu.ir.kernel import OPEN, Array, Kernel
from liftgpu.ir.rewrite import rewrite
from liftgpu.ir.types import Scalar
from liftgpu.passes.cleanup import clean
from liftgpu.passes.pruning import pruned

_DEPTH = 4  # of the loops through which a length is followed
_MOST = 1 << 16  # items of a list that has room for all it may ever get


def _needs(ranges: Ranges, array: Array) -> list[Poly]:
    """For each axis, a length that no store exceeds."""
    plain = Bounds(ranges.preconditions)
    stores = [x for x in by_array(ranges.accesses.values()).get(array, ()) if x.writes]
    axes = range(len(array.shape))
    return [maximum(ONE, *(plain.upper(x.indices[k]) + 1 for x in stores)) for k in axes]


def close_arrays(kernel: Kernel, preconditions: Preconditions) -> Kernel:
    """Give each `OPEN` axis a constant length, and check the stores against that."""
    growing = [op.attribute for op in kernel.find("allocate") if OPEN in op.operands]
    if not growing:
        return kernel
    ranges = analyse(kernel, preconditions, depth=_DEPTH)
    guessed = set[Array]()

    def closed(array: Array) -> Array:
        share = array.shape.count(OPEN)

        def room(need: Poly) -> Value:
            if not preconditions.holds(-need + round(_MOST ** (1 / share))):
                guessed.add(array)
                return integer(round(preconditions.guess_room() ** (1 / share)))
            sizes = (1 << k for k in itertools.count(2))
            return integer(
                need.constant or next(n for n in sizes if preconditions.holds(-need + n))
            )

        pairs = zip(array.shape, _needs(ranges, array), strict=True)
        return replace(array, shape=tuple(room(need) if n == OPEN else n for n, need in pairs))

    new = {array: closed(array) for array in growing}

    def rule(op: Op) -> Iterable[Op]:
        if not (isinstance(op.attribute, Array) and (array := new.get(op.attribute))):
            return (op,)
        if op.kind == "allocate":
            return (replace(op, operands=array.shape, attribute=array),)
        builder = Builder(op.position)
        for index, old, length in zip(op.operands, op.attribute.shape, array.shape, strict=False):
            if old == OPEN and op.kind == "store":
                builder.check(builder.apply("lt", index, length))
        return (*builder.ops, replace(op, attribute=array))

    body = rewrite(pruned(kernel.body, ranges), rule)
    return clean(replace(kernel, body=body, may_run_out=bool(guessed)))


def append_buffer_needs(
    kernel: Kernel, streams: Sequence[Array], scalars: Sequence[Scalar]
) -> Callable[..., tuple[Any, ...]]:
    """From the scalars to the rows and the columns that each of these arrays may need.

    The kernel checks its stores, so that is only a guide. It is asked with vast arrays.
    """
    ranges = analyse(
        kernel, preconditions := Preconditions(kernel.body.params, scalars), depth=_DEPTH
    )
    needs = [need for array in streams for need in _needs(ranges, array)]
    return compile_function(list(preconditions.symbols.values()), needs)
