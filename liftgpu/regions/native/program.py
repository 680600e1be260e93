"""A host program's driver as C, and when that is worth compiling."""

from __future__ import annotations

from concurrent.futures import Future
from functools import cached_property
from weakref import WeakKeyDictionary

from liftgpu.codegen.dialects import Dialect
from liftgpu.codegen.emit import emit
from liftgpu.codegen.interface import Interface
from liftgpu.codegen.schedule import Stage
from liftgpu.compiler.programs import CompiledProgram
from liftgpu.passes.driving import Driver, lower_to_driver
from liftgpu.regions.executor import Executable
from liftgpu.regions.native.tape import Words
from liftgpu.runtime.devices import builds
from liftgpu.runtime.devices.cpu import Cpu
from liftgpu.runtime.launch.launch_list import Status
from liftgpu.runtime.support.stopwatch import Setup

WORTH_COMPILING = 256  # steps, in all calls

_steps = WeakKeyDictionary[CompiledProgram, int]()  # that the Python executor has run
_natives = WeakKeyDictionary[CompiledProgram, "NativeProgram | None"]()


def ready_driver(program: CompiledProgram, device: Cpu, ahead: int) -> NativeProgram | None:
    """Count a step, and have the driver compiled meanwhile if that pays with so many `ahead`."""
    if program not in _natives:
        _steps[program] = steps = _steps.get(program, 0) + 1
        if steps + ahead < WORTH_COMPILING:
            return None
        with Setup():
            driver = lower_to_driver(program.program)
            _natives[program] = driver and NativeProgram(program, driver, device)
    native = _natives[program]
    return native if native and native.is_ready(device) else None


class NativeProgram:
    floats = "exact"  # as the Python executor's are

    def __init__(self, program: CompiledProgram, driver: Driver, device: Cpu) -> None:
        self.driver = driver
        self.stages = [Stage(driver.kernel)]
        self.traced = Executable(program.program, driver.events)
        self._source = emit([self.stages], device.dialect)
        self._build: Future[None] | None = (
            builds.start(device, [self]) if builds.lacking(device, [self]) else None
        )
        self._has_failed = False

    def source(self, dialect: Dialect) -> str:
        return self._source

    def is_ready(self, device: Cpu) -> bool:
        if self._build and self._build.done():
            self._build, self._has_failed = None, bool(builds.lacking(device, [self]))
        return not (self._build or self._has_failed)

    @cached_property
    def _arrays(self) -> int:
        return len(Interface.of(self.stages).arrays)

    def run(self, device: Cpu, machine: Words, words: Words, steps: int, status: Status) -> None:
        """Its arguments are as `codegen.interface` has them."""
        (kernel,) = device.programs(self._source, self.floats, 1, self)
        arguments = [
            machine.at(0),
            *[words.at(0), 0] * self._arrays,
            0,
            steps,
            1,
            0,
            status.pointer,
        ]
        device.run([device.prepare(kernel, 1, 1, "q" * len(arguments))(*arguments)])
