"""The functions of `itertools`, written in the Python that liftgpu lifts."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np


def starmap(function: Any, items: Any, /) -> Iterator[Any]:
    for arguments in items:
        yield function(*arguments)


def from_iterable(items: Any, dtype: Any) -> Any:
    values = list(items)
    return from_the_first(values, dtype, len(values))


def from_the_first(items: Any, dtype: Any, count: int) -> Any:
    """It takes no more items than it needs. A count below one is a fault."""
    array = np.empty(count, dtype)
    if count < 1:
        raise ValueError
    for k, item in enumerate(items):
        array[k] = item
        if k + 1 == count:
            return array
    raise ValueError
