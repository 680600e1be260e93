"""A kernel that is ready to run, with functions from its arguments to its sizes."""

from __future__ import annotations

from liftgpu.analysis.costs import is_bounded, is_predictable, native_work, python_work
from liftgpu.analysis.footprints import FIRST, LAST, Footprint
from liftgpu.analysis.ranges import Ranges
from liftgpu.analysis.symbolic import Poly, compile_function
from liftgpu.codegen.dialects import Dialect
from liftgpu.codegen.emit import emit, interface
from liftgpu.codegen.schedule import Schedule
from liftgpu.ir.kernel import Kernel
from liftgpu.ir.model import LOOPS
from liftgpu.ir.operators import PRIMITIVES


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
        self.sizes = compile_function(symbols, [*work, *counts])
        ends = [end for footprint in self.footprints for end in _ends(footprint, ranges)]
        self.ends = compile_function([FIRST, LAST, *symbols], ends)

    def source(self, dialect: Dialect) -> str:
        if dialect not in self._sources:
            self._sources[dialect] = emit([(self.kernel, self.schedule)], dialect)
        return self._sources[dialect]


def _ends(footprint: Footprint, ranges: Ranges) -> list[Poly]:
    """The array's shape, and then both ends of each span that the footprint has."""
    spans = [footprint.touched, footprint.written, *(footprint.overwritten or ())]
    ends = (end for span in spans if span for end in (span.low, span.high))
    return [*map(ranges.form, footprint.array.shape), *ends]
