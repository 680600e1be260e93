"""A tile on a GPU whose threads load together what their lanes then read from shared memory.

Every thread must reach every barrier. So a lane beyond an end of the tile stands for the last one
before it, and is kept from touching memory.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace

from liftgpu.codegen.effects import stored
from liftgpu.codegen.expressions import Expression
from liftgpu.codegen.tiles.lockstep import Segment, Step, UniformLoop
from liftgpu.codegen.tiles.threads import GroupLanes
from liftgpu.codegen.tiles.tile import ITERATION, Fill, Staging
from liftgpu.ir.core import Op, Value
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.ir.types import Type

_UNROLLED = 64  # lanes times iterations


class StagedLanes(GroupLanes):
    """`lg_at{k}` is a lane's place in the tile, and `lg_step` an iteration's in the chunk."""

    _initial = " = {0}"

    def _prepare(self) -> None:
        self._shared: dict[Value, str] = {}
        for loop, staging in self._tile.staged.items():
            for fill in staging.fills:
                *slower, fastest = axes = self._layout(fill, loop)
                lengths = [self._length(k, staging) for k in slower]
                lengths.append(
                    staging.chunk if fastest == ITERATION else self._tile.padded(fastest)
                )
                for value in fill.values:
                    name = self._out.names.new(f"{self._name(value)}_tile")
                    type = stored(self._out.type_of(value))
                    shape = "".join(f"[{n}]" for n in lengths)
                    self._out.line(f"LG_SHARED LG_ALIGNED {type} {name}{shape};")
                    self._shared[value] = name + "".join(f"[{_place(k)}]" for k in axes)
        if self._item.kernel.polls:
            self._out.line("LG_SHARED bool lg_halt;")

    def _name(self, value: Value) -> str:
        loads = (op.attribute.name for op in self._item.slice([value]) or () if op.kind == "load")
        return value.name or next(loads, "")

    def _layout(self, fill: Fill, loop: Op | None) -> list[int]:
        return ([ITERATION] if loop else []) + [k for k in self._axes if k in fill.variance]

    def _length(self, k: int, staging: Staging) -> int:
        return staging.chunk if k == ITERATION else self._tile.extents[k]

    def _work(self) -> None:
        self._measure()
        self._together()

    def _body(self) -> None:
        for value, element in self._shared.items():
            self._out.bind(value, Expression(element))
        if staging := self._tile.staged.get(None):
            self._fill(staging, None)
            self._out.line("LG_BARRIER;")
        self._steps(_without_polls(self._lockstep.steps))
        if staging:
            self._out.line("LG_BARRIER;")

    def _lane(self, k: int, lane: str) -> None:
        """Lanes lie side by side as far as one read of shared memory reaches."""
        run, threads = self._tile.adjacent(k), self._tile.threads[k]
        place = f"{self._thread(k)} + {lane} * {threads}"
        if run > 1:
            place = f"({self._thread(k)} + {lane} / {run} * {threads}) * {run} + {lane} % {run}"
        self._out.line(f"const i32 lg_at{k} = {place};")
        self._number(k, _clamped(k))

    @contextlib.contextmanager
    def _over(self, run: Segment) -> Iterator[None]:
        with self._unrolled([k for k in self._axes if k in run.variance]):
            if run.variance != self._lockstep.full or all(map(self._is_harmless, run.ops)):
                yield
                return
            tests = [f"lg_from{k} + lg_at{k} < lg_to{k}" for k in self._axes]
            if self._item.ends:
                (low, high), index = self._evaluate(self._item.ends, {}), f"lg_n{self._nest[-1]}"
                tests += [f"{low.side} <= {index}", f"{index} < {high.side}"]
            with self._out.braces(f"if ({' && '.join(tests)})"):
                yield

    def _is_harmless(self, op: Op) -> bool:
        """Whether a lane with no item may run it. Beside a ragged loop, a divisor may be zero."""
        divides = op.kind in ("floordiv", "mod") and op.result.type.is_integer
        return op.kind in PRIMITIVES and not (divides and self._item.ends)

    def _sweep(self, sweep: UniformLoop) -> None:
        if not (staging := self._tile.staged.get(sweep.loop)):
            super()._sweep(sweep)
            return
        out, loop, chunk = self._out, sweep.loop, staging.chunk
        start, stop, step = (x.atom for x in out.take(loop.operands[:3]))
        trips = out.names.new("trips")
        span = f"(i64){stop} - {start}"
        count = span if step == "1" else f"({span} - 1) / {step} + 1"
        out.line(f"const i32 {trips} = {start} < {stop} ? (i32)({count}) : 0;")
        with out.braces(f"for (i32 lg_chunk = 0; lg_chunk < {trips}; lg_chunk += {chunk})"):
            out.line(f"const i32 lg_steps_here = lg_min_i32({trips} - lg_chunk, {chunk});")
            self._fill(staging, loop)
            self._barrier()
            workers = math.prod(self._tile.threads)
            idle = f" && LG_LANE < {workers}" if workers < self._tile.group else ""
            head = f"i32 lg_step = 0; lg_step < lg_steps_here{idle}; ++lg_step"
            with out.braces(f"LG_UNROLL_BY({self._unrolling}) for ({head})"):
                self._iteration(loop, "lg_step")
                self._steps(sweep.steps)
            out.line("LG_BARRIER;")

    @property
    def _unrolling(self) -> int:
        return min(max(_UNROLLED // math.prod(self._tile.each), 4), 8)

    def _iteration(self, loop: Op, number: str) -> None:
        out, index = self._out, loop.body.params[0]
        start, _, step = out.take(loop.operands[:3])
        offset = f"(lg_chunk + {number})"
        if step.text != "1" or out.type_of(index) is not Type.I32:
            offset = step.times(f"(i64){offset}")
        out.declare(index, f"{start.side} + {offset}")

    def _barrier(self) -> None:
        """Emit the barrier after a chunk is filled, where one thread decides whether all stop."""
        out = self._out
        if polls := self._item.kernel.polls:
            out.line("if (lg_lowest != lg_no_fault) lg_fault(lg_status, lg_lowest);")
            out.line("if (LG_LANE == 0) lg_halt = LG_LOAD(lg_status) <= lg_mark;")
        out.line("LG_BARRIER;")
        if polls:
            out.line(f"if (lg_halt) {{ LG_BARRIER; {out.goto(self._end, 'next')} }}")

    def _fill(self, staging: Staging, loop: Op | None) -> None:
        out, group = self._out, self._tile.group
        for fill in staging.fills:
            axes = sorted(self._layout(fill, loop), key=lambda k: k != fill.along)
            lengths = [self._length(k, staging) for k in axes]
            total = math.prod(lengths)
            head = f"i32 lg_turn = 0; lg_turn < {-(-total // group)}; ++lg_turn"
            with out.braces(f"LG_UNROLL for ({head})"), out.apart():
                out.line(f"const u32 lg_slot = (u32)LG_LANE + lg_turn * {group};")
                if total % group:
                    out.line(f"if (lg_slot >= {total}) break;")
                places = [f"lg_slot % {lengths[0]}", f"lg_slot / {lengths[0]}"]
                for k, place in zip(axes, places, strict=False):
                    out.line(f"const i32 {_place(k)} = (i32)({place});")
                if loop:
                    self._iteration(loop, "lg_min_i32(lg_step, lg_steps_here - 1)")
                found = self._evaluate(fill.values, {k: _clamped(k) for k in fill.variance})
                for value, expression in zip(fill.values, found, strict=True):
                    out.line(f"{self._shared[value]} = {expression.text};")


def _place(k: int) -> str:
    return "lg_step" if k == ITERATION else f"lg_at{k}"


def _clamped(k: int) -> str:
    return f"lg_min_i32(lg_from{k} + lg_at{k}, lg_to{k} - 1)"


def _without_polls(steps: list[Step]) -> list[Step]:
    return [
        replace(step, steps=_without_polls(step.steps))
        if isinstance(step, UniformLoop)
        else replace(step, ops=[op for op in step.ops if op.kind != "poll"])
        for step in steps
    ]
