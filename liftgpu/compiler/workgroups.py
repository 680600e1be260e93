"""Work-groups: from a parallel stage whose body has loops over `items`, to one for a GPU's threads.

    judge       each nest of items is shown to be free of races, or runs in order
    combine     the variables that items pass on become sums and scans across the threads
    localise    an array of which each item uses only its own part goes to registers
    deal        what the group itself writes is spread over its threads, or left to the first
    fence       barriers go between the accesses of different threads

Elsewhere one thread runs a whole group as it is written, so there only the first step matters.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

from liftgpu.analysis.dependence.footprints import Footprint, footprints
from liftgpu.analysis.dependence.legality import Legality, Policy, check_parallel
from liftgpu.analysis.ranges.bounds import Bounds
from liftgpu.analysis.ranges.preconditions import Preconditions
from liftgpu.analysis.ranges.ranges import Ranges, analyse
from liftgpu.analysis.ranges.symbolic import ONE, ZERO, Poly
from liftgpu.analysis.workgroups.enumeration import are_apart
from liftgpu.analysis.workgroups.threads import (
    COLLECTIVES,
    MOST_AXES,
    WARP,
    Nest,
    WorkGroup,
    alone,
    fitted,
    is_items,
    outside,
    requested,
    threads,
)
from liftgpu.codegen.schedule import Stage, has_effect
from liftgpu.compiler import reasons
from liftgpu.compiler.tracing import after
from liftgpu.compiler.tuning import Draft
from liftgpu.errors import Declined, Reason, Recurrence
from liftgpu.ir.core import LOOPS, Block, Label, Op, integer
from liftgpu.ir.kernel import Array, Kernel
from liftgpu.passes.checks import add_polls
from liftgpu.passes.optimise.simplify import simplify
from liftgpu.passes.workgroups.barriers import add_barriers
from liftgpu.passes.workgroups.carried import classify, has_safe_ranges, only_passes_on, unchecked
from liftgpu.passes.workgroups.collectives import add_collectives
from liftgpu.passes.workgroups.distribute import (
    EFFECTS,
    deal_effects,
    drop_fills,
    is_spreadable,
    once,
    to_registers,
    with_bodies,
)

# Keys of last values have 32 bits for a place within a group, and claims have 31 for an item.
_MOST_NUMBERED = 1 << 30
_MOST_THREADS = (1 << 31) - 1  # of a launch, on any device


@dataclass
class WorkGroupInfo:
    """What is to become of the loops over items in one stage."""

    nests: list[Nest] = field(default_factory=list)
    # Of each loop that was examined: why it runs in order, or None if it is in a nest.
    obstacles: dict[Label, Reason | None] = field(default_factory=dict)
    # What the items of a group need, as `treat` takes it.
    legality: Legality = field(default_factory=Legality)
    # What scans may reach in a run that faults.
    footprints: list[Footprint] = field(default_factory=list)


def examine(
    kernel: Kernel,
    ranges: Ranges,
    groups: Sequence[Label],
    outer: Legality,
    policy: Callable[[Op], Policy],
) -> WorkGroupInfo:
    """`groups` is the collapsed nest, and `outer` the legality of its outermost loop."""
    return _Examiner(kernel, ranges, groups, outer, policy).info


class _Examiner:
    def __init__(
        self,
        kernel: Kernel,
        ranges: Ranges,
        groups: Sequence[Label],
        outer: Legality,
        policy: Callable[[Op], Policy],
    ) -> None:
        self.info = WorkGroupInfo()
        self._kernel = kernel
        self._ranges = ranges
        self._groups = groups
        self._outer = outer
        self._policy = policy
        self._body = _loop(kernel, groups[-1]).body
        self._search(self._body, [_loop(kernel, label) for label in groups])

    def _search(self, block: Block, around: list[Op]) -> None:
        for op in block.ops:
            if not (is_items(op) and self._enrol(op, around)):
                for body in op.bodies:
                    self._search(body, [*around, op] if op.kind in LOOPS else around)

    def _enrol(self, loop: Op, around: list[Op]) -> bool:
        """Add the loop to a nest, with as many of the loops inside it as can join."""
        loops = [loop]
        while len(loops) < MOST_AXES and (inner := _joining(loops[-1], self._ranges)):
            loops.append(inner)
        while loops:
            nest = requested(loops, self._ranges)
            found = self._unfit(loops, nest) or self._legality(loops, nest, around)
            if isinstance(found, Legality):
                self.info.nests.append(nest)
                self.info.obstacles |= dict.fromkeys(axis.label for axis in nest)
                self.info.legality |= found
                return True
            last = loops.pop()
            if not loops:
                self.info.obstacles[last.attribute] = found
        return False

    def _unfit(self, loops: Sequence[Op], nest: Nest) -> Reason | None:
        loop, ranges = loops[0], self._ranges
        if loop.has_exit:
            return reasons.ENDS_EARLY
        if not is_spreadable(loop, ranges):
            return Reason("Its step varies, or is more than 1 between ends that vary.")
        if self._kernel.find("scan") or self._kernel.multiplies_floats:
            return Reason("A running total or a product of floats keeps each group in one thread.")
        if any(op.kind == "record" for op in loop.body.walk()):
            groups = math.prod((ranges.loops[x].trips for x in self._groups), start=ONE)
            few = ranges.preconditions.holds(-groups + _MOST_NUMBERED)
            short = ranges.preconditions.holds(-_offers(self._body, ranges) + _MOST_NUMBERED // 8)
            if any(axis.strided for axis in nest) or not (few and short):
                return Reason("It assigns a variable for later, and its items cannot be counted.")
        return self._handover(loop, nest) if loop.carried else None

    def _handover(self, loop: Op, nest: Nest) -> Reason | None:
        """Say why the variables that the loop carries keep its items in order, if they do."""
        try:
            carried = classify(loop, nest, self._ranges, self._policy(loop).exact)
        except Recurrence as recurrence:
            return reasons.passed_between_items([recurrence.variable])
        except Declined as declined:
            return declined.reason
        if carried.is_scanned:
            bare = unchecked(self._kernel, loop, self._ranges)
            ranges = analyse(bare, self._ranges.preconditions)
            if not has_safe_ranges(loop, carried, self._ranges, ranges):
                return reasons.passed_between_items([x.name for x in loop.carried])
            self.info.footprints += footprints(bare, ranges)
        return None

    def _legality(self, loops: Sequence[Op], nest: Nest, around: list[Op]) -> Legality | Reason:
        """Test a nest's dependences, given that each item repeats the code around its own loop."""
        whole, ranges = Legality(), self._ranges
        proof = cache(partial(are_apart, self._body, nest, ranges=ranges))
        for loop in loops:
            policy = replace(self._policy(loop), copying=False, proof=proof)
            found = check_parallel(loop, ranges, policy, loops[0].body, every=True)
            unsafe = (
                x for array, x in found.claimed.items() if not self._claims(array, loops, around)
            )
            variable = loop.body.params[0].name
            if found.conflicts:
                return reasons.conflicts(found.conflicts, ranges, loop.attribute, variable)
            if undecided := next(unsafe, None):
                return reasons.unproved(undecided, variable)
            for array in found.updated.keys() & {*self._outer.claimed, *self._outer.scratch}:
                return reasons.combined_by_items(array.owner)
            whole |= found
        whole.owners = dict.fromkeys(whole.claimed, (*around, *loops))
        return whole

    def _claims(self, array: Array, loops: Sequence[Op], around: list[Op]) -> bool:
        """Whether each item can claim its elements: only this nest uses it, once in each group."""
        ranges, plain, items = self._ranges, Bounds(self._ranges.preconditions), ONE
        for op in (*around, *loops):
            parallel = op.attribute in self._groups or op.attribute.role == "groups" or op in loops
            if not (parallel and op.operands[2] == integer(1)):
                return False
            start, stop = map(ranges.form, op.operands[:2])
            if not (stop.fixed and plain.proves(start)):
                return False
            items *= stop
        accesses = (x for x in ranges.accesses.values() if x.array is array)
        return (
            not (array.local or array in self._outer.scratch)
            and all(loops[-1].attribute in x.loops for x in accesses)
            and ranges.preconditions.holds(-items + _MOST_NUMBERED)
        )


