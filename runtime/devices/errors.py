"""The ways in which a device can be missing, or fail to build a kernel."""

from __future__ import annotations

from liftgpu.errors import DeviceError
from liftgpu.runtime.devices.convention import GROUP_SIZE as GROUP_SIZE


class Missing(DeviceError):
    """There is no such device here."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}"


class BuildError(DeviceError):
    """The compiler failed."""


class InvalidKernel(BuildError):
    """A compiler that works refused a kernel, which is most likely a bug in liftgpu."""
