"""Which steps of a region are recorded, and which are then played from the tape."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

from liftgpu.compiler.programs import CompiledProgram
from liftgpu.errors import DeviceError
from liftgpu.ir.items import Span
from liftgpu.ir.types import Type
from liftgpu.regions.device_machine import DeviceMachine
from liftgpu.regions.executor import Executable
from liftgpu.regions.native.player import Player
from liftgpu.regions.native.program import NativeProgram, native_of
from liftgpu.regions.native.recorder import Snapshot, Step
from liftgpu.regions.native.tape import Unrecordable
from liftgpu.regions.native.target import Target
from liftgpu.regions.steps import SideExit
from liftgpu.runtime.cost.workload import LEAST_DRIVEN_STEPS, MOST_DRIVEN_WORK, is_light
from liftgpu.runtime.devices import registry
from liftgpu.runtime.devices.device import Device
from liftgpu.runtime.placement.decision import AUTO
from liftgpu.runtime.support.backoff import Backoff

_FIRST_RECORDINGS, _STEPS_PER_RECORDING = 10, 100  # played steps, which earn another
_WORTH_PLAYING = 8  # steps, to repay starting the driver
# On `cpu`, the steps that repay a recording, by whether they wait for a value.
_WORTH_RECORDING = {False: 48, True: 8}


def can_count(span: Span | None) -> bool:
    """Whether a driver can work out each step's item."""
    if not isinstance(span, range):
        return span is None
    return all(Type.I64.low <= x <= Type.I64.high for x in (span.start, span.stop, span.step))


def driven_backends(device: str) -> list[str]:
    """Return those on which a loop that asks for this device could have a driver."""
    if device == AUTO:
        return [x for x in MOST_DRIVEN_WORK if x == "cpu" or registry.may_have_gpu()]
    return [x for x in MOST_DRIVEN_WORK if x == device.partition(":")[0]]


class Tracer:
    """Serves one run of a region, whose span is one that a driver `can_count`."""

    def __init__(
        self, machine: DeviceMachine, item: int, span: Span | None, is_needed: bool
    ) -> None:
        """`item` is the position of the loop's own among the changing values.

        A driver `is_needed` if the region would not repay its steps without one.
        """
        self._is_needed = is_needed
        device = machine.queue.device
        assert isinstance(device, Device)
        self._machine = machine
        self._backend = "cuda" if device.is_gpu else "cpu"
        self._is_possible = True
        self._launcher = machine.launcher
        self._item = item
        self._span = span
        self._player: Player | None = None
        self._recordings = self._played = self._executed = 0  # of steps
        self._misses = Backoff()
        self._rest = 0  # steps that the Python executor runs before the tape is tried again

    def begin_step(self, program: CompiledProgram) -> Executable | None:
        """The Python executor is to run one. Return what it has to run for a recording, if any.

        Raises `SideExit`.
        """
        self._launcher.trace = None
        self._executed += 1
        self._rest = max(self._rest - 1, 0)
        program.executed += 1
        is_learning = self._recordings < _FIRST_RECORDINGS + self._played // _STEPS_PER_RECORDING
        if not (self._executed > 1 and is_learning and self._is_possible):
            return None
        if not (self._is_needed or (self._is_long(program) and self._is_light())):
            return None
        if not (native := self._ready_driver(program)):
            return None
        if not (self._player and self._player.program is native):
            self.close()
            stride = self._span.step if isinstance(self._span, range) else 0
            try:
                target = Target(self._machine.queue)
            except DeviceError:
                self._is_possible = False
                return None
            self._player = Player(native, target, self._machine, self._item, stride)
        self._recordings += 1
        self._launcher.trace = []
        return native.traced

    def _is_long(self, program: CompiledProgram) -> bool:
        """Whether the run repays a recording, and it or all runs so far repay a compilation."""
        least = LEAST_DRIVEN_STEPS
        if self._backend == "cpu" and program.executed >= least:
            least = min(least, _WORTH_RECORDING[self._machine.queue.waits > 0])
        return self._executed + self._played >= least or bool(self._span and self._span[least:])

    def _is_light(self) -> bool:
        """Whether the mean step so far would gain. Only the Python executor counts its waits."""
        executed = self._executed - 1
        steps, launcher = executed + self._played, self._launcher
        waits = self._machine.queue.waits / executed
        return is_light(self._backend, launcher.work / steps, launcher.count / steps, waits)

    def _ready_driver(self, program: CompiledProgram) -> NativeProgram | None:
        if not (native := native_of(program)):
            return None
        if native.is_ready():
            return native
        if self._is_needed and not self._launcher.may_prepare(native):
            raise SideExit
        return native if self._is_needed and native.is_ready(wait=True) else None

    def record(self, step: Step, before: Snapshot, after: Snapshot) -> None:
        assert self._player
        with contextlib.suppress(Unrecordable):
            self._player.record(step, before, after)

    def part_with(self, arrays: Iterable[int]) -> None:
        """The arrays with these ids are the user's from now on, or have been dropped."""
        if self._player and self._player.uses_any(arrays):
            self.close()

    @property
    def has_tape(self) -> bool:
        """Whether there is one, whose turn it is."""
        return self._player is not None and not self._rest

    def knows(self, now: Snapshot) -> bool:
        return self._player is not None and self._player.knows(now)

    def play(self, now: Snapshot, most: int) -> tuple[int, Snapshot]:
        """Run up to so many steps. Return how many, and what they leave."""
        assert self._player
        steps, has_missed, after = self._player.play(now, most)
        self._played += steps
        if steps >= _WORTH_PLAYING:
            self._misses.reset()
        if has_missed:
            self._rest = self._misses.fail()
        return steps, after

    def close(self) -> None:
        player, self._player = self._player, None
        if player:
            player.close()
