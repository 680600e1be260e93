"""A function as the compiler sees it: its loops, and calls with hooks in front of those."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from types import FunctionType, SimpleNamespace
from typing import Any, NoReturn

from liftgpu.codegen.dialects import C, Dialect
from liftgpu.codegen.emit import emit
from liftgpu.codegen.plan import Plan
from liftgpu.dispatch.call_stats import CallStats
from liftgpu.dispatch.segments import can_call
from liftgpu.dispatch.sites import Setting, Site
from liftgpu.entry.call import NO_CALL, Call, DispatchConfig, Observer
from liftgpu.entry.hook_set import HookSet
from liftgpu.entry.hooks import current
from liftgpu.entry.snapshot import Snapshot
from liftgpu.errors import LiftError
from liftgpu.frontend.admission import check_plain, with_comprehensions
from liftgpu.frontend.graph import Graph
from liftgpu.frontend.roles import roles
from liftgpu.frontend.versions.common import Version
from liftgpu.options import DEVICE_VARIABLE, ENVIRONMENT, Candidate, Mark, device_name
from liftgpu.runtime.devices import registry
from liftgpu.runtime.memory.job import Job
from liftgpu.runtime.placement import places
from liftgpu.runtime.placement.decision import AUTO, DASK


class Captured(BaseException):
    """Ends a call that was made only to see its loops."""


class Instrumented:
    """The loops of one function, and its calls with hooks in front of them."""

    def __init__(self, setting: Setting, marks: Sequence[Mark], version: Version) -> None:
        """Where the setting is speculative, a loop under `auto` starts with no hook."""
        self._original = function = setting.function
        is_bare = any(not mark.names for mark in marks)
        self.graphs = _graphs(function, version, has_segments=is_bare)
        self.sites = _sites(self.graphs, marks, setting)
        check_plain(function.__code__)
        self._instrumented = {
            n: x for n, x in self.sites.items() if x.is_candidate or x.is_enclosing
        }
        self._is_speculative = setting.is_speculative
        self._configs: dict[object, DispatchConfig] = {}  # by the value of LIFTGPU_DEVICE
        self._hook_sets: dict[DispatchConfig, HookSet] = {}
        self.last: Any = SimpleNamespace()  # gets each call that `run` makes, as its `call`
        self.on_removal: Callable[[], None] = lambda: None  # of a hook
        # Makes a call in place of `run`, after a hook has come or gone.
        self.on_change: Callable[[Any, Any], Any] = _not_expected

    def share(self, compiled: dict[Any, Any]) -> None:
        """Share kernels with other functions of the same code and marks.

        A compiler reads values only through the frame that it is given, so their globals and cells
        may differ.
        """
        marked = frozenset(n for n, site in self.sites.items() if site.marked)
        for number, site in self.sites.items():
            own = site.compiler, site.selector
            site.compiler, site.selector = compiled.setdefault((number, marked), own)

    def config(self, way: str | None = None, remembers: bool = True) -> DispatchConfig:
        """Make a configuration with empty caches. A `way` overrides the devices of all marks."""
        devices = {
            n: way or device_name(self.sites[n if x.is_candidate else x.encloses[0]].options)
            for n, x in self._instrumented.items()
        }
        config = DispatchConfig(self.sites, devices, remembers)
        if not way:
            _find_devices(config)
        return config

    def hooked_config(self, way: str | None = None, remembers: bool = True) -> DispatchConfig:
        """The same, with a hook for each loop."""
        config = self.config(way, remembers)
        self._hook(config, config.devices).refresh()
        return config

    def _hook(self, config: DispatchConfig, numbers: Iterable[int]) -> HookSet:
        config.hooks = hooks = HookSet(
            self._original, self.graphs, self._instrumented, config.optional, self.on_removal
        )
        for number in numbers:
            hooks.add(number)
        return hooks

    def hook_set(self) -> HookSet:
        """Return the hooks that a call would now have."""
        if (config := self._configs.get(key := ENVIRONMENT.get(DEVICE_VARIABLE))) is None:
            config = self.config()
            unasked = config.optional if self._is_speculative else ()
            self._hook_sets[config] = self._hook(config, config.devices.keys() - unasked)
            self._configs[key] = config
        return self._hook_sets[config]

    def add_hooks(self, site: Site) -> None:
        """Hook a loop with those inside it, and those around it, which may become regions."""
        around = (n for n, other in self.sites.items() if site.loop.site in other.inner)
        for number in (*around, site.loop.site, *site.inner):
            if self.sites[number].account.balance >= 0:
                self.hook_set().add(number)

    def add_segment_hooks(self, seconds: float, latest_call: float) -> None:
        """Hook the segments that can pay, after calls that spent so long outside their loops."""
        for site in self.sites.values():
            if site.loop.is_segment:
                site.account.earn(seconds)
                site.timed = latest_call if site.is_whole_function else 0.0
                if site.account.balance >= 0:
                    self.hook_set().add(site.loop.site)

    def run(self, args: Any, kwargs: Any, call: Call | None = None, home: Any = None) -> Any:
        """Call the function. Unless the `call` is given, it is left in `last`.

        `home` is a copy of the original, whose globals and cells are to be used instead.
        """
        config = call.config if call else self._configs.get(ENVIRONMENT.get(DEVICE_VARIABLE))
        if not (config and (hooks := config.hooks) and (function := hooks.function)):
            return self.on_change(args, kwargs)
        if is_own := call is None:
            if config.epoch != registry.epoch:
                _find_devices(config)
            call = Call(config)
            call.function = function
        elif home:
            function = FunctionType(function.__code__, home.__globals__, closure=home.__closure__)
            function.__defaults__, function.__kwdefaults__ = home.__defaults__, home.__kwdefaults__
        assert call
        # A signal handler may raise after any of these calls.
        caller = current.get(NO_CALL)
        try:
            current.set(call)
            return function(*args, **kwargs)
        finally:
            if is_own:
                self.last.call = call
            try:
                current.set(caller)
            finally:
                if call.entries or call.held:
                    call.close()
                elif config.optional and not (call.log or call.dispatchers):
                    hooks.was_idle()

    def rehearse(
        self, args: Any, kwargs: Any, observe: Observer | None = None
    ) -> tuple[CallStats, list[Any]]:
        """A call on copies, with each loop decided afresh. Also gives its callees' copies."""
        for site in self.sites.values():
            site.selector.reconsider()
        call = Call(self.hooked_config("auto" if observe else None, remembers=False))
        call.observe = observe
        with Snapshot(self._original, args, kwargs) as copy, contextlib.suppress(Captured):
            self.run(copy.args, copy.kwargs, call, copy.function)
        return call.stats(), copy.decorated

    def kernel_source(self, dialect: Dialect, args: Any, kwargs: Any) -> str:
        plans: dict[Site, Iterable[Plan]] = {}
        candidates = {x for x in self.sites.values() if x.is_candidate}
        waiting = {x for x in candidates if not x.loop.is_segment} or candidates

        def observe(site: Site, jobs: Sequence[Job]) -> None:
            waiting.discard(site)
            if any(job.plan.parallel or dialect is C for job in jobs):
                plans.setdefault(site, dict.fromkeys(job.plan for job in jobs))
                waiting.difference_update([s for s in waiting if s.loop.site in site.inner])
            if not waiting:
                raise Captured

        stats, _ = self.rehearse(args, kwargs, observe)
        if not plans:
            report = stats.report(self._original.__qualname__)
            raise LiftError(f"This call runs no kernel.\n{report}")
        return emit([plan.stages for each in plans.values() for plan in each], dialect)


