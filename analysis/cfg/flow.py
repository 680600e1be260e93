"""Dominators, natural loops and live variables of a control-flow graph with numbered nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set

import networkx as nx


class Flow:
    """The part of a graph that can be reached from `entry`."""

    def __init__(self, successors: Mapping[int, Sequence[int]], entry: int) -> None:
        whole: nx.DiGraph[int] = nx.DiGraph()
        whole.add_nodes_from(successors)
        whole.add_edges_from((a, b) for a, targets in successors.items() for b in targets)
        self.order = list(nx.dfs_postorder_nodes(whole, entry))[::-1]
        self.rank = {node: rank for rank, node in enumerate(self.order)}
        whole.remove_nodes_from(set(successors) - set(self.order))
        self.graph = whole
        self.dominator: dict[int, int] = nx.immediate_dominators(whole, entry)
        self.dominator.pop(entry, None)

    def dominates(self, a: int, b: int) -> bool:
        while self.rank[b] > self.rank[a]:
            b = self.dominator[b]
        return a == b

    @property
    def reducible(self) -> bool:
        """Whether every cycle is entered through one header."""
        edges = self.graph.edges
        return all(self.rank[a] < self.rank[b] or self.dominates(b, a) for a, b in edges)

    def natural_loops(self) -> dict[int, frozenset[int]]:
        """The nodes of each loop by its header, outer loops first."""
        loops = {}
        for header in self.order:
            pending = [n for n in self.graph.predecessors(header) if self.dominates(header, n)]
            if not pending:
                continue
            body = {header}
            while pending:
                if (node := pending.pop()) not in body:
                    body.add(node)
                    pending.extend(self.graph.predecessors(node))
            loops[header] = frozenset(body)
        return loops

    def reaching(self, targets: Set[int]) -> set[int]:
        """The nodes from which one of the targets can be reached, themselves included."""
        starts = [node for node in targets if node in self.rank]
        layers = nx.bfs_layers(self.graph.reverse(copy=False), starts)
        return {node for layer in layers for node in layer}

    def live_variables(
        self,
        reads: Mapping[int, Set[str]],
        writes: Mapping[int, Set[str]],
        handlers: Mapping[int, int | None],
    ) -> dict[int, frozenset[str]]:
        """Find, for each node, the variables that may be read before they are next written.

        `reads` are those that a node reads before it writes them. A node may leave for its
        exception handler before any of its writes.
        """
        live: dict[int, frozenset[str]] = dict.fromkeys(self.order, frozenset())
        changed = True
        while changed:
            changed = False
            for node in reversed(self.order):
                after = frozenset[str]().union(*(live[n] for n in self.graph.successors(node)))
                before = (after - writes[node]).union(reads[node])
                if (handler := handlers[node]) is not None:
                    before |= live[handler]
                changed |= before != live[node]
                live[node] = before
        return live
