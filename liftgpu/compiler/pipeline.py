"""The compiler, from a source loop and the values at its header to a job that a device can run.

    lift        bytecode to a dataflow graph                    once for a loop
    privatise   reductions and last values become outputs
    specialise  types, inlining and explicit checks             once for a signature of classes
    count       `while` loops and increment variables
    scan        running totals and extremes
    prune       a library's ways for other lengths
    size        room for lists that grow
    plan        ranges, dependences, stages and checks          once for a set of entry conditions
    tune        the passes and tiles of `tuning`, for a large job

Any step may raise `Declined`. A loop that cannot run in parallel goes through the steps again to
run in order, with all its variables carried as they are in CPython.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from types import CodeType

from liftgpu.analysis.dependence.aliases import find_overlap
from liftgpu.analysis.ranges.preconditions import Entry
from liftgpu.compiler import reasons
from liftgpu.compiler.planning import Planner, Variant
from liftgpu.compiler.variants import Finding, Variants, accepted, attempt
from liftgpu.compiler.verification import verified
from liftgpu.errors import Declined, Reason, Recurrence
from liftgpu.frontend import versions
from liftgpu.frontend.graph import Graph, SourceLoop
from liftgpu.frontend.lift import lift_helper, lift_loop
from liftgpu.ir.core import LOOPS, Function
from liftgpu.ir.kernel import Kernel
from liftgpu.options import FLOATS, Candidate
from liftgpu.passes.cleanup import clean
from liftgpu.passes.headroom import bound_reductions
from liftgpu.passes.identities import check_copied_nans
from liftgpu.passes.parallelise.counted import count_loops, with_horizon
from liftgpu.passes.parallelise.privatise import privatise, recurrences
from liftgpu.passes.parallelise.reductions import check_reductions
from liftgpu.passes.parallelise.scans import scan_carried
from liftgpu.passes.pruning import prune
from liftgpu.passes.sizing import close_arrays
from liftgpu.runtime.memory.in_place import needs_copy
from liftgpu.runtime.memory.job import Job
from liftgpu.specialise.core.inputs import Inputs
from liftgpu.specialise.core.signature import FRAME, Frame, read_local
from liftgpu.specialise.core.specialiser import Context
from liftgpu.specialise.driver import specialise

# The variable through which a `while` loop that cannot be counted learns how many rounds to run.
HORIZON = ".horizon"


class LoopCompiler:
    def __init__(self, graph: Graph, loop: SourceLoop, candidates: Mapping[int, Candidate]) -> None:
        """`candidates` has this loop and the function's others that are guarded, by site."""
        self._graph = graph
        self._loop = loop
        nested = [x.site for x in graph.loops if x.header in loop.blocks and x.site in candidates]
        self._candidates = {site: candidates[site] for site in nested}
        self._floats = min((candidates[site].options.floats for site in nested), key=FLOATS.index)
        # The variables that it assigns and other functions can see.
        self.changing = graph.cells.intersection(loop.carried)
        self._parallel = Variants(self._specialise_parallel, self._plan_parallel)
        self._in_order = Variants(self._specialise_in_order, self._plan_in_order)

    def parallel(self, frame: Frame) -> tuple[Job, Variant]:
        job, variant = self._job(self._parallel, frame)
        if reason := _overlap(job):
            raise Declined(reason)
        return job, variant

    def in_order(self, frame: Frame) -> tuple[Job, Variant]:
        job, variant = self._job(self._in_order, frame)
        parts = (part._replace(overwritten=False) for part in job.whole)  # as a chunk may be
        if any(needs_copy(part, job.plan.can_fault) for part in parts) and _overlap(job):
            raise Declined("Arrays that overlap would have to be copied.")
        return job, variant

    def _job(self, variants: Variants, frame: Frame) -> tuple[Job, Variant]:
        job, variant = variants.job(self._within(frame))
        if job.packed_args:
            job.packed_args.admit(job.whole, [job.arrays[k] for k in job.plan.interface.arrays])
        return job, variant

    def _within(self, frame: Frame) -> Frame:
        return frame._replace(changing=frame.changing | self.changing) if self.changing else frame

    def findings(self, frame: Frame, in_order: bool) -> list[Finding | None]:
        """What the loop's job at this entry rests on, apart from where its arrays lie."""
        tried = (self._parallel, self._in_order) if in_order else (self._parallel,)
        return [variants.finding(self._within(frame)) for variants in tried]

    @property
    def is_liftable(self) -> bool:
        """If not, no values will ever make it a kernel."""
        return not isinstance(self._lifted, Reason)

    def outline(self) -> Function:
        """The loop as the code of a region."""
        return accepted(attempt(lambda: lift_loop(self._graph, self._loop, outline=True)))

    @functools.cached_property
    def _lifted(self) -> Function | Reason:
        return attempt(lambda: verified(lift_loop(self._graph, self._loop)))

    def _specialise_parallel(self, inputs: Inputs) -> Kernel:
        exact, kept = self._floats == "exact", set[str]()
        while True:
            try:
                kernel = self._typed(inputs, kept, in_order=False)
                break
            except Recurrence as found:  # what looked like a reduction may still be a scan
                if found.variable in kept:
                    raise
                kept.add(found.variable)
        kernel = verified(clean(count_loops(check_reductions(kernel, exact), overlapping=False)))
        if kernel.loop.kind != "for":
            raise Declined(
                "Its test does not compare an int that has a fixed step with a fixed bound.",
                "Write it as a `for` loop over a range.",
            )
        return verified(clean(scan_carried(kernel, exact))) if kernel.loop.carried else kernel

    def _specialise_in_order(self, inputs: Inputs) -> Kernel:
        kernel = self._typed(inputs, self._loop.carried, in_order=True)
        kernel = clean(count_loops(kernel, overlapping=True))
        if kernel.loop.kind != "for":
            (horizon,) = inputs.get(read_local, FRAME, HORIZON, "rounds").leaves
            kernel = with_horizon(kernel, horizon)
        return verified(kernel)

    def _typed(self, inputs: Inputs, kept: Collection[str], in_order: bool) -> Kernel:
        context = Context(lifted_helper, self._floats == "exact", in_order)
        function = verified(privatise(accepted(self._lifted), kept))
        kernel = clean(verified(specialise(function, inputs, context)))
        kernel = check_copied_nans(kernel, inputs.buffers)
        if not any(op.kind in LOOPS and op.body.jumps_to(op.attribute) for op in kernel.body.ops):
            raise Declined("With these values, its first iteration always raises or leaves it.")
        return kernel

    def _plan_parallel(self, kernel: Kernel, entry: Entry) -> Variant:
        sized = close_arrays(prune(kernel, entry), entry)
        variant = self._planner(entry).parallel(bound_reductions(sized, entry))
        if kernel.provisional:
            raise Declined(reasons.UNSETTLED)
        return variant

    def _plan_in_order(self, kernel: Kernel, entry: Entry) -> Variant:
        return self._planner(entry).in_order(close_arrays(prune(kernel, entry), entry))

    def _planner(self, entry: Entry) -> Planner:
        return Planner(entry, self._candidates, self._recurrences, self._floats)

    @functools.cached_property
    def _recurrences(self) -> dict[int, set[str]]:
        """Of each candidate within the loop."""
        loops = (op for op in accepted(self._lifted).body.walk() if op.kind in LOOPS)
        inner = self._candidates.keys() - {self._loop.site}
        return {op.attribute.site: recurrences(op) for op in loops if op.attribute.site in inner}


def _overlap(job: Job) -> Reason | None:
    parts = job.whole
    written, touched = [x.host[x.written] for x in parts], [x.host[x.touched] for x in parts]
    pair = find_overlap(written, touched)
    return reasons.overlap(*(parts[k].array.name for k in pair)) if pair else None


@functools.lru_cache(maxsize=256)
def lifted_helper(code: CodeType) -> Function:
    return verified(lift_helper(Graph(code, versions.current())))
