"""When the statements outside a function's loops have run for long enough to be worth hooks.

They are taken over only at their start, so no sampler is needed. The function's calls are timed,
and the first is judged by the size of its arrays.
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
# What a function is taken to spend on the arrays that it is given: a few statements' passes.
_SECONDS_PER_BYTE, _MOST_EXPECTED = 4e-9, 2.0
_LEAST_SHARE = 0.25  # of a call, below which the time outside its loops may be a sampler's error


class StatementClock:
    def __init__(self, budget: account.Account, is_sampled: bool) -> None:
        """The accounts of a function that `is_sampled` earn their share that way."""
        self._budget = budget
        self._is_sampled = is_sampled
        self._seconds = 0.0  # since the statements last got hooks
        self._is_first_call = True

    def add(self, seconds: float, in_loops: float) -> None:
        """Count a call that had no hooks."""
        if seconds - in_loops >= _LEAST_SHARE * seconds:
            self._seconds += seconds - in_loops
        if not self._is_sampled:
            self._budget.earn(seconds)
            account.process.earn(seconds)

    def is_due(self, function: FunctionType, args: Any, kwargs: Any) -> bool:
        arguments = [*args, *kwargs.values()]
        if self._is_first_call:
            self._is_first_call = False
            self._expect(min(_bytes_in(arguments) * _SECONDS_PER_BYTE, _MOST_EXPECTED))
        if not self._seconds or _FUTURE * self._seconds < (cost := price()):
            return False
        is_affordable = self._budget.affords(account.ANALYSIS) and account.process.affords(cost)
        return is_affordable and _may_use_arrays(function, arguments)

    def _expect(self, seconds: float) -> None:
        """Count a call before it is made, if that would earn it the compiler."""
        cost = price()
        if _FUTURE * seconds >= cost and account.process.affords(cost, seconds):
            self._budget.advance(seconds)
            self._seconds += seconds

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


def _bytes_in(arguments: list[Any]) -> int:
    numpy = sys.modules.get("numpy")
    return sum(x.nbytes for x in arguments if numpy and type(x) is numpy.ndarray)


def _may_use_arrays(function: FunctionType, arguments: list[Any]) -> bool:
    """Whether it is given one, or its module has NumPy under some name."""
    if not (numpy := sys.modules.get("numpy")):
        return False
    has_numpy = any(value is numpy for value in list(function.__globals__.values()))
    return has_numpy or any(type(value) is numpy.ndarray for value in arguments)
