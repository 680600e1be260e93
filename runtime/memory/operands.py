"""Managed arrays as the arguments of a hand-written kernel."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence, Sized
from typing import Any, NamedTuple

from numpy.typing import NDArray

from liftgpu.errors import DeviceError
from liftgpu.runtime.devices.device import Accelerator, Device
from liftgpu.runtime.memory.mirror import NOTHING, Mirror, Traffic, hull
from liftgpu.runtime.support.locks import holding


class Operand(NamedTuple):
    """What a managed array's method `_operand` gives. It is a `handwritten.ArrayArgument`."""

    view: NDArray[Any]
    mirror: Mirror
    loans: Sized  # NumPy's views of it. While there are any, the host must stay current

    def words(self, device: Device) -> list[Any]:
        if isinstance(device, Accelerator):
            return [self.mirror.buffer, self.mirror.span(self.view).start]
        return [self.view.ctypes.data, 0]

    @staticmethod
    @contextlib.contextmanager
    def staged(device: Device, arrays: Sequence[tuple[Operand, bool]]) -> Iterator[None]:
        locks = [operand.mirror.lock for operand, _ in arrays]
        with holding(locks), device.active(), _on_device(device, arrays):
            yield


@contextlib.contextmanager
def _on_device(device: Device, arrays: Sequence[tuple[Operand, bool]]) -> Iterator[None]:
    """Bring each array to where the kernel works, and note which are written there."""
    traffic = Traffic()
    for (_, mirror, _), _ in arrays:
        if mirror.fixed and mirror.device and mirror.device is not device:
            raise DeviceError(
                f"Another library shares an array, which stays on `{mirror.device.name}`."
            )
    if not isinstance(device, Accelerator):
        for (_, mirror, _), written in arrays:
            mirror.fetch(traffic)
            mirror.valid = NOTHING if written else mirror.valid
        yield
        return
    if any(operand.mirror.fixed for operand, _ in arrays):
        device.wait_for_others()
    before = {}
    try:
        for (view, mirror, _), _ in arrays:
            mirror.move(device, traffic)
            mirror.cover(mirror.span(view), traffic)
            before[mirror] = mirror.dirty
        for (view, mirror, _), written in arrays:
            mirror.dirty = hull(mirror.dirty, mirror.span(view) if written else NOTHING)
        yield
    except DeviceError:
        for mirror, dirty in before.items():  # of what the host has too, its copy is the sound one
            mirror.valid = mirror.dirty = dirty
        raise
    finally:
        for (_, mirror, loans), _ in arrays:
            if loans:
                mirror.fetch(traffic)
                mirror.valid = NOTHING
