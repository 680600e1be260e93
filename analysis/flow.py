"""Dominators, natural loops and live variables of a control-flow graph with numbered nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from functools import reduce


class Flow:
    """The part of a graph that can be reached from `entry`.

    No graph library is used, since importing one takes as long as importing the whole compiler.
    """

    def __init__(self, successors: Mapping[int, Sequence[int]], entry: int) -> None:
        self.order = _postorder(successors, entry)[::-1]
        self.rank = {node: rank for rank, node in enumerate(self.order)}
        self.successors = {n: list(dict.fromkeys(successors.get(n, ()))) for n in self.order}
        self.predecessors: dict[int, list[int]] = {node: [] for node in self.order}
        for node, targets in self.successors.items():
            for target in targets:
                self.predecessors[target].append(node)
        self.dominator = self._immediate_dominators(entry)

    def _immediate_dominators(self, entry: int) -> dict[int, int]:
        """Each node's is the nearest that its predecessors have in common, until none changes."""
        above = {entry: entry}

        def common(a: int, b: int) -> int:
            while a != b:
                a, b = (above[a], b) if self.rank[a] > self.rank[b] else (a, above[b])
            return a

        changed = True
        while changed:
            changed = False
            for node in self.order[1:]:
                nearest = reduce(common, (n for n in self.predecessors[node] if n in above))
                changed |= above.get(node) != nearest
                above[node] = nearest
        del above[entry]
        return above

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
        found, pending = set(), [node for node in targets if node in self.rank]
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
        """For each node, the variables that may be read before they are next written.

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
    order, seen, path = [], {entry}, [(entry, iter(successors.get(entry, ())))]
    while path:
        node, targets = path[-1]
        if (target := next((n for n in targets if n not in seen), None)) is None:
            order.append(node)
            path.pop()
        else:
            seen.add(target)
            path.append((target, iter(successors.get(target, ()))))
    return order
