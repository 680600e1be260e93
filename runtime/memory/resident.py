"""Getting arrays ready that have buffers, and so stay on their devices after a run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from liftgpu.runtime.devices.device import Device
from liftgpu.runtime.memory.job import ArraySlice
from liftgpu.runtime.memory.traffic import Traffic
from liftgpu.runtime.memory.undo_log import UndoLog


def stage(
    work: Sequence[tuple[Device, ArraySlice]],
    traffic: Traffic,
    undo_log: UndoLog | None,
    undoable: bool = True,
) -> None:
    """Send each device what it lacks of its parts, whose results count as there from now on.

    All is sent before anything is marked as written, since the parts may overlap.
    """
    writes = []
    for device, part in work:
        buffer = part.buffer
        assert buffer
        missing = part.missing(device)
        if undo_log is not None and (part.is_written or buffer in undo_log):
            for span in (*missing, buffer.span(part.host[part.written])):
                undo_log.save(buffer, device, span, copy=undoable)
        buffer.supply(device, buffer.span(part.host[part.touched]), missing, traffic)
        if part.is_written:
            writes.append((buffer, device, buffer.span(part.host[part.written])))
    for buffer, device, span in writes:
        buffer.mark_written(device, span)


def arguments(device: Device, part: ArraySlice) -> list[Any]:
    """Return a kernel's arguments for a part that has been staged."""
    assert part.buffer
    replica, size = part.buffer.replicas[device], part.host.itemsize
    offset = part.host.ctypes.data - part.buffer.start - replica.window.start
    strides = [stride // size for stride in part.host.strides]
    pointer, start, *rest = part.arguments(device.pointer(replica.lease.buffer), 0, strides)
    return [pointer, start + offset // size, *rest]
