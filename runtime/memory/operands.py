"""Managed arrays as the arguments of a hand-written kernel."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from liftgpu.errors import DeviceError
from liftgpu.runtime.devices.device import Accelerator, Device
from liftgpu.runtime.memory.buffer import Buffer
from liftgpu.runtime.memory.traffic import Traffic
from liftgpu.runtime.memory.undo_log import UndoLog
from liftgpu.runtime.support.locks import holding


class Operand(NamedTuple):
    """What a managed array's method `_operand` gives. It is a `handwritten.ArrayArgument`."""

    view: NDArray[Any]
    buffer: Buffer

    def words(self, device: Device) -> list[Any]:
        if isinstance(device, Accelerator):
            return [self.buffer.replicas[device].lease.buffer, self.buffer.span(self.view).start]
        return [self.view.ctypes.data, 0]

    @staticmethod
    @contextlib.contextmanager
    def staged(device: Device, arrays: Sequence[tuple[Operand, bool]]) -> Iterator[None]:
        locks = [operand.buffer.lock for operand, _ in arrays]
        with holding(locks), device.active(), _on_device(device, arrays):
            yield


@contextlib.contextmanager
def _on_device(device: Device, arrays: Sequence[tuple[Operand, bool]]) -> Iterator[None]:
    """Bring each array to where the kernel works, and note which are written there."""
    traffic, undo_log = Traffic(), UndoLog()
    for (_, buffer), _ in arrays:
        if buffer.fixed and buffer.device and buffer.device is not device:
            raise DeviceError(
                f"Another library shares an array, which stays on `{buffer.device.name}`."
            )
    if not isinstance(device, Accelerator):
        for (_, buffer), is_written in arrays:
            buffer.fetch(traffic, invalidate=is_written)
        yield
        return
    try:
        for (view, buffer), is_written in arrays:
            buffer.wait_for_others()
            buffer.move(device, traffic)
            buffer.supply(device, span := buffer.span(view), buffer.lacks(device, span), traffic)
            if is_written:
                undo_log.save(buffer, device, span, copy=False)
                buffer.mark_written(device, span)
        yield
    except DeviceError:
        undo_log.rollback()
        raise
    finally:
        for (_, buffer), _ in arrays:
            if buffer.loans:
                buffer.fetch(traffic, invalidate=True)
