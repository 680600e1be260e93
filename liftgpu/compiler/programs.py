"""Compiling a loop's step, or a run of statements, as a host program with kernels.

A program is typed and outlined once for each signature. Each of its kernels is planned as it is
launched, once for each set of preconditions, since their sizes may depend on the step.
"""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import Any, cast

import numpy as np

from liftgpu.analysis.dependence.aliases import are_apart
from liftgpu.analysis.ranges.preconditions import Preconditions
from liftgpu.compiler.code_cache import Variants, accepted
from liftgpu.compiler.planning import Planner, Variant
from liftgpu.compiler.tracing import after
from liftgpu.errors import Declined
from liftgpu.frontend.lift import ITERABLE
from liftgpu.ir.budget import MAX_STEPS
from liftgpu.ir.items import Items
from liftgpu.ir.kernel import Kernel
from liftgpu.ir.program import OUTLINED, Attribute, Outline, Program
from liftgpu.ir.types import Scalar
from liftgpu.managed import ManagedArray
from liftgpu.options import Candidate, Options
from liftgpu.packing.column_store import Use
from liftgpu.packing.columns import LENGTH, By, Slot
from liftgpu.passes.cleanup import clean
from liftgpu.passes.parallelise.counted import count_loops
from liftgpu.passes.pruning import prune
from liftgpu.passes.sizing import close_arrays
from liftgpu.runtime.memory.in_place import is_addressable
from liftgpu.runtime.memory.job import JobSizes
from liftgpu.specialise.core.guards import ArrayGuard
from liftgpu.specialise.core.signature import Arguments, Signature

# Typing takes steps in proportion to the statements, and a program may have hundreds.
PROGRAM_STEPS = 20 * MAX_STEPS
# The additions that a statement needs, to be better off with a kernel of its own.
WORTH_A_LAUNCH = 1 << 20
# The same, in a few parallel items. Those leave a GPU idle, and cores may share their cache lines.
_WORTH_SPREADING = 1 << 17
WORTH_DRIVING = 1 << 15  # the same, where the native driver makes the launches
_FEW_ITEMS = 64
_BY_STATEMENTS = "Its statements are better off as kernels of their own."


def is_narrow(sizes: JobSizes) -> bool:
    """Whether a job would leave most of a device idle."""
    return not sizes.plan.parallel or sizes.count * sizes.width < _FEW_ITEMS


def worth_a_launch(sizes: JobSizes) -> int:
    """Return the work from which the statements of a narrow job are better off by themselves."""
    return _WORTH_SPREADING if sizes.plan.parallel else WORTH_A_LAUNCH


def has_statements_worth_driving(sizes: JobSizes) -> bool:
    """Whether most of a narrow job is in statements that a driver had better launch one by one."""
    entries, work = sizes.plan.nests(*sizes.scalars)
    return is_narrow(sizes) and 2 * work >= sizes.work and work >= max(entries, 1) * WORTH_DRIVING


class OutlinedKernel:
    def __init__(self, outline: Outline, floats: str) -> None:
        self.outline = outline
        self._floats = floats
        self._places: dict[Hashable, int] = {k: k for k in range(len(outline.kernel.body.params))}
        self._variants: Variants | None = None

    def sized(
        self, scalars: list[Scalar], repeats: int, is_driven: bool
    ) -> tuple[Variant, JobSizes]:
        """Raises `Declined`."""
        if not self._variants:
            kernel = clean(count_loops(clean(self.outline.kernel), overlapping=False))
            self._variants = Variants(after("outline", kernel), self._plan, MAX_STEPS)
        variant, sizes = accepted(self._variants.sized(scalars, self._places, repeats))
        may_split = self.outline.is_optional and (is_narrow(sizes) or sizes.plan.may_run_out)
        least = WORTH_DRIVING if is_driven else worth_a_launch(sizes)
        if may_split and sizes.plan.work_per_nest(scalars) >= least:
            raise Declined(_BY_STATEMENTS)
        return variant, sizes

    def _plan(self, kernel: Kernel, preconditions: Preconditions) -> Variant:
        kernel = after("close_arrays", close_arrays(prune(kernel, preconditions), preconditions))
        candidate = Candidate("", False, Options(floats=self._floats))
        planner = partial(Planner, preconditions, {OUTLINED: candidate}, {}, self._floats)
        if not self.outline.is_single:
            try:
                variant = planner().parallel(kernel)
            except Declined:
                pass
            else:
                if not variant.refutations:  # a conflict would leave the whole step to CPython
                    return variant
        return planner().in_order(kernel)


