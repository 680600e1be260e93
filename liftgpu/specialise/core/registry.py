"""Which lowering stands for which function of a library."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from liftgpu.specialise.core.abstract import AbstractValue

# By the function's id. Each gets the walk and then the call's arguments, and returns None to leave
# the call to the rules for numbers.
LOWERINGS: dict[int, Callable[..., AbstractValue | None]] = {}
_Handler = TypeVar("_Handler", bound=Callable[..., AbstractValue | None])


def lowering(*functions: Any) -> Callable[[_Handler], _Handler]:
    def register(handler: _Handler) -> _Handler:
        LOWERINGS.update(dict.fromkeys(map(id, functions), handler))
        return handler

    return register
