"""A kernel that is ready to run, with what the runtime must know of it for given arguments."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from numpy.typing import NDArray

from liftgpu.analysis.costs import is_bounded, is_predictable, native_work, python_work
from liftgpu.analysis.footprints import FIRST, LAST, Footprint
from liftgpu.analysis.ranges import Ranges
from liftgpu.analysis.symbolic import Poly, compile_function
from liftgpu.codegen.dialects import Dialect
from liftgpu.codegen.emit import emit, interface
from liftgpu.codegen.schedule import Schedule
from liftgpu.ir.kernel import Array, Kernel
from liftgpu.ir.model import LOOPS
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.ir.types import Scalar, Type


class Part(NamedTuple):
    """What a run does with one array. Rows are counted along its slowest axis."""

    array: Array
    host: NDArray[Any]  # with its axes from slowest to fastest, and at least one
    touched: slice
    written: slice  # empty if nothing is copied out
    read_first: bool
    copy_in: bool

    @property
    def is_written(self) -> bool:
        return self.written.stop > self.written.start and self.host.size > 0

    def size(self, rows: slice) -> int:
        """The bytes in these rows, where an axis of stride zero has one element."""
        if self.host.flags.c_contiguous:
            return int(rows.stop - rows.start) * self.host.nbytes // max(len(self.host), 1)
        lengths = (rows.stop - rows.start, *self.host.shape[1:])
        distinct = (n if s else min(n, 1) for n, s in zip(lengths, self.host.strides, strict=True))
        return math.prod(distinct) * self.host.itemsize


class Plan:
    def __init__(
        self,
        kernel: Kernel,
        schedule: Schedule,
        ranges: Ranges,
        footprints: list[Footprint],
        floats: str,
    ) -> None:
        self.kernel = kernel
        self.schedule = schedule
        self.floats = floats
        self.interface = interface(kernel)
        self.outputs = kernel.outputs
        self.can_fault = kernel.can_fault
        self.polls = kernel.polls
        inner = [op for op in kernel.loop.body.walk() if op.kind in LOOPS]
        self.predictable = all(is_predictable(loop, ranges) for loop in inner)
        self.may_not_end = not all(is_bounded(loop, ranges) for loop in inner)
        self.budget_factor = 1  # grows when items run out of steps
        primitives = (PRIMITIVES.get(op.kind) for op in kernel.body.walk())
        # Only the C library that CPython calls gives CPython's last bits.
        self.needs_host = floats == "exact" and any(p and p.approximate for p in primitives)
        by_array = {footprint.array: footprint for footprint in footprints}
        self.footprints = [by_array[kernel.arrays[k]] for k in self.interface.arrays]
        self._sources: dict[Dialect, str] = {}

        symbols = list(ranges.entry.symbols.values())
        work = [count(kernel.loop.body, ranges) for count in (native_work, python_work)]
        counts = [ranges.loops[label].last + 1 for label in schedule.loops]
        self.fixed_work = work[1].constant  # in CPython, of an iteration, if no argument changes it
        self.sizes = compile_function(symbols, [*work, *counts])
        ends = [end for footprint in self.footprints for end in _ends(footprint)]
        self.ends = compile_function([FIRST, LAST, *symbols], ends)

    def source(self, dialect: Dialect) -> str:
        if dialect not in self._sources:
            self._sources[dialect] = emit([(self.kernel, self.schedule)], dialect)
        return self._sources[dialect]


def _ends(footprint: Footprint) -> list[Poly]:
    spans = [footprint.touched, footprint.written, *(footprint.overwritten or ())]
    return [end for span in spans if span for end in (span.low, span.high)]


@dataclass
class Job:
    """A plan with the arguments of one entry to its loop."""

    plan: Plan
    scalars: Sequence[Scalar]
    arrays: Sequence[NDArray[Any]]

    def __post_init__(self) -> None:
        # Work is per iteration of the outermost loop.
        self.work: int
        self.python_work: int
        self.count: int
        self.inner: list[int]
        self.work, self.python_work, self.count, *self.inner = self.plan.sizes(*self.scalars)
        self.width = math.prod(self.inner)
        self._parts: dict[tuple[int, int], list[Part]] = {}

    @cached_property
    def traffic(self) -> tuple[int, int, int]:
        """For a device with its own memory: the bytes in, the bytes out, and how many copies."""
        parts = self.parts(0, self.count)
        sent = [part.size(part.touched) for part in parts if part.copy_in]
        returned = [part.size(part.written) for part in parts if part.is_written]
        return sum(sent), sum(returned), len(sent) + len(returned)

    def words(self) -> list[int | float]:
        """The scalar arguments, widened as the kernel takes them."""
        words: list[int | float] = []
        for value in (self.scalars[k] for k in self.plan.interface.scalars):
            if isinstance(value, int):
                words.append(value - (1 << 64) * (value > Type.I64.high))
            else:
                words += (value.real, value.imag) if isinstance(value, complex) else (value,)
        return words

    def parts(self, first: int, count: int) -> list[Part]:
        """For a run of `count` iterations of the outermost loop."""
        if (first, count) not in self._parts:
            self._parts = {(first, count): self._find_parts(first, first + count - 1)}
        return self._parts[first, count]

    def _find_parts(self, first: int, last: int) -> list[Part]:
        ends = iter(self.plan.ends(first, last, *self.scalars))

        def clipped(length: int) -> slice:
            low, high = min(max(next(ends), 0), length), next(ends)
            return slice(low, max(min(high + 1, length), low))

        parts = []
        for k, footprint in zip(self.plan.interface.arrays, self.plan.footprints, strict=True):
            array = footprint.array
            host = self.arrays[k].transpose(array.order) if array.order else self.arrays[k][None]
            touched = clipped(len(host))
            written = clipped(len(host)) if footprint.written else slice(0, 0)
            copy_in = footprint.read_first or footprint.written is not None
            if footprint.overwritten is not None:
                box = [clipped(length) for length in self.arrays[k].shape]
                wanted = [written, *(slice(0, length) for length in host.shape[1:])]
                whole = [box[axis] for axis in array.order] == wanted
                copy_in = footprint.read_first or not whole
            parts.append(Part(array, host, touched, written, footprint.read_first, copy_in))
        return parts
