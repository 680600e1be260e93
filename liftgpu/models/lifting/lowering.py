"""From scopes, loops and `if`s to flat blocks that jump to each other."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from liftgpu.ir.core import Block, Label, Op, Value
from liftgpu.models.lifting.operations import blocks_of, flat, targets


def lower(body: Block) -> Block:
    """Functions, comprehensions and `py.try` stay operations, whose own bodies are made flat."""
    return _Lowering({}).body(body)


class _Lowering:
    def __init__(self, labels: dict[Label, Label]) -> None:
        self._labels = labels  # the block to which a jump to each old label goes
        self._blocks: dict[Label, Block] = {}
        self._label = Label()
        self._ops: list[Op] = []

    def body(self, body: Block) -> Block:
        blocks = {label or Label(): block for label, block in blocks_of(body).items()}
        self._labels.update({label: label for label in blocks})
        for label, block in blocks.items():
            self._start(label, block.params)
            self._fill(block)
        return flat(self._blocks)

    def _start(self, label: Label, params: Iterable[Value] = ()) -> None:
        self._label, self._ops = label, []
        self._blocks[label] = Block(tuple(params), ())

    def _end(self, op: Op) -> None:
        self._blocks[self._label] = replace(self._blocks[self._label], ops=(*self._ops, op))

    def _fill(self, block: Block) -> None:
        for op in block.ops:
            match op.kind:
                case "scope":
                    after = self._labels[op.attribute] = Label()
                    self._fill(op.body)
                    self._start(after, op.results)
                case "loop":
                    self._enter(op, op.carried)
                    self._fill(op.body)
                case "py.for":
                    self._for(op)
                case "if":
                    arms = Label(), Label()
                    self._end(Op("branch", op.operands, attribute=arms, position=op.position))
                    for label, arm in zip(arms, op.bodies, strict=True):
                        self._start(label)
                        self._fill(arm)
                case _ if op is block.ops[-1]:
                    self._end(self._copy(op))
                case _:
                    self._ops.append(self._copy(op))

    def _enter(self, loop: Op, params: Iterable[Value]) -> None:
        header = self._labels[loop.attribute] = Label()
        self._end(Op("jump", loop.inits, attribute=header, position=loop.position))
        self._start(header, params)

    def _for(self, op: Op) -> None:
        iterator, onward = Value(), (Label(), Label())
        self._ops.append(Op("py.iter", op.operands[:1], (iterator,), position=op.position))
        self._enter(op, op.carried)
        self._end(Op("next", (iterator,), attribute=onward, position=op.position))
        self._start(onward[0], op.body.params[:1])
        self._fill(op.body)
        self._start(onward[1])
        if op.results:
            self._end(Op("jump", op.carried, attribute=(after := Label()), position=op.position))
            self._start(after, op.results)

    def _copy(self, op: Op) -> Op:
        if labels := tuple(self._labels[label] for label in targets(op)):
            return replace(op, attribute=labels[0] if op.kind == "jump" else labels)
        return replace(op, bodies=tuple(_Lowering(self._labels).body(x) for x in op.bodies))
