"""A copy of a function with guards in front of its candidate loops."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Sequence
from types import FunctionType
from typing import Any

from liftgpu.codegen.dialects import C, Dialect
from liftgpu.codegen.emit import emit
from liftgpu.errors import Declined, LiftError
from liftgpu.frontend.graph import Graph
from liftgpu.frontend.splice import splice
from liftgpu.frontend.versions.common import Version
from liftgpu.hooks import Call, Hook
from liftgpu.options import Candidate, Mark, device_name
from liftgpu.report import Report
from liftgpu.runtime import registry
from liftgpu.runtime.plan import Plan
from liftgpu.sites import Site
from liftgpu.snapshot import snapshot

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class _Captured(BaseException):
    """Ends the call that `kernel_source` makes, once every loop has been seen."""


class Guarded:
    def __init__(self, function: FunctionType, marks: Sequence[Mark], version: Version) -> None:
        graph = Graph(function.__code__, version)
        chosen = _candidates(graph, marks)
        if function.__code__.co_flags & _SUSPENDS:
            raise Declined(
                "It is a generator or a coroutine.", "Move the loop to a plain function."
            )
        told: set[object] = set()
        self._sites = {x.site: Site(graph, x, chosen, told) for x in graph.loops}
        self._guarded = {n: x for n, x in self._sites.items() if x.is_candidate or x.is_enclosing}
        code = splice(graph, {site.loop: Hook(n) for n, site in self._guarded.items()})
        self._original = function
        self._function = FunctionType(code, function.__globals__, closure=function.__closure__)

    def _current(self) -> FunctionType:
        """With the defaults that the original has now."""
        self._function.__defaults__ = self._original.__defaults__
        self._function.__kwdefaults__ = self._original.__kwdefaults__
        return self._function

    def call(self, report: Report, args: Any, kwargs: Any) -> Any:
        devices = {
            n: device_name(self._sites[n if x.is_candidate else x.encloses[0]].options)
            for n, x in self._guarded.items()
        }
        for name in {*devices.values()} - {"auto", "python"}:
            registry.find(name)  # before the call has had any effect
        return Call(report, self._sites, devices).run(self._current(), args, kwargs)

    def kernel_source(self, dialect: Dialect, args: Any, kwargs: Any) -> str:
        plans: dict[Site, Plan] = {}
        waiting = {site for site in self._sites.values() if site.is_candidate}

        def observe(site: Site, plan: Plan | None) -> None:
            waiting.discard(site)
            if plan and (plan.parallel or dialect is C):
                plans.setdefault(site, plan)
                waiting.difference_update([s for s in waiting if s.loop.header in site.loop.blocks])
            if not waiting:
                raise _Captured

        report = Report(self._original.__qualname__)
        call = Call(report, self._sites, dict.fromkeys(self._sites, "auto"), observe)
        with contextlib.suppress(_Captured):
            call.run(self._current(), *snapshot(args, kwargs))
        if not plans:
            raise LiftError(f"This call runs no kernel.\n{report}")
        return emit([plan.stages for plan in plans.values()], dialect)


def _candidates(graph: Graph, marks: Sequence[Mark]) -> dict[int, Candidate]:
    chosen: dict[int, Candidate] = {}
    for mark in sorted(marks, key=lambda mark: bool(mark.names)):
        if not mark.names:
            chosen.update({x.site: Candidate(x.name, False, mark.options) for x in graph.loops})
        for name in mark.names:
            if not (loops := [loop for loop in graph.loops if name in loop.variables]):
                names = dict.fromkeys(repr(x) for loop in graph.loops for x in loop.variables)
                known = (
                    f"Its loop variables are {', '.join(names)}." if names else "It has no loops."
                )
                raise LiftError(f"{graph.code.co_name} has no loop over {name!r}. {known}")
            chosen.update({loop.site: Candidate(name, True, mark.options) for loop in loops})
    return chosen
