"""A copy of a function with dispatchers in front of its candidate loops."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from types import CellType, CodeType, FunctionType, SimpleNamespace
from typing import Any

from liftgpu.codegen.dialects import C, Dialect
from liftgpu.codegen.emit import emit
from liftgpu.codegen.plan import Plan
from liftgpu.dispatch.call_stats import CallStats
from liftgpu.dispatch.sites import Calibrate, Site
from liftgpu.entry.call import NO_CALL, Call, DispatchConfig, Observer
from liftgpu.entry.hooks import Hook, current
from liftgpu.entry.snapshot import Snapshot
from liftgpu.errors import LiftError
from liftgpu.frontend.admission import check_plain
from liftgpu.frontend.graph import Graph
from liftgpu.frontend.roles import roles
from liftgpu.frontend.splice import splice
from liftgpu.frontend.versions.common import Version
from liftgpu.options import Candidate, Mark, Options, device_name
from liftgpu.packing.standin import StandIn
from liftgpu.runtime.devices import registry
from liftgpu.runtime.memory.job import Job
from liftgpu.runtime.placement import places
from liftgpu.runtime.placement.decision import AUTO, DASK

# `os.environ.get` raises and catches two exceptions for a name that is not set, which takes as
# long as all else that a short call does. This is the dict behind it.
_environment: Mapping[Any, Any] = getattr(os.environ, "_data", os.environ)
_VARIABLE = (
    "LIFTGPU_DEVICE" if _environment is os.environ else os.environ.encodekey("LIFTGPU_DEVICE")
)


class Captured(BaseException):
    """Ends a call that was made only to see its loops."""


class Instrumented:
    def __init__(
        self,
        function: FunctionType,
        marks: Sequence[Mark],
        version: Version,
        calibrate: Calibrate | None,
        quiet: bool = False,
    ) -> None:
        graphs = _graphs(function.__code__, version, 0)
        chosen = _candidates(graphs, marks, function)
        check_plain(function.__code__)
        told = None if quiet else set[object]()
        self._sites = {
            x.site: Site(graph, x, chosen, told, function, calibrate)
            for graph in graphs
            for x in graph.loops
        }
        self._instrumented = {
            n: x for n, x in self._sites.items() if x.is_candidate or x.is_enclosing
        }
        spliced: dict[int, CodeType] = {}
        for graph in reversed(graphs):
            own = (site for site in self._instrumented.values() if site.graph is graph)
            hooks = {
                x.loop: Hook(x.loop.site, x.is_exposed, bool(x.compiler.changing)) for x in own
            }
            code = splice(graph, hooks)
            constants = tuple(spliced.get(id(x), x) for x in code.co_consts)
            code = spliced[id(graph.code)] = code.replace(co_consts=constants)
        self._original = function
        self._function = FunctionType(code, function.__globals__, closure=function.__closure__)
        self._defaults: Any = None  # and `_keywords`: those that the copy has been given
        self._keywords: Any = None
        self._configs: dict[object, DispatchConfig] = {}  # by the value of LIFTGPU_DEVICE

    def share(self, compiled: dict[Any, Any]) -> None:
        """Share kernels with other functions of the same code and marks.

        A compiler reads values only through the frame that it is given, so their globals and cells
        may differ.
        """
        marked = frozenset(n for n, site in self._sites.items() if site.marked)
        for number, site in self._sites.items():
            own = site.compiler, site.selector
            site.compiler, site.selector = compiled.setdefault((number, marked), own)

    def config(self, way: str | None = None, remembers: bool = True) -> DispatchConfig:
        """Make a configuration with empty caches. A `way` overrides the devices of all marks."""
        devices = {
            n: way or device_name(self._sites[n if x.is_candidate else x.encloses[0]].options)
            for n, x in self._instrumented.items()
        }
        config = DispatchConfig(self._sites, devices, remembers)
        if not way:
            _find_devices(config)
        return config

    def run(
        self, args: Any, kwargs: Any, last: Any, call: Call | None = None, home: Any = None
    ) -> Any:
        """Call the function, and leave the `Call` in `last.call`.

        `home` is a copy of the original, whose globals and cells are to be used instead.
        """
        if call is None:
            if (config := self._configs.get(_environment.get(_VARIABLE))) is None:
                config = self._configs[_environment.get(_VARIABLE)] = self.config()
            if config.epoch != registry.epoch:
                _find_devices(config)
            call = Call(config)
        function, original = self._function, self._original
        if home:
            function = FunctionType(function.__code__, home.__globals__, closure=home.__closure__)
            function.__defaults__, function.__kwdefaults__ = home.__defaults__, home.__kwdefaults__
        elif (
            original.__defaults__ is not self._defaults
            or original.__kwdefaults__ is not self._keywords
        ):
            function.__defaults__ = self._defaults = original.__defaults__
            function.__kwdefaults__ = self._keywords = original.__kwdefaults__
        # A signal handler may raise after any of these calls.
        caller = current.get(NO_CALL)
        try:
            current.set(call)
            return function(*args, **kwargs)
        finally:
            last.call = call
            try:
                current.set(caller)
            finally:
                if call.entries or call.held:
                    call.close()

    def rehearse(
        self, args: Any, kwargs: Any, observe: Observer | None = None
    ) -> tuple[CallStats, list[StandIn]]:
        """A call on copies, with each loop decided afresh. Also gives its callees' copies."""
        for site in self._sites.values():
            site.selector.reconsider()
        call = Call(self.config("auto" if observe else None, remembers=False))
        call.observe = observe
        with Snapshot(self._original, args, kwargs) as copy, contextlib.suppress(Captured):
            self.run(copy.args, copy.kwargs, SimpleNamespace(), call, copy.function)
        return call.stats(), copy.decorated

    def kernel_source(self, dialect: Dialect, args: Any, kwargs: Any) -> str:
        plans: dict[Site, Plan] = {}
        waiting = {site for site in self._sites.values() if site.is_candidate}

        def observe(site: Site, job: Job | None) -> None:
            waiting.discard(site)
            if job and (job.plan.parallel or dialect is C):
                plans.setdefault(site, job.plan)
                waiting.difference_update([s for s in waiting if s.loop.site in site.inner])
            if not waiting:
                raise Captured

        stats, _ = self.rehearse(args, kwargs, observe)
        if not plans:
            report = stats.report(self._original.__qualname__)
            raise LiftError(f"This call runs no kernel.\n{report}")
        return emit([plan.stages for plan in plans.values()], dialect)


