"""What `g = parallel_loop(f)` gives while `f` keeps its name.

`pickle` finds a plain function by its name, which would lead to the original.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from liftgpu.packing.standin import StandIn, original_of, stand_in


class Alias(partial[Any], StandIn):
    """Calls a decorated function, and shares its attributes. `reduce` pickles it by value."""

    def __init__(self, function: FunctionType, *, reduce: Callable[[], tuple[Any, ...]]) -> None:
        vars(self).update(__doc__=function.__doc__, __module__=function.__module__, _reduce=reduce)

    def __new__(cls, function: FunctionType, **_: object) -> Alias:
        return super().__new__(cls, function)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.func, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.func, name, value)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self.func, instance)

    def __repr__(self) -> str:
        return repr(self.func)

    def __reduce__(self) -> tuple[Any, ...]:
        self.give_way()
        if holder_of(self.func) is not None:
            return _same, (self.func,)
        reduced: tuple[Any, ...] = self._reduce()
        return reduced

    def give_way(self) -> None:
        """After `f = parallel_loop(f)`, the name can have the function itself, which is quicker."""
        if (holder := holder_of(self)) is not None:
            setattr(holder, self.__name__, self.func)

    @property
    def _original(self) -> Any:
        return original_of(self.func)

    def _for(self, original: Any) -> Any:
        found = stand_in(self.func)
        return found._for(original) if found else original


class UnusedAlias(Alias):
    """By its first use it has been given its name. It then gives way, or becomes an `Alias`."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        _settle(self)
        return self.func(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        _settle(self)
        return Alias.__get__(self, instance, owner)


def _settle(alias: Alias) -> None:
    alias.give_way()
    object.__setattr__(alias, "__class__", Alias)


def holder_of(function: Any) -> object:
    """Return the module or the class that has the function under its own name, or else None."""
    holder: object = sys.modules.get(function.__module__)
    *path, name = function.__qualname__.split(".")
    for step in path:
        holder = getattr(holder, "__dict__", {}).get(step)
    return holder if getattr(holder, "__dict__", {}).get(name) is function else None


def _same(function: FunctionType) -> FunctionType:
    return function
