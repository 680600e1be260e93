"""Dominators, natural loops and live variables of a control-flow graph with numbered nodes.

networkx has these algorithms, and the tests compare with it. But importing it would add half as
much again to the time that the compiler takes to load, which a loop has to earn.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from functools import reduce


class Flow:
    """The part of a graph that can be reached from `entry`."""

    def __init__(self, successors: Mapping[int, Sequence[int]], entry: int) -> None:
        self.order = _postorder(successors, entry)[::-1]
        self.rank = {node: rank for rank, node in enumerate(self.order)}
        self.successors = {n: list(dict.fromkeys(successors.get(n, ()))) for n in self.order}
        self.predecessors: dict[int, list[int]] = {node: [] for node in self.order}
        for node in filter(self.rank.__contains__, successors):
            for target in self.successors[node]:
                self.predecessors[target].append(node)
        self.dominator: dict[int, int] = {}  # the immediate one, of each node but the entry
        self._find_dominators(entry)

    def _find_dominators(self, entry: int) -> None:
        """The iterative algorithm of Cooper, Harvey and Kennedy."""
        changed = True
        while changed:
            changed = False
            for node in self.order[1:]:
                known = (n for n in self.predecessors[node] if n == entry or n in self.dominator)
                dominator = reduce(self._common_dominator, known)
                changed |= dominator != self.dominator.get(node)
                self.dominator[node] = dominator

    def _common_dominator(self, a: int, b: int) -> int:
        while a != b:
            if self.rank[a] > self.rank[b]:
                a = self.dominator[a]
            else:
                b = self.dominator[b]
        return a

    def dominates(self, a: int, b: int) -> bool:
        while self.rank[b] > self.rank[a]:
            b = self.dominator[b]
        return a == b

    @property
    def reducible(self) -> bool:
        """Whether every cycle is entered through one header."""
        edges = ((a, b) for a, targets in self.successors.items() for b in targets)
        return all(self.rank[a] < self.rank[b] or self.dominates(b, a) for a, b in edges)

    def natural_loops(self) -> dict[int, frozenset[int]]:
        """The nodes of each loop by its header, outer loops first."""
        loops = {}
        for header in self.order:
            pending = [n for n in self.predecessors[header] if self.dominates(header, n)]
            if not pending:
                continue
            body = {header}
            while pending:
                if (node := pending.pop()) not in body:
                    body.add(node)
                    pending.extend(self.predecessors[node])
            loops[header] = frozenset(body)
        return loops

    def reaching(self, targets: Set[int]) -> set[int]:
        """The nodes from which one of the targets can be reached, themselves included."""
        found, pending = set[int](), [node for node in targets if node in self.rank]
        while pending:
            if (node := pending.pop()) not in found:
                found.add(node)
                pending.extend(self.predecessors[node])
        return found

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
                after = frozenset[str]().union(*(live[n] for n in self.successors[node]))
                before = (after - writes[node]).union(reads[node])
                if (handler := handlers[node]) is not None:
                    before |= live[handler]
                changed |= before != live[node]
                live[node] = before
        return live


def _postorder(successors: Mapping[int, Sequence[int]], entry: int) -> list[int]:
    """A depth-first search without recursion, since a function may have thousands of blocks."""
    order, seen = [], {entry}
    path = [(entry, iter(successors.get(entry, ())))]
    while path:
        node, targets = path[-1]
        target = next((x for x in targets if x not in seen), None)
        if target is None:
            order.append(node)
            path.pop()
        else:
            seen.add(target)
            path.append((target, iter(successors.get(target, ()))))
    return order
