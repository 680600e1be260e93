"""The loops in which threads run a nest as a wavefront.

Rows are skewed, so that a row's *step* is its column plus `lag` for each row above it. A thread
takes the next *band* of rows, and goes through its steps a tile at a time, each once the band above
has passed that. Within a tile several rows take turns, so that their chains of results overlap.

Only C has this form. Elsewhere one thread runs the nest in order.
"""

from __future__ import annotations

from liftgpu.codegen.dialects import Dialect
from liftgpu.codegen.items import Items
from liftgpu.codegen.schedule import Wavefront
from liftgpu.codegen.statements import Statements


def emit_wavefront(shape: Wavefront, dialect: Dialect, out: Statements, items: Items) -> None:
    if not dialect.packed:
        with (
            out.braces("for (i64 lg_n0 = 0; LG_BEGIN == 0 && lg_n0 < lg_count0; ++lg_n0)"),
            out.braces("for (i64 lg_n1 = 0; lg_n1 < lg_count1; ++lg_n1)"),
        ):
            items.one()
        return
    out.line("lg_group = lg_take_band(lg_bands);")
    out.line(f"const i64 lg_top = lg_group * {shape.rows};")
    out.line(f"const i64 lg_bottom = lg_min_i64(lg_top + {shape.rows}, lg_count0);")
    out.line(f"const i64 lg_steps_end = lg_count1 + {shape.lag} * (lg_bottom - 1);")
    tiles = f"i64 lg_from = {shape.lag} * lg_top; lg_from < lg_steps_end; lg_from += {shape.steps}"
    with out.braces(f"for ({tiles})"):
        out.line(f"const i64 lg_to = lg_min_i64(lg_from + {shape.steps}, lg_steps_end);")
        out.line("lg_await_band(lg_bands, lg_group - 1, lg_to);")
        with out.braces(f"for (i64 lg_row = lg_top; lg_row < lg_bottom; lg_row += {shape.lanes})"):
            _strip(shape, out, items)
        out.line("lg_pass_steps(lg_bands, lg_group, lg_to);")
    out.line("lg_pass_steps(lg_bands, lg_group, INT64_MAX);")


def _strip(shape: Wavefront, out: Statements, items: Items) -> None:
    """The rows that take turns, in one tile. Only steps near the nest's edges need tests."""
    last = f"lg_row + {shape.lanes - 1}"
    out.line(f"const i64 lg_inside = {last} < lg_bottom ? {shape.lag} * ({last}) : lg_to;")
    out.line(f"const i64 lg_outside = lg_min_i64(lg_to, lg_count1 + {shape.lag} * lg_row);")

    def step(unrolling: str, test: str) -> None:
        lanes = f"{unrolling} for (int lg_lane = 0; lg_lane < {shape.lanes}; ++lg_lane)"
        with out.braces(lanes), out.apart():
            out.line(f"const i64 lg_n0 = lg_row + lg_lane, lg_n1 = lg_step - {shape.lag} * lg_n0;")
            if test:
                out.line(f"if (!({test})) continue;")
            items.one()

    with out.braces("for (i64 lg_step = lg_from; lg_step < lg_to; ++lg_step)"):
        if shape.lanes > 1:
            with out.braces("if (lg_step >= lg_inside && lg_step < lg_outside)"):
                with out.braces("for (; lg_step < lg_outside; ++lg_step)"):
                    step("LG_UNROLLED", "")
                out.line("if (lg_step == lg_to) break;")
        step("LG_ROLLED", "lg_n0 < lg_bottom && 0 <= lg_n1 && lg_n1 < lg_count1")
