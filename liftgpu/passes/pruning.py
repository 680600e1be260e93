"""Drop what a library's lowering does only for other lengths, since it would count as work."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from liftgpu.analysis.ranges.preconditions import Preconditions
from liftgpu.analysis.ranges.ranges import Ranges, analyse
from liftgpu.ir.core import Block, Op
from liftgpu.ir.kernel import Kernel
from liftgpu.passes.cleanup import clean


def prune(kernel: Kernel, preconditions: Preconditions) -> Kernel:
    if not any(map(_has_alternatives, kernel.find("if"))):
        return kernel
    return clean(replace(kernel, body=pruned(kernel.body, analyse(kernel, preconditions))))


def _has_alternatives(branch: Op) -> bool:
    """Whether a library chooses there between ways that have loops."""
    inner: Iterable[Op] = (op for arm in branch.bodies for op in arm.walk())
    return branch.position.in_bulk and any(op.kind == "for" for op in inner)


def pruned(block: Block, ranges: Ranges) -> Block:
    """Without the arms of a library's branches that the ranges rule out."""
    *ops, end = block.ops
    if end.kind == "if" and end.position.in_bulk:
        truth = ranges.logic.truth(end.operands[0], ranges.places[end])
        if truth is not None:
            taken, other = end.bodies[not truth], end.bodies[truth]
            if taken.ops[-1].kind in ("jump", "if") and other.escapes() <= taken.escapes():
                return pruned(Block(block.params, (*ops, *taken.ops)), ranges)
    inner = (
        replace(op, bodies=tuple(pruned(body, ranges) for body in op.bodies)) if op.bodies else op
        for op in block.ops
    )
    return Block(block.params, tuple(inner))
