"""The dependence graph of a loop's statements, and the parts into which it can be distributed.

A *statement* is a store, or all that the loop does to one variable, with its slice. Statements on
a cycle of dependences stay together. The others can each run for all iterations before the next,
in any order that follows the graph.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import dataclass, replace

from liftgpu.analysis.dependence.dependence import never_coincide, never_precede
from liftgpu.analysis.dependence.legality import only_marks
from liftgpu.analysis.dependence.slicing import Slice, Slicer
from liftgpu.analysis.ranges.ranges import Access, Ranges, by_array
from liftgpu.ir.budget import spend
from liftgpu.ir.core import LOOPS, Label, Op
from liftgpu.ir.kernel import FAULTS, OUTPUTS


@dataclass(frozen=True, eq=False)
class Component:
    """Statements that have to stay in one loop."""

    effects: tuple[Op, ...]
    slice: Slice


def statements(loop: Op) -> list[tuple[Op, ...]]:
    """The effects of each, in the order of the source."""
    private = {op.attribute for op in loop.body.walk() if op.kind == "allocate"}
    found: dict[Op | str, list[Op]] = {}
    for op in loop.body.walk():
        if op.kind in OUTPUTS:
            found.setdefault(op.attribute.variable, []).append(op)
        elif op.kind == "store" and op.attribute not in private:
            found[op] = [op]
    return list(map(tuple, found.values()))


class Graph:
    def __init__(self, loop: Op, ranges: Ranges, unbounded: Container[Label]) -> None:
        """The `ranges` must owe nothing to checks, since a part runs without most of them."""
        self.loop = loop
        self.slicer = Slicer(loop, unbounded)
        self._ranges = ranges
        self._unbounded = unbounded
        self._places = {op: k for k, op in enumerate(loop.body.walk())}
        arrays = by_array(ranges.within(loop.body)).items()
        self._exempt = self.slicer.private | {x for x, accesses in arrays if only_marks(accesses)}
        self._carries = functools.cache(self._find_carried)
        self._feeds = functools.cache(self._find_within)

    @functools.cached_property
    def components(self) -> list[Component]:
        """The strongly connected ones, by their first statements."""
        nodes = self._with_checks([Component(x, self.slicer.of(x)) for x in statements(self.loop)])
        reach = {node: {node} for node in nodes}
        for a, b in itertools.permutations(nodes, 2):
            if b not in reach[a] and self.precedes(a.slice, b.slice):
                for reached in reach.values():
                    if a in reached:
                        reached |= reach[b]
        cycles = (tuple(b for b in nodes if b in reach[a] and a in reach[b]) for a in nodes)
        return list(map(joined, dict.fromkeys(cycles)))

    def precedes(self, first: Slice, second: Slice) -> bool:
        """Whether an access of the first may come before one of the second to the same element."""
        return any(self._carries(*x) or self._feeds(*x) for x in self._pairs(first, second))

    def carries(self, first: Slice, second: Slice) -> bool:
        """The same, from one iteration to a later one."""
        return any(self._carries(*pair) for pair in self._pairs(first, second))

    def is_recurrent(self, part: Slice) -> bool:
        """Whether it uses a variable that the loop carries."""
        return not part.values.isdisjoint(self.loop.carried)

    def fused(self, in_order: Container[Component]) -> list[list[Component]]:
        """Put the components in an order that follows the graph, in as few parts as come easily.

        Those that run in order share parts, and so do others if their iterations stay independent.
        """
        left, parts = list(self.components), list[list[Component]]()

        def fits(component: Component, part: Sequence[Component]) -> bool:
            if component in in_order or part[0] in in_order:
                return component in in_order and part[0] in in_order
            return not any(self.carries(x.slice, component.slice) for x in part)

        while left:
            ready = [
                b for b in left if not any(self.precedes(a.slice, b.slice) for a in left if a != b)
            ]
            if chosen := next((x for x in ready if parts and fits(x, parts[-1])), None):
                parts[-1].append(chosen)
            else:
                parts.append([chosen := min(ready, key=lambda x: x in in_order)])
            left.remove(chosen)
        return parts

    def _with_checks(self, nodes: list[Component]) -> list[Component]:
        """Give each check, and each loop that may not end, to the statement it adds least to."""
        for op in self._places:
            if op.kind in FAULTS or (op.kind in LOOPS and op.attribute in self._unbounded):
                own = self.slicer.of([op])
                spend(len(nodes))
                k = min(range(len(nodes)), key=lambda k: len(own.ops - nodes[k].slice.ops))
                nodes[k] = replace(nodes[k], slice=nodes[k].slice | own)
        return nodes

    def _pairs(self, first: Slice, second: Slice) -> Iterable[tuple[Op, Op]]:
        seconds = by_array(self._accesses(second.ops))
        for a in self._accesses(first.ops):
            others = seconds.get(a.array, ())
            spend(1 + len(others))
            yield from ((a.op, b.op) for b in others if a.writes or b.writes)

    def _accesses(self, ops: Collection[Op]) -> list[Access]:
        known = self._ranges.accesses
        found = sorted(known.keys() & ops, key=self._places.__getitem__)
        return [known[op] for op in found if op.attribute not in self._exempt]

    def _find_carried(self, first: Op, second: Op) -> bool:
        """Subscripts that ignore the iteration, as in a time loop, are not worth a test."""
        ranges, label = self._ranges, self.loop.attribute
        a, b = ranges.accesses[first], ranges.accesses[second]
        forms = (ranges.remainders.get(x, (x,))[0] for x in (*a.indices, *b.indices))
        moves = any(ranges.loops[label].counter in form.variables for form in forms)
        return not (moves and never_precede(ranges, label, [a], [b]))

    def _find_within(self, first: Op, second: Op) -> bool:
        """Whether the first may come before the second in one iteration, and meet it."""
        ranges, label = self._ranges, self.loop.attribute
        a, b = ranges.accesses[first], ranges.accesses[second]
        around = (x for x in a.loops if x is not label and x in b.loops)
        is_earlier = self._places[first] < self._places[second]
        if not is_earlier and all(never_precede(ranges, x, [a], [b]) for x in around):
            return False
        return not never_coincide(ranges, label, [a], [b])


def joined(components: Sequence[Component]) -> Component:
    effects = tuple(op for component in components for op in component.effects)
    return Component(effects, functools.reduce(Slice.__or__, (x.slice for x in components)))
