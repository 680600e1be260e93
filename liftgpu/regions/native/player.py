"""Running a region's steps natively, once the Python executor has shown what they do."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from liftgpu.clock import perf_counter
from liftgpu.regions.device_machine import DeviceMachine
from liftgpu.regions.inner_loops import is_scalar
from liftgpu.regions.native.launches import TapedLaunch
from liftgpu.regions.native.machine import Machine
from liftgpu.regions.native.pace import Pace
from liftgpu.regions.native.program import NativeProgram
from liftgpu.regions.native.recorder import MOST_CHANGING, Recorder, Snapshot, State, Step
from liftgpu.regions.native.tape import Code, Instruction, Tape, Words, number_in, word_of
from liftgpu.regions.native.target import Target
from liftgpu.regions.runs import work_of
from liftgpu.runtime.memory.sharing import owner_of
from liftgpu.runtime.memory.undo_log import UndoLog
from liftgpu.specialise.host.libraries import leaves


class Player:
    """Has the tape of one program, for as long as a region lasts."""

    def __init__(
        self, program: NativeProgram, target: Target, machine: DeviceMachine, item: int, stride: int
    ) -> None:
        """Each step adds `stride` to the changing value at the position `item`."""
        self.program = program
        self._target = target
        self._launcher = machine.launcher
        self._appended = machine.appended
        self._numbers = Words(1 + MOST_CHANGING)
        onward = Instruction(Code.ADD, self._numbers.at(1 + item), first=stride)
        self._recorder = Recorder(program.driver, self._numbers, [onward], target, machine.calls)
        self._states: dict[Hashable, State] = {}
        self._tape: Tape | None = None
        self._pace = Pace(target)
        self._machine = Machine(target.queue, self._recorder.calls.address)

    @property
    def _launches(self) -> list[TapedLaunch]:
        return [launch for launch, _ in self._recorder.launches.values()]

    def _state(self, snapshot: Snapshot) -> State:
        return self._states.setdefault(snapshot.key, State(len(self._states), snapshot))

    def record(self, step: Step, before: Snapshot, after: Snapshot) -> None:
        """Raises `Unrecordable`."""
        self._tape = None
        self._recorder.add(step, self._state(before), self._state(after))

    def knows(self, now: Snapshot) -> bool:
        return now.key in self._states and bool(self._states[now.key].events)

    def uses_any(self, arrays: Iterable[int]) -> bool:
        """Whether it launches with, or reads, arrays with these ids."""
        used = [part.host for launch in self._launches for part in launch.job.whole]
        used += *self._target.read, *leaves(self._recorder.calls.arguments)
        return not {id(owner_of(x)) for x in used}.isdisjoint(arrays)

    def play(self, now: Snapshot, most: int) -> tuple[int, bool, Snapshot]:
        """Run up to so many steps.

        Return how many, whether the next is not on the tape, and what they leave.
        """
        is_risky, state, undo_log = self._recorder.may_stop_midway, self._states[now.key], UndoLog()
        count = min(most, self._pace.longest_run(self._recorder.longest, is_risky))
        jobs = [launch.job for launch in self._launches]
        try:
            if not self._target.prepare(jobs, undo_log if is_risky else None):
                return 0, True, now
            start = perf_counter()
            done = self._run(state, now.changing, count)
            if not self._machine.finish():
                self._undo(undo_log)
                suspects = min(done + 1, count)
                self._pace.suspect(suspects)
                return 0, suspects == 1, now
            if self._machine.is_midway:
                self._undo(undo_log)
                self._target.prepare(jobs, None)
                again = self._run(state, now.changing, done)
                is_sound = self._machine.finish()
                assert again == done and is_sound
        finally:
            undo_log.commit()
        self._appended += self._recorder.appends.read()
        self._count(done, perf_counter() - start)
        if done < count:  # so the Python executor gets the next step
            self._pace.suspect(0)
        return done, done < count, self._snapshot()

    def _undo(self, undo_log: UndoLog) -> None:
        undo_log.rollback()
        self._target.status.reset()
        for launch in self._launches:
            launch.runs.array.fill(0)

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
        can_fault = any(launch.job.plan.can_fault for launch in self._launches)
        fault_word = self._target.status.pointer if can_fault else 0
        self._recorder.appends.clear()
        self._machine.start(self._tape.address_of(state.events), state.number, fault_word)
        return self.program.run(self._machine.words, self._recorder.words, count)

    def _count(self, steps: int, seconds: float) -> None:
        """Tell the launcher, the pace and the report what a run has launched."""
        runs = [(int(x.runs.array[0]), x, tally) for x, tally in self._recorder.launches.values()]
        work = sum(times * work_of(launch.job) for times, launch, _ in runs)
        launches = sum(times for times, _, _ in runs)
        self._launcher.work += work
        self._launcher.count += launches
        self._pace.ran(steps, work, launches, seconds)
        for times, launch, tally in runs:
            tally.launches += int(launch.runs.array.sum())
            tally.seconds += seconds * times * work_of(launch.job) / max(work, 1)
            launch.runs.array.fill(0)

    def close(self) -> None:
        with contextlib.closing(self._target), contextlib.closing(self._recorder.calls):
            for launch in self._launches:
                launch.close()
