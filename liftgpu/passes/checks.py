"""Use what range analysis proved: drop checks, simplify primitives, and watch unbounded loops."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from liftgpu.analysis.costs import is_bounded
from liftgpu.analysis.ranges import Ranges
from liftgpu.ir.kernel import Kernel
from liftgpu.ir.model import LOOPS, Block, Op, Value
from liftgpu.ir.rewrite import rewrite, substitute


def remove_checks(kernel: Kernel, ranges: Ranges) -> Kernel:
    same: dict[Value, Value] = {}

    def rule(op: Op) -> Iterable[Op]:
        if op in ranges.needless:
            return ()
        if hint := ranges.hints.get(op):
            if op.kind == "wrap":
                same[op.result] = op.operands[0]
                return ()
            return (replace(op, attribute=hint),)
        return (op,)

    return replace(kernel, body=substitute(rewrite(kernel.body, rule), same))


def add_polls(kernel: Kernel, ranges: Ranges, parallel: Iterable[object]) -> Kernel:
    """An iteration that CPython would never reach may never end, so long loops look for faults."""
    exempt = set(parallel)

    def rule(op: Op) -> Iterable[Op]:
        if op.kind in LOOPS and op.attribute not in exempt and not is_bounded(ranges, op.attribute):
            body = Block(op.body.params, (Op("poll", position=op.position), *op.body.ops))
            op = replace(op, bodies=(body,))
        return (op,)

    return replace(kernel, body=rewrite(kernel.body, rule))
