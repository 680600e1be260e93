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
    "ufunc": Parameter("call", "a ufunc on small arrays"),
    "sweep": Parameter("byte", "a ufunc's pass through an array"),
    "scattered": Parameter("element", "what a long stride or an index array adds to that"),
    "ufunc divide": Parameter("element", "what a division or a square root adds"),
    "ufunc function": Parameter("element", "what an exponential or the like adds"),
    "ufunc sine": Parameter("element", "what the sine of a double adds, which takes no vectors"),
    "vector product": Parameter("byte", "BLAS reading the factors of a product"),
    "matrix product": Parameter("step", "BLAS multiplying and adding doubles of two matrices"),
    "plain product": Parameter("step", "multiplying and adding integers, which BLAS does not"),
}
HOST = {
    "compile": Parameter("kernel", "compiling"),
    "guard": Parameter("entry", "the guard, with one launch"),
    "array": Parameter("array", "what each array adds to that"),
    "rerun": Parameter("entry", "all that, for a short loop that has run before"),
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
    "recopy": Parameter("byte", "copying in and out, for a short loop that has run before"),
    "chill": Parameter("copy", "what a long kernel adds to that, as caches cool and threads sleep"),
    "pieces": Parameter("byte", "copying one way, in chunks that overlap"),
    "overlap": Parameter("byte", "copying the other way meanwhile"),
    "pack": Parameter("byte", "making a view contiguous"),
    "object": Parameter("object", "packing a Python object's number, or writing it back"),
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
    "lane": Parameter("operation", "a simple operation on one lane of a tile"),
    "lane divide": Parameter("operation", "a division or a square root there"),
    "lane function": Parameter("call", "a sine or the like there"),
    "atomic": Parameter("element", "an update that iterations share"),
    "locked": Parameter("element", "what that adds on a CPU, in an array too large to copy"),
    "strided": Parameter("element", "an access with a long stride"),
    "random": Parameter("element", "an access through an index array"),
}
NETWORK = {
    "round trip": Parameter("run", "from submitting tasks to having their results"),
    "task": Parameter("chunk", "what each further task adds to that"),
    "send": Parameter("byte", "from the client to a worker"),
    "receive": Parameter("byte", "from a worker to the client"),
}
PARAMETERS = {
    **PYTHON,
    **HOST,
    **NETWORK,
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
    """Make a curve from a latency in nanoseconds, and gigabytes a second at each size."""
    rates = {8: math.inf, 1e3: math.inf, 3e4: next(iter(rates.values())), **rates}
    return {size: latency / size + 1 / rate for size, rate in rates.items()}


# A server of about 2023, in picoseconds, nanoseconds or microseconds.
_PYTHON = _curves(1e-9, {
    "iteration": 25, "start": 70, "operation": 16, "numpy": 58, "store": 50, "load": 58,
    "axis": 42, "function": 46, "call": 42, "ufunc": 450,
    "sweep": {3e4: 0.012, 1e6: 0.016, 1.6e7: 0.05}, "scattered": {3e4: 0.5, 1e6: 1.5, 1.6e7: 5},
    "ufunc divide": 0.7, "ufunc function": 1.5, "ufunc sine": 12, "plain product": 0.8,
})  # fmt: skip
_BLAS_THREAD = _curves(1e-9, {
    "vector product": {3e4: 0.015, 1e6: 0.025, 1.6e7: 0.06}, "matrix product": 0.045,
})  # fmt: skip
_CORE = _curves(1e-9, {
    "kernel": 2000, "memory": {2e5: 0.02, 8e6: 0.08, 1e8: 0.1}, "simple": 0.18, "vector": 0.04,
    "chain": 1.2, "divide": 1.7, "trigonometric": 15, "exponential": 8, "atomic": 0.1,
    "lane": 0.06, "lane divide": 0.7, "lane function": 3, "locked": 6,
    "strided": {1e5: 0.2, 4e6: 2, 1e8: 4}, "random": {1e5: 0.2, 4e6: 4, 1e8: 15},
})  # fmt: skip
_GPU_THREAD = _curves(1e-9, {
    "kernel": 1e4, "memory": 1, "simple": 4, "divide": 50, "trigonometric": 100,
    "exponential": 120, "atomic": 50, "strided": {1e5: 100}, "random": {1e5: 200},
})  # fmt: skip
_GPU = _curves(1e-12, {
    "kernel": 1e7, "memory": 1, "simple": 0.08, "divide": 1, "trigonometric": 2.5,
    "exponential": 3, "atomic": 2, "strided": {1.6e7: 20}, "random": {1.6e7: 30, 6e7: 60},
})  # fmt: skip
_IN_PLACE = _curves(1e-6, {
    "compile": 8e4, "guard": 180, "array": 20, "rerun": {1e5: 14, 1e8: 80}, "launch": 3,
    "status": 5, "merge": 3, "watch": 300, "region": 800, "step": 10, "object": 0.04,
}) | _curves(1e-9, {"checkpoint": {5e5: 0.1, 1e8: 0.08}})  # fmt: skip
_COPYING = _curves(1e-6, {
    "compile": 9e4, "guard": {1e5: 250, 2e7: 700}, "array": 50, "launch": 50, "status": 100,
    "rerun": 30, "merge": 25, "watch": 500, "region": 1200, "step": 10,
    "object": 0.04,
}) | _curves(1e-9, {
    "upload": _copying(2.5e4, {1e6: 6, 2e7: 14}), "download": _copying(4.5e4, {1e6: 6, 2e7: 15}),
    "update": _copying(5.5e4, {1e6: 6, 2e7: 15}), "pieces": 0.07, "overlap": 0.02, "pack": 0.4,
    "recopy": _copying(2e4, {1e6: 6}), "chill": 1e4,
})  # fmt: skip


def guesses(backend: str, is_gpu: bool, threads: int) -> dict[str, Curve]:
    if backend == "python":
        small, *large = _BLAS_THREAD["vector product"]  # for which BLAS wakes no threads
        return _PYTHON | {
            "vector product": (small, *scaled(tuple(large), threads**-0.5)),
            "matrix product": scaled(_BLAS_THREAD["matrix product"], threads**-0.7),
        }
    alone = {name + ALONE: curve for name, curve in (_GPU_THREAD if is_gpu else _CORE).items()}
    if is_gpu:
        return _COPYING | _GPU | alone
    gains = dict.fromkeys(_CORE, threads**0.9) | {
        "memory": threads**0.6,
        "kernel": 1 / (10 + 2 * threads),
    }
    together = {name: scaled(curve, 1 / gains[name]) for name, curve in _CORE.items()}
    if backend == "cpu":
        return _IN_PLACE | together | alone
    slow = _curves(1e-6, {"compile": 8e5}) | _curves(1e-9, {"pieces": 0.15, "overlap": 0.15})
    return _COPYING | slow | together | alone


def scaled(curve: Curve, factor: float) -> Curve:
    return tuple((size, value * factor) for size, value in curve)
