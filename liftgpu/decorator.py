"""`parallel_loop`, and the function that it returns."""

from __future__ import annotations

import functools
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any, Generic, Literal, ParamSpec, Self, TypeVar, cast, overload

from liftgpu.errors import Declined, LiftError, LiftWarning
from liftgpu.frontend.admission import version_for
from liftgpu.options import Mark, Options, block_shape, canonical, debugging
from liftgpu.packing.standin import StandIn

if TYPE_CHECKING:
    from liftgpu.entry.instrumented import Instrumented
    from liftgpu.reports.report import Report

P = ParamSpec("P")
R = TypeVar("R")

_TWIN = "._twin"


def _of_original(name: str) -> property:
    return property(
        lambda self: getattr(self._original, name),
        lambda self, value: setattr(self._original, name, value),
    )


class ParallelFunction(StandIn, Generic[P, R]):
    """A function whose marked loops run on a device. The original is its `__wrapped__`."""

    __name__: str
    __qualname__: str
    __defaults__ = _of_original("__defaults__")
    __kwdefaults__ = _of_original("__kwdefaults__")

    def __init__(self, function: FunctionType, marks: Sequence[Mark]) -> None:
        functools.update_wrapper(self, function, (*functools.WRAPPER_ASSIGNMENTS, "__code__"))
        self._original = function
        self._marks = tuple(marks)
        self._thread = threading.local()
        self._instrumented = _instrumented(function, marks)  # or why the function runs as it is
        if isinstance(self._instrumented, str):
            name, code = function.__name__, function.__code__
            if any(mark.options.strict for mark in marks):
                raise LiftError(f"{name} cannot run in parallel. {self._instrumented}")
            message = f"{name} runs in CPython. {self._instrumented}"
            warnings.warn_explicit(message, LiftWarning, code.co_filename, code.co_firstlineno)

    @property
    def last_report(self) -> Report | None:
        """What this thread's last call did, or None if it has made none."""
        if (call := getattr(self._thread, "call", None)) is None:
            return None
        return self._refusal() if isinstance(call, str) else call.stats().report(self.__qualname__)

    def _refusal(self) -> Report:
        """The report of a function that runs as it is."""
        from liftgpu.reports.report import LoopReport, Report

        line, reason = self._original.__code__.co_firstlineno, str(self._instrumented)
        names = (name for mark in self._marks for name in mark.names or ("",))
        return Report(self.__qualname__, [LoopReport(name, line, reason=reason) for name in names])

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R
        if type(self._instrumented) is str:
            self._thread.call = self._instrumented
            result = self._original(*args, **kwargs)
        else:
            result = self._instrumented.run(args, kwargs, self._thread)  # type: ignore[union-attr]
        return result

    def _for(self, original: FunctionType) -> StandIn:
        return ParallelFunction(original, self._marks)

    def _rehearse(self, args: Any, kwargs: Any) -> Report:
        """Report on a call on copies, and on the last call of each decorated callee from its
        module.
        """
        if isinstance(self._instrumented, str):
            return self._refusal()
        stats, callees = self._instrumented.rehearse(args, kwargs)
        report = stats.report(self.__qualname__)
        for callee in callees:
            if isinstance(callee, ParallelFunction) and (inner := callee.last_report):
                report.loops += inner.loops
        return report

    @overload
    def kernel_source(  # type: ignore[overload-overlap]
        self, target: Literal["spirv"], /, *args: P.args, **kwargs: P.kwargs
    ) -> bytes: ...
    @overload
    def kernel_source(self, target: str, /, *args: P.args, **kwargs: P.kwargs) -> str: ...
    def kernel_source(self, target: str, /, *args: P.args, **kwargs: P.kwargs) -> str | bytes:
        """The code that a call would run on `"cpu"`, `"opencl"` or `"cuda"`, which need not exist.

        `"spirv"` gives a SPIR-V module, and another package's device the code in its language.
        The function runs on copies of the arguments until it has reached each marked loop.
        """
        from liftgpu import targets

        dialect = targets.dialect_for(target)
        if isinstance(self._instrumented, str):
            raise LiftError(f"This call runs no kernel. {self._instrumented}")
        source = self._instrumented.kernel_source(dialect, args, kwargs)
        return targets.module(source, self._marks) if target == targets.SPIRV else source

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Any: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickle it by name where that finds it, as functions are, or else by its original."""
        if _named(self.__module__, self.__qualname__) is not self:
            return _restored, (self._original, self._marks)
        if self.__module__ != "__main__":
            return str(self.__qualname__)
        twin, original = self._twin, self._original
        twin.__defaults__, twin.__kwdefaults__ = original.__defaults__, original.__kwdefaults__
        return _restored, (twin, self._marks)

    @functools.cached_property
    def _twin(self) -> FunctionType:
        """A copy of the original, under a name that leads here.

        So `pickle` takes a function of the main script by name, and `cloudpickle`, as Dask uses it,
        takes it by value.
        """
        original = self._original
        twin = FunctionType(original.__code__, original.__globals__, closure=original.__closure__)
        functools.update_wrapper(twin, original)
        del vars(twin)["__wrapped__"]
        twin.__qualname__ += _TWIN
        return twin

    def __repr__(self) -> str:
        return f"<parallel function {self.__qualname__}>"


def _named(module: str, path: str) -> Any:
    found: Any = sys.modules.get(module)
    for name in path.split("."):
        found = getattr(found, name, None)
    return found


def _restored(function: FunctionType, marks: tuple[Mark, ...]) -> ParallelFunction[..., Any]:
    """Unpickle a function. The copies that a cluster's tasks make share compiled kernels."""
    name = function.__qualname__.removesuffix(_TWIN)
    if name != function.__qualname__ and _named("__main__", function.__qualname__) is function:
        return cast("ParallelFunction[..., Any]", _named("__main__", name))
    function.__qualname__ = name
    restored: ParallelFunction[..., Any] = ParallelFunction(function, marks)
    if not isinstance(instrumented := restored._instrumented, str):
        instrumented.share(_compiled(function.__code__, marks))
    return restored


