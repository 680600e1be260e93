"""The device interface: hand-written kernels, and what a package needs to add a device."""

from __future__ import annotations

from liftgpu.errors import DeviceError
from liftgpu.managed import device_for
from liftgpu.options import canonical
from liftgpu.runtime.devices import registry
from liftgpu.runtime.devices.device import Accelerator, Device
from liftgpu.runtime.devices.handwritten import Kernel
from liftgpu.runtime.devices.spirv import to_spirv
from liftgpu.runtime.placement.decision import DASK

__all__ = ["Accelerator", "Device", "Kernel", "find", "to_spirv"]


def find(name: str = "auto") -> Device:
    """The device of that name. "auto" is the one that `liftgpu.to_device` would choose."""
    if (named := canonical(name)) == DASK or "+" in named:
        raise DeviceError(f"{named!r} stands for several devices. Name one of them.")
    if (chosen := device_for(name)) == "python":
        raise DeviceError("The device 'python' is CPython itself, which runs no kernels.")
    return registry.find(chosen)
