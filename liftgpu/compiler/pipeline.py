"""The compiler: from a source loop and the values at its header to a job that a device can run.

It works in three phases, each of which is repeated less often than the next:

1. Once for a loop, `lift` turns its bytecode into IR.
2. Once for a signature, which is the types of its inputs, `privatise` and `specialise` make a typed
   kernel of that. The passes of `TYPED` then give it one counted loop.
3. Once for a set of preconditions on its sizes, the passes of `SIZED` run. `planning` then proves
   which loops are parallel and schedules them, and `tuning` optimises a large job.

Any step may raise `Declined`. A loop that cannot run in parallel goes through phases 2 and 3 again
to run in order, with all its variables carried as they are in CPython.

Phases 2 and 3 share one `Budget` of steps. Phase 1, which serves every signature, has its own.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from types import CodeType
from typing import NamedTuple

from liftgpu.analysis.dependence.aliases import find_overlap
from liftgpu.analysis.ranges.preconditions import Preconditions
from liftgpu.compiler import reasons
from liftgpu.compiler.code_cache import CodeCache, Finding, Specialisations, accepted, attempt
from liftgpu.compiler.planning import Planner, Variant
from liftgpu.compiler.programs import PROGRAM_STEPS, CompiledProgram
from liftgpu.compiler.tracing import Pass, after, run
from liftgpu.errors import Declined, Obstacle, Reason, Recurrence, Unsupported
from liftgpu.frontend import versions
from liftgpu.frontend.graph import Graph, SourceLoop
from liftgpu.frontend.instructions import Do
from liftgpu.frontend.lenient import lenient
from liftgpu.frontend.lift import lift_helper, lift_loop
from liftgpu.frontend.versions.common import Version
from liftgpu.ir.budget import MAX_STEPS, TOO_LARGE, Budget, spend
from liftgpu.ir.core import LOOPS, Function
from liftgpu.ir.kernel import Kernel
from liftgpu.options import FLOATS, Candidate
from liftgpu.passes.cleanup import clean
from liftgpu.passes.headroom import bound_reductions
from liftgpu.passes.identities import check_copied_nans
from liftgpu.passes.outlining import outline
from liftgpu.passes.parallelise.counted import count_loops, with_trip_budget
from liftgpu.passes.parallelise.privatise import privatise, recurrences
from liftgpu.passes.parallelise.reductions import check_reductions
from liftgpu.passes.parallelise.scans import scan_carried
from liftgpu.passes.pruning import prune
from liftgpu.passes.size_limits import check_size_limits
from liftgpu.passes.sizing import close_arrays
from liftgpu.runtime.memory.in_place import needs_copy
from liftgpu.runtime.memory.job import Job
from liftgpu.specialise.core.inputs import Inputs
from liftgpu.specialise.core.registry import RECIPE_FILES
from liftgpu.specialise.core.signature import FRAME, Arguments, Frame, read_local
from liftgpu.specialise.core.specialiser import Context
from liftgpu.specialise.driver import specialise
from liftgpu.specialise.host.driver import specialise_step
from liftgpu.specialise.survey import survey

# The variable through which a `while` loop that cannot be counted learns how many rounds to run.
TRIP_BUDGET = ".trip_budget"
_STEPS_PER_BYTE = 10  # of bytecode, for its graph
_SURVEY_STEPS = MAX_STEPS // 5  # for finding more obstacles, in a loop that is declined anyway
Inlines = Callable[[CodeType], bool]  # whether a host program may take in a helper
Planning = Callable[[Planner, Kernel], Variant]


class Typing(NamedTuple):
    """What the passes of phase 2 are told."""

    inputs: Inputs
    exact: bool
    in_order: bool


def _require_iterations(kernel: Kernel, typing: Typing) -> Kernel:
    if not any(op.kind in LOOPS and op.body.jumps_to(op.attribute) for op in kernel.body.ops):
        cause = "With these values, its first iteration always raises or leaves it."
        raise Declined(cause, passing=typing.inputs.may_change)
    return kernel


def _bound_while(kernel: Kernel, typing: Typing) -> Kernel:
    """Give a `while` loop that could not be counted a number of rounds, if it runs in order."""
    if kernel.loop.kind == "for":
        return kernel
    if not typing.in_order:
        raise Declined(
            "Its test does not compare an int that has a fixed step with a fixed bound, so the "
            "number of its iterations is not known in advance."
        )
    (trip_budget,) = typing.inputs.get(read_local, FRAME, TRIP_BUDGET, "rounds").leaves
    # With closed forms for its counters, each run uses only its own rows of append buffers.
    return clean(count_loops(with_trip_budget(kernel, trip_budget), overlapping=True))


def _scan(kernel: Kernel, typing: Typing) -> Kernel:
    return clean(scan_carried(kernel, typing.exact)) if kernel.loop.carried else kernel


TYPED: list[Pass[Typing]] = [
    Pass("clean", lambda kernel, _: clean(kernel)),
    Pass("check_nans", lambda kernel, x: check_copied_nans(kernel, x.inputs.buffers)),
    Pass("require_iterations", _require_iterations),
    Pass("check_reductions", lambda kernel, x: check_reductions(kernel, x.exact), parallel=True),
    Pass("count_loops", lambda kernel, x: clean(count_loops(kernel, overlapping=x.in_order))),
    Pass("bound_while", _bound_while),
    Pass("scan", _scan, parallel=True),
]
SIZED: list[Pass[Preconditions]] = [
    Pass("prune", prune),
    Pass("check_size_limits", check_size_limits),
    Pass("close_arrays", close_arrays),
    Pass("bound_reductions", bound_reductions, parallel=True),
]


class LoopCompiler:
    def __init__(
        self,
        loop: SourceLoop,
        candidates: Mapping[int, Candidate],
        inlines: Inlines = lambda _: True,
    ) -> None:
        """`candidates` has this loop and the function's others that are guarded, by site."""
        self._graph = graph = loop.graph
        self._inlines = inlines
        self._loop = loop
        within = (x for x in (*graph.loops, *graph.segments) if x.header in loop.blocks)
        nested = [x.site for x in within if x.site in candidates]
        self._candidates = {site: candidates[site] for site in nested}
        self._floats = min((candidates[site].options.floats for site in nested), key=FLOATS.index)
        # The variables that it assigns and other functions can see.
        self.changing = graph.cells.intersection(loop.carried)
        self._obstacles: dict[Reason, Reason] = {}  # all of them, by the first
        self._parallel = self._cache(Planner.parallel, in_order=False)
        self._stamped = self._cache(Planner.with_stamps, in_order=False)
        self._in_order = self._cache(Planner.mostly_in_order, in_order=True)
        self._overlapping = self._cache(Planner.in_order, in_order=True)
        self._head_start: set[Hashable] = set()
        self._programs = Specialisations(self._program, PROGRAM_STEPS)

    def _cache(self, method: Planning, in_order: bool) -> CodeCache:
        specialise = partial(self._specialise, in_order=in_order)
        return CodeCache(specialise, partial(self._plan, method=method, in_order=in_order))

    def program(self, frame: Frame) -> tuple[CompiledProgram, Arguments]:
        """Return the host program for the next step. The frame has that step's item."""
        program, arguments = self._programs.get(self._within(frame))
        program.admit(arguments)
        return program, arguments

    def _program(self, inputs: Inputs, _: Budget) -> CompiledProgram:
        try:
            return self._program_with(self._helper, inputs)
        except Declined as declined:
            if not inputs.frame.offloads:
                raise
            # A helper that few steps call should cost only those steps.
            with contextlib.suppress(Declined):
                return self._program_with(_no_helper, inputs.afresh())
            raise declined

    def _program_with(
        self, lift: Callable[[CodeType], Function], inputs: Inputs
    ) -> CompiledProgram:
        context = Context(lift, self._floats == "exact", in_order=False)
        function = accepted(self._lifted_with_entries)
        program = outline(specialise_step(function, inputs, context, self._head_start))
        return CompiledProgram(program, inputs.signature, self._floats)

    def _helper(self, code: CodeType) -> Function:
        if not self._inlines(code):
            raise Unsupported(f"`{code.co_name}`, a function that is compiled by itself")
        return lifted_helper(code)

    def parallel(self, frame: Frame, with_stamps: bool = False) -> tuple[Job, Variant]:
        job, variant = self._job(self._stamped if with_stamps else self._parallel, frame)
        if reason := _overlap(job):
            raise Declined(reason)
        return job, variant

    def in_order(self, frame: Frame) -> tuple[Job, Variant]:
        found = self._parallel.finding(self._within(frame))
        if found and found.outcome == TOO_LARGE:  # it is not given a second budget
            raise Declined(TOO_LARGE)
        job, variant = self._job(self._in_order, frame)
        if job.plan.parallel and _overlap(job):
            job, variant = self._job(self._overlapping, frame)
        parts = (part._replace(overwritten=False) for part in job.whole)  # as a chunk may be
        if any(needs_copy(part, job.plan.can_fault) for part in parts) and _overlap(job):
            raise Declined("Arrays that overlap would have to be copied.")
        return job, variant

    def _job(self, variants: CodeCache, frame: Frame) -> tuple[Job, Variant]:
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
        """Whether any values could make the loop a kernel."""
        return not isinstance(self._lifted, Reason)

    @functools.cached_property
    def _lifted_with_entries(self) -> Function | Reason:
        if not any(
            x.header in self._loop.blocks and x is not self._loop for x in self._graph.loops
        ):
            return self._lifted
        return attempt(lambda: lift_loop(self._graph, self._loop, entries=True), Budget())

    @functools.cached_property
    def _lifted(self) -> Function | Reason:
        return attempt(lambda: after("lift", lift_loop(self._graph, self._loop)), Budget())

    def _specialise(self, inputs: Inputs, in_order: bool) -> Kernel:
        exact = self._floats == "exact"
        context = Context(lifted_helper, exact, in_order)
        # These variables stay carried. What is added to a string is better sent to the host.
        carried, variables = self._loop.carried if in_order else (), inputs.frame.locals
        kept = {name for name in carried if type(variables.get(name)) not in (str, bytes)}
        while True:
            try:
                function = after("privatise", privatise(accepted(self._lifted), kept))
                kernel = after("specialise", specialise(function, inputs, context))
                break
            except Recurrence as found:  # what looked like a reduction may still be a scan
                if found.variable in kept:
                    raise
                kept.add(found.variable)
            except Obstacle as first:
                if first.reason not in self._obstacles:
                    others = self._survey(inputs.frame)
                    self._obstacles[first.reason] = reasons.obstacles([first, *others])
                raise Declined(self._obstacles[first.reason]) from None
        return run(TYPED, kernel, Typing(inputs, exact, in_order), in_order)

    def _survey(self, frame: Frame) -> list[Obstacle]:
        """What it reads stays out of the signature, so later entries give up as soon as before."""
        if isinstance(self._lifted_leniently, Reason):
            return []
        context = Context(_leniently_lifted_helper, self._floats == "exact", in_order=True)
        with Budget(_SURVEY_STEPS):
            return survey(self._lifted_leniently, Inputs(frame._replace(reads=None)), context)

    @functools.cached_property
    def _lifted_leniently(self) -> Function | Reason:
        graph, loop = self._graph, self._loop
        if not any(graph.blocks[n].names(Do.OPAQUE) for n in loop.blocks):
            return self._lifted

        def lift() -> Function:
            spend(_STEPS_PER_BYTE * len(graph.code.co_code))
            again = Graph(graph.code, lenient(graph.version))
            return lift_loop(again, again.loops[graph.loops.index(loop)])

        return attempt(lift, Budget(_SURVEY_STEPS))

    def _plan(
        self, kernel: Kernel, preconditions: Preconditions, method: Planning, in_order: bool
    ) -> Variant:
        variant = method(self._planner(preconditions), run(SIZED, kernel, preconditions, in_order))
        if kernel.provisional and not in_order:
            raise Declined(reasons.UNSETTLED)
        return variant

    def _planner(self, preconditions: Preconditions) -> Planner:
        return Planner(preconditions, self._candidates, self._recurrences, self._floats)

    @functools.cached_property
    def _recurrences(self) -> dict[int, set[str]]:
        """The variables that pass between iterations, for each candidate within the loop."""
        loops = (op for op in accepted(self._lifted).body.walk() if op.kind in LOOPS)
        inner = self._candidates.keys() - {self._loop.site}
        return {op.attribute.site: recurrences(op) for op in loops if op.attribute.site in inner}


def _no_helper(code: CodeType) -> Function:
    if code.co_filename not in RECIPE_FILES:
        raise Unsupported(f"a call to `{code.co_name}` between its loops")
    return lifted_helper(code)


def _overlap(job: Job) -> Reason | None:
    parts = job.whole
    written, touched = [x.host[x.written] for x in parts], [x.host[x.touched] for x in parts]
    pair = find_overlap(written, touched)
    if not pair:
        return None
    target, other = (parts[k] for k in pair)
    return reasons.overlap(target.array, other.array, other.is_written)


@functools.lru_cache(maxsize=256)
def lifted_helper(code: CodeType) -> Function:
    return after("lift", _lift(code, versions.current(), Budget()))


@functools.lru_cache(maxsize=256)
def _leniently_lifted_helper(code: CodeType) -> Function:
    return _lift(code, lenient(versions.current()), Budget(_SURVEY_STEPS))


def _lift(code: CodeType, version: Version, budget: Budget) -> Function:
    """It has a budget of its own, or what a loop may spend would depend on what is cached."""
    with budget:
        spend(_STEPS_PER_BYTE * len(code.co_code))
        return lift_helper(Graph(code, version))
