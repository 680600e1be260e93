"""The ways in which control passes among a model's blocks and operations."""

from __future__ import annotations

from functools import cached_property

from liftgpu.analysis.cfg.flow import Flow
from liftgpu.ir.core import Label
from liftgpu.models.lifting.operations import FORMS, targets
from liftgpu.models.views import Block, Body, Operation

Place = Block | Operation


class Control:
    """A handler is reached from its `py.try`, since any operation within that may raise."""

    def __init__(self, body: Body) -> None:
        ops = list(body.walk())
        self.blocks = [*body.blocks, *(x for op in ops for y in op.bodies for x in y.blocks)]
        self.numbers = {place: n for n, place in enumerate[Place]([*self.blocks, *ops])}
        self.edges: dict[Place, list[Place]] = {x: [x.operations[0]] for x in self.blocks}
        labels: dict[Label, Place] = {x.label: x for x in self.blocks if x.label}
        for block in self.blocks:
            for op, following in zip(block.operations, [*block.operations[1:], None], strict=True):
                self.edges[op] = [inner.blocks[0] for inner in op.bodies]
                if following and op.kind == "scope":
                    labels[op.attribute] = following
                elif following:
                    self.edges[op].append(following)
                if op.kind in ("loop", "py.for"):
                    labels[op.attribute] = op
        for op in ops:
            if FORMS[op.kind].ends:
                self.edges[op] += (labels[label] for label in targets(op._op))

    @cached_property
    def _flow(self) -> Flow:
        numbers = self.numbers
        return Flow(
            {numbers[a]: [numbers[b] for b in onward] for a, onward in self.edges.items()}, 0
        )

    def dominates(self, first: Place, second: Place) -> bool:
        a, b, reached = self.numbers[first], self.numbers[second], self._flow.rank
        return b not in reached or (a in reached and self._flow.dominates(a, b))
