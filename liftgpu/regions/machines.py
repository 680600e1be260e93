"""What host programs run on: a device, or a stand-in for one that notes what it is asked."""

from __future__ import annotations

import itertools
import marshal
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from liftgpu.clock import perf_counter
from liftgpu.codegen.plan import Plan
from liftgpu.compiler.programs import CompiledProgram
from liftgpu.dispatch.strategy import Choice
from liftgpu.errors import Declined
from liftgpu.ir.budget import check_deadline
from liftgpu.ir.kernel import Array
from liftgpu.ir.program import LibraryCall, Outline
from liftgpu.ir.types import Scalar
from liftgpu.regions.array_pool import ArrayPool
from liftgpu.regions.arrays import identity
from liftgpu.regions.body import work_of
from liftgpu.regions.kernels import check_place
from liftgpu.regions.lifetimes import held_by
from liftgpu.regions.program import SideExit
from liftgpu.regions.queue import Queue
from liftgpu.runtime.launch.outputs import Misspeculation
from liftgpu.runtime.launch.runner import Progress
from liftgpu.runtime.memory.job import Job
from liftgpu.runtime.memory.sharing import owner_of
from liftgpu.specialise.core.signature import Frame
from liftgpu.specialise.host.libraries import ERRORS, call_with, leaves, zeros

_WORK_PER_SECOND = 1 << 32  # of NumPy's, as it counts towards the next checkpoint
_MOST_REMEMBERED = 1 << 12  # launches
_TRIED_ITERATIONS = 2  # of a loop, in a dry run

Ran = Callable[[Outline, Choice, int, float], None]


def _choice(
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
        self.numpy_seconds = 0.0

    def allocate(
        self, array: Array, order: tuple[int, ...], lengths: tuple[int, ...]
    ) -> NDArray[Any]:
        try:
            found, is_new = self.pool.take((self.program.program.kinds[array], order, lengths))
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
        for name in ("pool", "appended", "_queue", "_progress", "_frame", "_ran", "_may_prepare"):
            delattr(self, name)

    def launch(self, outline: Outline, scalars: list[Scalar], arrays: list[NDArray[Any]]) -> bool:
        queue = self._queue
        if queue.is_full:
            self._catch_up()
        likeness = outline, *map(identity, arrays)
        key = likeness, marshal.dumps(scalars, 2)  # unlike a tuple, that tells 0.0 from -0.0
        if queue.repeat(key) or queue.vary(likeness, enumerate(scalars)):
            self.work += self._works.get(key) or self._works.get(likeness, 0)
            return True
        if not (choice := _choice(self.program, outline, scalars, arrays, self._frame)):
            return False
        if (job := choice.job).count <= 0:
            return True
        check_place(job, queue.device, is_marked=False)
        if not self._may_prepare(job.plan):
            raise SideExit
        self.work += work_of(job)
        if queue.offer(key, job, arrays, (outline, choice._replace(job=job.without_arrays()))):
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
        current, start = self._current(arguments), perf_counter()
        try:
            result = call_with(call.function, call.keywords, current)
        except ERRORS:
            raise SideExit from None
        if any(np.may_share_memory(x, y) for x in leaves(result) for y in leaves(current)):
            raise SideExit
        seconds = perf_counter() - start
        self.numpy_seconds += seconds
        self._queue.work += round(seconds * _WORK_PER_SECOND)
        return result

    def _current(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(self._current, value))
        return self._queue.buffer_table.read(value) if type(value) is np.ndarray else value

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


class Launch(NamedTuple):
    job: Job  # without its arrays
    times: float  # in one step


class DryMachine:
    """Nothing is computed, so the program may take other branches than it will."""

    def __init__(self, program: CompiledProgram, frame: Frame) -> None:
        self._program = program
        self._frame = frame
        self._times = 1.0  # that the present iteration of the host's loops stands for
        self._written: set[int] = set()
        self.launches: list[Launch] = []
        self.largest: Job | None = None
        self.waits = 0.0
        self.numpy_bytes = 0.0  # in the arguments of its functions
        self.guessing = False

    def allocate(
        self, array: Array, order: tuple[int, ...], lengths: tuple[int, ...]
    ) -> NDArray[Any]:
        try:
            return zeros(lengths, array.type.dtype, order)
        except (MemoryError, ValueError):
            raise SideExit from None

    def release(self, array: NDArray[Any] | None) -> None:
        pass

    def launch(self, outline: Outline, scalars: list[Scalar], arrays: list[NDArray[Any]]) -> bool:
        check_deadline()  # what has been planned so far is kept
        choice = _choice(self._program, outline, scalars, arrays, self._frame)
        if choice and choice.job.count > 0:
            job = choice.job
            self.launches.append(Launch(job.without_arrays(), self._times))
            self.largest = max(self.largest or job, job, key=work_of)
            self._written.update(id(owner_of(x.host)) for x in job.whole if x.is_written)
        return bool(choice)

    def load(self, element: NDArray[Any]) -> Scalar:
        if id(owner_of(element)) in self._written:
            self.guessing, element = True, np.ones((), element.dtype)
            self.waits += self._times
        value: Scalar = element.item()
        return value

    def library(self, call: LibraryCall, arguments: list[Any]) -> Any:
        self.guessing = True
        self.waits += self._times
        self.numpy_bytes += self._times * sum(x.nbytes for x in leaves(arguments))
        return call.stand_in(*arguments)

    def adopt(self, array: Array, result: Any) -> NDArray[Any]:
        found: NDArray[Any] = result
        self._written.add(id(owner_of(found)))
        return found

    def append(self, target: list[Any], item: Any) -> None:
        pass

    def iterations(self, span: range | None) -> Iterable[int]:
        """A few iterations stand for all."""
        outer = self._times
        if span is None:
            yield from range(_TRIED_ITERATIONS)
            self.guessing = True
            raise SideExit
        count = len(span[: 1 << 40])
        self.guessing |= count > _TRIED_ITERATIONS
        self._times *= max(count / _TRIED_ITERATIONS, 1)
        try:
            yield from span[:_TRIED_ITERATIONS]
        finally:
            self._times = outer
