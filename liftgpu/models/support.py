"""What a function that is made from a model calls where Python has no expression of its own."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CodeType
from typing import Any

from liftgpu.models.steps import load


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


def include(items: set[Any], more: Iterable[Any]) -> set[Any]:
    """In place, since a copy of a set may have another order."""
    set.update(items, more)
    return items


def keywords(function: Any, first: Any, second: Any) -> dict[str, Any]:
    return _Callee(function)(**first, **second)


class _Callee:
    """Gives its keyword arguments, and goes by a function's name in the errors about them."""

    def __init__(self, function: Any) -> None:
        self._function = function
        for name in ("__qualname__", "__module__"):
            with contextlib.suppress(AttributeError):
                setattr(self, name, getattr(function, name))

    def __call__(self, /, **given: Any) -> dict[str, Any]:
        return given

    def __str__(self) -> str:
        return str(self._function)


def import_module(name: str, level: int, members: tuple[str, ...] | None) -> Any:
    caller = sys._getframe(1)
    return caller.f_builtins["__import__"](name, caller.f_globals, None, members, level)


def import_from(module: Any, name: str) -> Any:
    """By the statement itself, for its search of submodules and for its messages."""
    names: dict[str, Any] = {"__builtins__": {"__import__": lambda *_: module}}
    exec(_compiled(ast.ImportFrom("module", [ast.alias(name, "member")], 0)), names)
    return names["member"]


def is_sequence(subject: Any) -> bool:
    match subject:
        case [*_]:
            return True
    return False


def is_mapping(subject: Any) -> bool:
    match subject:
        case {}:
            return True
    return False


def match_keys(subject: Any, keys: tuple[Any, ...]) -> tuple[Any, ...] | None:
    values, absent = dict[Any, Any](), object()
    for key in keys:
        if key in values:
            raise ValueError(f"mapping pattern checks duplicate key ({key!r})")
        values[key] = subject.get(key, absent)
        if values[key] is absent:
            return None
    return tuple(values.values())


def match_class(subject: Any, kind: Any, keywords: tuple[str, ...], count: int) -> Any:
    """The attributes that a class pattern takes, or None."""
    names = {"subject": subject, "kind": kind}
    exec(_class_pattern(keywords, count), names)
    if "matched" in names:
        return tuple(names[f"part{k}"] for k in range(count + len(keywords)))
    return None


@functools.lru_cache
def _class_pattern(keywords: tuple[str, ...], count: int) -> CodeType:
    parts: list[ast.pattern] = [ast.MatchAs(None, f"part{k}") for k in range(count + len(keywords))]
    pattern = ast.MatchClass(load("kind"), parts[:count], list(keywords), parts[count:])
    case = ast.match_case(ast.MatchAs(pattern, "matched"), None, [ast.Pass()])
    return _compiled(ast.Match(load("subject"), [case]))


def _compiled(statement: ast.stmt) -> CodeType:
    return compile(ast.fix_missing_locations(ast.Module([statement], [])), "<code model>", "exec")


class Started:
    """A generator expression asks for its first iterator at once, and only once."""

    def __init__(self, iterable: Iterable[Any]) -> None:
        self._iterator = iter(iterable)

    def __iter__(self) -> Iterator[Any]:
        return self._iterator
