"""Program slicing: the operations of a loop's body that some of them need, in one iteration.

An operation needs the makers of its operands, the branches and loops around it, and the jumps that
could skip it. Checks are not needed for that, so a slice may go on where the loop has faulted.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field

from liftgpu.ir.budget import spend
from liftgpu.ir.core import LOOPS, Block, Label, Op, Value
from liftgpu.ir.kernel import FAULTS, Array


@dataclass
class Slice:
    ops: set[Op] = field(default_factory=set)
    values: set[Value] = field(default_factory=set)
    given: set[Value] = field(default_factory=set)  # it uses these, but does not make them

    def __or__(self, other: Slice) -> Slice:
        return Slice(self.ops | other.ops, self.values | other.values, self.given | other.given)


class Slicer:
    def __init__(self, loop: Op, unbounded: Container[Label]) -> None:
        """An `unbounded` loop needs the checks up to its end, without which it might not end."""
        self.private = {op.attribute for op in loop.body.walk() if op.kind == "allocate"}
        self._unbounded = unbounded
        self._makers = dict.fromkeys(loop.carried, loop)
        self._controls: dict[Op, list[Op]] = {loop: []}
        self._jumps: defaultdict[Label, list[Op]] = defaultdict(list)
        self._fills: defaultdict[Array, list[Op]] = defaultdict(list)  # of the private arrays
        self._checks: list[Op] = []
        self._visit(loop, loop.body)

    def of(self, seeds: Iterable[Op], is_given: Callable[[Value], bool] = lambda _: False) -> Slice:
        return self._closure(seeds, is_given)

    def making(self, value: Value) -> Slice:
        return self._closure([value], lambda _: False)

    def _closure(self, seeds: Iterable[Op | Value], is_given: Callable[[Value], bool]) -> Slice:
        found, pending = Slice(), list(seeds)
        while pending:
            spend(1)
            item = pending.pop()
            if isinstance(item, Op):
                if item not in found.ops:
                    found.ops.add(item)
                    pending += self._for_operation(item)
            elif item in self._makers and item not in found.values:
                if is_given(item):
                    found.given.add(item)
                else:
                    found.values.add(item)
                    pending += self._for_value(item)
        return found

    def _for_operation(self, op: Op) -> Iterator[Op | Value]:
        yield from self._controls[op]
        if op.kind in LOOPS:
            yield from op.operands[: LOOPS[op.kind][0]]
        elif op.kind != "jump":
            yield from op.operands
        if op.kind == "load" and op.attribute in self.private:
            yield from self._fills[op.attribute]

    def _for_value(self, value: Value) -> Iterator[Op | Value]:
        yield (op := self._makers[value])
        if not op.bodies:
            return
        for values in (op.merged, op.results):
            if value in values:
                k = values.index(value)
                yield from (*op.merged[k : k + 1], *op.results[k : k + 1])
                yield from op.inits[k : k + 1] if op.kind in LOOPS else ()
                for jump in self._jumps[op.attribute]:
                    yield from (jump, jump.operands[k])

    def _visit(self, parent: Op, block: Block) -> list[Op]:
        """Note what controls each operation, and return the jumps that leave the block."""
        skipping: list[Op] = []
        for op in block.ops:
            self._controls[op] = [parent, *skipping]
            params = (param for body in op.bodies for param in body.params)
            self._makers.update(dict.fromkeys((*op.results, *params), op))
            jumps = [jump for body in op.bodies for jump in self._visit(op, body)]
            leaving = [jump for jump in jumps if jump.attribute is not op.attribute]
            if op.kind == "jump":
                self._jumps[op.attribute].append(op)
                leaving = [op]
            elif op.kind in FAULTS:
                self._checks.append(op)
            elif op.kind in ("allocate", "store") and op.attribute in self.private:
                self._fills[op.attribute].append(op)
            elif op.kind in LOOPS:
                self._controls[op] += leaving
                self._controls[op] += self._checks if op.attribute in self._unbounded else ()
            skipping += leaving
        return skipping
