"""The kernels of a region that have been asked for, and the means to take them back."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from numpy.typing import NDArray

from liftgpu.regions.buffer_table import BufferTable
from liftgpu.regions.sharded import ShardedGroup
from liftgpu.regions.steps import SideExit
from liftgpu.runtime.devices.cpu import Cpu
from liftgpu.runtime.devices.device import Accelerator, Device
from liftgpu.runtime.launch.batch import Batcher, Command, Tally
from liftgpu.runtime.launch.chunks import effort, longest_work
from liftgpu.runtime.launch.execute import execute
from liftgpu.runtime.launch.runner import Progress
from liftgpu.runtime.memory.buffer import Buffer
from liftgpu.runtime.memory.job import Job
from liftgpu.runtime.memory.sharing import has_other_writers, owner_of
from liftgpu.runtime.memory.undo_log import UndoLog

_MOST_COMMANDS = 1 << 14  # in one batch
_THREADS = 4  # of `cpu`, for which a batch is as long as a chunk. A longer one fuses better
_HEAD_START = 32, 1 << 30  # commands, and their work, that a GPU gets while more are being queued


class Faulted(Exception):
    """Some kernel of a batch faulted, and which is not known."""


class Unsafe(Exception):
    """Undoing a kernel could undo what another thread has written."""


class Queue:
    """Kernels wait here until a value is needed, so most side exits have nothing to undo."""

    def __init__(self, device: Device | ShardedGroup, progress: Progress) -> None:
        self.buffer_table = BufferTable(device, progress.traffic)
        self.undo_log = UndoLog() if isinstance(device, Device) else device.undo_log
        self._batcher: Batcher | None = None  # for a group, whose kernels exchange halos
        if isinstance(device, Device):
            self._batcher = Batcher(device, progress.traffic)
        self.waiting: list[Command] = []
        self.is_mid_iteration = False  # a part of the present iteration has run
        self.work = 0  # of all that was asked for since the last checkpoint
        self.waits = 0  # within iterations, so far
        self.device = device
        self.progress = progress
        self._pace = device if isinstance(device, Device) else next(iter(device.members.values()))
        self._most_work = longest_work(self._pace) * max(self._pace.threads // _THREADS, 1)
        self._known: dict[object, tuple[Command, object]] = {}
        self._written: set[int] = set()  # the ids of arrays that have been, or are about to be
        self._writes_borrowed = False  # memory, which another array may own
        self._boundary = 0  # how many of those waiting belong to whole iterations
        self._can_fault = False  # some command
        self._ahead = 0  # the work that has been launched and not waited for
        self._dropped: list[NDArray[Any]] = []  # whose buffers waiting kernels may still need

    @property
    def keeps_results(self) -> bool:
        """Whether kernels have changed what the user can see, and not copies of it."""
        return isinstance(self.device, Cpu)

    @property
    def is_full(self) -> bool:
        return self.work >= self._most_work or len(self.waiting) >= _MOST_COMMANDS

    @property
    def may_go_ahead(self) -> bool:
        """Whether the device should start now on what is waiting, which will never be undone."""
        if len(self.waiting) < _HEAD_START[0] or self.work < _HEAD_START[1]:
            return False
        return self._pace.is_gpu and not self._can_fault

    def repeat(self, key: object) -> bool:
        if known := self._known.get(key):
            self.waiting.append(known[0])
            self.work += known[0].work
        return bool(known)

    def vary(self, key: object, numbers: Iterable[tuple[Hashable, Any]]) -> bool:
        """Repeat it with other numbers of the same classes in these variables, if possible."""
        if (
            not (known := self._known.get(key))
            or (scalars := known[0].job.sizes.scalars_with(numbers)) is None
        ):
            return False
        self.waiting.append(known[0].varied(scalars))
        self.work += known[0].work
        return True

    def offer(self, keys: Sequence[object], job: Job, keep: object, tally: Tally) -> bool:
        """Whether the job can wait its turn. `keep` stays alive while it is known by its keys."""
        if not (command := self._batcher and self._batcher.command(self.settled(job), tally)):
            return False
        self._known |= dict.fromkeys(keys, (command, keep))
        self._can_fault |= job.plan.can_fault
        return self.repeat(keys[0])

    def run_now(self, job: Job, progress: Progress) -> None:
        job = self.settled(job)
        self.flush(whole=False)
        self.work += job.count * effort(job, self._pace)
        self._check_safe(job)
        execute(job, self.device, progress, undo_log=self.undo_log)
        if progress.faulted:
            raise SideExit

    def settled(self, job: Job) -> Job:
        """Return the job with the buffers in which the region keeps its arrays."""
        self.progress.safepoints.begin(job)
        if isinstance(self.device, Accelerator):
            self.progress.safepoints.watch(job.whole, resident=True)
        job = self.buffer_table.settle(job)
        owners = [owner_of(part.host) for part in job.whole if part.is_written]
        self._written.update(map(id, owners))
        self._writes_borrowed |= not all(owner.flags.owndata for owner in owners)
        return job

    def read(self, element: NDArray[Any]) -> Any:
        owner = owner_of(element)
        shared = self._writes_borrowed or not owner.flags.owndata
        if self.waiting and (shared or id(owner) in self._written):
            self.flush(whole=False)
        return self.buffer_table.read(element)[()]

    def adopt(self, array: NDArray[Any], buffer: Buffer | None) -> None:
        self.buffer_table.adopt(array, buffer)

    def forget(self, keys: Iterable[object]) -> None:
        """Let go of what was submitted with these keys."""
        for key in keys:
            self._known.pop(key, None)

    def drop(self, owner: NDArray[Any]) -> None:
        """Let go of an array that no later kernel uses."""
        if self._batcher:
            self._batcher.saved.clear()
        if not isinstance(self.device, Cpu):
            self._dropped.append(owner)

    def end_iteration(self) -> None:
        self._boundary, self.is_mid_iteration = len(self.waiting), False

    def abandon_iteration(self) -> None:
        del self.waiting[self._boundary :]

    def go_ahead(self) -> None:
        """Start the waiting kernels, between iterations, but no more than Ctrl-C can wait for."""
        commands, self.waiting, self._boundary = self.waiting, [], 0
        assert self._batcher
        self._batcher.begin(commands)
        self._ahead += self.work
        if self._ahead >= self._most_work:
            self.wait()

    def wait(self) -> None:
        self._ahead = 0
        if self._batcher:
            self._batcher.wait()

    def flush(self, whole: bool) -> None:
        """`whole` is between iterations, where kernels that cannot fault need no checkpoint."""
        commands, self.waiting, self._boundary = self.waiting, [], 0
        self.is_mid_iteration = not whole
        self.waits += not whole
        if commands and self._batcher:
            jobs = {command.job for command in commands}
            risky = not whole or any(job.plan.can_fault for job in jobs)
            for job in jobs - self._batcher.saved if risky else ():
                self._check_safe(job)
            if not self._batcher.run(commands, self.undo_log if risky else None):
                raise Faulted
        if self._dropped:
            self.wait()
        while self._dropped:
            self.buffer_table.drop(self._dropped.pop())

    def _check_safe(self, job: Job) -> None:
        exposed = (has_other_writers(part, may_stop=job.plan.exits) for part in job.whole)
        if isinstance(self.device, Cpu) and any(exposed):
            raise Unsafe

    def checkpoint(self) -> None:
        self.undo_log.commit()
        self._restart()

    def _restart(self) -> None:
        self.work = 0
        if self._batcher:
            self._batcher.saved.clear()

    def undo(self) -> None:
        """Go back to the last checkpoint."""
        self.waiting, self._boundary, self.is_mid_iteration = [], 0, False
        self._restart()
        self.undo_log.rollback()

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(self.buffer_table.close)
            if self._batcher:
                stack.callback(self._batcher.close)
            stack.callback(self.undo_log.commit)
