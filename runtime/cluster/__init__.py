"""The device `dask`. Dask itself is imported only by the modules within."""

from __future__ import annotations

import sys


def is_on_a_worker() -> bool:
    """Whether this thread is running one of Dask's tasks."""
    if not (distributed := sys.modules.get("distributed")):
        return False
    try:
        distributed.get_worker()
    except ValueError:
        return False
    return True
