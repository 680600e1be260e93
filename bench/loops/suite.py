"""A program is a function together with a way to build its arguments."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Program:
    name: str
    function: Callable[..., Any]
    arguments: Callable[[], tuple[Any, ...]]


class Data:
    """Arrays that are the same on every run for the same name."""

    def __init__(self, name: str) -> None:
        self.random = np.random.RandomState(zlib.crc32(name.encode()))

    def real(self, *shape: int) -> Array:
        return self.random.uniform(-1.0, 1.0, shape)

    def reals(self, count: int, *shape: int) -> tuple[Array, ...]:
        return tuple(self.real(*shape) for _ in range(count))

    def positive(self, *shape: int) -> Array:
        return self.random.uniform(0.5, 1.5, shape)

    def integers(self, low: int, high: int, *shape: int) -> Array:
        return self.random.randint(low, high, shape, dtype=np.int64)

    def permutation(self, n: int) -> Array:
        return self.random.permutation(n).astype(np.int64)

    def definite(self, n: int) -> Array:
        """A symmetric matrix with a dominant positive diagonal."""
        a = self.real(n, n)
        result: Array = (a + a.T) / 2.0 + (n + 1) * np.eye(n)
        return result


def register(
    programs: list[Program], build: Callable[[Data], tuple[Any, ...]], name: str | None = None
) -> Callable[[Function], Function]:
    def add(function: Function) -> Function:
        title = name or function.__name__
        programs.append(Program(title, function, lambda: build(Data(title))))
        return function

    return add
