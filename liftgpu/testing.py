"""The tests that every device should pass, for pytest to run in the package that adds it."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from unittest import SkipTest

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from numpy.typing import NDArray

import liftgpu
from liftgpu.backend import Accelerator, find
from liftgpu.reports.report import LoopReport

__all__ = ["DeviceTests"]

_LENGTH = 100_003  # enough for many blocks, the last of which is not full

# For each language: how a kernel starts, where its arrays are, and an item's place along an axis.
_SPELLINGS = {
    "c": ("void", "", [f"get_global_id({axis})" for axis in range(3)]),
    "opencl": ("kernel void", "global", [f"get_global_id({axis})" for axis in range(3)]),
    "cuda": (
        "__global__ void",
        "",
        [f"blockIdx.{x} * blockDim.{x} + threadIdx.{x}" for x in "xyz"],
    ),
}
_BY_HAND = """
{0} place({1} const double *a, {1} double *out, int width, short height, float k) {{
    const int x = {2[0]}, y = {2[1]}, z = {2[2]};
    const int at = (z * height + y) * width + x;
    out[at] += a[at] * k;
}}
"""


class DeviceTests:
    """Subclass it under a name that starts with `Test`, and set `device` to the device's name."""

    device: str

    def test_it_is_listed(self) -> None:
        assert find(self.device).name in liftgpu.devices()

    def test_bytes_arrive_where_they_are_sent(self) -> None:
        if not isinstance(device := find(self.device), Accelerator):
            raise SkipTest("It works on the host's memory.")
        sent = np.random.default_rng(0).integers(1, 256, 1000, np.uint8)
        with device.active():
            first, second = device.allocate(1024), device.allocate(1024)
            device.upload(first, sent, 3)
            device.upload(second, sent, 0)
            device.clear(second, 400)
            device.copy(second, 7, first, 13, 100)
            device.download(received := np.empty(995, np.uint8), second, 5)
            device.free(first)
            device.free(second)
        assert_array_equal(received, np.concatenate([[0] * 2, sent[10:110], [0] * 293, sent[400:]]))

    def test_each_operation_rounds_as_in_cpython(self) -> None:
        single = _reals().astype(np.float32)
        single[::7] *= np.float32(1e-40)  # which must not be flushed to zero
        self._compare(_arithmetic, _reals(), _reals(1), single, 1 / 3, -(1 << 40))

    def test_math_functions(self) -> None:
        self._compare(_functions, _reals(), rtol=1e-14)

    def test_reductions_and_atomic_updates(self) -> None:
        self._compare(_statistics, (_reals() * 1000).astype(np.int64), np.zeros(16, np.int64))

    def test_a_running_total(self) -> None:
        self._compare(_running_total, np.arange(_LENGTH), np.zeros(_LENGTH, np.int64))

    def test_rows_that_are_far_apart(self) -> None:
        self._compare(_every_hundredth, _reals()[:100_000].reshape(-1, 2))

    def test_a_fault_leaves_what_cpython_leaves(self) -> None:
        (divisors := _reals())[70_001] = 0.0
        assert self._compare(_divide, _reals(1), divisors).replays == 1

    def test_a_fault_in_an_array_that_only_the_device_has(self) -> None:
        lifted, expected, divisors = self._lifted(_divide), _reals(1), _reals()
        managed = liftgpu.to_device(expected, self.device)
        for zero in (0, 70_001):
            divisors[zero] *= not zero
            assert _outcome(lifted, managed, divisors) == _outcome(_divide, expected, divisors)
            self._ran_here(lifted)
        assert_array_equal(managed.copy(), expected)

    def test_a_time_loop(self) -> None:
        assert self._compare(_diffuse, _reals()[:2000], np.zeros(2000), 9).launches == 9

    def test_calls_from_several_threads(self) -> None:
        lifted = self._lifted(_divide)

        def call(seed: int) -> None:
            lifted(a := _reals(seed), _reals())
            self._ran_here(lifted)
            assert_array_equal(a, _reals(seed) / _reals())

        with ThreadPoolExecutor(4) as threads:
            list(threads.map(call, range(12)))

    def test_a_hand_written_kernel(self) -> None:
        device = find(self.device)
        kernel = device.build(_BY_HAND.format(*_SPELLINGS[device.dialect.name]), "place")
        a, out = liftgpu.to_device(_reals(), self.device), liftgpu.zeros(1000, device=self.device)
        kernel(a[1:], out[3:], 20, 6, 0.5, grid=(5, 3, 4), block=(4, 2, 2))
        assert_array_equal(out.copy(), np.concatenate([[0] * 3, _reals()[1:961] / 2, [0] * 37]))

    def test_the_compilers_log_reaches_the_user(self) -> None:
        device = find(self.device)
        source = _BY_HAND.format(*_SPELLINGS[device.dialect.name]).replace("* k", "* misspelt")
        kind, message = _outcome(device.build, source, "place")
        assert issubclass(kind, liftgpu.DeviceError), message
        assert "misspelt" in message, message

    def _lifted(self, function: Callable[..., Any]) -> Any:
        return liftgpu.parallel_loop("i", device=self.device)(function)

    def _ran_here(self, lifted: Any) -> LoopReport:
        """A fallback gives the right results too."""
        loop: LoopReport = next(x for x in lifted.last_report.loops if x.variable == "i")
        here = loop.device.removesuffix(":0") == find(self.device).name
        assert here and loop.parallel, str(lifted.last_report)
        return loop

    def _compare(self, function: Callable[..., Any], *given: Any, rtol: float = 0) -> LoopReport:
        lifted, plain = self._lifted(function), copy.deepcopy(given)
        actual, expected = _outcome(lifted, *given), _outcome(function, *plain)
        assert actual == expected, f"It gave {actual}, and CPython {expected}."
        for ours, theirs in zip(given, plain, strict=True):
            assert_allclose(ours, theirs, rtol)
        return self._ran_here(lifted)


