"""Whether a device can have the groups that the user has asked for."""

from __future__ import annotations

from collections.abc import Iterable

from liftgpu.analysis.workgroups.threads import COLLECTIVES, WARP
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
        own = _own_bytes(stage.cooperative, device) if stage.cooperative else 0
        if stage.shared_bytes + own > device.shared_bytes:
            more = f" and liftgpu needs {own} more," if own else ""
            raise BeyondLimit(
                f"Its arrays take {stage.shared_bytes} bytes of a group's shared memory,{more} "
                f"and the limit of `{device.name}` is {device.shared_bytes}."
            )


def _own_bytes(stage: Stage, device: Accelerator) -> int:
    """Collectives take a word for each warp where there are shuffles, and else for each thread."""
    slots = WARP if device.dialect.name == "cuda" else stage.threads
    return bookkeeping_bytes(stage) + 8 * slots * bool(stage.kernel.find(*COLLECTIVES))
