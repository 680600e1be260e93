"""What a function that is made from a model calls where Python has no expression of its own."""

from __future__ import annotations

import ast
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any


def matches(exception: BaseException, classes: Any) -> bool:
    """As an `except` clause decides, which asks no `__instancecheck__`."""
    options = classes if isinstance(classes, tuple) else (classes,)
    if not all(isinstance(x, type) and issubclass(x, BaseException) for x in options):
        raise TypeError("catching classes that do not inherit from BaseException is not allowed")
    return any(option is base for option in options for base in type(exception).__mro__)


def special(manager: Any, name: str) -> Any:
    """A method as `with` finds it: on the class, and never on the instance."""
    for base in type(manager).__mro__:
        if name in vars(base):
            bind = inspect.getattr_static(type(method := vars(base)[name]), "__get__", None)
            return bind(method, manager, type(manager)) if bind else method
    with manager:  # which raises the error in this version's words
        raise AttributeError(name)


def exit_with(method: Callable[..., Any], exception: BaseException) -> Any:
    return method(type(exception), exception, exception.__traceback__)


def import_module(name: str, level: int, members: tuple[str, ...] | None) -> Any:
    caller = sys._getframe(1)
    return caller.f_builtins["__import__"](name, caller.f_globals, None, members, level)


def import_from(module: Any, name: str) -> Any:
    """By the statement itself, for its search of submodules and for its messages."""
    statement = ast.ImportFrom("module", [ast.alias(name, "member")], 0)
    tree = ast.fix_missing_locations(ast.Module([statement], []))
    names: dict[str, Any] = {"__builtins__": {"__import__": lambda *_: module}}
    exec(compile(tree, "<import>", "exec"), names)
    return names["member"]


class Started:
    """A generator expression asks for its first iterator at once, and only once."""

    def __init__(self, iterable: Iterable[Any]) -> None:
        self._iterator = iter(iterable)

    def __iter__(self) -> Iterator[Any]:
        return self._iterator
