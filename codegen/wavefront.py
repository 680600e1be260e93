"""The loops in which threads run a nest as a wavefront.

Rows are skewed, so that a row's *step* is its column plus `lag` for each row above it. A group
takes the next *band* of rows, and goes through its steps a tile at a time, each once the band above
has passed that. Bands are taken by ticket, so the one above is always under way, in whatever order
the groups start. Where groups cannot wait for each other, a single one takes all the bands.

Where a group is one thread, several rows take turns, so that their chains of results overlap. On a
GPU each row has a thread, a barrier ends each step, and `windows.py` keeps the tile's elements in
shared memory.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from liftgpu.codegen.dialects import Dialect
from liftgpu.codegen.interface import BAND_WORDS
from liftgpu.codegen.items import Items
from liftgpu.codegen.schedule import Stage
from liftgpu.codegen.statements import Statements
from liftgpu.codegen.windows import WindowStatements


def emit_wavefront(stage: Stage, dialect: Dialect, out: Statements, items: Items) -> None:
    (_ByGroup if stage.lanes(dialect) else _ByThread)(stage, dialect, out, items).emit()


class _Bands:
    """What both forms share."""

    def __init__(self, stage: Stage, dialect: Dialect, out: Statements, items: Items) -> None:
        assert stage.wavefront
        self._shape = stage.wavefront
        self._is_coherent = dialect.coherent
        self._can_stop = stage.kernel.can_fault or stage.polls
        self._out = out
        self._items = items

    # Once the band's first row or an earlier one has faulted, nothing that it does can count.
    _IS_IN_VAIN = "LG_LOAD(lg_status) <= 2 * (u32)lg_top"

    @contextlib.contextmanager
    def _tiles(self) -> Iterator[None]:
        """The loop in which the band `lg_band` goes through its steps."""
        out, (lag, rows, steps, *_) = self._out, self._shape
        if self._is_coherent:
            out.line(f"const i64 lg_counter = (lg_band + 1) * {BAND_WORDS} - 1;")
        if self._is_coherent and (columns := out.effects.needs.columns):
            # Its outputs go to the band's cells, so that sums keep their bits.
            out.line(f"lg_place += (lg_band - LG_GROUP) * {columns};")
        out.line(f"const i64 lg_top = lg_band * {rows};")
        out.line(f"const i64 lg_bottom = lg_min_i64(lg_top + {rows}, lg_count0);")
        out.line(f"const i64 lg_steps_end = lg_count1 + {lag} * (lg_bottom - 1);")
        head = f"i64 lg_from = {lag} * lg_top; lg_from < lg_steps_end; lg_from += {steps}"
        with out.braces(f"for ({head})"):
            out.line(f"const i64 lg_to = lg_min_i64(lg_from + {steps}, lg_steps_end);")
            yield

    def _await(self, by: str = "") -> None:
        if self._is_coherent:
            self._out.line(f"{by}lg_await_band(lg_bands, lg_counter - {BAND_WORDS}, lg_to);")

    def _pass(self, steps: str, by: str = "") -> None:
        if self._is_coherent:
            self._out.line(f"{by}lg_pass_steps(lg_bands, lg_counter, {steps});")


class _ByThread(_Bands):
    def emit(self) -> None:
        out, shape = self._out, self._shape
        every_band = "for (i64 lg_band = 0; LG_LANE == 0 && lg_band < lg_items; ++lg_band)"
        if self._is_coherent:
            out.line("const i64 lg_band = lg_take_band(lg_bands);")
        with contextlib.nullcontext() if self._is_coherent else out.braces(every_band):
            with self._tiles():
                self._await()
                if self._can_stop:
                    out.line(f"if ({self._IS_IN_VAIN}) break;")
                strips = f"i64 lg_row = lg_top; lg_row < lg_bottom; lg_row += {shape.lanes}"
                with out.braces(f"for ({strips})"):
                    self._strip()
                self._pass("lg_to")
            self._pass("lg_all_steps")

    def _strip(self) -> None:
        """The rows that take turns, in one tile. Only steps near the nest's edges need tests."""
        out, lag, lanes = self._out, self._shape.lag, self._shape.lanes
        last = f"lg_row + {lanes - 1}"
        out.line(f"const i64 lg_inside = {last} < lg_bottom ? {lag} * ({last}) : lg_to;")
        out.line(f"const i64 lg_outside = lg_min_i64(lg_to, lg_count1 + {lag} * lg_row);")

        def step(unrolling: str, test: str) -> None:
            turns = f"{unrolling} for (int lg_lane = 0; lg_lane < {lanes}; ++lg_lane)"
            with out.braces(turns), out.apart():
                out.line(f"const i64 lg_n0 = lg_row + lg_lane, lg_n1 = lg_step - {lag} * lg_n0;")
                if test:
                    out.line(f"if (!({test})) continue;")
                self._items.one()

        with out.braces("for (i64 lg_step = lg_from; lg_step < lg_to; ++lg_step)"):
            if lanes > 1:
                with out.braces("if (lg_step >= lg_inside && lg_step < lg_outside)"):
                    with out.braces("for (; lg_step < lg_outside; ++lg_step)"):
                        step("LG_UNROLLED", "")
                    out.line("if (lg_step == lg_to) break;")
            step("LG_ROLLED", "lg_n0 < lg_bottom && 0 <= lg_n1 && lg_n1 < lg_count1")


