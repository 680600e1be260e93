"""What `np.errstate` asks for on floating-point errors, which kernels do not notice."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

_LENIENT = frozenset({"ignore", "warn"})
# NumPy keeps the state as one immutable object. Knowing that object again saves a microsecond.
_state: Any = getattr(importlib.import_module("numpy._core.umath"), "_extobj_contextvar", None)
_last_lenient: object = None


def is_lenient() -> bool:
    """Whether it asks for no more than a warning."""
    global _last_lenient
    state = _state.get() if _state else object()
    if state is not _last_lenient:
        if not _LENIENT.issuperset(np.geterr().values()):
            return False
        _last_lenient = state
    return True
