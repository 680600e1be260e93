"""Splitting a loop into stages, each of which runs for all the iterations of a run before the next.

`distribute` frees the parallel statements from those that they depend on. `stamped` lets stores
that collide run in parallel. Both are optional, so they have a budget of their own.
"""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

from liftgpu.analysis.cost.costs import is_bounded, native_work
from liftgpu.analysis.dependence.distribution import Component, Graph, joined, statements
from liftgpu.analysis.dependence.legality import Legality
from liftgpu.analysis.dependence.slicing import Slice
from liftgpu.analysis.ranges.preconditions import Preconditions
from liftgpu.analysis.ranges.ranges import Ranges, analyse
from liftgpu.compiler.tracing import after
from liftgpu.ir.budget import MAX_STEPS, Budget, Exhausted
from liftgpu.ir.core import LOOPS, Block, Op, Value
from liftgpu.ir.kernel import Array, Kernel
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.passes.checks import remove_checks
from liftgpu.passes.cleanup import clean
from liftgpu.passes.parallelise.slices import sliced, without_checks
from liftgpu.passes.parallelise.temporaries import expand, stamp

LEAST_WORK = 1 << 22  # additions in a loop that is worth temporaries, or a stage in order
HEAVY = 20  # additions for a value that is quicker loaded than computed
_MOST_STATEMENTS, _MOST_PARTS, _MOST_EXPANDED = 32, 8, 8
_NEGLIGIBLE = Fraction(1, 64)  # of the work
_STEPS = MAX_STEPS // 2


class Part(NamedTuple):
    """A loop that is to be a stage."""

    kernel: Kernel
    ranges: Ranges
    legality: Legality | None  # None if it runs in order


# Analyses a kernel's loop, and says whether it may run in parallel.
Examine = Callable[[Kernel], Part]


def distribute(
    kernel: Kernel, ranges: Ranges, examine: Examine, serial_share: Fraction | int
) -> list[Part]:
    """Return the parts of the loop, or none if more than that share of it would run in order."""
    count, may_expand = len(statements(kernel.loop)), is_large(kernel, ranges)
    least = 1 if serial_share and may_expand else 2
    if not (least <= count <= _MOST_STATEMENTS and _can_be_distributed(kernel)):
        return []
    with contextlib.suppress(Exhausted), Budget(_STEPS):
        whole, kernel = kernel, clean(without_checks(kernel, ranges.needless))
        split = _Split(kernel, ranges.preconditions, examine)
        if split.in_order and not serial_share:
            return []
        if may_expand and (values := split.worth_expanding()):
            kernel = after("expand", expand(kernel, ranges, values[:_MOST_EXPANDED]))
            split = _Split(kernel, ranges.preconditions, examine)
        parts = split.parts()
        # The other parts would run far beyond the iteration in which such a part leaves the loop.
        if any(part.kernel.find("fault") for part in parts if not part.legality):
            return []
        allowed = serial_share if may_expand else min(serial_share, _NEGLIGIBLE)
        return parts if parts and _serial_work(parts) <= allowed * _work(whole, ranges) else []
    return []


def stamped(kernel: Kernel, ranges: Ranges, arrays: Sequence[Array]) -> list[Kernel]:
    """Return a loop that finds which iteration stores last to each element, and one that stores.

    There are none if the first would need what the second stores.
    """
    if not _can_be_distributed(kernel):
        return []
    with contextlib.suppress(Exhausted), Budget(_STEPS):
        leaving, obeying = stamp(kernel, ranges, arrays)
        graph = _graph(leaving, ranges.preconditions)
        stores = leaving.find("store")
        first = graph.slicer.of(op for op in stores if op.attribute in leaving.stamps)
        if not graph.precedes(Slice(set(stores) - first.ops), first):
            return [after("stamp", each) for each in (sliced(leaving, first), clean(obeying))]
    return []


def needs_host(parts: Sequence[Part]) -> bool:
    """Whether so much runs in order that one thread of an accelerator would hold up the rest."""
    if len(parts) == 1:
        return not parts[0].legality
    total = sum(_work(part.kernel, part.ranges) for part in parts)
    return _serial_work(parts) > _NEGLIGIBLE * total


def is_large(kernel: Kernel, ranges: Ranges) -> bool:
    trips = ranges.loops[kernel.loop.attribute].last + 1
    return ranges.preconditions.holds(trips * native_work(kernel.loop.body, ranges) - LEAST_WORK)


