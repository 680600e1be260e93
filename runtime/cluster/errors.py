"""Dask's failures, as liftgpu's own."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from liftgpu.errors import DeviceError
from liftgpu.runtime.support.signals import pass_on_if_signalled


@contextlib.contextmanager
def reported() -> Iterator[None]:
    """Dask passes on whatever a worker, a connection or unpickling raises."""
    try:
        yield
    except Exception as error:
        pass_on_if_signalled(error)
        advice = " Every worker needs the same liftgpu." if isinstance(error, ImportError) else ""
        what = f"{type(error).__name__}: {error}".rstrip(".: ")
        raise DeviceError(f"Dask reported: {what}.{advice}") from error
