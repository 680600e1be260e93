"""Spreads work on large arrays over threads, so that little of a run goes on what is not timed."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from bench.programs import Array
from liftgpu.runtime.support.cores import thread_count

_Result = TypeVar("_Result")


def in_pieces(
    action: Callable[[slice], _Result], length: int, step: int = 1 << 20
) -> list[_Result]:
    pieces = [slice(at, min(at + step, length)) for at in range(0, length, step)]
    if len(pieces) < 2:
        return list(map(action, pieces))
    with ThreadPoolExecutor(thread_count()) as pool:
        return list(pool.map(action, pieces))


def assign(target: Array, source: Array | int) -> Array:
    """Both are contiguous."""
    flat = target.reshape(-1)
    values = np.broadcast_to(np.ravel(source), flat.shape)
    in_pieces(lambda piece: np.copyto(flat[piece], values[piece], "unsafe"), len(flat))
    return target


def copy(array: Array) -> Array:
    return assign(np.empty_like(array), array)
