"""A wavefront's items for a GPU, whose group keeps windows of arrays in shared memory.

Neighbouring threads have different rows, so their own loads would each need another cache line, and
every step would wait for memory. Instead all threads fill the windows at the start of a tile, along
the rows. A store goes to the array as well as the window, so nothing has to be written back.

Other groups write the same arrays. So every load of such an array, in a fill or not, is *fresh*.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from liftgpu.analysis.workgroups.threads import outside
from liftgpu.analysis.workgroups.windows import Offset, Window
from liftgpu.codegen.dialects import Dialect
from liftgpu.codegen.effects import stored
from liftgpu.codegen.expressions import Expression
from liftgpu.codegen.schedule import Stage, Wavefront
from liftgpu.codegen.statements import Statements
from liftgpu.ir.core import Label, Op
from liftgpu.ir.kernel import Array
from liftgpu.ir.types import Type


class Layout(NamedTuple):
    """A window as a line of cells for each row, skewed as the rows are.

    If its cells are the same in every row, it has only the line of the band's last, made longer.
    """

    window: Window
    lag: int
    top: int  # its first line's row, counted from the band's first
    left: int  # the first step in each line, counted from the tile's first
    lines: int
    pitch: int  # odd, so that the threads' cells are in different banks

    @staticmethod
    def of(window: Window, shape: Wavefront) -> Layout:
        last, offsets = shape.rows - 1, window.offsets.values()
        rows = [x.rows + k for x in offsets for k in (0, last)] if window.by_row else [last]
        steps = [0]
        if window.by_column:
            ends = (0, shape.steps - 1 + (0 if window.by_row else shape.lag * last))
            steps = [x.columns + shape.lag * x.rows + k for x in offsets for k in ends]
        lines, length = (max(each) - min(each) + 1 for each in (rows, steps))
        return Layout(window, shape.lag, min(rows), min(steps), lines, length | 1)

    @property
    def cells(self) -> int:
        return self.lines * self.pitch

    @property
    def bytes(self) -> int:
        return self.cells * self.window.array.type.dtype.itemsize

    def place(self, offset: Offset) -> str:
        """Return where a thread finds the cell at this offset from its present item."""
        step = offset.columns + self.lag * offset.rows - self.left
        if not self.window.by_row:
            return f"{self.lag} * ({self.top} - (int)LG_LANE) + lg_step + {step}"
        if not self.window.by_column:
            return f"(int)LG_LANE + {offset.rows - self.top}"
        corner = (offset.rows - self.top) * self.pitch + step
        return f"(int)LG_LANE * {self.pitch} + lg_step + {corner}"


class WindowStatements(Statements):
    def __init__(self, stage: Stage, dialect: Dialect, numbers: Mapping[Label, str]) -> None:
        super().__init__(stage, dialect, numbers)
        assert stage.wavefront
        self._threads = stage.wavefront.threads
        self._nest = [op for op in stage.kernel.find("for") if op.attribute in stage.loops]
        self._exchanged = {array for array in stage.kernel.written if not array.local}
        self._windows = {
            f"lg_window{k}": Layout.of(window, stage.wavefront)
            for k, window in enumerate(stage.wavefront.windows)
        }

    def declare_windows(self) -> None:
        for name, layout in self._windows.items():
            self.line(f"LG_SHARED {stored(layout.window.array.type)} {name}[{layout.cells}];")

    def fill_windows(self) -> None:
        """All loads come before the first store, so that their latencies overlap."""
        for name, layout in self._windows.items():
            type, turns = stored(layout.window.array.type), self._turns(layout)
            self.line(f"{type} {name}_held[{turns}] = {{0}};")
            with self.braces(self._each_turn(layout)), self.apart():
                self._fetch(layout, f"{name}_held[lg_turn]")
        for name, layout in self._windows.items():
            with self.braces(self._each_turn(layout)):
                self.line(f"const int lg_at = lg_turn * {self._threads} + LG_LANE;")
                self.line(f"if (lg_at < {layout.cells}) {name}[lg_at] = {name}_held[lg_turn];")
        if self._windows:
            self.line("LG_BARRIER;")

    def _turns(self, layout: Layout) -> int:
        return -(-layout.cells // self._threads)

    def _each_turn(self, layout: Layout) -> str:
        return f"LG_UNROLL for (int lg_turn = 0; lg_turn < {self._turns(layout)}; ++lg_turn)"

    def _fetch(self, layout: Layout, target: str) -> None:
        """Load one cell, as the anchor would in that row and column, if it is on the device."""
        window, pitch = layout.window, layout.pitch
        self.line(f"const u32 lg_at = lg_turn * {self._threads} + LG_LANE;")
        self.line(f"const int lg_line = (int)(lg_at / {pitch}) + {layout.top};")
        step = f"(int)(lg_at % {pitch}) + {layout.left} - {layout.lag} * lg_line"
        self.line("const i64 lg_n0 = lg_top + lg_line;")
        self.line(f"const i64 lg_n1 = lg_from - {layout.lag} * lg_top + ({step});")
        outer, inner = self._nest
        for loop, ops in (
            (outer, outside(outer.body, [inner.attribute])),
            (inner, inner.body.walk()),
        ):
            self.iteration(loop)
            self.ops([op for op in ops if op in window.indexing], None)
        indices, lengths = self.take(window.anchor.operands), self.take(window.array.shape)
        tests = [f"lg_at < {layout.cells}", _is_reached(window)]
        tests += (f"(u64){x.atom} < (u64){n.atom}" for x, n in zip(indices, lengths, strict=True))
        self.line(f"if ({' && '.join(tests)})")
        self.line(f"    {target} = {self._load(window.array, indices)};")

    def _load(self, array: Array, indices: list[Expression]) -> str:
        element = self.effects.element(array, indices)
        return f"lg_fresh_{stored(array.type)}(&{element})" if array in self._exchanged else element

    def _cells(self, access: Op) -> list[str]:
        return [
            f"{name}[{layout.place(layout.window.offsets[access])}]"
            for name, layout in self._windows.items()
            if access in layout.window.offsets
        ]

    def _define(self, op: Op, inline: bool) -> None:
        if op.kind != "load":
            super()._define(op, inline)
            return
        text = next(iter(self._cells(op)), "")
        indices = self.take(op.operands)
        text = text or self._load(op.attribute, indices)
        self._locate(op)
        self.declare(op.result, f"{text} != 0" if op.result.type is Type.BOOL else text)

    def _statement(self, op: Op, operands: list[Expression], onward: Label | None) -> None:
        if op.kind != "store" or not (cells := self._cells(op)):
            super()._statement(op, operands, onward)
            return
        self._locate(op)
        element = self.effects.element(op.attribute, operands)
        self.line(f"{' = '.join([element, *cells])} = {operands[-1].text};")


def _is_reached(window: Window) -> str:
    """Return a test of whether the cell is between two that the run's loads may reach."""
    loads = [offset for op, offset in window.offsets.items() if op.kind == "load"]
    ways = []
    for rows in sorted({offset.rows for offset in loads}):
        columns = [offset.columns for offset in loads if offset.rows == rows]
        low, high = min(columns), max(columns)
        down = f"(u64)(lg_n0 + {-rows}) < (u64)lg_count0"
        along = f"(u64)(lg_n1 + {-low}) < (u64)lg_count1 + {high - low}"
        ways.append(" && ".join([down] * window.by_row + [along] * window.by_column))
    return f"(({') || ('.join(ways)}))"