def _reals(seed: int = 0) -> NDArray[np.float64]:
    return np.random.default_rng(seed).uniform(1.0, 9.0, _LENGTH)


def _outcome(function: Callable[..., Any], *arguments: Any) -> tuple[type, Any]:
    try:
        return type(result := function(*arguments)), result
    except (ZeroDivisionError, liftgpu.DeviceError) as error:
        return type(error), str(error)


def _arithmetic(a: Any, b: Any, single: Any, k: float, large: int) -> None:
    for i in range(len(a)):
        a[i] = a[i] * k + b[i]
        b[i] = math.sqrt(b[i]) / k + (large + i) // 7
        single[i] = np.sqrt(single[i]) / np.float32(i + 3) * single[i] + single[i]


def _functions(a: Any) -> None:
    for i in range(len(a)):
        a[i] = math.exp(math.sin(a[i])) + math.log(a[i])


def _statistics(a: Any, counts: Any) -> tuple[int, int]:
    total = greatest = 0
    for i in range(len(a)):
        total += a[i]
        greatest = max(greatest, a[i])
        counts[a[i] % 16] += 1
    return total, greatest


def _running_total(a: Any, out: Any) -> None:
    total = 0
    for i in range(len(a)):
        total += a[i]
        out[i] = total


def _every_hundredth(a: Any) -> None:
    for i in range(0, len(a), 100):
        a[i, 0] += a[i, 1]


def _divide(a: Any, divisors: Any) -> None:
    for i in range(len(a)):
        a[i] = float(a[i]) / float(divisors[i])


def _diffuse(u: Any, v: Any, steps: int) -> None:
    for _ in range(steps):
        for i in range(1, len(u) - 1):
            v[i] = (u[i - 1] + u[i + 1]) / 2
        u, v = v, u
