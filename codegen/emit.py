"""A scheduled kernel as C source, and the arguments with which it is launched.

The arguments are, in this order:

    the scalars that the kernel uses, each as a 64-bit integer, a double, or two doubles
    for each array that it uses: a pointer, an offset and the strides, in elements
    the number of the first iteration to run, counted from 0
    how many iterations to run of each collapsed loop, and the product of those
    how many steps one item may take in loops that poll
    a pointer to the status: a cell that starts with the fault word, then each group's outputs
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from liftgpu.codegen.dialects import Dialect, header
from liftgpu.codegen.helpers import helpers_for
from liftgpu.codegen.schedule import Schedule
from liftgpu.codegen.statements import Statements, comment, strided_axes
from liftgpu.ir.kernel import Array, Kernel, Sum
from liftgpu.ir.types import Type

ENTRY = "lg_kernel"


@dataclass(frozen=True)
class Interface:
    """The kernel's parameters and arrays that its source takes, by their positions."""

    scalars: tuple[int, ...]
    arrays: tuple[int, ...]


def interface(kernel: Kernel) -> Interface:
    used = {x for op in kernel.body.walk() for x in (*op.operands, op.attribute)}
    return Interface(
        tuple(k for k, param in enumerate(kernel.body.params) if param in used),
        tuple(k for k, array in enumerate(kernel.arrays) if array in used),
    )


def emit(kernels: Sequence[tuple[Kernel, Schedule]], dialect: Dialect) -> str:
    """One translation unit. The first kernel is `ENTRY`, and any others are numbered."""
    names = (ENTRY + (str(k + 1) if k else "") for k in itertools.count())
    code = "\n".join(_Emitter(*pair, dialect).source(next(names)) for pair in kernels)
    return f"{header(dialect.name)}\n{helpers_for(code, dialect)}{code}"


