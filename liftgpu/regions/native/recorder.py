"""Turning what the Python executor has done in a step into events for a tape."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from liftgpu.ir.core import Value
from liftgpu.ir.types import NUMBERS, Scalar
from liftgpu.passes.driving import BEGIN, IN_A_WORD, UNKNOWN, Driver
from liftgpu.regions.executor import Note
from liftgpu.regions.inner_loops import is_scalar, plain
from liftgpu.regions.launcher import Launched
from liftgpu.regions.library import Library
from liftgpu.regions.native.appends import Appends
from liftgpu.regions.native.calls import Calls
from liftgpu.regions.native.launches import Operand, TapedLaunch
from liftgpu.regions.native.machine import MOST_COMMANDS, MOST_WORDS
from liftgpu.regions.native.tape import (
    Code,
    Event,
    Guard,
    Instruction,
    Unrecordable,
    Words,
    word_of,
)
from liftgpu.regions.native.target import Target
from liftgpu.regions.runs import work_of
from liftgpu.runtime.devices.device import FETCHED_BYTES
from liftgpu.runtime.launch.batch import Tally
from liftgpu.runtime.memory.in_place import is_addressable
from liftgpu.runtime.memory.job import Job
from liftgpu.specialise.host.libraries import leaves

MOST_LAUNCHES = 1024  # in a step
MOST_CHANGING = 512  # values
_MOST_EVENTS = 8192
_ND: Any = np.ndarray
_READS = {
    np.float64: 0,
    np.int64: 0,
    np.float32: 1,
    np.int32: 2,
    np.bool_: 3,
}  # as `lg_read` has it
# The functions of an array of doubles that need no call, with their instructions and `second`s.
_REDUCTIONS: dict[Any, tuple[Code, int]] = {
    **dict.fromkeys((np.sum, _ND.sum), (Code.SUM_ARRAY, 0)),
    **dict.fromkeys((np.max, np.amax, _ND.max), (Code.EXTREME, 1)),
    **dict.fromkeys((np.min, np.amin, _ND.min), (Code.EXTREME, -1)),
}
_FLUSH = Instruction(Code.FLUSH)


class Snapshot(NamedTuple):
    """All that may differ from one step to the next."""

    changing: Sequence[Any]  # the carried variables, the loop's item, and then assigned attributes
    slots: Sequence[Any]  # of those attributes
    key: Hashable  # the same for all snapshots that differ only in the values of their numbers


@dataclass(eq=False)
class State:
    """The snapshots with one key, and the events of the steps that start from them."""

    number: int
    example: Snapshot
    events: list[Event] = field(default_factory=list)


class Step(NamedTuple):
    """One that the Python executor has run."""

    scalars: Sequence[Scalar]  # the program's parameters
    numbers: Sequence[tuple[int, int]]  # for those that change: their positions, and their places
    trace: Sequence[Note | Launched]
    assigned: Sequence[int | None]  # for each object that it returned, its position if a number


class Size(NamedTuple):
    """Of a step."""

    work: int = 0
    launches: int = 0
    calls: int = 0
    called_bytes: int = 0  # in their operands
    appends: int = 0

    @staticmethod
    def of(step: Step) -> Size:
        works = [work_of(x.job) for x in step.trace if isinstance(x, Launched)]
        notes = [x for x in step.trace if isinstance(x, Note)]
        called = [x.operands for x in notes if _is_call(x)]
        called_bytes = sum(x.nbytes for x in leaves(called))
        appends = sum(x.op.kind == "append" for x in notes)
        return Size(sum(works), len(works), len(called), called_bytes, appends)


class Recorder:
    """`numbers` has the number of the present state, and then a word for each changing value."""

    def __init__(
        self,
        driver: Driver,
        numbers: Words,
        ending: Sequence[Instruction],
        target: Target,
        library: Library,
    ) -> None:
        """The `ending` is of every step."""
        self._driver = driver
        self._numbers = numbers
        self._ending = ending
        self._target = target
        self.words = Words(driver.words)
        self.appends = Appends()
        self.calls = Calls(library, self.words)
        self.launches: dict[tuple[Job, frozenset[int]], tuple[TapedLaunch, Tally]] = {}
        self.longest = Size()  # of the steps
        self.may_stop_midway = False  # after some of a step's kernels have run

    def add(self, step: Step, before: State, after: State) -> None:
        """Raises `Unrecordable`, and then leaves at most a path that leads nowhere."""
        size = Size.of(step)
        if size.launches > MOST_LAUNCHES or len(step.trace) > _MOST_EVENTS:
            raise Unrecordable
        self.longest = Size(*map(max, self.longest, size))
        changing = *before.example.changing, *after.example.changing
        if len(changing) > MOST_CHANGING or not all(map(is_in_a_word, filter(is_scalar, changing))):
            raise Unrecordable
        before.events[:] = before.events or [Event(BEGIN, (), list(self._beginning(step)))]
        moving = self._driver.moving(tuple(place for _, place in step.numbers))
        event, jobs, written = before.events[0], list[Launched](), list[NDArray[Any]]()
        commands = length = 0  # that the step queues, and their words
        for note in step.trace:
            if isinstance(note, Launched):
                jobs.append(note)
                written += (part.host for part in note.job.whole if part.is_written)
                continue
            if (number := self._driver.events[note.op]) == UNKNOWN or len(jobs) > 1:
                raise Unrecordable
            words = list(map(word_of, note.operands))
            known = next((x for x in event.following if x.accepts(number, words)), None)
            if not known and note.op.kind == "return":
                known = Event(number, (), list(self._return(note, step, after)), after.events)
            known = known or Event(number, *self._event(note, jobs, moving, written))
            queued = [x.first for x in known.actions if x.code is Code.QUEUE]
            commands, length = commands + len(queued), length + sum(queued)
            if commands > MOST_COMMANDS or length > MOST_WORDS:
                raise Unrecordable
            if known not in event.following:
                event.following.append(known)
            event, jobs = known, []

    def _beginning(self, step: Step) -> Iterator[Instruction]:
        positions = {place: position for position, place in step.numbers}
        for place, value in enumerate(step.scalars):
            if place in positions:
                yield Instruction(
                    Code.COPY, self.words.at(place), self._numbers.at(1 + positions[place])
                )
            else:
                yield Instruction(Code.SET, self.words.at(place), first=word_of(value))

    def _return(self, note: Note, step: Step, after: State) -> Iterator[Instruction]:
        for k, position in enumerate(step.assigned):
            if position is not None:
                yield Instruction(Code.COPY, self._numbers.at(1 + position), self.words.at(k))
        yield Instruction(Code.SET, self._numbers.at(0), first=after.number)
        yield from self._ending
        yield self.appends.settling
        yield Instruction(Code.SETTLE, first=after.number)

    def _event(
        self,
        note: Note,
        jobs: Sequence[Launched],
        moving: Container[Value],
        written: Sequence[NDArray[Any]],
    ) -> tuple[list[Guard], list[Instruction]]:
        op, words = note.op, self.words
        results = [
            Instruction(Code.SET, words.at(k), first=word_of(x))
            for k, x in enumerate(note.results, len(note.operands))
        ]
        if jobs:
            guards, actions = self._launch(note, jobs[0], moving)
            return guards, [*results, *actions] if op.kind == "launch" else actions
        match op.kind:
            case "unbox":
                return [], [Instruction(Code.COPY, words.at(1), words.at(0))]
            case "load":
                return [], [*self._before_reading(note.array, written), *self._load(note)]
            case "append":
                column, item = note.operands
                if not is_in_a_word(item):
                    raise Unrecordable
                return [], [self.appends.logging(column.objects[0], type(item), words.at(1))]
            case "library":
                if _is_call(note):
                    return self._call(note, written)
                return [], self._reduction(note, written)
        deciding = len(note.operands) // 2 if op.kind == "choose" else len(note.operands)
        return [Guard.exactly(*x) for x in enumerate(note.operands[:deciding])], results

    def _launch(
        self, note: Note, launched: Launched, moving: Container[Value]
    ) -> tuple[list[Guard], list[Instruction]]:
        op, job = note.op, launched.job
        names = op.attribute.given if op.kind == "offload" else range(len(op.operands))
        operands = {
            job.sizes.places[name]: Operand(k, plain(value), op.operands[k] in moving)
            for k, (name, value) in enumerate(zip(names, note.operands, strict=False))
            if name in job.sizes.places and is_scalar(value)
        }
        key = job, frozenset(place for place, x in operands.items() if x.is_moving)
        if key not in self.launches:
            self.launches[key] = TapedLaunch(*key, self._target), launched.tally
        launch, _ = self.launches[key]
        actions = list(launch.queueing(operands, self.words))
        has_outputs = any(needs.outputs for needs in job.plan.needs)
        self.may_stop_midway |= has_outputs or job.plan.can_fault
        if op.kind == "offload":
            first = len(note.operands)
            actions += (
                Instruction(Code.SET, self.words.at(first + k)) for k in range(len(note.results))
            )
            actions += launch.merging(op.attribute, note.operands, note.results, self.words)
        return list(launch.guards(operands)), actions

    def _before_reading(
        self, array: NDArray[Any], written: Sequence[NDArray[Any]]
    ) -> list[Instruction]:
        if not any(np.may_share_memory(array, x) for x in written):
            return []
        self.may_stop_midway = True
        return [_FLUSH]

    def _load(self, note: Note) -> Iterator[Instruction]:
        array, result = note.array, self.words.at(len(note.operands))
        if array.dtype.type not in _READS or not is_addressable(array):
            raise Unrecordable
        place = self._target.place(array)
        yield Instruction(Code.COPY, result, place.address)
        for k, stride in enumerate(array.strides):
            yield Instruction(Code.INDEX, result, self.words.at(k), stride)
        yield Instruction(Code.FETCH, result, place.needs_fetching, array.itemsize)
        yield Instruction(Code.READ, result, first=_READS[array.dtype.type])

    def _call(
        self, note: Note, written: Sequence[NDArray[Any]]
    ) -> tuple[list[Guard], list[Instruction]]:
        if len(note.results) != 1 or not is_in_a_word(note.results[0]):
            raise Unrecordable
        number = self.calls.add(note.op.attribute, note.operands, note.results[0])
        flushing = [
            x for array in leaves(note.operands) for x in self._before_reading(array, written)
        ]
        spare = self.words.at(len(note.operands))
        waiting = Instruction(Code.SET, spare, first=spare), Instruction(Code.FETCH, spare)
        guards = [Guard.exactly(*x) for x in enumerate(note.operands)]
        return guards, [*flushing, *waiting, Instruction(Code.CALL, first=number)]

    def _reduction(self, note: Note, written: Sequence[NDArray[Any]]) -> list[Instruction]:
        (array,) = note.operands
        code, sign = _REDUCTIONS[note.op.attribute.function]
        place, result = self._target.place(array), self.words.at(1)
        return [
            *self._before_reading(array, written),
            Instruction(Code.COPY, result, place.address),
            Instruction(Code.FETCH, result, place.needs_fetching, array.nbytes),
            Instruction(code, result, 0, array.size, sign),
        ]


def _is_call(note: Note) -> bool:
    """Whether it is one of NumPy's functions, and none that the driver has itself."""
    if note.op.kind != "library":
        return False
    if note.op.attribute.function not in _REDUCTIONS or [*map(type, note.operands)] != [np.ndarray]:
        return True
    (array,) = note.operands
    is_plain = array.dtype == np.float64 and array.flags.carray
    return not (is_plain and 0 < array.nbytes <= FETCHED_BYTES)


def is_in_a_word(value: Any) -> bool:
    """Whether it is a number that a driver can hold."""
    return is_scalar(value) and NUMBERS[type(value)] in IN_A_WORD
