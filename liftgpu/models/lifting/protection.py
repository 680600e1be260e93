"""A function's blocks with its exception table turned into control flow.

The table gives each instruction a handler, and a handler's own handler says what lies around it.
So each block is within a chain of *regions*, each named by its handler. An edge into a region is
led through a new block: a `TRY`, which has the handler as its second successor, or a `COMPREHEND`,
which stands for the whole of an inlined comprehension.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from types import BuiltinFunctionType, CodeType
from typing import NamedTuple

import bytecode
from bytecode.instr import FreeVar

from liftgpu.errors import Declined
from liftgpu.frontend.decode import Node, decode, disassemble, merge_copies
from liftgpu.frontend.graph import BasicBlock, Graph, basic_blocks
from liftgpu.frontend.instructions import Do, Instruction
from liftgpu.frontend.versions.common import Version
from liftgpu.models.lifting.lifetimes import only_returns, open_loops

Chain = tuple[int, ...]  # outermost first

END = -1  # the successor of an inlined comprehension's last block


class Unwinding(NamedTuple):
    """The argument of a `TRY`."""

    kept: int  # items of the stack
    fillers: int  # pushed before the exception
    regions: tuple[int, int]  # which the two successors are within


class WholeGraph(Graph):
    """Every variable stays in its frame, so none is live as a value."""

    def __init__(self, code: CodeType, version: Version, merged: bool) -> None:
        self.code = code
        self.version = replace(version, decoders={**version.decoders, **version.lossless})
        self.nodes = decode(_disassemble(code, version), self.version)
        _protect_branches(self.nodes)
        _simplify(self.nodes)
        self.canonical = merge_copies(self.nodes, only_jumps=not merged)
        self.live_within = defaultdict(frozenset)
        self.open_loops = open_loops(self.nodes, self.canonical)
        self._plain = basic_blocks(self.nodes, self.canonical, self._after_breaks())
        self._gates: dict[tuple[int, int], int] = {}
        self.blocks = {}
        self.chains: dict[int, Chain] = {}
        self._pending: list[int] = []
        self.entry = self._edge((), self.canonical[0])
        while self._pending:
            if (number := self._pending.pop()) not in self.blocks:
                block = self._plain[number]
                chain = self.chains[number] = self._chain(block.handler)
                onward = [] if block.names(Do.OPAQUE) else block.successors
                onward = [self._edge(chain, target) for target in onward]
                if END in (onward[:1] if block.names(Do.NEXT) else onward):
                    raise Declined(f"A comprehension is left early (line {block.nodes[0].line}).")
                self.blocks[number] = replace(block, successors=onward)

    def only_returns(self, number: int) -> bool:
        return number < len(self.nodes) and only_returns(self.nodes, self.canonical, number)

    def _after_breaks(self) -> Iterator[int]:
        for number, loops in self.open_loops.items():
            if (node := self.nodes[number]).instruction.do is Do.POP:
                following = self.canonical[node.successors[0]]
                if self.open_loops[following] != loops and not self.only_returns(following):
                    yield following

    def _starts_with(self, handler: int) -> Do:
        return self._plain[handler].nodes[0].instruction.do

    def is_comprehension(self, region: int) -> bool:
        """Its handler only puts back the variables that it has hidden."""
        return self._starts_with(region) is Do.SWAP

    def _chain(self, handler: int | None) -> Chain:
        if handler is None:
            return ()
        outer = self._plain[handler].handler
        if self._starts_with(handler) is Do.CATCH and outer is not None:
            outer = self._plain[outer].handler  # past the region in which the handler runs
        return (*self._chain(outer), handler)

    def _edge(self, chain: Chain, target: int) -> int:
        """Where an edge from within these regions goes."""
        wanted = self._chain(self._plain[target].handler)
        if chain and self.is_comprehension(chain[-1]) and chain[-1] not in wanted:
            return END
        entered = [n for n, region in enumerate(wanted) if region not in chain]
        if not entered or is_silent(self._plain[target]):
            self._pending.append(target)
            return target
        inside = wanted[: entered[0] + 1]
        if (inside[-1], target) not in self._gates:
            self._gate(inside, target)
        return self._gates[inside[-1], target]

    def _gate(self, inside: Chain, target: int) -> None:
        region, outside = inside[-1], inside[:-1]
        number = self._gates[region, target] = len(self.nodes) + len(self._gates)
        first = self._edge(inside, target)
        self.open_loops[number] = self.open_loops.get(target, frozenset())
        if self.is_comprehension(region):
            instruction = Instruction(Do.COMPREHEND, first)
            successors = [self._edge(outside, self._way_out(region, target))]
        else:
            instruction = Instruction(Do.TRY, self._unwinding(region))
            successors = [first, region]
            self._pending.append(region)
        node = replace(self._plain[target].nodes[0], instruction=instruction)
        self.blocks[number], self.chains[number] = BasicBlock([node], successors, None), outside

    def _way_out(self, region: int, first: int) -> int:
        """A comprehension is over when its outermost loop is."""
        header = self._plain[self._plain[first].successors[0]]
        if header.nodes[0].instruction.do is not Do.NEXT or header.handler != region:
            raise Declined(f"It has a comprehension with no loop (line {header.nodes[0].line}).")
        return header.successors[1]

    def _unwinding(self, handler: int) -> Unwinding:
        covered = (x for x in self.nodes if x.handler and self.canonical[x.handler] == handler)
        entry = next(covered).protection
        assert entry and isinstance(entry.stack_depth, int)
        # A handler that does not catch only deletes the name of an exception and raises again.
        catches = self._starts_with(handler) is Do.CATCH
        handling = self._plain[handler].handler if catches else handler
        assert handling is not None
        return Unwinding(entry.stack_depth, int(entry.push_lasti), (handler, handling))


def is_silent(block: BasicBlock) -> bool:
    """Whether it only returns, which it may as well do in any region."""
    *before, last = (node.instruction.do for node in block.nodes)
    return last is Do.RETURN and set(before) <= {Do.CONST}


def _disassemble(code: CodeType, version: Version) -> bytecode.Bytecode:
    """`bytecode` miscounts if a comprehension's variable has the name of a free one."""
    aliases = {f".{name}": name for name in code.co_freevars}
    items = disassemble(code.replace(co_freevars=tuple(aliases)), version, depths=True)
    for item in items:
        if isinstance(item, bytecode.Instr) and isinstance(item.arg, FreeVar):
            item.arg = FreeVar(aliases[item.arg.name])
    return items


