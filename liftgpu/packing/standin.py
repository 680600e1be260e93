"""What the compiler knows of a callable that stands for another, such as a decorated function."""

from __future__ import annotations

from types import CodeType, FunctionType
from typing import Any
from weakref import WeakSet

ATTRIBUTE = "_liftgpu"  # under which a decorated function keeps its `StandIn`
original_codes = WeakSet[CodeType]()  # of all decorated functions


class StandIn:
    """Something that behaves as its original does, and so may be inlined as that."""

    @property
    def _original(self) -> Any:
        raise NotImplementedError

    def _is_behind(self, function: FunctionType) -> bool:
        """Whether it is this function's, and not one that `functools.wraps` has handed on."""
        return False

    def _for(self, original: Any) -> Any:
        """Return the like of its callable for a copy of its original."""
        raise NotImplementedError


def stand_in(value: Any) -> StandIn | None:
    """None of the user's code runs."""
    if type(value) is not FunctionType:
        return value if issubclass(type(value), StandIn) else None
    found = getattr(value, ATTRIBUTE, None)
    return found if isinstance(found, StandIn) and found._is_behind(value) else None


def original_of(value: Any) -> Any:
    """Return what a callable stands for, or else the value itself."""
    return value if (found := stand_in(value)) is None else found._original