@functools.lru_cache(maxsize=64)
def _compiled(code: CodeType, marks: tuple[Mark, ...]) -> dict[Any, Any]:
    return {}


def _instrumented(function: FunctionType, marks: Sequence[Mark]) -> Instrumented | str:
    try:
        version = version_for(function.__code__)
        # Only now, since `bytecode` may not even import on a Python that it does not know.
        from liftgpu.calibration.on_demand import calibrate
        from liftgpu.entry.instrumented import Instrumented

        return Instrumented(function, marks, version, calibrate)
    except Declined as declined:
        return str(declined)
    except Exception as error:
        if isinstance(error, LiftError) or debugging():
            raise
        return f"This is a bug in liftgpu: {error!r}."


def _decorate(mark: Mark, function: Any) -> Any:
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
    device: str | Sequence[str] = ...,
    floats: str = ...,
    strict: bool = ...,
    assume_independent: bool = ...,
    tile: int | Sequence[int] | None = ...,
) -> ParallelFunction[P, R]: ...
@overload
def parallel_loop(
    *names: str | tuple[str, ...],
    device: str | Sequence[str] = ...,
    floats: str = ...,
    strict: bool = ...,
    assume_independent: bool = ...,
    tile: int | Sequence[int] | None = ...,
) -> Callable[[Callable[P, R]], ParallelFunction[P, R]]: ...
def parallel_loop(
    *names: Any,
    device: str | Sequence[str] = "auto",
    floats: str = "close",
    strict: bool = False,
    assume_independent: bool = False,
    tile: int | Sequence[int] | None = None,
) -> Any:
    """Run the loops over the named variables in parallel, with the result that CPython gives.

    With no names, liftgpu finds the loops. One that must run in order is compiled for the CPU.

    device: "auto", "python", "cpu", "opencl" or "cuda", the last two perhaps as "cuda:1", or one
        that another package adds. A list of devices splits the loop among them, and "dask" among
        the workers of the current client.
    floats: "close" lets reductions and math functions differ in their last bits, "exact" does not,
        and "fast" also allows fused multiply-add.
    strict: raise `LiftError`, instead of warning, if a loop cannot run in parallel.
    assume_independent: trust, and do not check, that accesses never meet where that is undecided.
    tile: the shape of a block of threads, with a length for each loop of the nest.
    """
    options = Options(canonical(device), floats, strict, assume_independent, block_shape(tile))
    if len(names) == 1 and (callable(names[0]) or isinstance(names[0], classmethod)):
        return _decorate(Mark((), options), names[0])
    flat = tuple(x for name in names for x in (name if isinstance(name, tuple) else (name,)))
    for name in flat:
        if not isinstance(name, str):
            raise TypeError(f"a loop is named by its variable, as a string, not by {name!r}")
    return functools.partial(_decorate, Mark(flat, options))
