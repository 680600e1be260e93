"""What spliced bytecode calls, and the state of one call of a decorated function."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from liftgpu.guard import Guard
from liftgpu.report import Report
from liftgpu.runtime.plan import Plan
from liftgpu.sites import Site

_current: ContextVar[Call] = ContextVar("liftgpu_call")


class Hook(list[None]):
    """A constant of the spliced code. It has an item for each call that waits to be advanced.

    Being a list makes the test before each iteration as cheap as one can be. It holds nothing
    else, since what a code object refers to is never collected as part of a cycle.
    """

    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__

    def __init__(self, site: int) -> None:
        super().__init__()
        self.site = site

    def enter(self, iterator: Any) -> None:
        _current.get().guard(self).enter(iterator)

    def advance(self, iterator: Any) -> Sequence[Any]:
        return _current.get().guard(self).advance(iterator, sys._getframe(1))

    def settle(self, _: None) -> None:
        _current.get().guard(self).settle()

    def leave(self, _: None) -> None:
        if guard := _current.get().guards.get(self.site):
            guard.leave()


class Call:
    """`observe` is shown each plan before it runs."""

    def __init__(
        self,
        report: Report,
        sites: Mapping[int, Site],
        devices: Mapping[int, str],
        observe: Callable[[Site, Plan | None], None] | None = None,
    ) -> None:
        self.report = report
        self.sites = sites
        self.devices = devices
        self.observe = observe
        self.guards: dict[int, Guard] = {}
        self.resting: Guard | None = None  # a loop that was left to CPython as too short

    def guard(self, hook: Hook) -> Guard:
        if (guard := self.guards.get(hook.site)) is None:
            guard = self.guards[hook.site] = Guard(self, self.sites[hook.site], hook)
        return guard

    def run(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        token = _current.set(self)
        try:
            return function(*args, **kwargs)
        finally:
            _current.reset(token)
            for guard in self.guards.values():
                guard.leave()
            self.guards.clear()
