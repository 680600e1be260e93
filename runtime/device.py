"""What the rest of the runtime needs from a device."""

from __future__ import annotations

import abc
import contextlib
import functools
import os
import re
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.codegen.dialects import Dialect, header
from liftgpu.codegen.emit import entry_name
from liftgpu.errors import DeviceError
from liftgpu.runtime import cache
from liftgpu.runtime.pool import Pool
from liftgpu.runtime.stopwatch import Setup

GROUP_SIZE = 256  # the headers' shared arrays have this length
# A small copy may wait for the running kernel, where one of this size has an engine of its own.
INTERRUPT_BYTES = 1 << 18
# With outputs to merge, the groups are this few at most, whatever the hardware, and take turns.
_MERGING_GROUPS = 2048
_MOST_GROUPS = 1 << 22


def memory_limit(memory: int) -> int:
    if not (text := os.environ.get("LIFTGPU_MEMORY_LIMIT", "").strip()):
        return memory
    if not (found := re.fullmatch(r"(\d+) *(?:([KMGT])(?:i?B)?|B)?", text, re.IGNORECASE)):
        raise DeviceError(
            f"LIFTGPU_MEMORY_LIMIT is {text!r}. Set it to bytes, or as in 512M or 8G."
        )
    return min(int(found[1]) << 10 * " KMGT".index((found[2] or " ").upper()), memory)


class Missing(DeviceError):
    """There is no such device here."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause} {remedy}")
        self.cause = cause
        self.remedy = remedy


class BuildError(DeviceError):
    """The compiler failed."""


class InvalidKernel(BuildError):
    """A compiler that works refused a kernel, which is most likely a bug in liftgpu."""


class Device(abc.ABC):
    """A failure in any method is a `DeviceError`. All may be called from several threads."""

    dialect: Dialect
    pool: Pool
    is_gpu = False
    flaw: Missing | None = None  # why it must not be used, though it is there

    def __init__(self, name: str, description: str, identity: str) -> None:
        """`identity` changes whenever a compiled kernel or a measurement could become invalid."""
        self.name = name
        self.description = description
        self.identity = identity
        self._programs: dict[tuple[str, str], list[Any]] = {}
        self._building = threading.RLock()

    def programs(self, source: str, floats: str, count: int) -> list[Any]:
        """The source's kernels, from memory, from the disk cache, or from the compiler."""
        if self.flaw:
            raise DeviceError(str(self.flaw))
        if (source, floats) not in self._programs:
            with Setup(), self._building, self.active():
                if (source, floats) not in self._programs:
                    key = self._key(source, floats)
                    binary = cache.fetch(key, lambda: self._compiled(source, floats))
                    self._programs[source, floats] = self.load(
                        binary, list(map(entry_name, range(count)))
                    )
        return self._programs[source, floats]

    def _compiled(self, source: str, floats: str) -> bytes:
        try:
            return self.compile(source, floats)
        except BuildError as error:
            self.compile(header(self.dialect.name), floats)  # raises if the compiler is at fault
            raise InvalidKernel(str(error)) from None

    @property
    def is_started(self) -> bool:
        """Whether a first kernel would cost no more than any other."""
        return bool(self._programs)

    def has_program(self, source: str, floats: str) -> bool:
        return (source, floats) in self._programs or cache.holds(self._key(source, floats))

    def _key(self, source: str, floats: str) -> str:
        return cache.key(self.identity, *self.options(floats), source)

    def active(self) -> AbstractContextManager[object]:
        """The context in which the calling thread may use the methods below."""
        return contextlib.nullcontext()

    def recover(self) -> None:
        """After a failure. Some drivers find that memory is short only once a buffer is used."""
        with contextlib.suppress(DeviceError), self.active():
            self.pool.trim(0)

    def after_fork(self) -> None:
        """Called in the child, where a lock may be held by a thread that is gone."""
        self._building = threading.RLock()
        self.pool.after_fork()

    @abc.abstractmethod
    def options(self, floats: str) -> list[str]:
        """The compiler's flags."""

    @abc.abstractmethod
    def compile(self, source: str, floats: str) -> bytes: ...

    @abc.abstractmethod
    def load(self, binary: bytes, entries: Sequence[str]) -> list[Any]: ...

    @abc.abstractmethod
    def groups(self, items: int, work: int, merging: bool) -> int:
        """How many groups share the items. Sums are merged by group, so this fixes their bits."""

    def launch(self, program: Any, items: int, groups: int, arguments: Sequence[Any]) -> float:
        """Run a kernel to its end, and return the seconds that it took."""
        return self.run([self.prepare(program, items, groups, arguments)])

    @abc.abstractmethod
    def prepare(self, program: Any, items: int, groups: int, arguments: Sequence[Any]) -> Any:
        """A launch that `run` can make any number of times.

        Each argument is an int, a float, or what stands for a pointer on this device.
        """

    @abc.abstractmethod
    def run(self, prepared: Sequence[Any]) -> float:
        """Make the launches in turn, wait for the last, and return the seconds that all took."""

    def begin(self, prepared: Sequence[Any]) -> Callable[[], float]:
        """The same, but it may return first. What is asked of the device next comes after them.

        The function that it gives waits, and returns the seconds.
        """
        seconds = self.run(prepared)
        return lambda: seconds


