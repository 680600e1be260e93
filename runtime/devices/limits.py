"""Whether a device can have the groups that the user has asked for."""

from __future__ import annotations

from collections.abc import Iterable

from liftgpu.codegen.effects import bookkeeping_bytes
from liftgpu.codegen.schedule import Stage
from liftgpu.errors import DeviceError
from liftgpu.runtime.devices.device import Accelerator


class BeyondLimit(DeviceError):
    pass


def check_limits(stages: Iterable[Stage], device: Accelerator) -> None:
    for stage in stages:
        if stage.threads > device.most_items:
            raise BeyondLimit(
                f"It asks for {stage.threads} items in a group, and the limit of "
                f"`{device.name}` is {device.most_items}."
            )
        if (
            stage.cooperative
            and stage.shared_bytes + (own := bookkeeping_bytes(stage.cooperative))
            > device.shared_bytes
        ):
            more = f" and liftgpu needs {own} more," if own else ""
            raise BeyondLimit(
                f"Its arrays take {stage.shared_bytes} bytes of a group's shared memory,{more} "
                f"and the limit of `{device.name}` is {device.shared_bytes}."
            )
