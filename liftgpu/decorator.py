"""`parallel_loop`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, Protocol, Self, TypeVar, overload

from liftgpu.decorated.function import decorate, decorated
from liftgpu.options import Mark, Options, block_shape, canonical

if TYPE_CHECKING:
    from liftgpu.reports.report import Report

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)
R = TypeVar("R")


class ParallelFunction(Protocol[P, R_co]):
    """The type of a decorated function, which is a plain one with these attributes."""

    __name__: str
    __qualname__: str

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    @property
    def __wrapped__(self) -> Callable[P, R_co]:
        """The original."""

    @property
    def last_report(self) -> Report | None:
        """What this thread's last call did, or None if it has made none."""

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

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Any: ...


def _decorate(mark: Mark, function: Any) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(_decorate(mark, function.__func__))
    if isinstance(function, MethodType):
        return MethodType(_decorate(mark, function.__func__), function.__self__)
    if earlier := decorated(function):
        return decorate(function.__wrapped__, (*earlier.marks, mark))
    if not isinstance(function, FunctionType):
        raise TypeError(f"parallel_loop needs a Python function, not {type(function).__name__!r}")
    return decorate(function, (mark,))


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
