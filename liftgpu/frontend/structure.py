"""How the blocks of a region nest as scopes and loops.

A block with one way in is placed where that edge leaves. Any other block follows a scope that its
predecessors jump out of, placed at its immediate dominator. A loop's exits are placed after the
loop, so that its body holds nothing but iterations.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Set

from liftgpu.analysis.cfg.flow import Flow
from liftgpu.errors import Declined
from liftgpu.frontend.graph import Graph
from liftgpu.frontend.instructions import Do


class Structure:
    """The blocks that lie on a path from `entry` to one of `goals`, with no exception raised.

    Every other way out of the region, be it `raise`, or `break` from the loop being lifted, is a
    fault, which hands the iteration to CPython. Exception handlers are therefore never lifted.
    """

    def __init__(self, graph: Graph, entry: int, within: Set[int], goals: Set[int]) -> None:
        def edges(blocks: Set[int]) -> dict[int, list[int]]:
            return {n: [s for s in graph.blocks[n].successors if s in blocks] for n in blocks}

        successors = edges(Flow(edges(within), entry).reaching(goals) | {entry})
        for n in successors:
            if graph.blocks[n].names(Do.OPAQUE):
                successors[n] = []
        flow = Flow(successors, entry)
        if not flow.reducible:
            raise Declined("Its control flow has a cycle with two entries.")
        self.blocks = frozenset(flow.order)
        self.loops = flow.natural_loops()
        for n in filter(graph.is_for, flow.order):
            self.loops.setdefault(n, frozenset({n}))  # its body never comes back
        if entry in goals and entry in self.loops:
            self.loops[entry] = self.blocks  # also those that stop at an opaque operation
        # Followers of a block's code, and followers of the whole loop that it heads.
        self.joins: defaultdict[int, list[int]] = defaultdict(list)
        self.exits: defaultdict[int, list[int]] = defaultdict(list)

        ways_in = Counter(
            s for n in flow.order for s in successors[n] if flow.rank[s] > flow.rank[n]
        )
        headers = sorted(self.loops, key=flow.rank.__getitem__)
        for n in flow.order[1:]:
            above = flow.dominator[n]
            left = [h for h in headers if above in self.loops[h] and n not in self.loops[h]]
            exhausted = graph.is_for(above) and graph.blocks[above].successors[1] == n
            if left and not (left == [above] and exhausted and ways_in[n] == 1):
                self.exits[left[0]].append(n)
            elif ways_in[n] > 1:
                self.joins[above].append(n)
