"""The overhead model's parameters, and the guesses that stand in for those not yet measured.

Each is the seconds for one unit. Those that depend on how many bytes are involved are curves.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Mapping
from typing import NamedTuple

# Seconds for one unit, at each of some sizes in bytes. A constant has one point.
Curve = tuple[tuple[float, float], ...]

# After the name of an operation: for one thread, and not for the whole device.
ALONE = " alone"


class Parameter(NamedTuple):
    unit: str
    meaning: str


PYTHON = {
    "iteration": Parameter("iteration", "going round a loop"),
    "start": Parameter("loop", "starting an inner loop"),
    "operation": Parameter("operation", "arithmetic on Python's numbers"),
    "numpy": Parameter("operation", "arithmetic on NumPy's scalars"),
    "store": Parameter("element", "writing an array"),
    "load": Parameter("element", "reading an array"),
    "axis": Parameter("subscript", "each axis after the first"),
    "function": Parameter("call", "a function of `math`"),
    "call": Parameter("call", "a helper function"),
}
HOST = {
    "compile": Parameter("kernel", "compiling"),
    "guard": Parameter("entry", "the guard, with one launch"),
    "rerun": Parameter("entry", "the same, for a short loop that it has seen before"),
    "launch": Parameter("launch", "each further launch"),
    "status": Parameter("run", "looking for faults"),
    "merge": Parameter("run", "bringing variables back"),
    "watch": Parameter("run", "listening for Ctrl-C"),
    "region": Parameter("entry", "starting a region"),
    "step": Parameter("launch", "the host's share of a region"),
    "checkpoint": Parameter("byte", "saving what a fault would undo"),
    "upload": Parameter("byte", "copying in"),
    "download": Parameter("byte", "copying out"),
    "update": Parameter("byte", "copying out what was also read"),
    "overlap": Parameter("byte", "copying both ways in pieces"),
    "pack": Parameter("byte", "making a view contiguous"),
}
KERNEL = {
    "kernel": Parameter("launch", "a kernel with nothing to do"),
    "memory": Parameter("byte", "streaming through memory"),
    "simple": Parameter("operation", "adding, comparing, loading"),
    "vector": Parameter("operation", "the same, in a loop fit for vector instructions"),
    "chain": Parameter("operation", "waiting for the previous result"),
    "divide": Parameter("operation", "dividing, or a square root"),
    "trigonometric": Parameter("call", "a sine or the like"),
    "exponential": Parameter("call", "an exponential or a logarithm"),
    "atomic": Parameter("element", "an update that iterations share"),
    "strided": Parameter("element", "an access with a long stride"),
    "random": Parameter("element", "an access through an index array"),
}
PARAMETERS = {
    **PYTHON,
    **HOST,
    **KERNEL,
    **{name + ALONE: Parameter(x.unit, "the same, on one thread") for name, x in KERNEL.items()},
}


def at(curve: Curve, size: float) -> float:
    """Straight between the points on logarithmic axes, and level beyond them."""
    k = bisect.bisect(curve, (size,))
    if not 0 < k < len(curve):
        return curve[min(k, len(curve) - 1)][1]
    (low, first), (high, second) = curve[k - 1 : k + 1]
    return float(first * (second / first) ** (math.log(size / low) / math.log(high / low)))


def _curves(unit: float, values: Mapping[str, float | dict[float, float]]) -> dict[str, Curve]:
    points = {name: x if isinstance(x, dict) else {1: x} for name, x in values.items()}
    return {name: tuple((size, y * unit) for size, y in x.items()) for name, x in points.items()}


def _copying(latency: float, rates: dict[float, float]) -> dict[float, float]:
    """From nanoseconds, and from gigabytes a second at each size."""
    rates = {8: math.inf, 1e3: math.inf, 3e4: next(iter(rates.values())), **rates}
    return {size: latency / size + 1 / rate for size, rate in rates.items()}


# A server of about 2023, in nanoseconds and microseconds.
_PYTHON = _curves(1e-9, {
    "iteration": 25, "start": 180, "operation": 22, "numpy": 55, "store": 55, "load": 65,
    "axis": 30, "function": 60, "call": 60,
})  # fmt: skip
_CORE = _curves(1e-9, {
    "kernel": 1500, "memory": {2e5: 0.02, 8e6: 0.04, 1e8: 0.08}, "simple": 0.12, "vector": 0.04,
    "chain": 1.1, "divide": 1.5, "trigonometric": 14, "exponential": 6, "atomic": 1.5,
    "strided": {2e5: 0.5, 8e6: 2, 1e8: 5}, "random": {2e5: 0.3, 8e6: 2, 1e8: 7},
})  # fmt: skip
_GPU_THREAD = _curves(1e-9, {
    "kernel": 6000, "memory": 1, "simple": 2, "vector": 2, "chain": 5, "divide": 60,
    "trigonometric": 150, "exponential": 100, "atomic": 50, "strided": 100, "random": 200,
})  # fmt: skip
_GPU = _curves(1e-12, {
    "kernel": 6e6, "memory": 1, "simple": 0.1, "vector": 0.1, "chain": 0.1, "divide": 2,
    "trigonometric": 4, "exponential": 3, "atomic": 5, "strided": 10, "random": {8e6: 8, 1e8: 30},
})  # fmt: skip
_IN_PLACE = _curves(1e-6, {
    "compile": 8e4, "guard": 200, "rerun": 12, "launch": 20, "status": 3, "merge": 5, "watch": 150,
    "region": 1000, "step": 8,
}) | _curves(1e-9, {"checkpoint": {1e3: 1, 2e5: 0.05, 1e8: 0.15}})  # fmt: skip
_COPYING = _curves(1e-6, {
    "compile": 8e4, "guard": 200, "launch": 40, "status": 40, "merge": 60, "watch": 200,
    "region": 1500, "step": 8,
}) | _curves(1e-9, {
    "upload": _copying(2e4, {1e6: 10, 1e8: 20}), "download": _copying(3e4, {1e6: 10, 1e8: 20}),
    "update": _copying(6e4, {1e6: 8, 1e8: 12}), "overlap": 0.04, "pack": 0.3,
})  # fmt: skip


def guesses(backend: str, is_gpu: bool, threads: int) -> dict[str, Curve]:
    if backend == "python":
        return _PYTHON
    alone = {name + ALONE: curve for name, curve in (_GPU_THREAD if is_gpu else _CORE).items()}
    if is_gpu:
        return _COPYING | _GPU | alone
    gains = dict.fromkeys(_CORE, threads**0.9) | {"memory": threads**0.6, "kernel": 0.15}
    together = {name: scaled(curve, 1 / gains[name]) for name, curve in _CORE.items()}
    if backend == "cpu":
        return _IN_PLACE | together | alone
    slow = _curves(1e-6, {"compile": 8e5}) | _curves(1e-9, {"overlap": 0.2})
    return _COPYING | slow | together | alone


def scaled(curve: Curve, factor: float) -> Curve:
    return tuple((size, value * factor) for size, value in curve)
