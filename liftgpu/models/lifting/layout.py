"""How all the blocks of a function nest, with no path left to CPython.

As in `Structure`, a block is placed at its immediate dominator unless it leaves something that is
open there. But a path that ends in `break`, `return` or `raise` stays in its loop, as it does in
the source. It leaves a `for` loop just where it drops the iterator.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from itertools import pairwise

from liftgpu.analysis.cfg.flow import Flow
from liftgpu.errors import Declined
from liftgpu.frontend.graph import BasicBlock
from liftgpu.frontend.instructions import Do
from liftgpu.frontend.structure import Structure
from liftgpu.models.lifting.protection import END, WholeGraph, is_silent

# A loop as its header and None, or an arm of a `TRY` as that block and the region of the arm.
_Open = tuple[tuple[int, int | None], ...]

# CPython 3.14 leaves a gap in the exception table there.
_REGROUP = "If it has `(a or b) or c` or `(a and b) and c`, remove the brackets."


class BlockLayout(Structure):
    """What leaves a `TRY` is among its `joins`. `tails` are lifted anew for each way in."""

    def __init__(self, graph: WholeGraph, entry: int) -> None:
        self._graph = graph
        self._given = graph.chains[entry]  # the regions around an inlined comprehension
        self.tails = {n for n, block in graph.blocks.items() if is_silent(block)}
        self.tails |= {
            n
            for n, block in graph.blocks.items()
            if [x.instruction.do for x in block.nodes] == [Do.CONST]
            and block.successors[0] in self.tails
        }
        self._edges = {
            n: [s for s in block.successors if s != END and s not in self.tails]
            for n, block in graph.blocks.items()
        }
        flow = self._flow = Flow(self._edges, entry)
        if not flow.reducible:
            raise Declined("Its control flow has a cycle with two entries.")
        self.blocks = frozenset({*flow.order, *self.tails})
        self.loops = flow.natural_loops()
        for n in filter(graph.is_for, flow.order):
            self.loops.setdefault(n, frozenset({n}))
        self.joins, self.exits = defaultdict(list), defaultdict(list)
        self._ways_in = Counter(
            s for n in flow.order for s in self._edges[n] if flow.rank[s] > flow.rank[n]
        )
        self._after = {n: self._following(n) for n in self.loops}
        self._open: dict[int, _Open] = {entry: ()}
        for n in flow.order[1:]:
            self._place(n)

    def _place(self, n: int) -> None:
        above = self._flow.dominator[n]
        around = self._open[above]
        if above in self.loops and not self._is_exhaustion(above, n):
            around += ((above, None),)
        block, chain = self._graph.blocks[above], self._graph.chains[n]
        is_arm = False
        for unwinding in block.names(Do.TRY):
            if is_arm := n in block.successors:
                around += ((above, unwinding.regions[block.successors.index(n)]),)
        anywhere = self._ways_in[n] == 1 and _is_quiet(self._graph.blocks[n])
        if is_arm and self._ways_in[n] > 1:
            raise Declined(f"A `try` has two ways in (line {block.nodes[0].line}).", _REGROUP)
        for depth, (head, region) in enumerate(() if is_arm else around):
            if n in self._after[head] if region is None else region not in chain and not anywhere:
                (self.exits if region is None else self.joins)[head].append(n)
                around = around[:depth]
                break
        else:
            if self._ways_in[n] > 1:
                self.joins[above].append(n)
        self._open[n] = around
        if not anywhere and not {*self._given, *(x for _, x in around)}.issuperset(chain):
            line = self._graph.blocks[n].nodes[0].line
            raise Declined(f"A handler is entered from the side (line {line}).", _REGROUP)

    def _is_exhaustion(self, header: int, n: int) -> bool:
        """Whether the block simply comes after that `for` loop."""
        graph = self._graph
        return (
            graph.is_for(header)
            and graph.blocks[header].successors[1] == n
            and (self._ways_in[n] == 1)
        )

    def _following(self, header: int) -> set[int]:
        """The blocks that are placed after a loop if their dominator is within it."""
        flow, body, open_loops = self._flow, self.loops[header], self._graph.open_loops
        regions = set(self._graph.chains[header])
        outside = [
            n
            for n in flow.dominator
            if n not in body
            and regions.issuperset(self._graph.chains[n])
            and open_loops[n] <= open_loops[header] - {header}
        ]
        if self._graph.is_for(header):
            return {n for n in outside if self._ways_in[n] > 1 or not self._graph.only_returns(n)}
        outside = [n for n in outside if flow.dominator[n] in body]
        if not outside:
            return set()
        # What comes last in the source follows a `while`, unless some path gets past that.
        reached = {max(outside, key=lambda n: self._graph.blocks[n].nodes[0].line)}
        below = {header}
        for n in flow.order[flow.rank[header] + 1 :]:
            if flow.dominator[n] in below:
                below.add(n)
                if n in reached:
                    reached.update(s for s in self._edges[n] if flow.rank[s] > flow.rank[n])
        if any(s not in below for n in below - reached for s in self._edges[n]):
            return set()
        return reached.intersection(outside)


def _is_quiet(block: BasicBlock) -> bool:
    """Whether it only tidies up, and so can neither raise nor see what is being handled."""
    harmless = Do.POP, Do.SWAP, Do.CONST, Do.STORE, Do.RETURN
    steps = [node.instruction for node in block.nodes]
    return steps[0].do in harmless and all(
        step.do in harmless
        or (
            last.do is Do.STORE
            and step.do is Do.APPLY
            and (step.argument.kind, step.argument.attribute) == ("py.delete", last.argument)
        )
        for last, step in pairwise(steps)
    )
