"""The functions whose calls stand for loops, and the stand-in that each call goes to.

A *stand-in* gets an `ImplicitCall` and then the call's arguments. It has the real function's result
and effects, or else returns `NotImplemented` before it has had any. Arguments that do not fit its
parameters go to the real function too. It is imported when a call first reaches it.
"""

from __future__ import annotations

import functools
import inspect
import pkgutil
import sys
from collections.abc import Callable
from operator import attrgetter
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

from liftgpu.packing.standin import original_of

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_DISPATCHER = "_ArrayFunctionDispatcher"  # the class of most of NumPy's functions


class ImplicitLoop(NamedTuple):
    package: str
    qualname: str  # of a function, a method, or a class
    stand_in: str  # as `pkgutil.resolve_name` takes it
    # Whether it has work for a kernel only if it is given a generator, a `map` or a `key`.
    is_consumer: bool = False
    is_instance: bool = False  # the calls are to instances of the class

    @property
    def name(self) -> str:
        return self.qualname.rpartition(".")[2]


def _consumer(package: str, name: str, stand_in: str) -> ImplicitLoop:
    return ImplicitLoop(package, name, f"liftgpu.implicit.consumers:{stand_in}", is_consumer=True)


IMPLICIT_LOOPS = [
    _consumer("builtins", "sum", "total"),
    _consumer("builtins", "min", "extreme"),
    _consumer("builtins", "max", "extreme"),
    _consumer("builtins", "any", "search"),
    _consumer("builtins", "all", "search"),
    _consumer("builtins", "list", "collected"),
    _consumer("builtins", "tuple", "collected"),
    _consumer("builtins", "sorted", "in_order"),
    _consumer("math", "fsum", "exact_total"),
    ImplicitLoop("numpy", "fromiter", "liftgpu.implicit.arrays:from_iterable", is_consumer=True),
    ImplicitLoop("numpy", "apply_along_axis", "liftgpu.implicit.arrays:along_axis"),
    ImplicitLoop("numpy", "vectorize", "liftgpu.implicit.arrays:vectorized", is_instance=True),
    ImplicitLoop("pandas", "DataFrame.apply", "liftgpu.implicit.applied:frame_apply"),
    ImplicitLoop("pandas", "Series.apply", "liftgpu.implicit.applied:series_apply"),
    ImplicitLoop("pandas", "Series.map", "liftgpu.implicit.applied:series_map"),
]
_BY_NAME = {(x.package, x.qualname, x.is_instance): x for x in IMPLICIT_LOOPS}


def implicit_loop(callee: Any) -> ImplicitLoop | None:
    """Return the loop that a call to this stands for. None of the user's code runs."""
    function = callee.__func__ if type(callee) is MethodType else callee
    kind = type(function)
    if kind is FunctionType and "__wrapped__" in vars(function):  # a patch may borrow the name
        return None
    is_named = kind in (BuiltinFunctionType, FunctionType, type) or kind.__name__ == _DISPATCHER
    if not (is_named or type(kind) is type):
        return None
    named = function if is_named else kind
    package = str(named.__module__).partition(".")[0]
    loop = _BY_NAME.get((package, named.__qualname__, not is_named))
    is_genuine = (
        loop and package in sys.modules and attrgetter(loop.qualname)(sys.modules[package]) is named
    )
    return loop if is_genuine else None


def recursion(callee: Any) -> ImplicitLoop | None:
    """Return the loop for a function that calls itself by its global name."""
    function = original_of(callee)
    if type(function) is not FunctionType or function.__code__.co_flags & _SUSPENDS:
        return None
    name = function.__code__.co_name
    is_named = original_of(dict.get(function.__globals__, name)) is function
    if not (is_named and _mentions(function.__code__, name)):
        return None
    return ImplicitLoop("", name, "liftgpu.implicit.recursions:outermost")


def _mentions(code: CodeType, name: str) -> bool:
    inner = (x for x in code.co_consts if type(x) is CodeType)
    return name in code.co_names or any(_mentions(x, name) for x in inner)


@functools.cache
def stand_in(loop: ImplicitLoop) -> tuple[Callable[..., Any], inspect.Signature]:
    function = pkgutil.resolve_name(loop.stand_in)
    return function, inspect.signature(function)
