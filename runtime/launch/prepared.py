"""A short job, worked out once so that it can run again at little more than the cost of a launch.

It does what `execute` would, to the bit, or else nothing: a run that faults or fails is undone,
and the caller repeats it through `execute`. It has no safepoint, which is why it must be short.
"""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from numpy.typing import NDArray

from liftgpu.errors import DeviceError
from liftgpu.ir.types import Scalar
from liftgpu.runtime.devices.device import Device
from liftgpu.runtime.launch.geometry import geometries
from liftgpu.runtime.launch.launch_list import CELL, LaunchList, Status, layout_of
from liftgpu.runtime.launch.outputs import Misspeculation
from liftgpu.runtime.memory.buffer import Buffer
from liftgpu.runtime.memory.job import ArraySlice, Job, JobSizes, Usage, words_of
from liftgpu.runtime.memory.traffic import Traffic
from liftgpu.runtime.support.addresses import IS_AT_HAND

LONGEST = 0.03  # seconds of kernels
_MOST_SAVED, _MOST_COPIED = 1 << 20, 2 << 20  # bytes: on `cpu`, and to and from an accelerator
_OWN_BYTES = 4096  # of the Python objects
# Loops that may not end get so many steps, for each thread of a CPU and for each item on a GPU.
_STEPS, _GPU_STEPS = 1 << 25, 1 << 21
_MOST_POLLING = 1 << 15  # items

# The variables that a run changed, the seconds in its kernels, and what it copied.
Result = tuple[dict[str, Any], float, Traffic | None]


def fits(sizes: JobSizes, count: int, usage: Sequence[Usage], in_place: bool) -> bool:
    """Whether a job of these sizes can be prepared, for `cpu` or else for an accelerator."""
    plan = sizes.plan
    if plan.endless or plan.defers or plan.refers or not IS_AT_HAND:
        return False
    if plan.polls and count * (sizes.width if plan.parallel else 1) > _MOST_POLLING:
        return False
    if in_place:
        return not plan.can_fault or sum(x.returned for x in usage) <= _MOST_SAVED
    return sum(x.touched for x in usage if not x.home) <= _MOST_COPIED


class Box(NamedTuple):
    """Picks rows of an array as an `ArraySlice` has them, for any array of the same shape."""

    order: tuple[int, ...]  # of the axes from slowest to fastest, or nothing if that is C's
    index: Any

    @staticmethod
    def of(part: ArraySlice, rows: slice) -> Box:
        order = part.array.order
        across = (
            slice(at, at + n) for at, n in zip(part.origin, part.host.shape[1:], strict=False)
        )
        return Box(
            () if order == tuple(sorted(order)) else order, (rows, *across) if order else None
        )

    def __call__(self, array: NDArray[Any]) -> NDArray[Any]:
        view: NDArray[Any] = (array.transpose(self.order) if self.order else array)[self.index]
        return view


class PreparedLaunch(abc.ABC):
    """A job for any scalars that give its sizes, and any arrays that share no memory.

    Unless it `is_atomic`, the caller has to hold signals back while it runs.
    """

    is_atomic: bool  # no signal handler can see or leave a run half done
    depends_on_rows: bool  # so the scalars also have to give the job's rows

    def __init__(self, job: Job, device: Device) -> None:
        plan, steps = job.plan, None
        if plan.polls and device.is_gpu:
            steps = _GPU_STEPS * job.count * job.sizes.width
        elif plan.polls:
            steps = _STEPS * (device.threads if plan.parallel else 1)
        self._device = device
        self._programs = job.programs(device)
        self._stages = list(geometries(job, device, 0, job.count, steps))
        self._layout = layout_of(job)
        self._can_fault = plan.can_fault
        self._has_outputs = any(stage.needs.outputs for stage in self._stages)
        self._has_buffers = any(job.buffers)
        used = plan.interface.scalars
        # With a single index, `itemgetter` would give the item and not a tuple.
        self._used = itemgetter(*used) if len(used) > 1 else lambda x: [x[k] for k in used]
        self._widens = len(job.sizes.words) > len(used) or any(
            type.high > 1 << 63 for type in plan.types
        )
        self.math = {name: job.math[name] for name in plan.vector_math if name in job.math}
        self.launches = sum(len(stage.phases) for stage in self._stages)
        self.bytes = _OWN_BYTES + CELL.itemsize * self._stages[-1].cells.stop  # that it keeps
        self.bytes += sum(stage.zeroed_bytes + stage.slab_bytes for stage in self._stages)

    def run(
        self,
        scalars: Sequence[Scalar],
        arrays: Sequence[NDArray[Any]],
        buffers: Sequence[Buffer | None],
        before: Mapping[str, Any],
    ) -> Result | None:
        """Return None if it has not run. `before` has the variables that the loop carries."""
        words: list[Any] = [*self._used(scalars)]
        if self._widens:
            words = [word for scalar in words for word in words_of(scalar)]
        locks = []
        try:
            for buffer in buffers if self._has_buffers else ():
                if buffer:
                    if not buffer.lock.try_acquire():
                        return None
                    locks.append(buffer.lock)
            return self._run(words, arrays, buffers, before)
        except (Misspeculation, DeviceError):
            return None
        finally:
            for lock in locks:
                lock.release()

    @abc.abstractmethod
    def _run(
        self,
        words: list[Any],
        arrays: Sequence[NDArray[Any]],
        buffers: Sequence[Buffer | None],
        before: Mapping[str, Any],
    ) -> Result | None:
        """Add the arrays' arguments to the scalars' `words`, and run."""

    def _launch_list(self) -> LaunchList:
        """Make one for a single run at a time. The device must be active."""
        status = Status(self._device, self._stages[-1].cells.stop, self._can_fault)
        try:
            return LaunchList(self._device, self._programs, self._stages, self._layout, status)
        except BaseException:
            status.close()
            raise