def _find_devices(config: DispatchConfig) -> None:
    """Raise before a call has had any effect, if a device that it names is not there."""
    names = {*config.devices.values()} - {AUTO, "python"}
    for name in names:
        places.find(name)
    if DASK not in names:  # whose client may go at any time
        config.epoch = registry.epoch


def detect(
    code: CodeType, namespace: dict[str, Any], version: Version, device: str, calibrate: Calibrate
) -> tuple[Graph, DispatchConfig]:
    """Set each loop up as a bare mark would, for dispatchers that are not spliced in."""
    graph = Graph(code, version)
    function = FunctionType(code, namespace, closure=tuple(CellType() for _ in code.co_freevars))
    chosen, told = _candidates([graph], [Mark((), Options(device))], function), set[object]()
    sites = {x.site: Site(graph, x, chosen, told, function, calibrate) for x in graph.loops}
    return graph, DispatchConfig(sites, dict.fromkeys(sites, device), remembers=True)


def _graphs(code: CodeType, version: Version, first_site: int) -> list[Graph]:
    """Return the code's graph, then those of list comprehensions that have their own code."""
    graphs = [Graph(code, version, first_site)]
    for inner in code.co_consts:
        if type(inner) is CodeType and inner.co_name == "<listcomp>":
            graphs += _graphs(inner, version, first_site + sum(len(x.loops) for x in graphs))
    return graphs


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
