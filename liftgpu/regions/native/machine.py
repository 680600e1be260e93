"""The state with which a driver follows its tape, which is an `lg_machine` in `driver.h`."""

from __future__ import annotations

import enum

from liftgpu.regions.native.tape import Words
from liftgpu.runtime.devices.device import NativeQueue

# What one step may queue. As many words again may be waiting from earlier steps.
MOST_COMMANDS, MOST_WORDS = 1 << 12, 1 << 16


class _Field(enum.IntEnum):
    NEXT = 0
    SUBMITTED = enum.auto()
    SETTLED = enum.auto()
    QUEUED = enum.auto()
    UNCOUNTED = enum.auto()
    BATCHED = enum.auto()
    FIRST_STATE = enum.auto()
    FAULT_WORD = enum.auto()
    DEVICE = enum.auto()
    SUBMIT = enum.auto()
    FETCH = enum.auto()
    BATCH = enum.auto()
    MOST_WORDS = enum.auto()
    COUNTERS = enum.auto()
    COMMANDS = enum.auto()
    CALL = enum.auto()


class Machine:
    def __init__(self, queue: NativeQueue, call: int) -> None:
        """`call` is the address of the function that calls NumPy."""
        self._queue = queue
        self._counters = Words(MOST_COMMANDS, is_cleared=False)
        self._commands = Words(2 * MOST_WORDS, is_cleared=False)
        self.words = Words(len(_Field))
        device = queue.context, queue.submit_address, queue.fetch_address, queue.batch
        buffers = MOST_WORDS, self._counters.at(0), self._commands.at(0)
        self.words.array[_Field.DEVICE :] = *device, *buffers, call

    def start(self, event: int, state: int, fault_word: int) -> None:
        """`fault_word` is its address on the device, or 0 if no kernel can fault."""
        self.words.array[: _Field.DEVICE] = event, 0, 0, 0, 0, 0, state, fault_word

    def finish(self) -> bool:
        """Run what is left of the complete steps, and return whether no kernel has faulted."""
        first, end, fault_word = self._get(_Field.SUBMITTED, _Field.SETTLED, _Field.FAULT_WORD)
        return self._queue.run(self._commands.at(first), max(end - first, 0), fault_word)

    @property
    def is_midway(self) -> bool:
        """Whether kernels have run of a step that is not complete."""
        submitted, settled = self._get(_Field.SUBMITTED, _Field.SETTLED)
        return submitted > settled

    def _get(self, *fields: _Field) -> list[int]:
        return [int(self.words.array[field]) for field in fields]