def _protect_branches(nodes: list[Node]) -> None:
    """From 3.13 one that goes backwards has no handler, as it cannot raise. Use its test's."""
    branches = {node.index for node in nodes if node.instruction.do is Do.BRANCH}
    for before, node in pairwise(nodes):
        if node.index in branches and node.handler is None:
            node.handler, node.protection = before.handler, before.protection


def _simplify(nodes: list[Node]) -> None:
    """Undo what some versions do for speed, so that all of them give much the same model."""

    def skip(number: int, to: int) -> None:
        nodes[number].instruction, nodes[number].successors = Instruction(Do.JUMP), [to]

    def kind(number: int) -> str:
        do, argument, _ = nodes[number].instruction
        return str(argument.kind) if do is Do.APPLY else ""

    for n, node in enumerate(nodes):
        do, argument, _ = node.instruction
        if node.handler and nodes[node.handler].instruction.do is Do.RAISE:
            node.handler = None  # every generator gets this one again when it is compiled
        if do is Do.CONST and isinstance(argument, BuiltinFunctionType | type):
            skip(n - 1, nodes[n + 2].successors[1])  # to where `any` or the like is just called
        elif kind(n) == "py.truth":
            if nodes[n + 1].instruction.do is Do.BRANCH or kind(n + 1) == "py.not":
                skip(n, n + 1)
        elif kind(n) == "py.function":
            end = next(k for k in range(n + 1, len(nodes)) if kind(k) != "py.define")
            parts = [x.instruction.argument.attribute for x in nodes[n + 1 : end]]
            if "cells" in parts:  # they are found by their names, and so need not be loaded
                parts.remove("cells")
                skip(n - 2 - len(nodes[n - 1].instruction.argument.co_freevars), n - 1)
            node.instruction, node.successors = Instruction(Do.DEFINE, tuple(parts)), [end]
