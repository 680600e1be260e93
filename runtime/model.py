"""The overhead model: how long a job would take on each device, and where it should run.

A device may first have to be started, measured and given a compiled kernel. Those costs are paid
once, so they are set against all that the loop has lost so far by running elsewhere. A loop too
short to repay them stays where it is until its calls add up, which at worst doubles its cost.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container
from typing import NamedTuple

from liftgpu.errors import DeviceError
from liftgpu.runtime import profile, registry
from liftgpu.runtime.calibrate import calibrate, python_rate
from liftgpu.runtime.device import Device
from liftgpu.runtime.job import Job
from liftgpu.runtime.plan import Plan

PYTHON = "python"

_START_SECONDS = {"cpu": 0.0, "opencl": 0.6, "cuda": 0.6}
_CALIBRATION_SECONDS = 0.1  # besides compiling
_MEASURABLE = 2e-3  # seconds; a shorter time says more of overheads than of the work
# The most by which a device's model is corrected. One bad run must not rule it out for good.
_TRUST = 4.0


class Estimate(NamedTuple):
    overhead: float  # launches, copies and checkpoints
    kernel: float  # the larger of compute and memory time

    @property
    def warm(self) -> float:
        return self.overhead + self.kernel


class Decision(NamedTuple):
    name: str
    device: Device | None  # None for CPython
    estimates: dict[str, Estimate]
    reason: str


class Forecaster:
    """Predicts for one loop, and learns from what its calls measure."""

    def __init__(self) -> None:
        self._lost: defaultdict[str, float] = defaultdict(float)
        self._ratios: dict[str, float] = {}  # of measured to modelled time, by device
        self._trips = 1.0  # the same for all devices alike, where the work depends on the data

    def estimates(self, job: Job, without: Container[str]) -> dict[str, Estimate]:
        found = {
            PYTHON: Estimate(
                _fetching(job, None),
                job.repeats * job.count * job.extent.python_work / python_rate(),
            )
        }
        for name, device in registry.candidates().items():
            if name not in without and (name == "cpu" or not job.plan.needs_host):
                found[name] = _estimate(job, name, device)
        trips = 1.0 if job.plan.predictable else self._trips
        return {
            name: Estimate(e.overhead, e.kernel * trips * self._ratios.get(name, 1.0))
            for name, e in found.items()
        }

    def learn(self, name: str, plan: Plan, predicted: float, measured: float) -> None:
        """From the kernel's time alone, or from CPython's."""
        if max(measured, predicted) <= _MEASURABLE or min(measured, predicted) <= 0:
            return
        if plan.predictable:
            ratio = self._ratios.get(name, 1.0) * measured / predicted
            self._ratios[name] = min(max(ratio, 1 / _TRUST), _TRUST)
        else:
            self._trips *= measured / predicted

    def choose(self, job: Job, without: Container[str]) -> Decision:
        while True:
            estimates, devices = self.estimates(job, without), registry.candidates()
            warm = {name: estimate.warm for name, estimate in estimates.items()}
            # In order of speed, as far as the first that is ready.
            setups = {}
            for ready in sorted(warm, key=warm.__getitem__):
                setups[ready] = 0.0 if ready == PYTHON else _setup(job, ready, devices.get(ready))
                if not setups[ready]:
                    break
            costs = {n: warm[n] + max(cost - self._lost[n], 0.0) for n, cost in setups.items()}
            best = min(costs, key=costs.__getitem__)
            device = devices.get(best)
            if best == PYTHON or (device and profile.measured(device)):
                break
            self._prepare(best, device)
        for name in setups:
            self._lost[name] += max(warm[best] - warm[name], 0.0)
        self._lost[best] = 0.0
        return Decision(best, device, estimates, _explain(best, estimates))

    def _prepare(self, name: str, device: Device | None) -> None:
        """Take a device one step nearer to being ready, which sharpens its estimate."""
        if device is None:
            registry.discover(name)
            return
        try:
            profile.keep(device, calibrate(device))
        except DeviceError as error:
            raise Unusable(name, error) from None


class Unusable(Exception):
    """A device failed while it was being measured."""

    def __init__(self, name: str, error: DeviceError) -> None:
        super().__init__(name, error)
        self.name = name
        self.error = error


def _setup(job: Job, name: str, device: Device | None) -> float:
    """The seconds that it would take, once, to make the device ready for this job."""
    plan, backend = job.plan, name.partition(":")[0]
    known = profile.measured(device) if device else None
    compiling = (known or profile.guess(backend, device)).compile_seconds
    if device is None:
        return _START_SECONDS[backend] + _CALIBRATION_SECONDS + 2 * compiling
    cached = device.has_program(plan.source(device.dialect), plan.floats)
    return (0.0 if cached else compiling) + (0.0 if known else _CALIBRATION_SECONDS + compiling)


def _estimate(job: Job, name: str, device: Device | None) -> Estimate:
    plan, backend = job.plan, name.partition(":")[0]
    rates = (device and profile.measured(device)) or profile.guess(backend, device)
    sent, returned, copies = job.traffic
    moved = sent + returned
    compute = 0.0
    for stage, size in zip(plan.stages, job.extent.stages, strict=True):
        item = size.work / size.width if stage.loops else size.work * job.count
        compute += max(job.count * size.work / rates.work_rate, item / rates.serial_rate)
    overhead = rates.launch_seconds + copies * rates.copy_seconds
    for part in job.whole:
        if part.mirror and device and part.mirror.device is device:
            sent += (
                sum(map(len, part.mirror.lacks(part)))
                - part.size(part.touched) // part.step * part.copy_in
            )
            returned -= part.size(part.written) // part.step
    overhead += sent / rates.upload_rate + returned / rates.download_rate + _fetching(job, device)
    if backend == "cpu" and plan.can_fault:
        overhead += 2 * returned / rates.memory_rate
    overhead += job.repeats * job.host_seconds
    return Estimate(overhead, job.repeats * max(compute, moved / rates.memory_rate))


def _fetching(job: Job, device: Device | None) -> float:
    """The seconds to bring back what managed arrays have on other devices."""
    seconds = 0.0
    for mirror in {part.mirror for part in job.whole}:
        if mirror and (other := mirror.device) and other is not device:
            rates = profile.measured(other) or profile.guess(other.name.partition(":")[0], other)
            seconds += len(mirror.dirty) / rates.download_rate
    return seconds


def _explain(best: str, estimates: dict[str, Estimate]) -> str:
    fastest = min(estimates, key=lambda name: estimates[name].warm)
    if len(estimates) == 1:
        return "No other device is available. `liftgpu devices` says what to install."
    if fastest == best:
        return f"The overhead model predicts that {best} is fastest."
    return f"Its calls so far have been too short to repay preparing {fastest}."
