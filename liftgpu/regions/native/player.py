"""Running a region's steps natively, once the Python executor has shown what they do."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from liftgpu.clock import perf_counter
from liftgpu.regions.inner_loops import is_scalar
from liftgpu.regions.launcher import Launcher
from liftgpu.regions.native.program import NativeProgram
from liftgpu.regions.native.recorder import (
    MOST_CHANGING,
    MOST_LAUNCHES,
    Recorder,
    Snapshot,
    State,
    Step,
)
from liftgpu.regions.native.tape import Code, Instruction, Tape, Words, number_in, word_of
from liftgpu.regions.runs import work_of
from liftgpu.runtime.devices.cpu import Cpu
from liftgpu.runtime.launch.launch_list import NO_FAULT, Status
from liftgpu.runtime.memory.sharing import has_other_writers, owner_of
from liftgpu.runtime.memory.undo_log import UndoLog

_LEAST_STEPS, _GROWTH = 64, 1 / 8  # of a run, which is lost if its last step stops midway
_MOST_WORK, _WORK_PER_STEP = 1 << 27, 1 << 9  # between two safepoints, and besides the kernels
_MOST_STAGES = 8  # of a launch
# The words of an `lg_machine`.
_NEXT, _RUN, _THREADS, _IS_DIRTY, _QUEUED, _QUEUE = range(6)


class Player:
    """Has the tape of one program, for as long as a region lasts."""

    def __init__(
        self, program: NativeProgram, device: Cpu, launcher: Launcher, item: int, stride: int
    ) -> None:
        """Each step adds `stride` to the changing value at the position `item`."""
        self.program = program
        self._device = device
        self._launcher = launcher
        self._numbers = Words(1 + MOST_CHANGING)
        onward = Instruction(Code.ADD, self._numbers.at(1 + item), first=stride)
        self._recorder = Recorder(program.driver, self._numbers, [onward], device)
        self._states: dict[Hashable, State] = {}
        self._tape: Tape | None = None
        self._steps = 0
        self._machine = Words(_QUEUE + MOST_LAUNCHES * _MOST_STAGES)
        self._machine.array[[_RUN, _THREADS]] = device.native_run, device.threads
        self._status = Status(device, 1, can_fault=True)

    def _state(self, snapshot: Snapshot) -> State:
        return self._states.setdefault(snapshot.key, State(len(self._states), snapshot))

    def record(self, step: Step, before: Snapshot, after: Snapshot) -> None:
        """Raises `Unrecordable`."""
        self._tape = None
        self._recorder.add(step, self._state(before), self._state(after))

    def knows(self, now: Snapshot) -> bool:
        return now.key in self._states and bool(self._states[now.key].events)

    def uses_any(self, arrays: Iterable[int]) -> bool:
        """Whether it has launches that use arrays with these ids."""
        parts = (part for launch, _ in self._recorder.launches for part in launch.job.whole)
        return not {id(owner_of(part.host)) for part in parts}.isdisjoint(arrays)

    def play(self, now: Snapshot, most: int) -> tuple[int, bool, Snapshot]:
        """Run up to so many steps.

        Return how many, whether the next is not on the tape, and what they leave.
        """
        launches = [launch for launch, _ in self._recorder.launches]
        work = sum(work_of(x.job) for x in launches) // len(self._states) + _WORK_PER_STEP
        count = min(most, max(_MOST_WORK // work, 1))
        written = [part for x in launches for part in x.job.whole if part.is_written]
        undo_log, state = UndoLog(), self._states[now.key]
        if self._recorder.may_stop_midway:
            count = min(count, max(round(self._steps * _GROWTH), _LEAST_STEPS))
            if any(has_other_writers(part, may_stop=True) for part in written):
                return 0, True, now
            for part in written:
                undo_log.save_rows(self._device, part.host, part.written)
        start = perf_counter()
        done = self._run(state, now.changing, count)
        if self._machine.array[_IS_DIRTY]:
            undo_log.rollback()
            for launch in launches:
                launch.status.reset()
                launch.runs.array.fill(0)
            again = self._run(state, now.changing, done)
            assert again == done
        undo_log.commit()
        self._count(done, perf_counter() - start)
        return done, done < count, self._snapshot()

    def _snapshot(self) -> Snapshot:
        example = list(self._states.values())[int(self._numbers.array[0])].example
        words = self._numbers.array[1 : 1 + len(example.changing)].tolist()
        pairs = zip(example.changing, words, strict=True)
        return example._replace(
            changing=[number_in(word, type(x)) if is_scalar(x) else x for x, word in pairs]
        )

    def _run(self, state: State, changing: Sequence[Any], count: int) -> int:
        if not self._tape:
            self._tape = Tape((x.events for x in self._states.values()), self._recorder.words)
        self._numbers.array[: 1 + len(changing)] = [state.number, *map(word_of, changing)]
        self._machine.array[[_NEXT, _IS_DIRTY, _QUEUED]] = self._tape.address_of(state.events), 0, 0
        self._status.reset()
        self.program.run(self._device, self._machine, self._recorder.words, count, self._status)
        mark = self._status.read()
        return count if mark == NO_FAULT else mark // 2

    def _count(self, steps: int, seconds: float) -> None:
        self._steps += steps
        runs = [(int(x.runs.array[0]), x, tally) for x, tally in self._recorder.launches]
        work = sum(times * work_of(launch.job) for times, launch, _ in runs)
        self._launcher.work += work
        for times, launch, tally in runs:
            tally.launches += int(launch.runs.array.sum())
            tally.seconds += seconds * times * work_of(launch.job) / max(work, 1)
            launch.runs.array.fill(0)

    def close(self) -> None:
        for launch, _ in self._recorder.launches:
            launch.close()
