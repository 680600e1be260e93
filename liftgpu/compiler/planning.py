"""From a typed kernel to a plan, under the preconditions that the analyses gather on the way."""

from __future__ import annotations

import itertools
import keyword
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from liftgpu.analysis.cost.costs import descent, native_work
from liftgpu.analysis.dependence.dependence import is_only_stored
from liftgpu.analysis.dependence.footprints import footprints
from liftgpu.analysis.dependence.legality import Legality, Policy, check_parallel
from liftgpu.analysis.dependence.updates import Step
from liftgpu.analysis.ranges.preconditions import Preconditions
from liftgpu.analysis.ranges.ranges import Ranges, analyse
from liftgpu.analysis.ranges.symbolic import ONE, Poly, compile_function
from liftgpu.analysis.workgroups.threads import is_items
from liftgpu.codegen.plan import Plan
from liftgpu.codegen.schedule import Stage, collapse, has_long_rows, nest_trips, thread_order
from liftgpu.compiler import reasons
from liftgpu.compiler.distribution import Part, distribute, is_large, needs_host, stamped
from liftgpu.compiler.drawing import draw_ahead, has_only_draws
from liftgpu.compiler.interchange import interchanged
from liftgpu.compiler.tracing import after
from liftgpu.compiler.tuning import tune
from liftgpu.compiler.wavefronts import as_wavefront, find_wavefront
from liftgpu.compiler.workgroups import WorkGroupInfo, examine, for_threads
from liftgpu.errors import Declined, Reason, Recurrence
from liftgpu.ir.core import LOOPS, Block, Label, Op
from liftgpu.ir.kernel import Array, Kernel
from liftgpu.options import Candidate
from liftgpu.passes.checks import add_polls, remove_checks
from liftgpu.passes.cleanup import clean
from liftgpu.passes.headroom import bound_updates
from liftgpu.passes.optimise.fills import fill_draws
from liftgpu.passes.parallelise.forwarding import scan_stores
from liftgpu.passes.parallelise.treatments import limit_sizes, treat
from liftgpu.passes.workgroups.classes import merge_classes
from liftgpu.passes.workgroups.distribute import pin_shapes
from liftgpu.passes.workgroups.endings import compute_endings
from liftgpu.passes.workgroups.rounds import unroll_rounds

MAX_LOCAL = 1 << 24  # elements of a list or an array that an iteration makes
_MOST_COPIED = 1 << 14  # elements of an array that groups update in copies of their own
_LEAST_REDUCED = 1 << 22  # additions in an inner sum into an element that is worth a launch
# The most of a distributed loop's work that may run in order: if it is to count as parallel, and
# if it is to gain at all.
_SERIAL_SHARE, _IN_ORDER_SHARE = Fraction(1, 4), Fraction(1, 2)


@dataclass(frozen=True, eq=False)
class Variant:
    plan: Plan
    inner: Mapping[int, Reason | None]  # for each candidate within: why it must run in order
    # If an inner loop is parallel, from the scalars to `analysis.costs.descent` of one iteration.
    # The entries and both kinds of work follow again, with the other inner loops as kernels too.
    descent: Callable[..., tuple[Any, ...]] | None
    refutations: Mapping[Array, Reason]  # what to say if claims conflict
    reorders: bool  # it updates floats in an array in any order
    unmarked: Sequence[Reason] = ()  # why loops over items run in order that no mark stands for
    untiled: Reason | None = None  # why it does not get its `tile`
    unpacks: bool = False  # beside its inner parallel loops, it uses a list that it changes
    is_ragged: bool = False  # the ranges of its inner loops change from one iteration to the next
    # If it guesses the room for local arrays: has the loop planned again with the next of `ROOMS`.
    try_other_room: Callable[[], None] | None = None


def _unpacks(root: Op, parallel: Container[Label]) -> bool:
    ops = list(root.body.walk())
    loops = (op for op in ops if op.kind in LOOPS and op.attribute in parallel)
    inside = {op for loop in loops for op in loop.body.walk()}
    changed = {op.attribute for op in ops if op.kind == "store" and op.attribute.boxed}
    beside = (op for op in ops if op.kind in ("load", "store") and op not in inside)
    return any(op.attribute in changed for op in beside)


def _spreads(loop: Op, arrays: Container[Array]) -> bool:
    """Whether an iteration stores to one of them in a search, such as a flood fill.

    What it reaches is as a rule what later iterations start from.
    """
    searches = (op.body for op in loop.body.walk() if op.kind == "loop")
    return any(op.kind == "store" and op.attribute in arrays for x in searches for op in x.walk())


