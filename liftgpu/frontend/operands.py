"""Which instruction made an operand, for questions that are asked before anything is lifted."""

from __future__ import annotations

from collections.abc import Sequence
from types import CodeType

from liftgpu.frontend.decode import Node
from liftgpu.frontend.instructions import Do, Filler, Instruction

_CONSUMERS = frozenset({"all", "any", "list", "max", "min", "sorted", "sum", "tuple"})
_DEFINING = ("py.define", "py.function")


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

    def unshared_cells(self, code: CodeType) -> set[str]:
        """Those that only generator expressions capture, which `sum` or the like uses up."""
        if not code.co_cellvars:
            return set()
        spent = {self._consumed(n) for n in range(len(self._instructions))}
        kept = (
            x.argument
            for n, x in enumerate(self._instructions)
            if type(x.argument) is CodeType and n not in spent
        )
        return set(code.co_cellvars).difference(*(x.co_freevars for x in kept))

    def _consumed(self, call: int) -> int | None:
        """The node that loads the code of its first argument, if it is such a call."""
        match self._instructions[call], self.path(self.callee(call)):
            case Instruction(Do.CALL, count), [Instruction(Do.GLOBAL, name)] if count:
                made = self.maker(call, count - 1) if name in _CONSUMERS else None
            case _:
                return None
        node = None if made is None else self.callee(made)
        while node is not None and (found := self._instructions[node]).do is Do.APPLY:
            node = self.maker(node, 0) if found.argument.kind in _DEFINING else None
        is_plain = node is not None and _is_plain_generator(self._instructions[node].argument)
        return node if is_plain else None


def _is_plain_generator(code: object) -> bool:
    """One that makes no function of its own, which could outlive it."""
    if type(code) is not CodeType or code.co_name != "<genexpr>":
        return False
    return not any(type(x) is CodeType for x in code.co_consts)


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
