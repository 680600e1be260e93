"""Whether the iterations of a loop can run apart, and what that takes for each of its arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

from liftgpu.analysis.dependence.coverage import Box, Coverage
from liftgpu.analysis.dependence.dependence import Dependence, find_dependence, never_meet
from liftgpu.analysis.dependence.updates import Step, Updates
from liftgpu.analysis.ranges.increments import varying
from liftgpu.analysis.ranges.ranges import Access, Ranges, by_array
from liftgpu.ir.core import Block, Const, Op, Value
from liftgpu.ir.kernel import Array

MAX_SCRATCH = 1 << 20  # elements of an array of which each thread gets a copy


@dataclass(frozen=True)
class Policy:
    exact: bool  # floats must be combined in order
    trusting: bool  # accesses that cannot be decided are taken not to meet
    copying: bool = True  # each thread may get a copy of a scratch array
    proof: Callable[[Array], bool] | None = None  # another way to show that accesses never meet


@dataclass
class Legality:
    """The result of the dependence test.

    With a `conflict`, the loop has to run in order and the rest is incomplete.
    """

    conflicts: list[Dependence] = field(default_factory=list)  # at most one for each array
    updated: dict[Array, dict[Op, Step]] = field(default_factory=dict)  # in any order
    reduced: set[Array] = field(default_factory=set)  # those of them that have other accesses too
    scratch: dict[Array, bool] = field(default_factory=dict)  # with whether its box is fixed
    claimed: dict[Array, Dependence] = field(default_factory=dict)  # as the loop runs
    # Where not the loop's iterations claim an array, but those of this nest within it.
    owners: dict[Array, tuple[Op, ...]] = field(default_factory=dict)

    @property
    def conflict(self) -> Dependence | None:
        """One that was shown to happen, if there is such."""
        return min(self.conflicts, key=lambda x: not x.distance, default=None)

    @property
    def is_plain(self) -> bool:
        """Whether the iterations are independent as they stand."""
        return not (self.conflict or self.updated or self.scratch or self.claimed)

    @property
    def update_stores(self) -> set[Op]:
        return {store for steps in self.updated.values() for store in steps}

    @property
    def is_likely_dependent(self) -> bool:
        """Whether iterations meet, or do unless a branch happens to keep them apart."""
        return bool(self.conflict) or any(x.distance for x in self.claimed.values())

    def __or__(self, other: Legality) -> Legality:
        """What two loops that have no conflict need together."""
        updated = {
            array: self.updated.get(array, {}) | other.updated.get(array, {})
            for array in (*self.updated, *other.updated)
        }
        claimed, owners = self.claimed | other.claimed, self.owners | other.owners
        reduced, scratch = self.reduced | other.reduced, self.scratch | other.scratch
        return Legality([], updated, reduced, scratch, claimed, owners)


def check_parallel(
    loop: Op, ranges: Ranges, policy: Policy, around: Block | None = None, every: bool = False
) -> Legality:
    """Test a loop's dependences. With `around`, each iteration repeats all of that block.

    Unless `every` conflict is wanted, the test ends at the first that is sure.
    """
    legality, remedies = Legality(), _Remedies(loop, ranges, policy)
    private = {op.attribute for op in loop.body.walk() if op.kind == "allocate"}
    for array, accesses in by_array(ranges.within(around or loop.body)).items():
        if array not in private and (opaque := next((x for x in accesses if x.is_opaque), None)):
            legality.conflicts.append(Dependence(opaque, opaque, 1))
            continue
        if (
            array in private
            or only_marks(accesses)
            or not (found := find_dependence(ranges, loop.attribute, accesses))
            or (policy.proof and policy.proof(array))
        ):
            continue
        inside = all(loop.attribute in access.loops for access in accesses)
        if inside and (steps := remedies.updates(array, accesses)):
            legality.updated[array] = steps
        elif inside and policy.copying and (boxes := remedies.scratch(array, accesses)):
            legality.scratch[array] = all(
                s.low.fixed and s.high.fixed for box in boxes for s in box
            )
        elif inside and (steps := remedies.reductions(array, accesses)):
            legality.updated[array] = steps
            legality.reduced.add(array)
        elif inside and found.distance is None and policy.trusting:
            continue
        elif remedies.may_be_apart(found):
            legality.claimed[array] = found
        else:
            legality.conflicts.append(found)
            if found.distance and not every:
                break
    return legality


def only_marks(accesses: list[Access]) -> bool:
    """Whether all store one constant byte, as in the tags that say what class an item has."""
    array, values = accesses[0].array, {x.op.operands[-1] if x.writes else None for x in accesses}
    return (
        array.boxed
        and array.type.bits == 8
        and len(values) == 1
        and isinstance(values.pop(), Const)
    )


class _Remedies:
    def __init__(self, loop: Op, ranges: Ranges, policy: Policy) -> None:
        self._loop = loop
        self._ranges = ranges
        self._policy = policy

    @functools.cached_property
    def _updates(self) -> Updates:
        return Updates(self._loop.body)

    @functools.cached_property
    def _varying(self) -> set[Value]:
        return varying(self._loop)

    def updates(self, array: Array, accesses: list[Access]) -> dict[Op, Step] | None:
        steps = self._updates.of(array, [access.op for access in accesses])
        adds = steps and next(iter(steps.values())).operator == "add"
        if not steps or (adds and self._policy.exact and array.type.is_float):
            return None
        if all(map(self._is_fixed, accesses)):
            return {store: step._replace(is_fixed=True) for store, step in steps.items()}
        return steps

    def reductions(self, array: Array, accesses: list[Access]) -> dict[Op, Step] | None:
        """The updates of fixed elements, if other accesses meet neither those nor each other."""
        fixed, others = list[Access](), list[Access]()
        for access in accesses:
            is_reduction = self._updates.is_part(access.op) and self._is_fixed(access)
            (fixed if is_reduction else others).append(access)
        if not (steps := self.updates(array, fixed)):
            return None
        ranges, label = self._ranges, self._loop.attribute
        if find_dependence(ranges, label, others) or not never_meet(ranges, label, fixed, others):
            return None
        return steps

    def _is_fixed(self, access: Access) -> bool:
        """Whether its subscripts stay the same throughout the loop."""
        counter = self._ranges.loops[self._loop.attribute].counter
        variables = (variable for index in access.indices for variable in index.variables)
        return all(counter and variable.age < counter.age for variable in variables)

    def scratch(self, array: Array, accesses: list[Access]) -> Collection[Box]:
        """The boxes that each iteration overwrites, if a copy of the array can serve it."""
        coverage, ranges = Coverage(self._loop, array, self._ranges), self._ranges
        serves = coverage.is_scratch(accesses)
        return (
            coverage.boxes
            if serves and ranges.preconditions.holds(-ranges.size(array) + MAX_SCRATCH)
            else ()
        )

    def may_be_apart(self, found: Dependence) -> bool:
        """Whether it is worth finding out as the loop runs.

        Iterations that all store to the same subscripts are as good as sure to meet, and so are
        those that were found to meet, unless a branch decides.
        """
        ops = (found.first.op, found.second.op)
        if any(op.kind == "store" and self._varying.isdisjoint(op.operands[:-1]) for op in ops):
            return False
        return found.distance is None or any(op in ops for op in self._conditional(self._loop.body))

    def _conditional(self, block: Block) -> Iterator[Op]:
        for op in block.ops:
            decides = op.kind == "if" and op.operands[0] in self._varying
            decides = decides and all(arm.ops[0].kind != "fault" for arm in op.bodies)
            for body in op.bodies:
                yield from body.walk() if decides else self._conditional(body)