def _work(kernel: Kernel, ranges: Ranges) -> int:
    """That of one iteration, with the present sizes and without the checks that cannot fail."""
    body = clean(remove_checks(kernel, ranges)).loop.body
    return int(ranges.preconditions.value(native_work(body, ranges)))


def _serial_work(parts: Sequence[Part]) -> int:
    return sum(_work(part.kernel, part.ranges) for part in parts if not part.legality)


def _can_be_distributed(kernel: Kernel) -> bool:
    """A native call with effects is no statement of the graph, so each part would repeat it."""
    return can_be_sliced(kernel) and not kernel.find("call_extern")


def can_be_sliced(kernel: Kernel) -> bool:
    """Each stage repeats the set-up, and would take a running value in steps of its own."""
    setup, written = Block((), kernel.setup), kernel.written
    is_steady = not any(op.kind == "allocate" or op.attribute in written for op in setup.walk())
    has_items = any(op.attribute.role for op in kernel.find("for"))
    return is_steady and not (kernel.endless or has_items or kernel.find("scan"))


def _graph(kernel: Kernel, preconditions: Preconditions) -> Graph:
    ranges = analyse(without_checks(kernel), preconditions)
    loops = (op for op in kernel.loop.body.walk() if op.kind in LOOPS)
    unbounded = {op.attribute for op in loops if not is_bounded(op, ranges)}
    return Graph(kernel.loop, ranges, unbounded)


class _Split:
    def __init__(self, kernel: Kernel, preconditions: Preconditions, examine: Examine) -> None:
        self._kernel = kernel
        self._graph = graph = _graph(kernel, preconditions)
        self._examine = examine
        self._making = functools.cache(graph.slicer.making)
        self.in_order = list(filter(self._must_be_in_order, graph.components))

    def parts(self) -> list[Part]:
        groups = self._groups()
        if not 2 <= len(groups) <= _MOST_PARTS:
            return []
        kernels = (after("distribute", sliced(self._kernel, group.slice)) for group in groups)
        return list(map(self._examine, kernels))

    def worth_expanding(self) -> list[Value]:
        """The heavy values that a part in order need not make, or that several parts would."""
        graph, groups = self._graph, self._groups()
        makers = Counter(value for group in groups for value in group.slice.values)
        once = list(_made_once(self._kernel.loop.body))
        candidates, found = set(once), set[Value]()

        def is_worth(value: Value, component: Component) -> bool:
            if value not in candidates or not (makers[value] > 1 or component in self.in_order):
                return False
            own = self._making(value)
            if graph.is_recurrent(own) or not self._is_heavy(own.ops):
                return False
            return not graph.precedes(Slice(set(component.effects)), own)

        for component in graph.components:
            is_given = functools.partial(is_worth, component=component)
            found |= graph.slicer.of(component.effects, is_given).given
        return [value for value in once if value in found]

    def _must_be_in_order(self, component: Component) -> bool:
        graph, own = self._graph, component.slice
        if graph.is_recurrent(own):
            return True
        if not graph.carries(own, own):
            return False
        return len(graph.components) == 1 or not self._examine(sliced(self._kernel, own)).legality

    def _groups(self) -> list[Component]:
        """A light statement gains nothing from a stage of its own, where another runs in order."""
        graph, in_order = self._graph, list(self.in_order)
        heavy = [x for x in graph.components if x not in in_order and self._is_heavy(x.slice.ops)]
        if in_order:
            light = (x for x in graph.components if x not in heavy)
            in_order += (
                x for x in light if not any(graph.precedes(x.slice, y.slice) for y in heavy)
            )
        return list(map(joined, graph.fused(in_order)))

    def _is_heavy(self, ops: Collection[Op]) -> bool:
        inner = (op for op in ops if op is not self._graph.loop)
        costs = (
            PRIMITIVES[op.kind].cost if op.kind in PRIMITIVES else HEAVY * (op.kind in LOOPS)
            for op in inner
        )
        return sum(costs) >= HEAVY


def _made_once(block: Block) -> Iterable[Value]:
    """The values that an iteration makes outside of its inner loops."""
    for op in block.ops:
        for body in op.bodies if op.kind not in LOOPS else ():
            yield from _made_once(body)
        yield from op.results