class CompiledProgram:
    def __init__(self, program: Program, signature: Signature, floats: str) -> None:
        self.program = program
        self.signature = signature
        ops = list(program.body.walk())
        outlines = [op.attribute for op in ops if op.kind == "launch"]
        self.kernels = {x: OutlinedKernel(x, floats) for x in outlines}
        calls = [op.attribute for op in ops if op.kind == "library"]
        self.calls_numpy = bool(calls)
        self.has_portable_calls = any(call.is_portable for call in calls)
        self.has_offloads = any(op.kind == "offload" for op in ops)
        self.computes = any(map(_computes, outlines))
        self.executable: Any = None  # whatever an executor has made of it
        self.executed = 0  # steps that have run without a driver, in all calls
        written = {array for outline in outlines for array in outline.written}
        self._written = [k for k, array in enumerate(program.arrays) if array in written]
        targets = (x for op in ops if op.kind == "return" for x in op.attribute)
        self._assigned = {x for x in targets if isinstance(x, Attribute)}
        # Its statements only move elements, so they mean the same for any class of array.
        self._only_moves = self.has_offloads and not (self.computes or calls or program.converts)

    def _takes(self, kind: type) -> bool:
        """The copy of another library's array would be one of that library's."""
        has_plain_copies = kind is ManagedArray or not self.program.escaping
        return kind is np.ndarray or (self._only_moves and has_plain_copies)

    def admit(self, arguments: Arguments) -> None:
        """Raise `Declined` unless the arguments are as plain, and as far apart, as was assumed."""
        firsts: dict[int, Any] = {}
        for (_, guard), value in zip(self.signature.steps, arguments.values[1:], strict=True):
            if isinstance(guard, ArrayGuard):
                array = arguments.arrays[guard.same_as]
                if not (self._takes(type(value)) and is_addressable(array)):
                    raise Declined("Array statements are compiled only for plain NumPy arrays.")
                if value is not firsts.setdefault(guard.same_as, value):
                    raise Declined("Two of its arrays are views of the very same elements.")
        if not are_apart(arguments.arrays, self._written):
            raise Declined("It writes an array that overlaps another.")
        self._check_slots(arguments)
        if self.has_offloads:
            self._reserve_slots(arguments)

    def _check_slots(self, arguments: Arguments) -> None:
        """What it assigns, in an object or as a variable, must not be reached in another way."""
        frame, values = arguments.values[0], arguments.values
        in_a_list = any(type(values[x.source].objects[0]) is list for x in self._assigned)
        if in_a_list and isinstance(frame.locals.get(ITERABLE), Items):
            raise Declined("It assigns to a list, and its loop may go through that.")
        names = {Attribute(x.source, x.slot): x.name for x in self.signature.claims}
        uses = [
            Use(values[x.source], slot, CompiledProgram, x in self._assigned, names.get(x, ""))
            for x in {*names, *self._assigned}
            if (slot := cast(Slot, x.slot)).by is not By.INDEX
        ]
        arguments.column_store.admit(uses, (), ())

    def _reserve_slots(self, arguments: Arguments) -> None:
        """Keep the inner loops from changing a slot that it reads, or using one that it assigns."""
        store, values = arguments.column_store, arguments.values
        written = {*self._assigned, *(Attribute(x, LENGTH) for x in self.program.growing)}
        read = (x for x in self.signature.claims if (x.source, x.slot) not in written)
        if any(store.is_stale(values[x.source].objects[0], x.slot) for x in read):
            raise Declined("It reads an object that a loop inside it changes.")
        uses = [Use(values[x.source], cast(Slot, x.slot), CompiledProgram, True) for x in written]
        store.admit(uses, (), ())
        store.activate(uses)


def _computes(outline: Outline) -> bool:
    """Whether it does more than to fill or copy an array, which NumPy does as well."""
    kernel = outline.kernel
    made = kernel.body.definitions()
    stored = (made.get(op.operands[-1]) for op in kernel.find("store"))
    return not outline.is_single and any(op and op.kind != "load" for op in stored)
