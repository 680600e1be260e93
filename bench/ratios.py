"""The headline ratios of a file of results that `python -m bench` wrote."""

from __future__ import annotations

import statistics
from collections.abc import Iterable
from typing import Any

PEERS = ("numba prange", "numba-cuda", "CuPy", "CUDA C")


def seconds(row: dict[str, Any], contender: str, clock: str = "seconds") -> float | None:
    """None if the contender failed or did not enter."""
    found: float | None = row["contenders"].get(contender, {}).get(clock)
    return found


def quickest(row: dict[str, Any], contenders: Iterable[str], clock: str = "seconds") -> str:
    """The quickest of them for one workload, or "" if none was timed."""
    times = {name: found for name in contenders if (found := seconds(row, name, clock))}
    return min(times, key=times.__getitem__, default="")


def ratios(results: dict[str, Any]) -> dict[str, dict[str, float]]:
    """Three speed-ups, and liftgpu's kernel time as a multiple of CUDA C's, each by workload.

    A workload is left out of a ratio if either side failed or was not timed.
    """
    found: dict[str, dict[str, float]] = {
        "auto over numba-cuda": {},
        "auto over best peer": {},
        "cpu over numba prange": {},
        "kernel over CUDA C": {},
    }
    for name, row in results["workloads"].items():
        quotients = (
            ("numba-cuda", "liftgpu auto", "seconds"),
            (quickest(row, PEERS), "liftgpu auto", "seconds"),
            ("numba prange", "liftgpu cpu", "seconds"),
            ("liftgpu cuda", "CUDA C", "kernel_seconds"),
        )
        for by_workload, (above, below, clock) in zip(found.values(), quotients, strict=True):
            dividend, divisor = seconds(row, above, clock), seconds(row, below, clock)
            if dividend and divisor:
                by_workload[name] = dividend / divisor
    return found


def geometric_mean(values: Iterable[float]) -> float:
    return statistics.geometric_mean(values)
