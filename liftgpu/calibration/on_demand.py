"""Calibration that a loop asks for. Most processes never need it, so it is imported late."""

from __future__ import annotations

from liftgpu.runtime.devices.device import Device


def calibrate(device: Device) -> None:
    from liftgpu.calibration.routine import calibrate_briefly

    calibrate_briefly(device)
