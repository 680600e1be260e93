"""What the library's modules register: lowerings, recipes, and guards for given objects."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import ModuleType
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


# By the kind of a lifted operation that builds a display, such as "py.set". Each gets the walk and
# then the operands, which may be choices.
DISPLAYS: dict[str, Callable[..., AbstractValue]] = {}


def display(kind: str) -> Callable[[Callable[..., AbstractValue]], Callable[..., AbstractValue]]:
    return partial(DISPLAYS.setdefault, kind)


# By file: the `routine` of the positions in its code, which says what runs it in CPython.
RECIPE_FILES: dict[str, str] = {}


def declare_recipes(module: ModuleType, routine: str = "") -> None:
    """Have a module's functions count as the library's, so that messages name the user's call."""
    RECIPE_FILES[str(module.__file__)] = routine


# By an exact class. Each gets the `Arguments` and an object of that class. It returns the object's
# guard, a `Foreign` that says why it has none, or None to leave the object to the usual guards.
GUARD_MAKERS: dict[type, list[Callable[[Any, Any], object]]] = {}
_Maker = TypeVar("_Maker", bound=Callable[[Any, Any], object])


def guard_for(*classes: type) -> Callable[[_Maker], _Maker]:
    def register(maker: _Maker) -> _Maker:
        for kind in classes:
            GUARD_MAKERS.setdefault(kind, []).append(maker)
        return maker

    return register
