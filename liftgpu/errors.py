"""Exceptions, warnings and the reasons for which a loop is declined."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from types import BuiltinMethodType, MethodType

MOST_LISTED = 6  # causes in one reason, beyond which the rest are counted


class LiftError(Exception):
    """A mark names no loop, or a loop marked with `strict=True` cannot run in parallel.

    Also, a function cannot be modelled, or a code model is invalid.
    """


class ModelSyntaxError(ValueError):
    """A text is no code model. Its line and its column count from 1."""

    def __init__(self, message: str, line: int, column: int) -> None:
        super().__init__(message, line, column)
        self.line = line
        self.column = column

    def __str__(self) -> str:
        return f"line {self.line}, column {self.column}: {self.args[0]}"


class DeviceError(Exception):
    """A device is unknown, missing or broken. The message gives the remedy."""


class LiftWarning(UserWarning):
    """A marked loop does not run as its mark asks. The result is still CPython's."""


@dataclass(frozen=True)
class Reason:
    """Why a loop does not run in parallel, as whole sentences."""

    cause: str
    remedy: str = ""
    passing: bool = False  # it may no longer hold once CPython has run a few iterations
    stepwise: bool = False  # and may pass for just one iteration, so each is worth a try
    certain: bool = False  # it holds of an inner loop even if that is compiled by itself
    silent: bool = False  # no warning gives it, since it comes of making warnings raise
    colliding: bool = False  # it is only that stores meet, in arrays which the loop never reads
    line: int = 0  # of the statement at fault, if the others could be compiled without it

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}".strip()


class Declined(Exception):
    """Raised by any step of the compiler that cannot go on."""

    def __init__(self, cause: str | Reason, remedy: str = "", passing: bool = False) -> None:
        self.reason = cause if isinstance(cause, Reason) else Reason(cause, remedy, passing)
        super().__init__(str(self.reason))


class Recurrence(Declined):
    """Variables have to pass from each iteration to the next. The compiler's have no names."""

    def __init__(self, variable: str, *others: str) -> None:
        names = [f"`{name}`" for name in dict.fromkeys((variable, *others)) if name.isidentifier()]
        values = "values" if len(names) > 1 else "value"
        places = listed(names) or "a list or a variable"
        super().__init__(
            f"Each iteration reads the {values} that the one before left in {places}.",
            "Only reductions, running totals and extremes, and integers with a fixed step can "
            "pass between parallel iterations.",
        )
        self.variable = variable


class Obstacle(Declined):
    """One thing in a loop that no kernel can do. There may be more."""


class UnsupportedUse(Obstacle):
    """An `Unsupported` whose place in the source is known."""

    def __init__(self, what: str, where: str, remedy: str = "") -> None:
        super().__init__(f"It uses {what} ({where}), which is not supported.", remedy)
        self.what = what
        self.where = where


class Unsupported(Exception):
    """An operation has no translation. Whoever knows its position makes it an `Obstacle`.

    The message is a noun phrase, such as "a slice".
    """


def warn_only(message: str, file: str, line: int) -> None:
    """Give a warning that no filter can raise, since it depends on the program's speed."""
    try:
        warnings.warn_explicit(message, LiftWarning, file, line)
    except LiftWarning as warning:
        warnings.showwarning(warning, LiftWarning, file, line)


def listed(phrases: Sequence[str], comma: str = ", ", last: str = " and ") -> str:
    """Join them as in "a, b and c"."""
    shown = list(phrases[:MOST_LISTED])
    if len(phrases) > MOST_LISTED:
        shown.append(f"{len(phrases) - MOST_LISTED} more")
    return last.join(filter(None, [comma.join(shown[:-1]), *shown[-1:]]))


TO_NUMPY = "Take the array of each pandas column with `.to_numpy()`, before the loop."
_RANDOM = (
    "One generator has to be drawn from in order. If other random numbers will do, those of "
    "`liftgpu.random`, by seed and index, can be drawn in parallel."
)
_REMEDIES = {
    "pandas": TO_NUMPY,
    **dict.fromkeys(("random", "_random", "numpy.random"), _RANDOM),
}


def remedy_for(value: object) -> str:
    """For an object, or a method of one, from a library that has a well-known way round."""
    owner = value.__self__ if isinstance(value, BuiltinMethodType | MethodType) else value
    module = f"{(owner if isinstance(owner, type) else type(owner)).__module__}."
    return next((text for name, text in _REMEDIES.items() if module.startswith(f"{name}.")), "")
