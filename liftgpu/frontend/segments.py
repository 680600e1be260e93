"""Finding runs of statements, which may be worth compiling if they are on arrays.

A *segment* lies within one basic block. It starts and ends where the operand stack is as it was,
but for one that ends with the value which the function then returns. A statement that is plainly
not supported ends one, so that it costs only itself. Which those are is at first a guess from the
bytecode and the globals, since the classes of variables are not known yet.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from liftgpu.frontend.decode import Node
from liftgpu.frontend.instructions import Do, Filler
from liftgpu.ir.operators import OPERATORS

_ARITHMETIC = frozenset(f"py.{name}" for name in (*OPERATORS, "matmul"))
_MAKING = frozenset({"py.list", "py.extend", "py.function", "py.define"})
_NULL, _MADE = ("null",), ("list or function",)


class Callee(NamedTuple):
    """What is called, as the source spells it."""

    is_global: bool
    path: tuple[str, ...]  # a variable, which is empty for any other expression, and attributes


class Support(NamedTuple):
    """What is known of the statements that a host program can have."""

    can_call: Callable[[Callee], bool]
    lacking: Collection[int] = ()  # the lines that typing has found it cannot


class Run(NamedTuple):
    start: int  # of the nodes in its block
    stop: int
    returns: bool


class _Statement(NamedTuple):
    start: int
    stop: int
    is_supported: bool
    computes: bool
    returns: bool = False


def interrupts(nodes: Sequence[Node], support: Support) -> bool:
    """Whether a basic block has something that a host program plainly cannot do."""
    refused = []

    def noting(callee: Callee) -> bool:
        is_supported = support.can_call(callee) or callee.path[-1] == "append"
        refused.append(not is_supported)
        return is_supported

    list(_statements(nodes, Support(noting)))
    is_lacking = any(x.instruction.do is Do.OPAQUE or x.line in support.lacking for x in nodes)
    return is_lacking or any(refused)


def runs(nodes: Sequence[Node], support: Support) -> Iterator[Run]:
    """Yield the segments among the nodes of a basic block, and the node that follows those."""
    run: list[_Statement] = []
    for statement in (*_statements(nodes, support), None):
        if run and not (statement and statement.is_supported and statement.start == run[-1].stop):
            if any(x.computes for x in run):
                yield Run(run[0].start, run[-1].stop, run[-1].returns)
            run = []
        if statement and statement.is_supported:
            run.append(statement)


def _statements(nodes: Sequence[Node], support: Support) -> Iterator[_Statement]:
    stack: list[Callee | tuple[str]] = []
    start, is_supported, computes = 0, True, False
    unknown = Callee(False, ("",))
    for k, node in enumerate(nodes):
        do, argument, _ = node.instruction
        if do is Do.RETURN and len(stack) == 1 and nodes[k - 1].index != node.index:
            yield _Statement(start, k, is_supported, computes, returns=True)
        needed, pushed = _effect(node)
        if needed is None or needed > len(stack):  # it is part of something that began earlier
            stack, start, is_supported, computes = [], k + 1, do in (Do.STORE, Do.POP), False
            continue
        popped, stack[len(stack) - needed :] = stack[len(stack) - needed :], []
        if do in (Do.LOAD, Do.GLOBAL):
            stack.append(Callee(do is Do.GLOBAL, (argument,)))
        elif do is Do.CONST and argument is Filler.NULL:
            stack.append(_NULL)
        elif do is Do.APPLY and argument.kind == "py.attribute":
            owner = popped[0] if isinstance(popped[0], Callee) else unknown
            stack.append(owner._replace(path=(*owner.path, argument.attribute)))
        elif do is Do.APPLY and argument.kind in _MAKING:
            stack.append(_MADE)
        elif do is Do.STORE and popped == [_MADE]:  # which a program could not hand to CPython
            is_supported = False
        elif do is Do.SWAP:
            stack += [popped[-1], *popped[1:-1], popped[0]]
        elif do is Do.COPY:
            stack += [*popped, popped[0]]
        else:
            stack += [unknown] * pushed
        if do in (Do.CALL, Do.SPREAD):
            callee = next((x for x in popped if isinstance(x, Callee)), unknown)
            is_supported &= support.can_call(callee)
        is_supported &= node.line not in support.lacking
        computes |= do is Do.CALL or (do is Do.APPLY and argument.kind in _ARITHMETIC)
        is_between_opcodes = k + 1 < len(nodes) and nodes[k + 1].index != node.index
        if not stack and is_between_opcodes:
            yield _Statement(start, k + 1, is_supported, computes)
            start, is_supported, computes = k + 1, True, False


def _effect(node: Node) -> tuple[int | None, int]:
    """Return how many items it needs on the stack, or None if it is not understood, and leaves."""
    do, argument, _ = node.instruction
    match do:
        case Do.CONST | Do.LOAD | Do.GLOBAL:
            return 0, 1
        case Do.STORE | Do.POP | Do.KEYWORDS:
            return 1, 0
        case Do.COPY | Do.SWAP:
            return argument, 0
        case Do.APPLY if argument.kind != "py.yield":
            return argument.operands, argument.results
        case Do.CALL | Do.SPREAD:
            return argument + 2, 1
    return None, 0
