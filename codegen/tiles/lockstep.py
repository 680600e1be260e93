"""The order in which the items of a tile take their steps together.

The tile's *axes* are one or two of the collapsed loops, and each item is a *lane*. A value's
*variance* is the axes along which it may differ. An inner loop whose range has none is a *sweep*:
all lanes go round it together, so each sum keeps its order. Between sweeps, operations are sorted
into *runs* by their variance, and so what lanes have in common is computed once.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from liftgpu.analysis.cfg.liveness import is_pure
from liftgpu.codegen.tiles.item import Item
from liftgpu.ir.core import Block, Op, Value
from liftgpu.ir.kernel import OUTPUTS

Variance = frozenset[int]  # positions in the nest
NONE: Variance = frozenset()

# Of these, each run computes its own, so that a compiler sees how its addresses move.
_SUBSCRIPTS = frozenset({"add", "sub", "mul", "neg", "shl", "convert"})
TALLIES = OUTPUTS | {"update"}


@dataclass(eq=False)
class Segment:
    variance: Variance
    ops: list[Op]
    moves: list[tuple[Value, Value]] = field(default_factory=list)  # to the first, all at its end

    @property
    def uses(self) -> set[Value]:
        return {*Block((), tuple(self.ops)).uses(), *(source for _, source in self.moves)}

    def has(self, *kinds: str) -> bool:
        return any(op.kind in kinds for op in Block((), tuple(self.ops)).walk())


@dataclass(eq=False)
class UniformLoop:
    loop: Op
    steps: list[Segment | UniformLoop]


Step = Segment | UniformLoop


class Lockstep:
    """The `given` values come from elsewhere, and each `diverted` store sets a value instead."""

    def __init__(
        self,
        item: Item,
        axes: Iterable[int],
        given: Collection[Value] = (),
        diverted: Mapping[Op, Value] | None = None,
    ) -> None:
        self.item = item
        self.full: Variance = frozenset(axes)
        self.variances = {item.numbers[k]: frozenset([k]) for k in self.full}
        self._given = given
        self._diverted = diverted or {}
        self._written = item.kernel.written
        self._sweeping: set[Op] = set()
        self._subscripts: dict[Value, Op] = {}
        self._classify(item.ops)
        self.steps = self._sequence(item.ops, [], set())
        self.sweeps = [step for step in walk(self.steps) if isinstance(step, UniformLoop)]
        self.runs = [step for step in walk(self.steps) if isinstance(step, Segment)]
        # The values that outlast their run, each of which needs a place for each lane.
        self.kept = {x for sweep in self.sweeps for x in sweep.loop.carried}
        users = Counter(value for run in self.runs for value in run.uses)
        for run in (run for run in self.runs if run.variance):
            own, made = run.uses, (x for op in run.ops for x in op.results)
            self.kept.update(x for x in made if users[x] > (x in own) and x not in self._subscripts)

    @property
    def diverges(self) -> bool:
        """Whether there is a loop that each lane goes round by itself."""
        return any(run.has("for") for run in self.runs)

    def is_subscript(self, op: Op) -> bool:
        return not self._subscripts.keys().isdisjoint(op.results)

    def is_apart(self, run: Segment) -> bool:
        """Whether its lanes may run in any order."""
        tallies = (op for op in Block((), tuple(run.ops)).walk() if op.kind in TALLIES)
        return all(map(is_lanewise, tallies))

    def variance(self, *values: Value) -> Variance:
        return NONE.union(*(self.variances.get(value, NONE) for value in values))

    def of(self, op: Op) -> Variance:
        ops = list(Block((), (op,)).walk())
        if op in self.item.guarded:
            return self.full
        if op.kind == "poll":
            return NONE
        for inner in ops:
            control = inner.kind in ("scope", "if", "jump", "for")
            if not (control or is_pure(inner)) or inner.attribute in self._written:
                return self.full
        return self.variance(*(x for inner in ops for x in inner.operands))

    def _classify(self, ops: Sequence[Op]) -> None:
        for op in ops:
            if op in self.item.guarded:
                self.variances.update(dict.fromkeys(op.results, self.full))
                continue
            if op.is_straight and not self.variance(*op.operands[:3]):
                self._sweeping.add(op)
                self.variances.update(dict.fromkeys((*op.carried, *op.results), self.full))
                self._classify(op.body.ops[:-1])
                continue
            self.variances.update(dict.fromkeys(op.results, variance := self.of(op)))
            if variance and op.kind in _SUBSCRIPTS and op.result.type.is_integer:
                varying = (x for x in op.operands if self.variance(x))
                if all(x in self._subscripts or x in self.item.numbers for x in varying):
                    self._subscripts[op.result] = op

    def _sequence(
        self, ops: Sequence[Op], moves: list[tuple[Value, Value]], wanted: set[Value]
    ) -> list[Step]:
        """Sort operations into steps, from the end, so that it is known what is `wanted`."""
        steps: list[Step] = []
        straight: list[Op] = []
        wanted.update(source for _, source in moves)
        for op in reversed(ops):
            if op in self._sweeping:
                *body, end = op.body.ops
                inner = self._sequence(body, [*zip(op.carried, end.operands, strict=True)], wanted)
                steps[:0] = UniformLoop(op, inner), *self._runs(straight[::-1], moves)
                straight, moves = [], [*zip(op.carried, op.inits, strict=True)]
                wanted.update(op.operands)
            elif op in self._diverted:
                moves = [(self._diverted[op], op.operands[-1]), *moves]
                wanted.add(op.operands[-1])
            elif not is_pure(op) or (op.result in wanted and op.result not in self._given):
                wanted.update(Block((), (op,)).uses())
                straight += [] if self.is_subscript(op) else [op]
        return [*self._runs(straight[::-1], moves), *steps]

    def _runs(self, ops: Sequence[Op], moves: list[tuple[Value, Value]]) -> Iterator[Segment]:
        """A tally that lanes share would keep the rest from vectorising, and has its own run."""
        variances = {op: self.of(op) for op in ops}
        for variance in sorted({*variances.values()} - {self.full}, key=sorted):
            yield self._run(variance, [op for op in ops if variances[op] == variance], [])
        rest = [op for op in ops if variances[op] == self.full]
        tallies = [op for op in rest if op.kind in TALLIES and not is_lanewise(op)]
        if self.item.guarded:
            tallies = []  # since they rely on checks
        others = [op for op in rest if op not in tallies]
        parts = [part for part in (others, tallies) if part] or ([[]] if moves else [])
        for part in parts:
            yield self._run(self.full, part, moves if part is parts[-1] else [])

    def _run(self, variance: Variance, ops: list[Op], moves: list[tuple[Value, Value]]) -> Segment:
        needed = Segment(variance, ops, moves).uses
        subscripts = []
        for value, op in reversed(self._subscripts.items()):
            if value in needed and value not in self._given:
                subscripts.append(op)
                needed.update(op.operands)
        return Segment(variance, subscripts[::-1] + ops, moves)


def is_lanewise(op: Op) -> bool:
    """Whether it is a tally of which each lane can keep its own, to be merged at the end."""
    return op.kind == "record" or (op.kind == "accumulate" and op.attribute.operator == "add")


def walk(steps: Iterable[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        if isinstance(step, UniformLoop):
            yield from walk(step.steps)
