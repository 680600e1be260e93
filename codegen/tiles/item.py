"""One item of a collapsed nest, as a list of operations on the numbers of its iterations."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from liftgpu.analysis.cfg.liveness import is_pure
from liftgpu.ir.core import Block, Label, Op, Value, integer
from liftgpu.ir.kernel import Kernel
from liftgpu.ir.operators import Hint
from liftgpu.ir.types import Type

# A lane has no memory of its own.
_SOLITARY = frozenset({"claim", "keep", "allocate", "scan"})


class Resumption(NamedTuple):
    """Where an item takes up a loop that its lane has gone part of the way through."""

    loop: Label
    operands: Mapping[int, Value]  # in place of the loop's own, by position
    ops: Sequence[Op]  # that make those from what the lane holds
    innermost: Label  # that loop, or the one that it holds
    rounds: int  # iterations of the innermost, in each pass of the masked loop

    @property
    def uses(self) -> set[Value]:
        return {*self.operands.values(), *(x for op in self.ops for x in op.operands)}


@dataclass(frozen=True)
class Item:
    kernel: Kernel
    ops: tuple[Op, ...]
    numbers: tuple[Value, ...]  # of the iteration of each loop, outermost first
    # Of the innermost loop, if they differ between its runs. Its number is then its index.
    ends: tuple[Value, ...]
    # It is right only this many iterations away from both ends of each loop.
    margins: tuple[int, ...]
    indices: tuple[Value, ...]  # of the loops
    # If there is one, `ops` end with a masked loop, and the whole item then runs by itself.
    resumption: Resumption | None = None

    @staticmethod
    def of(
        kernel: Kernel, nest: Sequence[Label], ragged: bool, margins: tuple[int, ...]
    ) -> Item | None:
        """Flatten an item, or return None if it could not run in lockstep with others."""
        numbers: list[Value] = []
        ends: list[Value] = []

        def flattened(loop: Op) -> Iterable[Op]:
            if ragged and loop.attribute is nest[-1]:
                numbers.append(loop.body.params[0])
                ends.extend(loop.operands[:2])
            else:
                numbers.append(Value(Type.I64))
                yield from _index(loop, numbers[-1])
            for op in loop.body.ops[:-1]:
                if op.kind == "for" and op.attribute in nest:
                    yield from flattened(op)
                elif op.kind != "poll":  # a tile looks once for all its items
                    yield op

        loops = [op for op in kernel.find("for") if op.attribute in nest]
        if kernel.find(*_SOLITARY) or any(op.body.ops[-1].kind != "jump" for op in loops):
            return None
        # A ragged loop may have no iteration, and so no lane, to do what stands around it.
        around = (op for loop in loops[:-1] for op in loop.body.ops[:-1] if op not in loops)
        if ragged and not all(is_pure(op) or op.kind == "poll" for op in around):
            return None
        ops = (*kernel.setup, *flattened(kernel.loop))
        indices = tuple(loop.body.params[0] for loop in loops)
        return Item(kernel, ops, tuple(numbers), tuple(ends), margins, indices)

    @cached_property
    def block(self) -> Block:
        return Block((), self.ops)

    @cached_property
    def guarded(self) -> frozenset[Op]:
        """The operations from the first check on, which may end the item."""
        parts = ({x.kind for x in Block((), (op,)).walk()} for op in self.ops)
        first = next((k for k, kinds in enumerate(parts) if kinds & {"check", "fault"}), None)
        return frozenset(() if first is None else self.ops[first:])

    @cached_property
    def _definitions(self) -> dict[Value, Op]:
        return self.block.definitions()

    @cached_property
    def _carried(self) -> set[Value]:
        return {x for op in self.block.walk() if op.kind == "for" for x in op.carried}

    @cached_property
    def _written(self) -> Collection[object]:
        return self.kernel.written

    def slice(self, values: Iterable[Value]) -> list[Op] | None:
        """The operations that work the values out from the numbers and from inner loops' indices.

        None unless any thread could repeat those at any time.
        """
        pending, found = list(values), set()
        while pending:
            if (value := pending.pop()) in self._carried:
                return None
            if (op := self._definitions.get(value)) and op not in found:
                if not is_pure(op) or op.attribute in self._written or op in self.guarded:
                    return None
                found.add(op)
                pending += op.operands
        return [op for op in self.block.walk() if op in found]


def _index(loop: Op, number: Value) -> Iterable[Op]:
    start, _, step = loop.operands[:3]
    if step != integer(1):
        yield Op("mul", (step, number), (number := Value(Type.I64),), Hint.EXACT)
    index = loop.body.params[:1]
    if start == integer(0):
        yield Op("convert", (number,), index)
    else:
        yield Op("add", (start, number), index, Hint.EXACT)
