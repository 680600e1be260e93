"""Which micro-benchmarks measure a device, at which sizes and in which order."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from types import FunctionType
from typing import Any

import numpy as np

from liftgpu.calibration import loops
from liftgpu.calibration.fitting import Evidence, fit, in_proportion
from liftgpu.calibration.probe import Probe, Sample
from liftgpu.runtime import pipelining, profile
from liftgpu.runtime.cpu import Cpu
from liftgpu.runtime.device import Accelerator, Device
from liftgpu.runtime.model import IN_ORDER
from liftgpu.runtime.parameters import ALONE
from liftgpu.runtime.pricing import Estimate
from liftgpu.runtime.profile import BRIEF, FULL, PYTHON, Profile

# A parameter, and what measures it. That runs once those before it have been fitted.
Step = tuple[str, Callable[[], Iterable[Evidence]]]
Progress = Callable[[int, int, str], None]

_KIB, _MIB = 1 << 10, 1 << 20
_ARITHMETIC = ("simple", "chain", "vector", "divide", "trigonometric", "exponential")
_LONG_ENOUGH = 1.5e-3  # seconds of a kernel

_total, _kernel = attrgetter("total"), attrgetter("kernel")


def calibrate(
    device: Device | str, brief: bool = False, progress: Progress | None = None
) -> Profile:
    """Measure a device or CPython, and keep its profile. Raises `DeviceError`."""
    guessed = found = profile.guess(device)
    with np.errstate(all="ignore"):
        steps = list(
            _Device(device, brief).steps() if isinstance(device, Device) else _python(brief)
        )
        for done, (name, measure) in enumerate(steps):
            if progress:
                progress(done, len(steps), name)
            found = fit(found, name, measure())
    if brief and isinstance(device, Device):
        for way in ("", ALONE):
            found = in_proportion(found, guessed, "simple" + way, [x + way for x in _ARITHMETIC])
    profile.keep(device, found := replace(found, basis=BRIEF if brief else FULL))
    return found


def calibrate_briefly(device: Device) -> None:
    """With a few kernels, and CPython if that has not been measured."""
    if profile.of(PYTHON).basis == profile.GUESSED:
        calibrate(PYTHON, brief=True)
    calibrate(device, brief=True)


def _python(brief: bool) -> Iterator[Step]:
    def cases(n: int) -> dict[Callable[..., None], tuple[Any, ...]]:
        a, out = np.ones(n), np.ones(n)
        return {
            loops.iteration: (out[:2], 2 * n),
            loops.operation: (out[:2], n // 2),
            loops.store: (out,),
            loops.load: (a, out),
            loops.numpy: (a, out),
            loops.axis: (a[:, None], out[:, None]),
            loops.start: (out, 1),
            loops.function: (out,),
            loops.call: (out,),
        }

    def measure(function: Callable[..., None]) -> Iterator[Evidence]:
        probe = Probe(function)
        for n in (500,) if brief else (500, 1000, 2000):
            sample = probe.in_python(cases(n)[function], 0.001 if brief else 0.02)
            yield Evidence.of(sample, _total, sample.total)

    return ((function.__name__, functools.partial(measure, function)) for function in cases(2))


class _Device:
    def __init__(self, device: Device, brief: bool) -> None:
        self._device = device
        self._brief = brief
        self._is_cpu = isinstance(device, Cpu)
        self._rounds = 1 if brief else 2  # of each measurement
        self._seconds = 0.002 if brief else 0.01  # for one
        self._samples: dict[object, list[Sample]] = {}
        self._probe = functools.cache(Probe)
        most = 16 * _MIB if brief else 256 * _MIB
        self._most = min(most, device.pool.room() // 8)  # bytes in one array

    def steps(self) -> Iterator[Step]:
        partial = functools.partial
        yield "compile", self._compiling
        for way in (ALONE, ""):
            yield "kernel" + way, partial(self._floor, way)
            if self._is_cpu or not way:
                yield "memory" + way, partial(self._memory, way)
            for name in _ARITHMETIC[: 1 if self._brief else None]:
                yield name + way, partial(self._arithmetic, name, way)
            for name in (
                ("atomic", "strided", "random")
                if not self._brief and (self._is_cpu or not way)
                else ()
            ):
                yield name + way, partial(self._accesses, name, way)
        if isinstance(self._device, Accelerator):
            yield "upload", partial(self._copying, loops.stream, "upload")
            yield "download", partial(self._copying, loops.stream, "download")
            yield "update", partial(self._copying, loops.update, "update")
        yield "guard", self._guard
        if self._is_cpu:
            yield "rerun", partial(self._host, loops.stream, _vectors(2, 8))
        if self._brief:
            return
        yield "merge", partial(self._host, loops.total, _vectors(1, 8))
        yield "status", partial(self._host, loops.random, _gather(64))
        if self._is_cpu:
            yield "checkpoint", self._checkpoints
        else:
            yield "watch", partial(self._host, loops.unbounded, _vectors(1, 8))
            yield "pack", self._packing
            if 2 * self._most >= pipelining.LEAST_BYTES:
                yield "overlap", self._overlap
        yield "region", partial(self._host, loops.region, (*_vectors(2, 64), 2))
        yield "step", partial(self._host, loops.region, (*_vectors(2, 64), 2000))

    def _measure(
        self, function: Callable[..., Any], arguments: Any, way: str = "", afresh: bool = False
    ) -> list[Sample]:
        name = IN_ORDER if way and self._is_cpu else self._device.name
        probe = self._probe(function, "ij" if function is loops.strided else "i")
        return [probe.measure(name, arguments, self._seconds, afresh) for _ in range(self._rounds)]

    def _streams(self, function: Callable[..., None], size: int, way: str = "") -> list[Sample]:
        if (key := (function, size, way)) not in self._samples:
            arguments = _vectors(1 + (function is loops.stream), size // 8)
            self._samples[key] = self._measure(function, arguments, way)
        return self._samples[key]

    def _sizes(self, *sizes: int) -> list[int]:
        return [size for size in sizes if size <= self._most] or [self._most]

    def _kernels(self, samples: Sequence[Sample], way: str, size: float = 1) -> list[Evidence]:
        return [Evidence.of(x, _kernel, x.kernel, size, alone=bool(way)) for x in samples]

    def _compiling(self) -> Iterator[Evidence]:
        """A whole first call, since some drivers finish compiling at the first launch."""
        self._streams(loops.stream, 8)  # which starts the device
        for _ in range(self._rounds):
            code = loops.stream.__code__
            novel = tuple(time.time() if type(x) is float else x for x in code.co_consts)
            probe = Probe(FunctionType(code.replace(co_consts=novel), vars(loops)))
            start = time.perf_counter()
            probe.measure(self._device.name, _vectors(2, 1), 0)
            yield Evidence(lambda x: x.cost("compile"), time.perf_counter() - start)

    def _floor(self, way: str) -> list[Evidence]:
        """The threads of `cpu` are woken only for so much work, which they then do in no time."""
        if self._is_cpu and not way:
            samples = self._streams(loops.stream, 512 * _KIB)
            return [Evidence(lambda x: x.cost("kernel"), x.kernel / 2) for x in samples]
        return [
            Evidence(lambda x: x.cost("kernel" + way), x.kernel)
            for x in self._streams(loops.stream, 8)
        ]

    def _memory(self, way: str) -> Iterator[Evidence]:
        sizes = (
            (128 * _KIB,) * bool(way)
            + (_MIB, 4 * _MIB, 16 * _MIB)
            + (64 * _MIB, 256 * _MIB) * self._is_cpu
        )
        for size in self._sizes(*sizes):
            yield from self._kernels(self._streams(loops.stream, size, way), way, 2 * size)

    def _arithmetic(self, name: str, way: str) -> list[Evidence]:
        function, gpu = getattr(loops, name), self._device.is_gpu
        items = 1 if way else 1 << 19 if gpu else 1 << 13
        data: tuple[Any, ...]
        if name == "vector":
            row = 2 if gpu and not way else 256
            data = np.ones(row), np.ones((items if gpu or way else items // 4, row))
        else:
            data = (np.ones(items),)
        rounds = 4
        while (seconds := self._measure(function, (*data, rounds), way)[0].kernel) < _LONG_ENOUGH:
            rounds = math.ceil(rounds * min(1.5 * _LONG_ENOUGH / seconds, 64))
        return self._kernels(self._measure(function, (*data, rounds), way), way)

    def _accesses(self, name: str, way: str) -> Iterator[Evidence]:
        if name == "atomic":
            keys = np.random.default_rng(0).integers(0, 64, self._sizes(16 * _MIB)[0] // 8)
            yield from self._kernels(
                self._measure(loops.atomic, (keys, np.zeros(64, int)), way), way
            )
            return
        for size in self._sizes(*(128 * _KIB,) * bool(way), _MIB, 4 * _MIB, 16 * _MIB, 64 * _MIB):
            side = math.isqrt(size // 8) // 8 * 8 + 3  # a power of two would be far worse
            if name == "strided":
                samples = self._measure(loops.strided, _vectors(2, side, side), way)
            else:
                samples = self._measure(loops.random, _gather(size), way)
            yield from self._kernels(samples, way, size)

    def _copying(self, function: Callable[..., None], name: str) -> Iterator[Evidence]:
        """On both sides of the size from which copies are staged, and below that for pieces."""
        sizes = [
            8,
            2 * _KIB,
            32 * _KIB,
            256 * _KIB,
            _MIB,
            4 * _MIB - _KIB,
            4 * _MIB,
            10 * _MIB,
            23 * _MIB,
        ]
        for size in self._sizes(*sizes):
            for sample in self._streams(function, size):
                seconds = sample.copying_in if name == "upload" else sample.copying_out
                yield Evidence(lambda x, n=size: n * x.cost(name, n), seconds, size)  # type: ignore[misc]

    def _overlap(self) -> Iterator[Evidence]:
        for size in self._sizes(25 * _MIB, 64 * _MIB, 256 * _MIB):
            for x in self._streams(loops.stream, size):
                yield Evidence.of(x, _total, x.total, 2 * size)

    def _packing(self) -> Iterator[Evidence]:
        a, out = _vectors(2, self._sizes(8 * _MIB)[0] // 8)
        for x in self._measure(loops.stream, (a[::2], out[::2])):
            yield Evidence.of(x, lambda e: e.packing + e.copies, x.copying_in + x.copying_out)

    def _guard(self) -> Iterator[Evidence]:
        for x in self._measure(loops.stream, _vectors(2, 8), afresh=self._is_cpu):
            yield Evidence(lambda rates: rates.cost("guard"), _on_host(x))

    def _host(self, function: Callable[..., Any], arguments: Any) -> list[Evidence]:
        return [
            Evidence.of(x, _besides_data, _on_host(x)) for x in self._measure(function, arguments)
        ]

    def _checkpoints(self) -> Iterator[Evidence]:
        for size in self._sizes(32 * _KIB, 512 * _KIB, 4 * _MIB, 64 * _MIB):
            a, places, out = _gather(size)
            for x in self._measure(loops.random, (a, np.zeros_like(places), out)):
                yield Evidence.of(x, _besides_data, _on_host(x), size)


def _on_host(sample: Sample) -> float:
    return max(sample.total - sample.kernel - sample.copying_in - sample.copying_out, 1e-7)


def _besides_data(estimate: Estimate) -> float:
    return estimate.guard + estimate.launches + estimate.checkpoints


def _vectors(count: int, *shape: int) -> tuple[Any, ...]:
    return tuple(np.ones(shape) for _ in range(count))


def _gather(size: int) -> tuple[Any, ...]:
    a, out = _vectors(2, size // 8)
    return a, np.random.default_rng(0).integers(0, len(a), len(a)), out