def _offers(block: Block, ranges: Ranges) -> Poly:
    """Bound the number of last values that the block records.

    A nest has under 8 times as many threads as it may have items.
    """
    total = Poly.of(sum(op.kind == "record" for op in block.ops))
    for op in block.ops:
        inner = sum((_offers(body, ranges) for body in op.bodies), ZERO)
        total += inner * ranges.loops[op.attribute].trips if op.kind in LOOPS else inner
    return total


def _loop(kernel: Kernel, label: Label) -> Op:
    return next(op for op in kernel.find("for") if op.attribute is label)


def _joining(outer: Op, ranges: Ranges, role: str = "items") -> Op | None:
    """The one loop in its body, if each of that one's threads can repeat the rest to no effect."""
    inner = [op for op in outer.body.walk() if op.kind in LOOPS]
    if not inner or inner[0].attribute.role != role or not is_spreadable(inner[0], ranges):
        return None
    rest = (op for op in outside(outer.body, [inner[0].attribute]) if op is not inner[0])
    return inner[0] if only_passes_on(outer, inner[0]) and not any(map(has_effect, rest)) else None


def for_threads(
    stage: Stage, kernel: Kernel, nests: Sequence[Nest], preconditions: Preconditions
) -> Stage:
    """`kernel` is the stage's, treated for its items too and with no polls yet."""
    group = stage.loops[-1]
    spread = {axis.label for nest in nests for axis in nest}
    births = (x for x in outside(_loop(kernel, group).body, spread) if x.kind == "allocate")
    arrays = list(dict.fromkeys(op.attribute for op in births))
    draft = Draft(kernel, preconditions)
    kernel, nests = add_collectives(kernel, draft.ranges, nests)
    draft = draft if kernel is draft.kernel else Draft(after("combine", kernel), preconditions)
    spread = {axis.label for nest in nests for axis in nest}
    kernel, parts = to_registers(kernel, draft.ranges, nests, arrays)
    draft = Draft(kernel, preconditions).then(drop_fills, _loop(kernel, group), arrays)
    draft = draft.then(simplify, {*stage.loops, *spread})
    kernel, ranges, narrow = draft.finished(stage.loops, polls=False)

    nests = [nest for nest in nests if nest[-1].label in ranges.loops]
    size = max(map(threads, nests), default=1)
    if kernel.find(*COLLECTIVES):  # in whole warps, for their shuffles
        size = -(-size // WARP) * WARP
    kernel = add_polls(
        kernel, ranges, stage.loops, {x.label: x.threads for nest in nests for x in nest}
    )
    loops = {op.attribute: op for op in kernel.find("for")}
    few = preconditions.holds(-math.prod(stage.trips, start=ONE) * size + _MOST_THREADS)
    keyed = any(op.kind == "record" for x in nests for op in loops[x[0].label].body.walk())
    made = dict.fromkeys(op.attribute for op in kernel.find("allocate"))
    shared = [array for array in made if array in arrays]
    private = made.keys() - shared

    def deal(op: Op) -> Op:
        free = list(_independent(op, ranges))
        op = op if free else once(op)
        nests.append(fitted(free, ranges, size) if free else alone(op.attribute))
        return op

    body = deal_effects(loops[group].body, {nest[0].label for nest in nests}, private, deal)
    body, exchanged = add_barriers(body, nests, private)
    capacities = {x: stage.capacities.get(x, 1) for x in (*stage.capacities, *made) if x.local}
    for array, part in ((x, part) for x, part in parts.items() if part in made):
        capacities[part] = ranges.size(part).constant or capacities[array]
    return replace(
        stage,
        kernel=after("distribute", with_bodies(kernel, {group: body})),
        order=tuple(range(len(stage.loops))),
        capacities=capacities,
        by_rows=False,
        tuned=True,
        narrow=narrow,
        work_group=WorkGroup(size, nests, shared, exchanged, few, keyed),
    )


def _independent(op: Op | None, ranges: Ranges) -> Iterator[Op]:
    """The loops, from this one inwards, that only store and can be spread as they are."""
    assert op
    effects = {x.kind for x in Block((), (op,)).walk()} & {*EFFECTS, "claim"}
    first, proof = op, Policy(exact=True, trusting=False)
    while op and effects == {"store"} and is_spreadable(op, ranges) and not is_items(op):
        if not check_parallel(op, ranges, proof, first.body).is_plain:
            return
        yield op
        op = _joining(op, ranges, role="")
