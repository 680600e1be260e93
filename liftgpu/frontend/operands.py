"""Which instruction made an operand, for questions that are asked before anything is lifted."""

from __future__ import annotations

from collections.abc import Sequence

from liftgpu.frontend.decode import Node
from liftgpu.frontend.instructions import Do, Filler, Instruction


class Operands:
    """Nodes go by their numbers. Where the way back is not understood, there is no answer."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._instructions = [node.instruction for node in nodes]
        self._before = {s: n for n, node in enumerate(nodes) for s in node.successors if s > n}

    def maker(self, at: int, depth: int) -> int | None:
        """Of an item on the stack as a node finds it. The top is 0."""
        while at in self._before:
            if not (effect := _effect(self._instructions[at := self._before[at]])):
                break
            pops, pushes = effect
            if depth < pushes:
                return at
            depth += pops - pushes
        return None

    def callee(self, call: int) -> int | None:
        """Its place among the two items beneath the arguments depends on the version."""
        do, count, _ = self._instructions[call]
        if do not in (Do.CALL, Do.SPREAD):
            return None
        makers = (self.maker(call, depth) for depth in (count + 1, count))
        null = Instruction(Do.CONST, Filler.NULL)
        return next((n for n in makers if n is None or self._instructions[n] != null), None)

    def path(self, node: int | None) -> list[Instruction]:
        """The variable that it loads, or that and the attributes which lead to it."""
        if node is not None:
            do, argument, _ = instruction = self._instructions[node]
            if do in (Do.GLOBAL, Do.LOAD):
                return [instruction]
            if do is Do.APPLY and argument.kind == "py.attribute":
                return (owner := self.path(self.maker(node, 0))) and [*owner, instruction]
        return []


def _effect(instruction: Instruction) -> tuple[int, int] | None:
    """How many items it takes from the stack, and how many it leaves."""
    match instruction:
        case Do.CONST | Do.LOAD | Do.GLOBAL | Do.COPY, _, _:
            return 0, 1
        case Do.STORE | Do.POP | Do.KEYWORDS | Do.BRANCH, _, _:
            return 1, 0
        case Do.APPLY, apply, _:
            return apply.operands, apply.results
        case Do.CALL | Do.SPREAD, count, _:
            return count + 2, 1
        case Do.JUMP, _, _:
            return 0, 0
    return None
