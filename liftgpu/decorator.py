"""`parallel_loop`, and the function that it returns."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import Any, Generic, NamedTuple, ParamSpec, Self, TypeVar, overload

from liftgpu.codegen.dialects import DIALECTS
from liftgpu.codegen.emit import emit
from liftgpu.errors import DeviceError, LiftError, LiftWarning
from liftgpu.frontend import versions
from liftgpu.frontend.graph import Graph
from liftgpu.frontend.splice import splice
from liftgpu.hooks import Call, Hook
from liftgpu.options import Options, debugging, device_name
from liftgpu.passes.inputs import StandIn
from liftgpu.report import LoopReport, Report
from liftgpu.runtime import registry
from liftgpu.runtime.plan import Plan
from liftgpu.sites import Site

P = ParamSpec("P")
R = TypeVar("R")

MAX_CODE_BYTES = 200_000
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class _Mark(NamedTuple):
    names: tuple[str, ...]  # none to try every loop
    options: Options


class _Captured(BaseException):
    """Ends the call that `kernel_source` makes, once every loop has been seen."""


class ParallelFunction(StandIn, Generic[P, R]):
    """A function whose marked loops run on a device. The original is its `__wrapped__`."""

    __name__: str
    __qualname__: str

    def __init__(self, function: FunctionType, marks: Sequence[_Mark]) -> None:
        functools.update_wrapper(self, function)
        self._original = function
        self._marks = tuple(marks)
        self._thread = threading.local()
        self._sites: dict[int, Site] = {}
        self._function = function
        self._excuse = _excuse(function)
        if not self._excuse:
            try:
                self._splice(function)
            except LiftError:
                raise
            except Exception as error:
                if debugging():
                    raise
                self._sites, self._excuse = {}, f"This is a bug in liftgpu: {error!r}."
        if self._excuse:
            message = f"{function.__name__} runs in CPython. {self._excuse}"
            if any(mark.options.strict for mark in marks):
                raise LiftError(message.replace("runs in CPython", "cannot run in parallel", 1))
            code = function.__code__
            warnings.warn_explicit(message, LiftWarning, code.co_filename, code.co_firstlineno)

    def _splice(self, function: FunctionType) -> None:
        version = versions.current()
        assert version
        graph = Graph(function.__code__, version)
        chosen = _candidates(graph, self._marks)
        options = {site: mark.options for site, (_, mark) in chosen.items()}
        self._sites = {
            n: Site(graph, graph.loops[n], options, chosen[n][0]) for n in sorted(chosen)
        }
        code = splice(graph, {site.loop: Hook(n) for n, site in self._sites.items()})
        self._function = FunctionType(
            code,
            function.__globals__,
            function.__name__,
            function.__defaults__,
            function.__closure__,
        )
        self._function.__kwdefaults__ = function.__kwdefaults__
        self._function.__qualname__ = function.__qualname__

    @property
    def last_report(self) -> Report | None:
        """What this thread's last call did, or None if it has made none."""
        return getattr(self._thread, "report", None)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        devices = {n: device_name(site.options) for n, site in self._sites.items()}
        for name in {*devices.values()} - {"auto", "python"}:
            registry.find(name)  # before the call has had any effect
        call = Call(self.__qualname__, self._sites, devices)
        if self._excuse:
            line = self._function.__code__.co_firstlineno
            names = (name for mark in self._marks for name in mark.names or ("",))
            call.report.loops = [LoopReport(name, line, reason=self._excuse) for name in names]
        try:
            result: R = call.run(self._function, args, kwargs)
        finally:
            self._thread.report = call.report
        return result

    def kernel_source(self, target: str, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """The code that a call would run on `"cpu"`, `"opencl"` or `"cuda"`, which need not exist.

        The function runs on copies of the arguments until it has reached each marked loop.
        """
        if not (dialect := DIALECTS.get(str(target).partition(":")[0])):
            raise DeviceError(f"There is no target {target!r}. Use 'cpu', 'opencl' or 'cuda'.")
        plans: dict[Site, Plan] = {}
        waiting = set(self._sites.values())

        def observe(site: Site, plan: Plan | None) -> None:
            waiting.discard(site)
            if plan:
                plans.setdefault(site, plan)
                waiting.difference_update([s for s in waiting if s.loop.header in site.loop.blocks])
            if not waiting:
                raise _Captured

        call = Call(self.__qualname__, self._sites, dict.fromkeys(self._sites, "auto"), observe)
        with contextlib.suppress(_Captured):
            call.run(self._function, *copy.deepcopy((args, kwargs)))
        if not plans:
            raise LiftError(f"This call runs no kernel.\n{self._excuse or call.report}")
        return emit([(plan.kernel, plan.schedule) for plan in plans.values()], dialect)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Any: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name where that finds it, as functions are, and otherwise by its original."""
        found: Any = sys.modules.get(self.__module__)
        for name in self.__qualname__.split("."):
            found = getattr(found, name, None)
        if found is self:
            return str(self.__qualname__)
        return ParallelFunction, (self._original, self._marks)

    def __repr__(self) -> str:
        return f"<parallel function {self.__qualname__}>"


def _excuse(function: FunctionType) -> str:
    """Why none of its loops can be lifted, or nothing."""
    if not versions.current():
        name, version = sys.implementation.name, sys.version.split()[0]
        return f"liftgpu does not know the bytecode of {name} {version}. Use CPython 3.11 to 3.14."
    if function.__code__.co_flags & _SUSPENDS:
        return "It is a generator or a coroutine. Move the loop to a plain function."
    if len(function.__code__.co_code) > MAX_CODE_BYTES:
        return f"It has over {MAX_CODE_BYTES} bytes of bytecode. Move the loop to its own function."
    return ""


def _candidates(graph: Graph, marks: Sequence[_Mark]) -> dict[int, tuple[str | None, _Mark]]:
    """For each loop to guard: the name by which it is marked, if any, and its mark."""
    chosen: dict[int, tuple[str | None, _Mark]] = {}
    for mark in sorted(marks, key=lambda mark: bool(mark.names)):
        if not mark.names:
            chosen.update({loop.site: (None, mark) for loop in graph.loops})
        for name in mark.names:
            if not (loops := [loop for loop in graph.loops if name in loop.variables]):
                names = dict.fromkeys(repr(x) for loop in graph.loops for x in loop.variables)
                known = (
                    f"Its loop variables are {', '.join(names)}." if names else "It has no loops."
                )
                raise LiftError(f"{graph.code.co_name} has no loop over {name!r}. {known}")
            chosen.update({loop.site: (name, mark) for loop in loops})
    return chosen


def _decorate(mark: _Mark, function: Any) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(_decorate(mark, function.__func__))
    if isinstance(function, MethodType):
        return MethodType(_decorate(mark, function.__func__), function.__self__)
    if isinstance(function, ParallelFunction):
        return ParallelFunction(function._original, (*function._marks, mark))
    if not isinstance(function, FunctionType):
        raise TypeError(f"parallel_loop needs a Python function, not {type(function).__name__!r}")
    return ParallelFunction(function, (mark,))


@overload
def parallel_loop(
    function: Callable[P, R],
    /,
    *,
    device: str = ...,
    floats: str = ...,
    strict: bool = ...,
    assume_independent: bool = ...,
) -> ParallelFunction[P, R]: ...
@overload
def parallel_loop(
    *names: str | tuple[str, ...],
    device: str = ...,
    floats: str = ...,
    strict: bool = ...,
    assume_independent: bool = ...,
) -> Callable[[Callable[P, R]], ParallelFunction[P, R]]: ...
def parallel_loop(
    *names: Any,
    device: str = "auto",
    floats: str = "close",
    strict: bool = False,
    assume_independent: bool = False,
) -> Any:
    """Run the loops over the named variables in parallel, with the result that CPython gives.

    With no names, every loop is tried, outermost first.

    device: "auto", "python", "cpu", "opencl" or "cuda", the last two perhaps as "cuda:1".
    floats: "close" lets sums and math functions differ in their last bits, "exact" does not,
        and "fast" also allows fused multiply-add.
    strict: raise `LiftError`, instead of warning, if a loop cannot run in parallel.
    assume_independent: trust that accesses never meet where that cannot be decided.
    """
    options = Options(device, floats, strict, assume_independent)
    if len(names) == 1 and (callable(names[0]) or isinstance(names[0], classmethod)):
        return _decorate(_Mark((), options), names[0])
    flat = tuple(x for name in names for x in (name if isinstance(name, tuple) else (name,)))
    for name in flat:
        if not isinstance(name, str):
            raise TypeError(f"a loop is named by its variable, as a string, not by {name!r}")
    return functools.partial(_decorate, _Mark(flat, options))