def _find_devices(config: DispatchConfig) -> None:
    """Raise before a call has had any effect, if a device that it names is not there."""
    names = {*config.devices.values()} - {AUTO, "python"}
    for name in names:
        places.find(name)
    if DASK not in names:  # whose client may go at any time
        config.epoch = registry.epoch


def _not_expected(*_: object) -> NoReturn:
    raise AssertionError("A call with no configuration needs an owner.")


def detect(setting: Setting, mark: Mark, version: Version) -> tuple[Graph, DispatchConfig]:
    """Set up the loops of some code that is not a decorated function's."""
    graph = Graph(setting.function.__code__, version)
    sites = _sites([graph], [mark], setting)
    return graph, DispatchConfig(sites, dict.fromkeys(sites, mark.options.device), remembers=True)


def _graphs(function: FunctionType, version: Version, has_segments: bool) -> list[Graph]:
    own, *comprehensions = with_comprehensions(function.__code__)
    graphs = [Graph(own, version, 0, partial(can_call, function) if has_segments else None)]
    for code in comprehensions:
        graphs.append(Graph(code, version, sum(len(x.loops) + len(x.segments) for x in graphs)))
    return graphs


def _sites(graphs: Sequence[Graph], marks: Sequence[Mark], setting: Setting) -> dict[int, Site]:
    chosen = _candidates(graphs, marks, setting.function)
    every = ((graph, x) for graph in graphs for x in (*graph.loops, *graph.segments))
    return {x.site: Site(graph, x, chosen, setting) for graph, x in every}


def _candidates(
    graphs: Sequence[Graph], marks: Sequence[Mark], function: FunctionType
) -> dict[int, Candidate]:
    every = [loop for graph in graphs for loop in graph.loops]
    chosen: dict[int, Candidate] = {}
    for mark in sorted(marks, key=lambda mark: bool(mark.names)):
        if not mark.names:
            chosen.update({x.site: Candidate(x.name, False, mark.options) for x in every})
            options = replace(mark.options, strict=mark.options.strict and not every)
            chosen.update({x.site: Candidate("", False, options) for x in graphs[0].segments})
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