class _ByGroup(_Bands):
    """The first thread waits for the band above while the last tells the band below."""

    def emit(self) -> None:
        out = self._out
        assert isinstance(out, WindowStatements)
        first, last = (f"if (LG_LANE == {k}) " for k in (0, self._shape.threads - 1))
        out.declare_windows()
        if self._can_stop:
            out.line("LG_VOTES;")
        if self._is_coherent:
            out.line("LG_SHARED i64 lg_ticket;")
            out.line(f"{first}lg_ticket = lg_take_band(lg_bands);")
            out.line("LG_BARRIER;")
            out.line("const i64 lg_band = lg_ticket;")
        every_band = "for (i64 lg_band = 0; lg_band < lg_items; ++lg_band)"
        with contextlib.nullcontext() if self._is_coherent else out.braces(every_band):
            with self._tiles():
                if self._can_stop:  # read by another thread, so as not to delay the first
                    out.line(f"const bool lg_in_vain = LG_LANE == 1 && {self._IS_IN_VAIN};")
                self._await(first)
                if self._can_stop:
                    out.line("if (LG_ANY(lg_in_vain)) break;")
                out.line("LG_GROUP_BARRIER;")
                out.fill_windows()
                self._steps()
                self._pass("lg_to", last)
            self._pass("lg_all_steps", last)

    def _steps(self) -> None:
        """A thread's row has the steps from `lg_enter` up to `lg_leave`, within the tile."""
        out, (lag, _, steps, *_) = self._out, self._shape
        out.line(f"const i64 lg_n0 = lg_top + LG_LANE, lg_left = lg_from - {lag} * lg_n0;")
        out.line("const i64 lg_width = lg_n0 < lg_bottom ? lg_count1 : 0;")
        for name, step in (("lg_enter", "-lg_left"), ("lg_leave", "lg_width - lg_left")):
            out.line(f"const int {name} = (int)lg_min_i64(lg_max_i64({step}, 0), {steps});")
        out.line("const int lg_length = (int)(lg_to - lg_from);")
        with out.braces("for (int lg_step = 0; lg_step < lg_length; ++lg_step)"):
            with out.braces("if (lg_enter <= lg_step && lg_step < lg_leave)"):
                out.line("const i64 lg_n1 = lg_left + lg_step;")
                self._items.one()
            out.line("LG_GROUP_BARRIER;")
