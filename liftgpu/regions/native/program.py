"""A host program's driver as C."""

from __future__ import annotations

from concurrent.futures import Future
from functools import cached_property
from weakref import WeakKeyDictionary

from liftgpu.codegen.dialects import C, Dialect
from liftgpu.codegen.emit import emit
from liftgpu.codegen.interface import Interface
from liftgpu.codegen.schedule import Stage
from liftgpu.compiler.programs import CompiledProgram
from liftgpu.passes.driving import Driver, lower_to_driver
from liftgpu.regions.executor import Executable
from liftgpu.regions.native.tape import Words
from liftgpu.runtime.devices import builds, registry
from liftgpu.runtime.launch.launch_list import NO_FAULT, Status
from liftgpu.runtime.support.stopwatch import Setup

_natives = WeakKeyDictionary[CompiledProgram, "NativeProgram | None"]()


def native_of(program: CompiledProgram) -> NativeProgram | None:
    """Return None if it can have no driver. That is not compiled yet."""
    if program not in _natives:
        with Setup():
            driver = lower_to_driver(program.program)
            _natives[program] = NativeProgram(program, driver) if driver else None
    return _natives[program]


class NativeProgram:
    floats = "exact"  # as the Python executor's are

    def __init__(self, program: CompiledProgram, driver: Driver) -> None:
        self.driver = driver
        self.stages = [Stage(driver.kernel)]
        self.traced = Executable(program.program, driver.events)
        self._source = emit([self.stages], C)
        self._build: Future[None] | None = None
        self._is_built = False

    def source(self, dialect: Dialect) -> str:
        return self._source

    def is_ready(self, wait: bool = False) -> bool:
        """Have it compiled in the background, unless that has been tried or is not possible."""
        if not (found := registry.usable(["cpu"])):
            return False
        (device,) = found
        if not self._is_built:
            self._is_built = not builds.lacking(device, [self])
        if not (self._is_built or self._build):
            self._build = builds.start(device, [self])
        if wait and self._build and not self._is_built:
            with Setup():
                self._build.result()
            self._is_built = not builds.lacking(device, [self])
        return self._is_built

    @cached_property
    def _arrays(self) -> int:
        return len(Interface.of(self.stages).arrays)

    def run(self, machine: Words, words: Words, steps: int) -> int:
        """Return how many of the steps it has completed.

        Its arguments are as `codegen.interface` has them.
        """
        device = registry.find("cpu")
        status = Status(device, 1, can_fault=True)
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
        mark = status.read()
        return steps if mark == NO_FAULT else mark // 2
