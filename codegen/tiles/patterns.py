"""How an item's accesses move through memory, and which of them lanes can make together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from liftgpu.analysis.ranges.bounds import Bounds
from liftgpu.analysis.ranges.ranges import Ranges, by_array
from liftgpu.codegen.tiles.lockstep import Lockstep, Segment, UniformLoop, Variance
from liftgpu.codegen.tiles.tile import ITERATION, Bundle, Fill
from liftgpu.ir.core import Const, Label, Op, Value
from liftgpu.ir.operators import PRIMITIVES

_NEAR = 4  # elements
_WORTH_SHARING = 16  # additions


class Patterns:
    def __init__(self, ranges: Ranges, nest: Sequence[Label], order: Sequence[int]) -> None:
        self._ranges = ranges
        self._nest = nest
        self._column = order[-1]
        self._counters = {loop.counter for loop in ranges.loops.values()}

    def is_near(self, op: Op, label: Label) -> bool:
        """Whether an access moves by a few elements at most with each step of the loop."""
        access, counter = self._ranges.accesses[op], self._ranges.loops[label].counter
        indices = [self._ranges.remainders.get(x, (x,))[0] for x in access.indices]
        if not counter or not all(self._counters.issuperset(x.variables) for x in indices):
            return False
        slopes = (indices[axis].split(counter)[0] for axis in access.array.order)
        *slower, fastest = [0, *map(self._ranges.preconditions.value, slopes)]
        return not any(slower) and abs(fastest) <= _NEAR

    def scattered(self, lockstep: Lockstep, runs: Sequence[Segment]) -> list[Op]:
        """The accesses in which each lane has its own element, far from its neighbour's."""
        ops = (op for run in runs if run.variance == lockstep.full for op in run.ops)
        accesses = (op for op in ops if op in self._ranges.accesses)
        return [op for op in accesses if not self.is_near(op, self._nest[self._column])]

    def transposed(self, lockstep: Lockstep) -> list[Op]:
        """Those of them, outside all sweeps, that are close together along the other axis."""
        rows = [self._nest[k] for k in lockstep.full - {self._column}]
        scattered = self.scattered(lockstep, [x for x in lockstep.steps if isinstance(x, Segment)])
        return [op for op in scattered for label in rows if self.is_near(op, label)]

    def gathers_columns(self, lockstep: Lockstep) -> bool:
        """Whether a sweep loads an element for each column that is far from its neighbour's."""
        steps = (step for sweep in lockstep.sweeps for step in sweep.steps)
        runs = (x for x in steps if isinstance(x, Segment) and x.variance == {self._column})
        loads = (op for run in runs for op in run.ops if op.kind == "load")
        return not all(self.is_near(op, self._nest[self._column]) for op in loads)

    def streaming_store(self, lockstep: Lockstep) -> Op | None:
        """The first store that every item makes, to the element after its neighbour's."""
        item, counter = lockstep.item, self._ranges.loops[self._nest[self._column]].counter
        for op in (op for op in item.ops if op.kind == "store" and op.attribute.dense):
            indices, order = self._ranges.accesses[op].indices, op.attribute.order
            if counter and order and self.is_near(op, self._nest[self._column]):
                is_next = indices[order[-1]].split(counter)[0].constant == 1
                if is_next and item.slice(op.operands[:-1]) is not None:
                    return op
        return None

    def is_safe_beside(self, lockstep: Lockstep) -> bool:
        """Whether what lanes share may be computed where a ragged loop has no iteration."""
        plain, form = Bounds(self._ranges.preconditions), self._ranges.form
        for op in (op for run in lockstep.runs if run.variance != lockstep.full for op in run.ops):
            if op.bodies or (
                op.kind in ("floordiv", "mod") and not isinstance(op.operands[1], Const)
            ):
                return False
            if access := self._ranges.accesses.get(op):
                for index, length in zip(
                    access.indices, map(form, access.array.shape), strict=True
                ):
                    inside = plain.proves(index) and plain.proves(length - index - 1)
                    if not (inside and self._counters.issuperset(index.variables)):
                        return False
        return True

    def fills(self, lockstep: Lockstep, sweep: UniformLoop, few: bool) -> list[Fill]:
        """What a group should stage for each iteration: costly values that its lanes share, and
        elements of which each lane reads a row. If the items are `few`, columns too."""
        runs = [step for step in sweep.steps if isinstance(step, Segment)]
        if len(runs) < len(sweep.steps):
            return []
        loop, full = sweep.loop, lockstep.full
        used = set[Value]().union(*(run.uses for run in runs if run.variance == full))
        rows = self.scattered(lockstep, runs) if len(full) == 1 else []
        found: defaultdict[tuple[Variance, int], list[Value]] = defaultdict(list)
        for op in loop.body.ops:
            if op.bodies or not op.results or op.result not in used:
                continue
            variance, ops = lockstep.variance(op.result), lockstep.item.slice(op.results)
            if not ops or not any(loop.body.params[0] in x.operands for x in ops):
                continue
            loads = [x for x in ops if x.kind == "load" and x in loop.body.ops]
            near = bool(loads) and all(self.is_near(x, loop.attribute) for x in loads)
            work = sum(PRIMITIVES[x.kind].cost for x in ops if x.kind in PRIMITIVES)
            own = near if op in rows else few and len(full) == 1 and op.kind == "load"
            if own if variance == full else (loads or work >= _WORTH_SHARING):
                along = ITERATION if near else min(variance, default=ITERATION)
                found[variance, along].append(op.result)
        return [Fill(tuple(values), *key) for key, values in found.items()]

    def bundles(self, lockstep: Lockstep) -> Iterator[Bundle]:
        """An array has them only if they hold all its accesses, with its loads first."""
        item, counter = lockstep.item, self._ranges.loops[self._nest[self._column]].counter
        assert counter
        for array, accesses in by_array(self._ranges.within(item.block)).items():
            ops = [access.op for access in accesses]
            plain = array.dense and array.order and (array.type.is_integer or array.type.is_float)
            if not plain or not all(
                op in item.ops and lockstep.of(op) == lockstep.full for op in ops
            ):
                continue
            if not item.guarded.isdisjoint(ops):
                continue
            if item.slice(x for op in ops for x in op.operands[: len(array.order)]) is None:
                continue
            kinds = [[x for x in accesses if x.writes is writes] for writes in (False, True)]
            if kinds[0] + kinds[1] != accesses:
                continue
            found = []
            for same in filter(None, kinds):
                axis = array.order[-1]
                same = sorted(same, key=lambda access: access.indices[axis].offset)
                first = same[0].indices
                slopes = [index.split(counter)[0].constant for index in first]
                if (
                    slopes != [len(same) * (k == axis) for k in range(len(first))]
                    or not all(self._counters.issuperset(index.variables) for index in first)
                    or any(
                        access.indices != (*first[:axis], first[axis] + k, *first[axis + 1 :])
                        for k, access in enumerate(same)
                    )
                ):
                    break
                places = (Value(array.type) if x.writes else x.op.result for x in same)
                found.append(Bundle(tuple(access.op for access in same), tuple(places)))
            else:
                yield from found