class Accelerator(Device):
    """A device with memory of its own."""

    # The limits of a work-group, which are these on every CUDA device.
    most_items = 1024
    shared_bytes = 48 << 10

    def __init__(self, name: str, description: str, identity: str, memory: int) -> None:
        super().__init__(name, description, identity)
        self.pool = Pool(self.allocate, self.free, memory // 4, lambda: memory_limit(memory))
        self.staging = Pool(self.pinned, lambda _: None, keep=256 << 20)

    def groups(self, items: int, work: int, merging: bool) -> int:
        return min(-(-items // GROUP_SIZE), _MERGING_GROUPS if merging else _MOST_GROUPS)

    def wait_for_others(self) -> None:
        """For the work of other libraries on this device, on whatever stream."""

    @abc.abstractmethod
    def allocate(self, size: int) -> Any: ...

    @abc.abstractmethod
    def free(self, buffer: Any) -> None: ...

    @abc.abstractmethod
    def clear(self, buffer: Any, size: int) -> None:
        """Zero the first bytes, of which there are a multiple of four."""

    @abc.abstractmethod
    def copy(self, target: Any, at: int, source: Any, offset: int, size: int) -> None:
        """Between two buffers, before whatever is asked for next. All numbers are bytes."""

    @abc.abstractmethod
    def pinned(self, size: int) -> NDArray[np.uint8]:
        """Host memory that the device copies to and from at the full speed of the bus."""

    @abc.abstractmethod
    def interrupter(self, buffer: Any) -> Callable[[], None]:
        """A function that zeroes the buffer's first `INTERRUPT_BYTES` while a kernel is running.

        All that it needs is made beforehand, since a driver may make nothing on a full GPU.
        """

    @functools.cached_property
    def _zeros(self) -> NDArray[np.uint8]:
        zeros = self.pinned(INTERRUPT_BYTES)
        zeros.fill(0)
        return zeros

    @abc.abstractmethod
    def upload(self, buffer: Any, host: NDArray[Any], offset: int) -> None:
        """Copy a contiguous array into the buffer, starting `offset` bytes in."""

    @abc.abstractmethod
    def download(self, host: NDArray[Any], buffer: Any, offset: int) -> None:
        """Fill a contiguous array from the buffer, starting `offset` bytes in."""

    @abc.abstractmethod
    def upload_rows(self, buffer: Any, host: NDArray[Any], step: int) -> None:
        """Copy the rows of a contiguous array to every `step`-th row of the buffer."""

    @abc.abstractmethod
    def download_rows(self, host: NDArray[Any], buffer: Any, step: int) -> None:
        """The reverse."""
