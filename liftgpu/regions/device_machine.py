"""A device, as host programs run on it."""

from __future__ import annotations

import itertools
import marshal
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.compiler.programs import CompiledProgram
from liftgpu.dispatch.strategy import Choice
from liftgpu.errors import Declined
from liftgpu.ir.items import Span
from liftgpu.ir.kernel import Array
from liftgpu.ir.program import LibraryCall, Offload, Outline
from liftgpu.ir.types import Scalar
from liftgpu.regions.array_pool import ArrayPool, Layout
from liftgpu.regions.inner_loops import Entry, InnerLoops, is_scalar, plain
from liftgpu.regions.launcher import Keys, Launcher, identity
from liftgpu.regions.library import Library
from liftgpu.regions.lifetimes import held_by
from liftgpu.regions.queue import Queue
from liftgpu.regions.steps import SideExit
from liftgpu.runtime.memory.job import Job
from liftgpu.runtime.memory.sharing import owner_of
from liftgpu.specialise.core.signature import Arguments, Frame

_WORK_PER_SECOND = 1 << 32  # of NumPy's, as it counts towards the next checkpoint
_UNCHECKED = 1 << 14  # iterations of the host's loops between two waits


def job_for(
    program: CompiledProgram,
    outline: Outline,
    scalars: list[Scalar],
    arrays: list[NDArray[Any]],
    frame: Frame,
    is_driven: bool,
) -> Choice | None:
    """Return the job for a launch, or None if the host is to run its loop."""
    lengths = (length for array in arrays for length in array.shape)
    try:
        variant, sizes = program.kernels[outline].sized(
            [*scalars, *lengths], frame.repeats, is_driven
        )
    except Declined:
        if outline.is_optional:
            return None
        raise SideExit from None
    return Choice(Job(sizes, arrays, math=frame.math), variant)


class DeviceMachine:
    program: CompiledProgram  # that is running

    def __init__(self, queue: Queue, launcher: Launcher, inner: InnerLoops, frame: Frame) -> None:
        self.launcher = launcher
        self._inner = inner
        self._iterations = itertools.count(1)
        self.queue = queue
        self._progress = queue.progress
        self._frame = frame
        self.pool = ArrayPool(self._drop)
        self.dropped: set[int] = set()  # the ids of arrays, until someone clears it
        self.parted: set[int] = set()  # the same for those and the ones that have become the user's
        self._dropped_bytes = 0
        self.appended: list[tuple[list[Any], Any]] = []
        self.calls = Library(queue, queue.progress, self._take_result, self.release)

    @property
    def trace(self) -> list[Any] | None:
        return self.launcher.trace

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
            self.queue.adopt(found, None)
        self.queue.undo_log.exempt(found)
        return found

    def release(self, array: NDArray[Any] | None) -> None:
        if array is not None:
            self.pool.give(id(owner_of(array)))

    def _drop(self, array: NDArray[Any]) -> None:
        self.launcher.forget(id(array))
        self.queue.drop(array)
        self.dropped.add(id(array))
        self.parted.add(id(array))
        self._dropped_bytes += array.nbytes

    def close(self) -> None:
        """Let go of all arrays now. It is part of cycles, which only the collector would free."""
        vars(self).clear()

    def launch(self, outline: Outline, scalars: list[Scalar], arrays: list[NDArray[Any]]) -> bool:
        self._make_room()
        alike = outline, *map(identity, arrays)
        key = alike, marshal.dumps(scalars, 2)  # unlike a tuple, that tells 0.0 from -0.0
        if self.launcher.repeat(key) or self.launcher.vary(alike, enumerate(scalars)):
            return True
        choice = job_for(self.program, outline, scalars, arrays, self._frame, self._inner.is_driven)
        if not choice:
            return False
        if choice.job.count > 0:
            keys = Keys(key, alike, arrays)
            self.launcher.submit(outline, choice, keys, self._progress.another({}))
        return True

    def offload(self, loop: Offload, objects: list[Any]) -> list[Scalar]:
        self._make_room()
        entry = Entry.of(loop, objects)
        numbers = [(name, plain(x)) for name, x in entry.variables.items() if is_scalar(x)]
        likeness: list[Any] = [
            type(x) if is_scalar(x) else identity(x) for x in entry.variables.values()
        ]
        alike = loop.site, _key_of(entry.span), *likeness
        key = alike, marshal.dumps([x for _, x in numbers], 2)
        if self.launcher.repeat(key) or self.launcher.vary(alike, numbers) or entry.is_empty:
            return self._inner.results(entry, {})
        return self._inner.results(entry, self._run(entry, Keys(key, alike, objects)))

    def _run(self, entry: Entry, keys: Keys) -> Mapping[str, Any]:
        """Return what the loop assigns. One that runs in order may take several jobs."""
        site, span = self._inner.sites[entry.loop.site], entry.span
        progress = self._progress.another(self._inner.variables(entry, self._frame))
        while True:
            frame, settled = self._frame._replace(locals=progress.variables), progress.settled
            try:
                choice = self._inner.choose(site, frame, span and span[settled:], quiet=False)
            except Declined:
                raise SideExit from None
            if choice.job.count <= 0:
                return progress.assigned
            if self.launcher.submit(site, choice, None if settled else keys, progress):
                return {}
            is_finished = progress.done == choice.job.count
            progress.settle()
            if is_finished:
                return progress.assigned

    def _make_room(self) -> None:
        if self.queue.is_full:
            self._catch_up()

    def _catch_up(self) -> None:
        self.queue.flush(whole=False)
        self._dropped_bytes = 0
        self._progress.safepoints.poll()

    def load(self, element: NDArray[Any]) -> Scalar:
        value: Scalar = self.queue.read(element).item()
        return value

    def library(self, call: LibraryCall, arguments: list[Any]) -> Any:
        self._catch_up()
        before = self.calls.seconds
        result = self.calls.call(call, arguments)
        self.queue.work += round((self.calls.seconds - before) * _WORK_PER_SECOND)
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
        self.queue.undo_log.exempt(owner)
        return found

    def adopt_managed(self, arguments: Arguments) -> None:
        for array, buffer in zip(arguments.arrays, arguments.buffers, strict=True):
            if buffer:
                self.queue.adopt(array, buffer)

    def append(self, target: list[Any], item: Any) -> None:
        self.appended.append((target, item))
        for key in held_by([item]):
            self.pool.part_with(key)
            self.parted.add(key)

    def iterations(self, span: range | None) -> Iterator[int]:
        for k in itertools.count() if span is None else span:
            # It may be endless in an iteration that a waiting kernel's fault rules out.
            if self.queue.is_full or next(self._iterations) % _UNCHECKED == 0:
                self._catch_up()
                self.queue.work = 0
            self._progress.safepoints.poll()
            yield k


def _key_of(span: Span | None) -> Hashable:
    """The same for the same items, as long as their sequences stay alive."""
    return span if isinstance(span, range | None) else (span.numbers, _source_key(span.source))


def _source_key(source: Any) -> Hashable:
    if type(source) is tuple:
        return tuple(map(_source_key, source))
    return source if type(source) in (int, str, range) else identity(source)
