"""The item that each step of a region's loop gets, and how a step is left to CPython."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.ir.items import Span

Read = Callable[[NDArray[Any]], Any]  # gives the number that an array with no axes now holds


class SideExit(Exception):
    """CPython has to run the present iteration."""

    line = 0  # of the decorated function


def item_of(span: Span | None, step: int, read: Read = lambda element: element[()]) -> Any:
    """Raises `SideExit` unless it comes from ranges, arrays, lists and tuples."""
    if span is None:
        return None
    return span[step] if isinstance(span, range) else _of(span.source, span.numbers[step], read)


def _of(source: Any, k: int, read: Read) -> Any:
    match source:
        case range():
            return source[k]
        case ("zip", *sources):
            return tuple(_of(each, k, read) for each in sources)
        case ("up" | "down" as way, sequence, first):
            place = first + k if way == "up" else first - k
            if type(sequence) is np.ndarray:
                return sequence[place] if sequence.ndim > 1 else read(sequence[place, ...])
            if type(sequence) in (list, tuple, range) and place < len(sequence):
                return sequence[place]
    raise SideExit
