"""Whether the iterations of a loop can run apart, and what that takes for each of its arrays."""

from __future__ import annotations

from dataclasses import dataclass, field

from liftgpu.analysis.coverage import Coverage
from liftgpu.analysis.dependence import Dependence, find_dependence
from liftgpu.analysis.increments import varying
from liftgpu.analysis.ranges import Access, Ranges, by_array
from liftgpu.analysis.updates import Step, Updates
from liftgpu.ir.kernel import Array
from liftgpu.ir.model import Block, Op

MAX_SCRATCH = 1 << 20  # elements of an array of which each thread gets a copy


@dataclass(frozen=True)
class Policy:
    exact: bool  # floats must be combined in order
    trusting: bool  # accesses that cannot be decided are taken not to meet


@dataclass
class Verdict:
    """With a `conflict`, the loop has to run in order and the rest is incomplete."""

    conflict: Dependence | None = None
    updated: dict[Array, dict[Op, Step]] = field(default_factory=dict)  # in any order
    scratch: dict[Array, bool] = field(default_factory=dict)  # with whether its box is fixed
    claimed: dict[Array, Dependence] = field(default_factory=dict)  # as the loop runs

    @property
    def is_plain(self) -> bool:
        """Whether the iterations are independent as they stand."""
        return not (self.conflict or self.updated or self.scratch or self.claimed)


def judge(loop: Op, ranges: Ranges, policy: Policy, around: Block | None = None) -> Verdict:
    """With `around`, each iteration is taken to repeat all that is in that block."""
    verdict = Verdict()
    private = {op.attribute for op in loop.body.walk() if op.kind == "allocate"}
    for array, accesses in by_array(ranges.within(around or loop.body)).items():
        if array in private or not (found := find_dependence(ranges, loop.attribute, accesses)):
            continue
        inside = all(loop.attribute in access.loops for access in accesses)
        if inside and (
            _update(loop, accesses, policy, verdict) or _copy(loop, accesses, ranges, verdict)
        ):
            continue
        if found.distance is None and policy.trusting:
            continue
        if _may_be_apart(loop, found):
            verdict.claimed[array] = found
        elif not verdict.conflict or verdict.conflict.distance is None:
            verdict.conflict = found
            if found.distance:
                break
    return verdict


def _update(loop: Op, accesses: list[Access], policy: Policy, verdict: Verdict) -> bool:
    array = accesses[0].array
    steps = Updates(loop.body).of(array, [access.op for access in accesses])
    if not steps:
        return False
    if policy.exact and array.type.is_float and next(iter(steps.values())).operator == "add":
        return False
    verdict.updated[array] = steps
    return True


def _copy(loop: Op, accesses: list[Access], ranges: Ranges, verdict: Verdict) -> bool:
    array = accesses[0].array
    coverage = Coverage(loop, array, ranges)
    if not coverage.is_scratch(accesses) or not ranges.entry.holds(
        -ranges.size(array) + MAX_SCRATCH
    ):
        return False
    spans = [span for box in coverage.boxes for span in box]
    verdict.scratch[array] = all(span.low.fixed and span.high.fixed for span in spans)
    return True


def _may_be_apart(loop: Op, found: Dependence) -> bool:
    """Whether it is worth finding out as the loop runs.

    Iterations that all store to the same subscripts are as good as sure to meet, and so are those
    that were found to meet, unless a branch decides.
    """
    changing, ops = varying(loop), (found.first.op, found.second.op)
    if any(op.kind == "store" and changing.isdisjoint(op.operands[:-1]) for op in ops):
        return False
    branches = (op for op in loop.body.walk() if op.kind == "if" and op.operands[0] in changing)
    choices = (op for op in branches if all(arm.ops[0].kind != "fault" for arm in op.bodies))
    return found.distance is None or any(
        x in ops for op in choices for x in Block((), (op,)).walk()
    )
