"""Use what range analysis proved: drop checks, simplify primitives, and watch long loops."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from liftgpu.analysis.cost.costs import is_loosely_bounded, is_within
from liftgpu.analysis.ranges.ranges import Ranges
from liftgpu.ir.core import LOOPS, Block, Label, Op, Value
from liftgpu.ir.kernel import Kernel, Poll
from liftgpu.ir.rewrite import rewrite, substitute

# In additions.
_LONG_PARALLEL_LOOP = 1 << 28
_LONG_LOOP = 1 << 20
_LONG_ITERATION = 1 << 12


def remove_checks(kernel: Kernel, ranges: Ranges) -> Kernel:
    same: dict[Value, Value] = {}

    def rule(op: Op) -> Iterable[Op]:
        if op in ranges.needless:
            return ()
        if op.kind in ("min", "max", "select") and op.result.type.is_integer:
            form = ranges.form(op.result)
            if chosen := next((x for x in op.operands[-2:] if ranges.form(x) == form), None):
                same[op.result] = chosen
                return ()
        if hint := ranges.hints.get(op):
            if op.kind == "wrap":
                same[op.result] = op.operands[0]
                return ()
            return (replace(op, attribute=hint),)
        return (op,)

    return replace(kernel, body=substitute(rewrite(kernel.body, rule), same))


def add_polls(
    kernel: Kernel,
    ranges: Ranges,
    parallel: Collection[Label],
    sharing: Mapping[Label, int] | None = None,
) -> Kernel:
    """A loop that may be long looks for a reason to stop.

    Ctrl-C is one. A fault in an earlier iteration is the other, since an iteration that CPython
    would never reach may never end. `sharing` says how many threads share a loop's iterations.
    """
    outermost = kernel.loop.attribute

    def rule(op: Op) -> Iterable[Op]:
        if op.kind not in LOOPS or op.attribute is outermost:  # which runs in chunks
            return (op,)
        if op.attribute.usual_trips:  # which is known to end
            return (op,)
        limit = _LONG_PARALLEL_LOOP if op.attribute in parallel else _LONG_LOOP
        is_short = is_within(Block((), (op,)), ranges, limit, sharing)
        if not is_short or is_loosely_bounded(op, ranges):  # whose chunks are cut by a guess
            own = op.body if parallel else rewrite(op.body, _unless_it_polls)
            kind = Poll.SELDOM if is_within(own, ranges, _LONG_ITERATION, sharing) else Poll.ALWAYS
            poll = Op("poll", attribute=kind, position=op.position)
            op = replace(op, bodies=(Block(op.body.params, (poll, *op.body.ops)),))
        return (op,)

    return replace(kernel, body=rewrite(kernel.body, rule))


def _unless_it_polls(op: Op) -> Iterable[Op]:
    """On one thread all loops share a count of iterations, so one that polls delays no other."""
    if op.kind in LOOPS and (
        op.attribute.usual_trips or any(x.kind == "poll" for x in op.body.ops)
    ):
        return ()
    return (op,)
