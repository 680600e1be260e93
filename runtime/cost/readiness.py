"""What has to be paid once before a device can run a plan."""

from __future__ import annotations

from liftgpu.codegen.plan import Plan
from liftgpu.runtime.cost.pricing import Priced, Target
from liftgpu.runtime.cost.profile import GUESSED, PYTHON, Profile
from liftgpu.runtime.devices.cpu import Cpu
from liftgpu.runtime.devices.device import Device

_START_SECONDS = 0.5  # of a driver: half to find its devices, and half to set one up
_CALIBRATION = 0.15, 4  # a brief one takes these seconds, and compiles this many kernels


def calibration(rates: Profile) -> float:
    seconds, kernels = _CALIBRATION
    return seconds + kernels * rates.cost("compile")


def _has_kernel(device: Device, plan: Plan) -> bool:
    return device.has_program(plan.source(device.dialect), plan.floats)


def is_new(device: Device, plan: Plan) -> bool:
    """Accelerators differ too much for a kernel to be compiled for one on a guess."""
    return not isinstance(device, Cpu) and not _has_kernel(device, plan)


def setup(plan: Plan, device: Target | None, rates: Profile) -> float:
    """The seconds that it would take, once, to make a way ready for this plan."""
    if isinstance(device, Priced):
        return device.setup(plan)
    if rates.backend == PYTHON:
        return 0.0
    starting = _START_SECONDS
    if device:
        starting = 0.0 if device.is_started else _START_SECONDS / 2
        if _has_kernel(device, plan):
            return starting
    calibrating = rates.basis == GUESSED and (not device or rates.backend != "cpu")
    return starting + calibrating * calibration(rates) + rates.cost("compile")
