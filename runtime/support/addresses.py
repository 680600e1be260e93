"""Where an array's elements are. NumPy's own way to ask takes a microsecond longer."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

# In NumPy's ABI an array's pointer follows the object's header.
word_at, DATA = ctypes.c_size_t.from_address, object.__basicsize__
_probe = np.empty(1)
IS_AT_HAND = word_at(id(_probe) + DATA).value == _probe.ctypes.data


def address_of(array: NDArray[Any]) -> int:
    """Return that of its first element."""
    return word_at(id(array) + DATA).value if IS_AT_HAND else array.ctypes.data
