"""The headline ratios of a file of results that `python -m bench` wrote."""

from __future__ import annotations

import statistics
from collections.abc import Iterable
from typing import Any, NamedTuple

PLAIN_PEERS = ("numba prange", "numba-cuda", "CuPy", "CUDA C")
PEERS = (*PLAIN_PEERS, "expert CUDA C", "Taichi", "DaCe")


class Ratio(NamedTuple):
    above: tuple[str, ...]  # of which the quickest counts
    below: str
    clock: str = "seconds"


# Those of kernels are liftgpu's time over a peer's, and the others are speed-ups.
RATIOS = {
    "auto over numba-cuda": Ratio(("numba-cuda",), "liftgpu auto"),
    "auto over best plain peer": Ratio(PLAIN_PEERS, "liftgpu auto"),
    "auto over best peer": Ratio(PEERS, "liftgpu auto"),
    "cpu over numba prange": Ratio(("numba prange",), "liftgpu cpu"),
    "cpu over Taichi": Ratio(("Taichi",), "liftgpu cpu"),
    "cpu over DaCe": Ratio(("DaCe",), "liftgpu cpu"),
    "kernel over CUDA C": Ratio(("liftgpu cuda",), "CUDA C", "kernel_seconds"),
    "kernel over expert": Ratio(("liftgpu cuda",), "expert CUDA C", "kernel_seconds"),
}


def seconds(row: dict[str, Any], contender: str, clock: str = "seconds") -> float | None:
    """None if the contender failed or did not enter."""
    found: float | None = row["contenders"].get(contender, {}).get(clock)
    return found


def quickest(row: dict[str, Any], contenders: Iterable[str], clock: str = "seconds") -> str:
    """The quickest of them for one workload, or "" if none was timed."""
    times = {name: found for name in contenders if (found := seconds(row, name, clock))}
    return min(times, key=times.__getitem__, default="")


def ratios(results: dict[str, Any]) -> dict[str, dict[str, float]]:
    """Each of RATIOS by workload. A workload is left out if a side has no time."""
    found: dict[str, dict[str, float]] = {title: {} for title in RATIOS}
    for name, row in results["workloads"].items():
        for title, (above, below, clock) in RATIOS.items():
            dividend = seconds(row, quickest(row, above, clock), clock)
            if dividend and (divisor := seconds(row, below, clock)):
                found[title][name] = dividend / divisor
    return found


def geometric_mean(values: Iterable[float]) -> float:
    return statistics.geometric_mean(values)
