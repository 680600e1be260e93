"""A device, as host programs run on it."""

from __future__ import annotations

import itertools
import marshal
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.codegen.plan import Plan
from liftgpu.compiler.programs import CompiledProgram
from liftgpu.dispatch.strategy import Choice
from liftgpu.errors import Declined
from liftgpu.ir.kernel import Array
from liftgpu.ir.program import LibraryCall, Outline
from liftgpu.ir.types import Scalar
from liftgpu.regions.arrays import identity
from liftgpu.regions.body import work_of
from liftgpu.regions.host.array_pool import ArrayPool, Layout
from liftgpu.regions.host.library import Library
from liftgpu.regions.kernels import check_place
from liftgpu.regions.lifetimes import held_by
from liftgpu.regions.program import SideExit
from liftgpu.regions.queue import Queue
from liftgpu.runtime.launch.outputs import Misspeculation
from liftgpu.runtime.launch.runner import Progress
from liftgpu.runtime.memory.job import Job
from liftgpu.runtime.memory.sharing import owner_of
from liftgpu.specialise.core.signature import Frame

_WORK_PER_SECOND = 1 << 32  # of NumPy's, as it counts towards the next checkpoint
_BYTES_PER_LAUNCH = 4 << 20  # that are copied in the time it takes to make one afresh
_MOST_REMEMBERED = 1 << 12  # launches

Ran = Callable[[Outline, Choice, int, float], None]


def job_for(
    program: CompiledProgram,
    outline: Outline,
    scalars: list[Scalar],
    arrays: list[NDArray[Any]],
    frame: Frame,
) -> Choice | None:
    """Return the job for a launch, or None if the host is to run its loop."""
    lengths = (length for array in arrays for length in array.shape)
    try:
        variant, sizes = program.kernels[outline].sized([*scalars, *lengths])
    except Declined:
        if outline.is_optional:
            return None
        raise SideExit from None
    return Choice(Job(sizes, arrays, math=frame.math), variant)


class DeviceMachine:
    """`ran` is told of each kernel that the host had to wait for."""

    program: CompiledProgram  # that is running

    def __init__(
        self,
        queue: Queue,
        progress: Progress,
        frame: Frame,
        ran: Ran,
        may_prepare: Callable[[Plan], bool],
    ) -> None:
        self._may_prepare = may_prepare
        self._works: dict[object, int] = {}  # of the launches that may be repeated
        self._labels: dict[Outline, tuple[Outline, Choice]] = {}  # for the queue's tally
        self._moves = 0  # launches that were made afresh for another place in their arrays
        self.work = 0  # of all launches so far
        self._queue = queue
        self._progress = progress
        self._frame = frame
        self._ran = ran
        self._keys = defaultdict[int, set[object]](set)  # of the launches with each array
        self.pool = ArrayPool(self._drop)
        self.dropped: set[int] = set()  # the ids of arrays, until someone clears it
        self._dropped_bytes = 0
        self.appended: list[tuple[list[Any], Any]] = []
        self.calls = Library(queue, progress, self._take_result, self.release)

    def allocate(
        self, array: Array, order: tuple[int, ...], lengths: tuple[int, ...]
    ) -> NDArray[Any]:
        return self._take((self.program.program.kinds[array], order, lengths))

    def _take_result(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> NDArray[Any]:
        return self._take((dtype.type, tuple(range(len(shape))), shape))

    def _take(self, layout: Layout) -> NDArray[Any]:
        try:
            found, is_new = self.pool.take(layout)
        except (MemoryError, ValueError):
            raise SideExit from None
        if is_new and self._dropped_bytes > self.pool.peak / 2:  # which waiting kernels still hold
            self._catch_up()
        if is_new:
            self._queue.adopt(found, None)
        self._queue.undo_log.exempt(found)
        return found

    def release(self, array: NDArray[Any] | None) -> None:
        if array is not None:
            self.pool.give(id(owner_of(array)))

    def _drop(self, array: NDArray[Any]) -> None:
        self._queue.forget(keys := self._keys.pop(id(array), set()))
        self._queue.drop(array)
        for key in keys:
            self._works.pop(key, None)
        self.dropped.add(id(array))
        self._dropped_bytes += array.nbytes

    def close(self) -> None:
        """Let go of all arrays now. It is part of cycles, which only the collector would free."""
        vars(self).clear()

    def launch(self, outline: Outline, scalars: list[Scalar], arrays: list[NDArray[Any]]) -> bool:
        queue = self._queue
        if queue.is_full:
            self._catch_up()
        likeness = outline, *map(identity, arrays)
        key = likeness, marshal.dumps(scalars, 2)  # unlike a tuple, that tells 0.0 from -0.0
        if queue.repeat(key) or queue.vary(likeness, enumerate(scalars)):
            self.work += self._works.get(key) or self._works.get(likeness, 0)
            return True
        if not (choice := job_for(self.program, outline, scalars, arrays, self._frame)):
            return False
        if (job := choice.job).count <= 0:
            return True
        check_place(job, queue.device, is_marked=False)
        if not self._may_prepare(job.plan):
            raise SideExit
        self.work += work_of(job)
        if outline not in self._labels:
            self._labels[outline] = outline, choice._replace(job=job.without_arrays())
        has_moved = self._works.get(likeness) == work_of(job)  # and is otherwise as before
        self._moves += has_moved
        lasting = job.widened(self._moves * _BYTES_PER_LAUNCH) if has_moved else job
        if queue.offer(key, lasting, arrays, self._labels[outline]):
            queue.alias(key, likeness)
            self._remember(arrays, (key, likeness), work_of(job))
            return True
        progress = self._progress.another({})
        try:
            queue.run_now(job, progress)
        except Misspeculation:
            raise SideExit from None
        finally:
            self._ran(outline, choice, progress.launches, progress.kernel_seconds)
        return True

    def _remember(self, arrays: list[NDArray[Any]], keys: Sequence[object], work: int) -> None:
        if len(self._works) >= _MOST_REMEMBERED:
            self._queue.forget(self._works)
            self._works.clear()
            self._keys.clear()
        self._works.update(dict.fromkeys(keys, work))
        for owner in map(id, map(owner_of, arrays)):
            if self.pool.has(owner):
                self._keys[owner].update(keys)

    def _catch_up(self) -> None:
        self._queue.flush(whole=False)
        self._dropped_bytes = 0
        self._progress.safepoints.poll()

    def load(self, element: NDArray[Any]) -> Scalar:
        value: Scalar = self._queue.read(element).item()
        return value

    def library(self, call: LibraryCall, arguments: list[Any]) -> Any:
        self._catch_up()
        before = self.calls.seconds
        result = self.calls.call(call, arguments)
        self._queue.work += round((self.calls.seconds - before) * _WORK_PER_SECOND)
        return result

    def adopt(self, array: Array, result: Any) -> NDArray[Any]:
        order = array.order
        fits = type(result) is np.ndarray and result.ndim == len(order)
        if not (fits and result.dtype == self.program.program.kinds[array]):
            raise SideExit
        if not result.transpose(order).flags.c_contiguous and (array.dense or len(order) > 1):
            raise SideExit
        found: NDArray[Any] = result
        self.pool.add(owner := owner_of(found))
        self._queue.undo_log.exempt(owner)
        return found

    def append(self, target: list[Any], item: Any) -> None:
        self.appended.append((target, item))
        for key in held_by([item]):
            self.pool.part_with(key)

    def iterations(self, span: range | None) -> Iterator[int]:
        for k in itertools.count() if span is None else span:
            self._progress.safepoints.poll()
            yield k
