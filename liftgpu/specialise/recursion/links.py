"""Recursion along the links of given objects, as in `height(node.left)`.

Each path from an object is a column of its own, so such an argument would have another type at each
level. Instead it is passed as its position in one column of all that the recursion can reach.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NoReturn, cast

from liftgpu.packing.columns import Column, Slot
from liftgpu.packing.graphs import Graph, Link, Positions
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractType, AbstractValue, Packed, View
from liftgpu.specialise.core.signature import FRAME, read_column
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.library.ndarrays.views import ZERO


def _read_derived(column: Column, make: Graph | Positions) -> object:
    return column.derived(make)


class Links:
    """The links that one recursion follows, and the graphs that they make."""

    def __init__(self, ctx: Specialiser) -> None:
        self._ctx = ctx
        self._origin = ctx.origin
        self._roots: dict[
            int, int
        ] = {}  # for the column of each graph, the one that it starts from

    def watch(self, key: Hashable, shape: AbstractType) -> None:
        """Notice an argument that may be an object, or another that is reached from that."""
        flag = "linked", self._origin, key
        if flag in self._ctx.assumptions:
            return
        sources = {x.source for x in abstract.options(shape) if isinstance(x, Packed)}
        if any(not sources.isdisjoint(self._ancestors(x)) for x in sources):
            self._start_afresh(flag)

    def _ancestors(self, source: int) -> Iterator[int]:
        while source != FRAME:
            source = self._ctx.inputs.step_to(source).parent
            yield source

    def _start_afresh(self, flag: Hashable) -> NoReturn:
        """The inputs so far would tie the kernel to the present shape of the objects."""
        self._ctx.inputs.afresh()
        self._ctx.assumptions.need_afresh(flag)

    def in_graph(self, key: Hashable, value: AbstractValue) -> AbstractValue:
        """Return an argument as it is to be passed."""
        if ("linked", self._origin, key) not in self._ctx.assumptions:
            return value
        return self._ctx.split([value], lambda cases: [self._placed(*cases)])[0]

    def _placed(self, value: AbstractValue) -> AbstractValue:
        """An object that is not reached from a graph is a root of a new one."""
        ctx, shape = self._ctx, value.shape
        if not isinstance(shape, Packed) or shape.source in self._roots:
            return value
        graph = Graph(ctx.assumptions.endings("link", self._origin))
        nodes, link = self._way_to(shape.source)
        if link and link not in graph.links:
            self._start_afresh(("link", self._origin, link))
        if not link:
            name = ctx.inputs.names[shape.source]
            nodes = ctx.inputs.take(_read_derived, shape.source, graph, name).source
            self._roots[nodes], ctx.inputs.extents[nodes] = shape.source, (ZERO,)
        position = ZERO
        if shape.rank:
            root, name = self._roots[nodes], f"{ctx.inputs.names[nodes]}_links"
            found = ctx.inputs.take(_read_derived, root, Positions(graph, link), name, boxed=True)
            assert isinstance(found.object.shape, View)
            position = ctx.builder.load(found.object.shape.array, value.leaves, steady=True)
            ctx.builder.check(ctx.builder.apply("le", ZERO, position))
        return AbstractValue(Packed(nodes, shape.kind, 1), (position,))

    def _way_to(self, source: int) -> tuple[int, Link]:
        """Return the graph from which a column is reached, and by what link, or else none."""
        link: Link = ()
        while source not in self._roots:
            step = self._ctx.inputs.step_to(source)
            if step.read is not read_column:
                return FRAME, ()
            link, source = (cast(Slot, step.key), *link), step.parent
        return source, link
