"""A stand-in for a device, which notes what a host program asks of it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from liftgpu.compiler.programs import CompiledProgram
from liftgpu.dispatch.sites import Site
from liftgpu.dispatch.strategy import Choice
from liftgpu.ir.budget import check_deadline
from liftgpu.ir.kernel import Array
from liftgpu.ir.program import LibraryCall, Offload, Outline
from liftgpu.ir.types import Scalar
from liftgpu.regions.device_machine import job_for
from liftgpu.regions.inner_loops import Entry, InnerLoops
from liftgpu.regions.native.launches import suits_a_tape
from liftgpu.regions.native.recorder import is_in_a_word
from liftgpu.regions.requests import Request, request
from liftgpu.regions.runs import Source, work_of
from liftgpu.regions.steps import SideExit
from liftgpu.runtime.cost.calls import Calls
from liftgpu.runtime.memory.job import Job
from liftgpu.runtime.memory.sharing import owner_of
from liftgpu.runtime.support.stopwatch import setup_seconds
from liftgpu.specialise.core.signature import Frame
from liftgpu.specialise.host.libraries import leaves, zeros

_TRIED_ITERATIONS = 2  # of a loop


class Launch(NamedTuple):
    source: Source
    job: Job  # without its arrays
    times: float  # in one step


class DryMachine:
    """Nothing is computed, so the program may take other branches than it will."""

    def __init__(self, program: CompiledProgram, inner: InnerLoops, frame: Frame) -> None:
        self._inner = inner
        self._program = program
        self._frame = frame
        self._times = 1.0  # that the present iteration of the host's loops stands for
        self._written: set[int] = set()
        self.launches: list[Launch] = []
        self.largest: Choice | None = None
        self.largest_loop: tuple[Site, Job] | None = None  # of the inner ones that are candidates
        self.waits = 0.0
        self.calls: dict[str, Calls] = {}  # by routine
        self.product: Request | None = None  # the largest
        # The bytes that a device with its own memory would copy, by the id of their owner.
        self.sent: dict[int, int] = {}
        self.returned: dict[int, int] = {}
        self._made = WeakValueDictionary[int, NDArray[Any]]()
        self.guessing = False
        self.suits_a_tape = True  # all that it has been asked for

    def allocate(
        self, array: Array, order: tuple[int, ...], lengths: tuple[int, ...]
    ) -> NDArray[Any]:
        try:
            return self._note_made(array, zeros(lengths, array.type.dtype, order))
        except (MemoryError, ValueError):
            raise SideExit from None

    def _note_made(self, array: Array, made: NDArray[Any]) -> NDArray[Any]:
        owner = owner_of(made)
        self._made[id(owner)] = owner
        if array in self._program.program.escaping:
            self.returned[id(array)] = made.nbytes
        return made

    def _note_copies(self, view: NDArray[Any], sent: int, returned: int) -> None:
        if (key := id(owner_of(view))) not in self._made:
            self.sent[key] = max(self.sent.get(key, 0), sent)
            self.returned[key] = max(self.returned.get(key, 0), returned)

    def release(self, array: NDArray[Any] | None) -> None:
        pass

    def launch(self, outline: Outline, scalars: list[Scalar], arrays: list[NDArray[Any]]) -> bool:
        setup = setup_seconds()
        choice = job_for(
            self._program, outline, scalars, arrays, self._frame, self._inner.is_driven
        )
        if setup_seconds() > setup:  # it had to be planned
            check_deadline(is_resumable=True)
        if choice:
            self._note_launch(outline, choice)
        return bool(choice)

    def offload(self, loop: Offload, objects: list[Any]) -> list[Scalar]:
        entry, site = Entry.of(loop, objects), self._inner.sites[loop.site]
        if not entry.is_empty and (choice := self._inner.try_out(entry, self._frame)):
            self._note_launch(site, choice)
            if site.is_candidate and choice.job.count > 0:
                new = site, choice.job
                self.largest_loop = max(self.largest_loop or new, new, key=lambda x: work_of(x[1]))
            if choice.job.plan.needs[0].outputs or entry.span is None:
                self.guessing = True
                self.waits += self._times
        return self._inner.results(entry, {})

    def _note_launch(self, source: Source, choice: Choice) -> None:
        if (job := choice.job).count <= 0:
            return
        self.suits_a_tape &= suits_a_tape(job)
        self.launches.append(Launch(source, job.without_arrays(), self._times))
        self.largest = max(self.largest or choice, choice, key=lambda x: work_of(x.job))
        for part, usage in zip(job.whole, job.usage, strict=True):
            self._note_copies(part.host, usage.sent, usage.returned)
        self._written.update(id(owner_of(x.host)) for x in job.whole if x.is_written)

    def load(self, element: NDArray[Any]) -> Scalar:
        if id(owner_of(element)) in self._written:
            self.guessing, element = True, np.ones((), element.dtype)
            self.waits += self._times
        value: Scalar = element.item()
        return value

    def library(self, call: LibraryCall, arguments: list[Any]) -> Any:
        self.guessing = True
        self.waits += self._times
        result = self._stand_in(call, arguments)
        self.suits_a_tape &= is_in_a_word(result)
        return result

    def _stand_in(self, call: LibraryCall, arguments: list[Any]) -> Any:
        if not (asked := request(call, arguments)):
            result = call.stand_in(*arguments)
            self._note_calls(Calls("", 1, 0, sum(x.nbytes for x in leaves([arguments, result]))))
            return result
        self._note_calls(asked.calls)
        for operand in asked.operands:
            self._note_copies(operand, operand.nbytes, 0)
        if asked.routine == "product":
            self.product = max(self.product or asked, asked, key=lambda x: x.steps)
        return np.zeros(asked.shape, asked.dtype) if asked.shape else asked.dtype.type(1)

    def _note_calls(self, calls: Calls) -> None:
        routine, *amounts = calls
        _, *earlier = self.calls.get(routine, Calls(routine, 0, 0, 0))
        totals = (x + round(y * self._times) for x, y in zip(earlier, amounts, strict=True))
        self.calls[routine] = Calls(routine, *totals)

    def adopt(self, array: Array, result: Any) -> NDArray[Any]:
        found: NDArray[Any] = result
        self._written.add(id(owner_of(found)))
        return self._note_made(array, found)

    def append(self, target: list[Any], item: Any) -> None:
        self.suits_a_tape &= is_in_a_word(item)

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
