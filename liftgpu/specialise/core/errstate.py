"""Which of NumPy's errors have an effect at present, by `np.errstate` and the warnings filters.

A kernel prints no warning. But an error that would raise, or call a function, has to be a fault, so
that CPython runs the iteration. Those errors are the *trapped* ones. They are part of a kernel's
signature, so a loop is compiled once without checks for them and once for each other setting.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from liftgpu.warning_filters import Filter, current_filters, tried_first

# The first four are the keys of `np.geterr()`.
DIVIDE, OVER, UNDER, INVALID, DEPRECATED = "divide", "over", "under", "invalid", "deprecated"

_PHRASES = {
    DIVIDE: "divide by zero",
    OVER: "overflow",
    UNDER: "underflow",
    INVALID: "invalid value",
}
_DEPRECATION = "Bitwise inversion '~' on bool is deprecated"
_OWN_MODULES = re.compile(r"liftgpu\.")
_OWN_AND_NUMPY = re.compile(r"(liftgpu|numpy)\.")

# NumPy keeps its state as one immutable object. Knowing that object again saves a microsecond.
_numpy_state: Callable[[], object] = getattr(
    getattr(importlib.import_module("numpy._core.umath"), "_extobj_contextvar", None), "get", object
)
_warnings: Any = warnings


class _Answer(NamedTuple):
    """The trapped errors, with all that they depend on."""

    numpy_state: object
    filters: list[Filter]
    default_action: str
    trapped: str


_latest = _Answer(None, [], "", "")


def trapped() -> str:
    """Return the names of the trapped errors, separated by spaces.

    Every entry to a loop asks, so it is quick when nothing has changed since the last time.
    """
    global _latest
    state, filters, default_action, names = _latest
    current = current_filters()
    if state is _numpy_state() and filters == current and default_action is _warnings.defaultaction:
        return names
    state, filters, default_action = _numpy_state(), list(current), _warnings.defaultaction
    fatal = _fatal((*filters, (default_action, None, Warning, None, 0)))
    actions = {**np.geterr(), DEPRECATED: "warn"}
    names = " ".join(
        name
        for name, action in actions.items()
        if (name in fatal if action == "warn" else action != "ignore")
    )
    _latest = _Answer(state, filters, default_action, names)
    return names


@functools.lru_cache(maxsize=64)
def _fatal(filters: Sequence[Filter]) -> frozenset[str]:
    """Find the errors whose warnings these filters may turn into exceptions."""
    filters = [entry for entry in filters if entry[3] is not _OWN_MODULES]
    names = {
        name
        for name, phrase in _PHRASES.items()
        if _may_raise(filters, RuntimeWarning, [f"{phrase} encountered in {x}" for x in _sources()])
    }
    # That message goes on differently in each version, so no pattern is taken to miss it.
    if any(
        action == "error" and message is not None and issubclass(DeprecationWarning, category)
        for action, message, category, _, _ in filters
    ) or _may_raise(filters, DeprecationWarning, [_DEPRECATION]):
        names.add(DEPRECATED)
    return frozenset(names)


def _may_raise(filters: Sequence[Filter], category: type[Warning], messages: list[str]) -> bool:
    """Whether an "error" filter can be the first to match one of the messages.

    The module and the line that warn are not known. So a filter that names either may raise, but
    does not hide the filters after it.
    """
    for action, pattern, wanted, module, line in filters:
        if not issubclass(category, wanted):
            continue
        unmatched = [message for message in messages if not _matches(pattern, message)]
        if action == "error" and len(unmatched) < len(messages):
            return True
        if module is None and not line:
            messages = unmatched
    return False


def _matches(pattern: Any, message: str) -> bool:
    if pattern is None or isinstance(pattern, str):
        return pattern in (None, message)
    return bool(pattern.match(message))


@functools.cache
def _sources() -> list[str]:
    """List the operations that NumPy's messages name."""
    ufuncs = [x.__name__ for x in vars(np).values() if isinstance(x, np.ufunc)]
    return [
        *ufuncs,
        *(f"scalar {x}" for x in ufuncs),
        "cast",
        "reduce",
        "accumulate",
        "dot",
        "clip",
    ]


def own_warnings_raised() -> contextlib.AbstractContextManager[None]:
    """Turn the warnings that liftgpu's own modules cause into exceptions."""
    return tried_first(("error", None, Warning, _OWN_MODULES, 0))


def own_warnings_ignored() -> contextlib.AbstractContextManager[None]:
    """Hide the warnings of NumPy's functions that liftgpu calls on samples."""
    return tried_first(("ignore", None, Warning, _OWN_AND_NUMPY, 0))


def shielded(names: str) -> contextlib.AbstractContextManager[object]:
    """Return a state in which these trapped errors do not affect liftgpu's own arithmetic."""
    return np.errstate(all="ignore") if names else contextlib.nullcontext()


def raising(names: str) -> np.errstate:
    """Return a state for the user's arithmetic on the host, in which just these errors raise."""
    actions: dict[str, Any] = {x: "raise" if x in names.split() else "ignore" for x in _PHRASES}
    return np.errstate(**actions)
