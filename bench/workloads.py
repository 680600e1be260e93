"""The programs with their inputs, at three sizes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bench import programs
from bench.programs import Array

# "sample" is small enough for CPython, "small" for a laptop, and "full" fills a GPU.
SIZES = ("sample", "small", "full")


@dataclass(frozen=True)
class Workload:
    function: Callable[..., None]
    loops: tuple[str, ...]
    arguments: Callable[..., tuple[Any, ...]]  # the last is the output
    sizes: tuple[tuple[int, ...], ...]
    work: Callable[..., int]  # what CPython's time is proportional to
    tolerance: float = 0.0  # absolute; the results are of the order of one

    @property
    def name(self) -> str:
        return self.function.__name__

    def size(self, size: str) -> tuple[int, ...]:
        return self.sizes[SIZES.index(size)]


def idea_keys(key: int) -> Array:
    """The 52 subkeys: the key's eight words, again and again, rotated by 25 bits each time."""
    words = []
    for _ in range(7):
        words += [key >> shift & 65535 for shift in range(112, -1, -16)]
        key = (key << 25 | key >> 103) % 2**128
    return np.array(words[:52], np.uint16)


def _random() -> np.random.Generator:
    return np.random.default_rng(2010)


def _idea(length: int) -> tuple[Any, ...]:
    keys = idea_keys(int.from_bytes(_random().bytes(16)))
    return _random().integers(0, 256, length, np.uint8), keys, np.ones(length, np.uint8)


def _life(side: int, generations: int) -> tuple[Any, ...]:
    grid = _random().integers(0, 2, (side, side), np.uint8)
    return grid, generations, np.ones_like(grid)


WORKLOADS = (
    Workload(
        programs.sine_cosine,
        ("i",),
        lambda n: (_random().uniform(-100, 100, n), np.ones(n)),
        ((1 << 17,), (1 << 22,), (1 << 26,)),
        lambda n: n,
        tolerance=1e-14,
    ),
    Workload(
        programs.mandelbrot,
        ("y", "x"),
        lambda side, limit: (limit, np.ones((side, side), np.int32)),
        ((96, 1000), (768, 1000), (4096, 1000)),
        lambda side, limit: side * side,
    ),
    Workload(
        programs.fourier,
        ("i",),
        lambda n: (np.ones((2, n)),),
        ((100,), (4000,), (100_000,)),
        lambda n: n,
        tolerance=1e-9,
    ),
    Workload(programs.idea, ("block",), _idea, ((1 << 15,), (1 << 24,), (1 << 29,)), lambda n: n),
    Workload(
        programs.life,
        ("y", "x"),
        _life,
        ((96, 8), (1024, 50), (4096, 200)),
        lambda side, generations: side * side * generations,
    ),
)
