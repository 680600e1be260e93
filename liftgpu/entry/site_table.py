"""The loops and the segments of one function, each with its mark."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from types import CodeType, FunctionType

from liftgpu.dispatch.segments import can_call
from liftgpu.dispatch.sites import Setting, Site
from liftgpu.errors import LiftError
from liftgpu.frontend.diversion import Diversion
from liftgpu.frontend.graph import Graph, SourceLoop
from liftgpu.frontend.roles import roles
from liftgpu.frontend.segments import Support
from liftgpu.frontend.versions.common import Version
from liftgpu.options import Candidate, Mark

_MOST_CUTS = 24  # since each reads all of the code again


class SiteTable:
    """Its loops stay the same. Its segments are cut anew whenever typing finds an obstacle."""

    def __init__(
        self,
        setting: Setting,
        marks: Sequence[Mark],
        version: Version,
        codes: Sequence[CodeType],
        has_segments: bool,
    ) -> None:
        """`codes` are the function's own, and then those of its comprehensions."""
        self._setting = setting._replace(on_obstacle=self._cut)
        self._lacking: set[int] = set()
        self._support = Support(partial(can_call, setting.function), self._lacking)
        bare = [mark.options for mark in marks if not mark.names]
        self._options = bare[-1] if bare and has_segments else None  # of its segments
        self.graphs = graphs = [
            Graph(codes[0], version, 0, self._support if self._options else None)
        ]
        for code in codes[1:]:
            graphs.append(Graph(code, version, sum(len(x.loops) + len(x.segments) for x in graphs)))
        chosen = _candidates(graphs, marks, setting.function)
        loops = [loop for graph in graphs for loop in graph.loops]
        has_calls = any(type(x) is Diversion for x in codes[0].co_consts)
        if self._options and (loops or has_calls):  # of which `strict` then speaks
            self._options = replace(self._options, strict=False)
        self.sites = {x.site: Site(x, chosen, self._setting) for x in loops}
        self.sites |= {x.site: self._segment(x) for x in graphs[0].segments}
        self.on_cut: Callable[[list[Site]], None] = lambda _: None  # is given the new segments

    def _segment(self, loop: SourceLoop) -> Site:
        assert self._options
        return Site(loop, {loop.site: Candidate("", False, self._options)}, self._setting)

    def _cut(self, line: int) -> None:
        """Have no segment include this line. The other guesses are renewed too."""
        is_free = self._options and not self._options.strict
        if not is_free or line in self._lacking or len(self._lacking) >= _MOST_CUTS:
            return
        self._lacking.add(line)
        first, sites = self.graphs[0], list(self.sites.values())
        graph = Graph(first.code, first.version, max(self.sites) + 1, self._support)
        old = {_extent(x.loop): x for x in sites if x.loop.is_segment and not x.is_superseded}
        new = {_extent(x): x for x in graph.segments}
        for extent in old.keys() - new.keys():
            old[extent].is_superseded = True
        added = [self._segment(x) for extent, x in new.items() if extent not in old]
        self.sites.update({site.loop.site: site for site in added})
        self.on_cut(added)


def _extent(segment: SourceLoop) -> tuple[int, int]:
    return segment.header, len(segment.graph.blocks[segment.header].nodes)


def _candidates(
    graphs: Sequence[Graph], marks: Sequence[Mark], function: FunctionType
) -> dict[int, Candidate]:
    every = [loop for graph in graphs for loop in graph.loops]
    chosen: dict[int, Candidate] = {}
    for mark in sorted(marks, key=lambda mark: bool(mark.names)):
        if not mark.names:
            chosen.update({x.site: Candidate(x.name, False, mark.options) for x in every})
        for name in mark.names:
            if not (loops := [loop for loop in every if name in loop.variables]):
                names = dict.fromkeys(repr(x) for loop in every for x in loop.variables)
                known = (
                    f"Its loop variables are {', '.join(names)}." if names else "It has no loops."
                )
                raise LiftError(f"{graphs[0].code.co_name} has no loop over {name!r}. {known}")
            chosen.update({loop.site: Candidate(name, True, mark.options) for loop in loops})
    for graph in graphs:
        shaping = roles(graph, function)  # which need no mark, and take the options of their nest
        for loop in (x for x in graph.loops if x.site in shaping):
            nested = (x for x in graph.loops if not x.blocks.isdisjoint(loop.blocks))
            named = (chosen[x.site] for x in (loop, *nested) if x.site in chosen)
            nearest = max(named, key=lambda x: x.marked, default=marks[-1])
            chosen[loop.site] = Candidate(loop.name, True, nearest.options)
    return chosen