class _Emitter:
    def __init__(self, kernel: Kernel, schedule: Schedule, dialect: Dialect) -> None:
        self._kernel = kernel
        self._schedule = schedule
        self._dialect = dialect
        numbers = {label: f"lg_n{k}" for k, label in enumerate(schedule.loops)}
        numbers[schedule.loops[0]] = "(lg_first + lg_n0)"
        self._out = Statements(kernel, dialect, numbers)

    def source(self, entry: str) -> str:
        out, kernel = self._out, self._kernel
        groups, narrowed = self._parameters()
        function = f"{entry}_group" if self._dialect.packed else entry
        place = ["i64 lg_group", "i64 lg_begin", "i64 lg_end"] * self._dialect.packed
        out.line(comment(f"{kernel.name}, {kernel.loop.position}"))
        out.line(f"LG_KERNEL {function}(")
        out.line(",\n".join("    " + ", ".join(group) for group in (*groups, place) if group) + ")")
        with out.braces():
            for line in narrowed:
                out.line(line)
            self._body()
        if self._dialect.packed:
            self._unpacking(entry, [param for group in groups for param in group], place)
        return "\n".join(out.lines) + "\n"

    def _parameters(self) -> tuple[list[list[str]], list[str]]:
        """Groups of declarations, and statements that give narrow scalars their own types."""
        kernel, used = self._kernel, interface(self._kernel)
        groups, narrowed = [], []
        for param in (kernel.body.params[k] for k in used.scalars):
            name, wide = self._out.variable(param), Type.F64 if param.type.is_float else Type.I64
            if param.type.is_complex:
                whole = f"lg_complex_{param.type}({name}real, {name}imag)"
                narrowed.append(f"const {param.type} {name} = {whole};")
                groups.append([f"f64 {name}real", f"f64 {name}imag"])
                continue
            if param.type is not wide:
                cast = "lg_to_half" if param.type is Type.F16 else f"({param.type})"
                narrowed.append(f"const {param.type} {name} = {cast}({name}wide);")
                name += "wide"
            groups.append([f"{wide} {name}"])
        groups += [self._array(kernel.arrays[k]) for k in used.arrays]
        counts = [f"i64 lg_count{k}" for k in range(len(self._schedule.loops))]
        groups.append(["i64 lg_first", *counts, "i64 lg_items"])
        groups.append(["i64 lg_budget", "LG_GLOBAL u32 *lg_status"])
        return groups, narrowed

    def _array(self, array: Array) -> list[str]:
        name = self._out.arrays[array] = self._out.names.new(array.name)
        element = Type.U8 if array.type is Type.BOOL else array.type
        const = "" if array in self._kernel.written else "const "
        strides = (f"i64 {name}stride{axis}" for axis in strided_axes(array))
        return [f"LG_GLOBAL {const}{element} *LG_RESTRICT {name}", f"i64 {name}offset", *strides]

    def _unpacking(self, entry: str, params: list[str], place: list[str]) -> None:
        fields = (
            "pointer" if "*" in p else "real" if p.startswith("f64") else "integer" for p in params
        )
        words = ", ".join(f"words[{k}].{field}" for k, field in enumerate(fields))
        self._out.line("")
        with self._out.braces(f"void {entry}(const lg_word *words, {', '.join(place)})"):
            self._out.line(f"{entry}_group({words}, lg_group, lg_begin, lg_end);")

    def _body(self) -> None:
        out, kernel = self._out, self._kernel
        if out.cells:
            out.line("LG_PREPARE;")
        for output, cell in out.cells.items():
            out.line(f"lg_cell {cell} = LG_EMPTY; {comment(output.variable)}")
        if kernel.polls:
            out.line("u32 lg_ticks = 0;")
        out.ops(kernel.body.ops[: kernel.body.ops.index(kernel.loop)], None)
        with out.braces(
            "for (i64 lg_item = LG_BEGIN, lg_run; lg_item < LG_END; lg_item += LG_STRIDE(lg_run))"
        ):
            self._run()
        for k, (output, cell) in enumerate(out.cells.items()):
            merge = "sum" if isinstance(output, Sum) else "last"
            out.line(f"LG_PUBLISH({cell}, lg_merge_{merge}, {k}, {len(out.cells)});")

    def _run(self) -> None:
        """Items that differ only in the fastest loop."""
        out = self._out
        *slower, fastest = self._schedule.order
        rest = "lg_item"
        for k in (fastest, *reversed(slower)):
            name = "lg_from" if k == fastest else f"lg_n{k}"
            slowest = k == self._schedule.order[0]
            out.line(f"const i64 {name} = {rest if slowest else f'{rest} % lg_count{k}'};")
            rest = f"{rest} / lg_count{k}"
        out.line(f"lg_run = LG_RUN(lg_count{fastest} - lg_from, LG_END - lg_item);")
        if self._kernel.can_fault:
            out.line(
                f"if (LG_LOAD(lg_status) < 2 * (u32){'lg_n0' if fastest else 'lg_from'}) continue;"
            )
        n = f"lg_n{fastest}"
        with out.braces(f"for (i64 {n} = lg_from; {n} < lg_from + lg_run; ++{n})"):
            self._item()

    def _item(self) -> None:
        out, loop = self._out, self._kernel.loop
        kinds = {op.kind for op in loop.body.walk()}
        if self._kernel.can_fault:
            out.line("const u32 lg_mark = 2 * (u32)lg_n0;")
        if "poll" in kinds:
            out.line("i64 lg_steps = 0;")
        if "record" in kinds:
            key = "lg_n0"
            for k in range(1, len(self._schedule.loops)):
                key = f"({key} * lg_count{k} + lg_n{k})"
            out.line(f"const i64 lg_key = {key};")
        out.iteration(loop)
        with out.braces():
            out.ops(loop.body.ops, loop.attribute)
        if kinds & {"check", "fault"}:
            out.line("continue;")
            out.line("fault: lg_fault(lg_status, lg_mark);")
        out.place(loop.attribute)
