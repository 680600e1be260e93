"""When the statements outside a function's loops have run for long enough to be worth hooks.

They cannot be taken over as they run, so no sampler is needed. The function's calls are timed.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from liftgpu import account
from liftgpu.clock import perf_counter
from liftgpu.monitor.imports import own_imports
from liftgpu.monitor.loading import loading_compiler, price, undisturbed

_FUTURE = 2  # times as long as they have run, they are taken to go on
_LEAST_SHARE = 0.25  # of a call, below which the time outside its loops may be a sampler's error


class StatementClock:
    def __init__(self, budget: account.Account, is_sampled: bool) -> None:
        """The accounts of a function that `is_sampled` earn their share that way."""
        self._budget = budget
        self._is_sampled = is_sampled
        self._seconds = 0.0  # since the statements last got hooks

    def add(self, seconds: float, in_loops: float) -> None:
        """Count a call that had no hooks."""
        if seconds - in_loops >= _LEAST_SHARE * seconds:
            self._seconds += seconds - in_loops
        if not self._is_sampled:
            self._budget.earn(seconds)
            account.process.earn(seconds)

    def is_due(self, function: FunctionType, args: Any, kwargs: Any) -> bool:
        if not self._seconds or _FUTURE * self._seconds < (cost := price()):
            return False
        is_affordable = self._budget.affords(account.ANALYSIS) and account.process.affords(cost)
        return is_affordable and _may_use_arrays(function, [*args, *kwargs.values()])

    def take(self) -> float:
        seconds, self._seconds = self._seconds, 0.0
        return seconds

    @contextlib.contextmanager
    def paying(self) -> Iterator[None]:
        """Load the compiler, and charge the function for what is then done."""
        with own_imports:
            with loading_compiler():
                import liftgpu.entry.instrumented  # noqa: F401
            start = perf_counter()
            with undisturbed():
                yield
        self._budget.add(start - perf_counter())


def _may_use_arrays(function: FunctionType, arguments: list[Any]) -> bool:
    """Whether it is given one, or its module has NumPy under some name."""
    if not (numpy := sys.modules.get("numpy")):
        return False
    has_numpy = any(value is numpy for value in list(function.__globals__.values()))
    return has_numpy or any(type(value) is numpy.ndarray for value in arguments)
