"""The ranges that shape a work-group. The compiler knows them by their identity."""

from __future__ import annotations

from typing import SupportsIndex


def groups(*bounds: SupportsIndex) -> range:
    """`range(*bounds)`. In a decorated function, each iteration is a group of threads."""
    return range(*bounds)


def items(*bounds: SupportsIndex) -> range:
    """`range(*bounds)`. Within a loop over `groups`, each iteration is a thread of that group."""
    return range(*bounds)