def _copied(array: Array, steps: Mapping[Op, Step], ranges: Ranges) -> Poly:
    """The elements in a group's own copy of an array that it updates."""
    return ONE if all(step.is_fixed for step in steps.values()) else ranges.size(array)


class Planner:
    """`recurrences` has the variables that each inner candidate would carry if it stood alone."""

    def __init__(
        self,
        preconditions: Preconditions,
        candidates: Mapping[int, Candidate],
        recurrences: Mapping[int, set[str]],
        floats: str,
    ) -> None:
        self._preconditions = preconditions
        self._candidates = candidates
        self._recurrences = recurrences
        self._floats = floats
        self._tile = next(filter(None, (x.options.tile for x in candidates.values())), ())

    def parallel(self, kernel: Kernel) -> Variant:
        if any(map(is_items, kernel.loop.body.walk())):
            if kernel.externs:
                raise Declined(f"Its work-groups cannot call `{kernel.externs[0].name}`.")
            kernel = after("pin_shapes", pin_shapes(kernel, self._analyse(kernel)))
            kernel = after("unroll_rounds", unroll_rounds(kernel, self._analyse(kernel)))
            kernel = after("compute_endings", compute_endings(kernel))
            kernel = after("merge_classes", merge_classes(kernel))
        ranges = self._analyse(kernel)
        legality = check_parallel(kernel.loop, ranges, self._policy(kernel.loop), every=True)
        if has_only_draws(kernel) and any(x.first.is_opaque for x in legality.conflicts):
            return self._drawn_ahead(kernel, ranges)
        if legality.is_likely_dependent and (stage := self._wavefront(kernel, ranges)):
            return self._variant_of(kernel, ranges, [(stage, WorkGroupInfo())])
        if stage := self._interchanged(kernel, ranges, legality):
            return self._variant_of(kernel, ranges, [(stage, WorkGroupInfo())])
        if not legality.conflict:
            parts = []
            if legality.is_likely_dependent:  # so that its claims would probably fail
                parts = distribute(kernel, ranges, self._part, serial_share=0)
            if not parts or any(x.legality and x.legality.is_likely_dependent for x in parts):
                parts = [Part(kernel, ranges, legality)]
            return self._variant(kernel, ranges, parts)
        if scanned := scan_stores(kernel, ranges, self._floats == "exact"):
            scanned = after("scan_stores", clean(scanned))
            others = self._analyse(scanned)
            if not (better := self._check_parallel(scanned.loop, others)).conflict:
                return self._variant(scanned, others, [Part(scanned, others, better)])
        # A mark asks that all of the loop run in parallel, and is refused if a part would not.
        share = 0 if self._is_marked(kernel) else _SERIAL_SHARE
        if parts := distribute(kernel, ranges, self._part, share):
            return self._variant(kernel, ranges, parts)
        raise Declined(self._conflicts(kernel.loop, ranges, legality))

    def _drawn_ahead(self, kernel: Kernel, ranges: Ranges) -> Variant:
        drawing, using = draw_ahead(kernel, ranges, self._is_marked(kernel))
        loop = using.kernel.loop
        legality = check_parallel(loop, using.ranges, self._policy(loop), every=True)
        if legality.conflict:
            raise Declined(self._conflicts(loop, using.ranges, legality))
        return self._variant(kernel, ranges, [drawing, using._replace(legality=legality)])

    def with_stamps(self, kernel: Kernel) -> Variant:
        """In parallel, though stores collide in arrays that the loop never reads."""
        ranges, policy = self._analyse(kernel), self._policy(kernel.loop)
        legality = check_parallel(kernel.loop, ranges, policy, every=True)
        suspects = (x.first.array for x in (*legality.conflicts, *legality.claimed.values()))
        arrays = [array for array in suspects if is_only_stored(array, ranges)]
        if arrays and (found := stamped(kernel, ranges, arrays)):
            policy, parts = replace(policy, proof=arrays.__contains__), []
            for each in found:
                own = self._analyse(each)
                parts.append(Part(each, own, check_parallel(each.loop, own, policy)))
            if not any(part.legality and part.legality.conflict for part in parts):
                return self._variant(kernel, ranges, parts)
        raise Declined("It writes an array that decides where it stores.")

    def mostly_in_order(self, kernel: Kernel) -> Variant:
        """In order, but for any heavy part that is independent. No arrays may overlap."""
        ranges, parts = self._analyse(kernel), []
        if is_large(kernel, ranges) and not self._has_been_tried(kernel, ranges):
            parts = distribute(kernel, ranges, self._plain_part, _IN_ORDER_SHARE)
        if all(part.legality for part in parts):  # then a run has refuted the parallel loop
            parts = [Part(kernel, ranges, None)]
        return self._variant(kernel, ranges, parts)

    def in_order(self, kernel: Kernel) -> Variant:
        ranges = self._analyse(kernel)
        return self._variant(kernel, ranges, [Part(kernel, ranges, None)])

    def _analyse(self, kernel: Kernel) -> Ranges:
        ranges, root = analyse(kernel, self._preconditions), kernel.loop
        loop = ranges.loops[root.attribute]
        if not (loop.counter and loop.last.fixed):
            raise Declined("Its bound is read from an array.", "Read the bound before the loop.")
        if any(op.kind == "check" and op not in ranges.needless for op in kernel.setup):
            raise Declined("Its test raises, or its step does not lead towards its bound.")
        return ranges

    def _check_parallel(self, loop: Op, ranges: Ranges, around: Op | None = None) -> Legality:
        return check_parallel(loop, ranges, self._policy(loop), around.body if around else None)

    def _conflicts(self, loop: Op, ranges: Ranges, legality: Legality) -> Reason:
        return reasons.conflicts(legality.conflicts, ranges, loop.attribute, self._variable(loop))

    def _variable(self, loop: Op) -> str:
        name = self._candidates[loop.attribute.site].variable
        return "" if keyword.iskeyword(name) else name  # as a `while` loop may have none

    def _policy(self, loop: Op) -> Policy:
        candidate = self._candidates.get(loop.attribute.site)
        trusting = bool(candidate and candidate.options.assume_independent)
        return Policy(self._floats == "exact", trusting or loop.position.in_any_order)

    def _part(self, kernel: Kernel) -> Part:
        """Examine a part of the loop.

        Unless a mark asks, no part is worth locked updates, or an array of sums in another order.
        """
        ranges = self._analyse(kernel)
        legality = self._check_parallel(kernel.loop, ranges)
        sizes = {array: _copied(array, steps, ranges) for array, steps in legality.updated.items()}
        is_cheap = self._is_marked(kernel) or all(
            size == ONE or (self._is_copied(size) and not array.type.is_float)
            for array, size in sizes.items()
        )
        return Part(kernel, ranges, legality if is_cheap and not legality.conflict else None)

    def _plain_part(self, kernel: Kernel) -> Part:
        """The same within a loop that has to keep CPython's bits, and cannot be refuted."""
        ranges = self._analyse(kernel)
        legality = None if kernel.loop.carried else self._check_parallel(kernel.loop, ranges)
        return Part(kernel, ranges, legality if legality and legality.is_plain else None)

    def _has_been_tried(self, kernel: Kernel, ranges: Ranges) -> bool:
        """Whether it is a nest that `parallel` has already failed to distribute."""
        if kernel.loop.carried or self._is_marked(kernel) or len(kernel.find(*LOOPS)) == 1:
            return False
        return bool(self._check_parallel(kernel.loop, ranges).conflict)

    def _is_marked(self, kernel: Kernel) -> bool:
        return self._candidates[kernel.loop.attribute.site].marked

    def _is_copied(self, size: Poly) -> bool:
        return self._preconditions.holds(-size + _MOST_COPIED)

    def _variant(self, kernel: Kernel, ranges: Ranges, parts: Sequence[Part]) -> Variant:
        built = [self._stage(*part) for part in parts]
        return self._variant_of(kernel, ranges, built, parts)

    def _variant_of(
        self,
        kernel: Kernel,
        ranges: Ranges,
        built: Sequence[tuple[Stage, WorkGroupInfo]],
        parts: Sequence[Part] = (),
    ) -> Variant:
        root = kernel.loop
        loops = [op for op in root.body.walk() if self._is_candidate(op)]
        stages, infos = [stage for stage, _ in built], [info for _, info in built]
        settled = {label: why for info in infos for label, why in info.obstacles.items()}
        # The loops of these nests run in parallel, although the source's carry dependences.
        nests = (x.loops for x in stages if x.wavefront or has_only_draws(kernel))
        settled |= {label: None for nest in nests for label in nest}
        findings = {
            op: (settled[op.attribute], False)
            if op.attribute in settled
            else self._obstacle(ranges, op)
            for op in loops
        }
        inner: dict[int, Reason | None] = {}
        for op, (reason, _) in findings.items():  # of which several may be copies of one loop
            inner[op.attribute.site] = inner.get(op.attribute.site) or reason
        descending = None
        if parallel := {op.attribute for op, (_, hopeful) in findings.items() if hopeful}:
            body = clean(remove_checks(kernel, ranges)).loop.body
            in_order = {
                op.attribute
                for op in loops
                if parallel.isdisjoint(x.attribute for x in op.body.walk() if x.bodies)
            }
            entries, python, work, _ = descent(body, ranges, parallel | in_order)
            sizes = [*descent(body, ranges, parallel), entries, python, work]
            descending = compile_function(list(self._preconditions.symbols.values()), sizes)
        legalities = [*(x.legality for x in parts if x.legality), *(x.legality for x in infos)]
        refutations = {
            array: reasons.refuted(found, ranges, self._variable(root))
            for legality in legalities
            for array, found in legality.claimed.items()
        }
        reorders = any(array.type.is_float for legality in legalities for array in legality.updated)
        marked = {site for site, candidate in self._candidates.items() if candidate.marked}
        unmarked = [why for label, why in settled.items() if why and label.site not in marked]
        shapeless = self._tile and any(stage.loops and not stage.block for stage in stages)
        untiled = reasons.untiled(self._tile) if shapeless else None
        reaches = [x for info in infos for x in info.footprints]
        for part in parts if len(parts) > 1 else ():
            reaches += footprints(part.kernel, part.ranges)
        plan = Plan(kernel, stages, ranges, self._floats, needs_host(parts), reaches)
        unpacks = _unpacks(root, parallel)
        counted = (ranges.loops[op.attribute] for op in root.body.walk() if op.kind == "for")
        is_ragged = any(loop.counter and not loop.last.fixed for loop in counted)
        return Variant(
            plan, inner, descending, refutations, reorders, unmarked, untiled, unpacks, is_ragged
        )

    def _is_candidate(self, op: Op) -> bool:
        return op.kind in LOOPS and op.attribute.site in self._candidates

    def _obstacle(self, ranges: Ranges, loop: Op) -> tuple[Reason | None, bool]:
        """Why an inner loop is not known to be parallel, and whether it may be, as a kernel."""
        site = loop.attribute.site
        if names := self._recurrences[site].intersection(param.name for param in loop.carried):
            return Recurrence(*sorted(names)).reason, False
        if loop.kind != "for" or loop.has_exit:
            return reasons.ENDS_EARLY, False
        legality = check_parallel(loop, ranges, self._policy(loop), every=True)
        is_wavefront = legality.is_likely_dependent and bool(find_wavefront(loop, ranges))
        if conflict := legality.conflict:
            reason = self._conflicts(loop, ranges, legality)
            return replace(
                reason, certain=bool(conflict.distance) and not is_wavefront
            ), is_wavefront
        if undecided := next(iter(legality.claimed.values()), None):
            # At a known distance, iterations meet unless a branch happens to keep them apart.
            may_be_apart = not (undecided.distance or _spreads(loop, legality.claimed))
            return reasons.unproved(undecided, self._variable(loop)), is_wavefront or may_be_apart
        if legality.reduced:  # as the innermost loop of a solver is, whose entries are many
            work = native_work(Block((), (loop,)), ranges)
            return None, self._preconditions.holds(work - _LEAST_REDUCED)
        return None, True

    def _stage(
        self, kernel: Kernel, ranges: Ranges, legality: Legality | None
    ) -> tuple[Stage, WorkGroupInfo]:
        if not legality:
            return self._treated(kernel, ranges, (), None)[0], WorkGroupInfo()
        options = self._candidates[kernel.loop.attribute.site].options
        nest = self._nest(kernel.loop, ranges, legality, len(self._tile))
        info = examine(kernel, ranges, nest, legality, self._policy)
        claims = replace(info.legality, updated={})  # one thread needs no atomic operations
        stage, treated = self._treated(kernel, ranges, nest, legality | claims)
        if info.nests:
            atomic = self._treated(kernel, ranges, nest, legality | info.legality)
            return replace(
                stage, cooperative=for_threads(*atomic, info.nests, self._preconditions)
            ), info
        consecutive = kernel.find("scan") or kernel.multiplies_floats
        if 0 < len(self._tile) <= len(nest) and not consecutive:
            stage = replace(stage, block=(1,) * (len(nest) - len(self._tile)) + self._tile)
        return tune(stage, treated, self._preconditions) if options.tuned else stage, info

    def _wavefront(self, kernel: Kernel, ranges: Ranges) -> Stage | None:
        root = kernel.loop
        if (
            kernel.find("scan", "call_extern")
            or kernel.multiplies_floats
            or not (found := find_wavefront(root, ranges))
        ):
            return None
        inner, shape = found
        if inner.carried:
            return None
        stage, treated = self._treated(kernel, ranges, (root.attribute, inner.attribute), None)
        if stage.kernel.polls:
            return None
        is_tuned = self._candidates[root.attribute.site].options.tuned
        return as_wavefront(stage, treated, shape, ranges, is_tuned)

    def _interchanged(self, kernel: Kernel, ranges: Ranges, legality: Legality) -> Stage | None:
        """A mark asks for the loop's own iterations to run in parallel, which these do not."""
        candidate = self._candidates[kernel.loop.attribute.site]
        if candidate.marked or not (found := interchanged(kernel, ranges, legality)):
            return None
        turned, nest = after("interchange", clean(found[0])), found[1]
        stage, treated = self._treated(turned, analyse(turned, self._preconditions), nest, None)
        if candidate.options.tuned:
            stage = tune(stage, treated, self._preconditions)
        return replace(stage, work=native_work(kernel.loop.body, ranges))

    def _nest(self, root: Op, ranges: Ranges, legality: Legality, least: int) -> tuple[Label, ...]:
        """Choose the loops to collapse, with unmarked ones as needed to reach the `least` items."""
        depth = itertools.count(2)

        def collapses(loop: Op) -> bool:
            label = loop.attribute
            asked = self._is_candidate(loop) or label.joined or label.role
            if not (next(depth) <= least or asked) or is_items(loop):
                return False
            own = self._check_parallel(loop, ranges, around=root)
            if own.conflict or own.claimed or not own.update_stores <= legality.update_stores:
                return False
            return own.scratch == legality.scratch and all(own.scratch.values())

        return collapse(root, ranges, collapses)

    def _treated(
        self, kernel: Kernel, ranges: Ranges, nest: tuple[Label, ...], legality: Legality | None
    ) -> tuple[Stage, Kernel]:
        """Return the stage, and its kernel as it was before its loops were given polls."""
        order = (
            tuple(range(len(nest)))
            if kernel.multiplies_floats
            else thread_order(kernel, nest, ranges)
        )
        sizes = {op.attribute: ranges.size(op.attribute) for op in kernel.find("allocate")}
        unknown = {
            op.attribute
            for op in kernel.find("allocate")
            if not all(map(ranges.is_fixed, op.operands))
            and not self._preconditions.holds(-sizes[op.attribute] + MAX_LOCAL)
        }
        if unknown:
            room = self._preconditions.guess_room()
            kernel = limit_sizes(kernel, unknown, room)
            sizes |= dict.fromkeys(unknown, Poly.of(room))
        if legality:
            kernel = bound_updates(kernel, ranges, legality.updated)
            kernel, copies = treat(kernel, legality, nest[-1])
            after("treat", kernel)
            sizes |= {copy: ranges.size(array) for array, copy in copies.items()}
        if not all(self._preconditions.holds(-size + MAX_LOCAL) for size in sizes.values()):
            raise Declined(f"It makes a list or an array of over {MAX_LOCAL} items.")
        for array, steps in legality.updated.items() if legality else ():
            if not array.local and self._is_copied(size := _copied(array, steps, ranges)):
                sizes[array] = size
        kernel = after("remove_checks", clean(remove_checks(kernel, ranges)))
        kernel = kernel if nest else fill_draws(kernel, self._preconditions)
        stage = Stage(
            add_polls(kernel, ranges, nest),
            nest,
            order,
            {array: self._capacity(size) for array, size in sizes.items()},
            kernel.multiplies_floats or has_long_rows(kernel, nest, order, ranges),
            native_work(kernel.loop.body, ranges),
            nest_trips(kernel, nest, ranges) if nest else (),
        )
        return stage, kernel

    def _capacity(self, size: Poly) -> int:
        """A constant that is at least the size. Few are used, so that kernels can be shared."""
        if size.constant is not None:
            return max(size.constant, 1)
        return next(
            1 << k for k in itertools.count(4, 2) if self._preconditions.holds(-size + (1 << k))
        )
