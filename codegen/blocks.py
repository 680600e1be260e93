"""The loop in which a group takes one block of items at a time, where the user has shaped it.

With `tile`, a block has an item for each thread. With a work-group, it is one item for all of them.
"""

from __future__ import annotations

import contextlib
import math

from liftgpu.codegen.dialects import Dialect
from liftgpu.codegen.items import Items
from liftgpu.codegen.schedule import Stage
from liftgpu.codegen.statements import Statements


def emit_blocks(stage: Stage, dialect: Dialect, out: Statements, items: Items) -> None:
    shape = stage.block or (1,) * len(stage.loops)
    turns = ("LG_BEGIN", "LG_END", "LG_STRIDE(1)")
    first, end, stride = ("LG_GROUP", "lg_items", "LG_GROUPS") if stage.lanes(dialect) else turns
    if one_each := out.effects.needs.one_each:
        out.line("const u32 lg_item = LG_GROUP;")
    head = f"for (i64 lg_item = {first}; lg_item < {end}; lg_item += {stride})"
    with contextlib.nullcontext() if one_each else out.braces(head):
        corner = _corner(stage, shape, out)
        if stage.work_group:
            if stage.work_group.shared and not one_each:
                out.line("if (lg_item != LG_GROUP) LG_GROUP_BARRIER;")
            out.line(f"const i64 {', '.join(f'lg_n{k} = {x}' for k, x in corner.items())};")
            items.one()
            return
        with contextlib.ExitStack() as stack:
            for place, k in enumerate(stage.order):
                n, start = f"lg_n{k}", f"{corner[k]} * {shape[k]}"
                if stage.lanes(dialect):
                    step = math.prod(shape[later] for later in stage.order[place + 1 :])
                    out.line(f"const i64 {n} = {start} + (u32)LG_LANE / {step} % {shape[k]};")
                    head = f"if ({n} < lg_count{k})"
                else:
                    stop = f"lg_min_i64({start} + {shape[k]}, lg_count{k})"
                    head = f"for (i64 {n} = {start}; {n} < {stop}; ++{n})"
                stack.enter_context(out.braces(head))
            items.one()


def _corner(stage: Stage, shape: tuple[int, ...], out: Statements) -> dict[int, str]:
    """The block's number along each loop."""
    corner, rest = {}, "lg_item"
    for k in reversed(stage.order[1:]):
        count = f"lg_count{k}" if shape[k] == 1 else f"((lg_count{k} - 1) / {shape[k]} + 1)"
        out.line(f"const i64 lg_above{k} = lg_quotient({rest}, {count});")
        corner[k], rest = f"({rest} - lg_above{k} * {count})", f"lg_above{k}"
    return {stage.order[0]: rest, **corner}
