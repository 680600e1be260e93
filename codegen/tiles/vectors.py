"""A tile on a CPU. Each run is a loop that a C compiler can vectorise, over arrays in the cache."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence

from liftgpu.codegen.expressions import Expression
from liftgpu.codegen.tiles.lanes import Lanes
from liftgpu.codegen.tiles.lockstep import TALLIES, Segment, UniformLoop, is_lanewise
from liftgpu.codegen.tiles.tallies import SLOTS, LaneTallies
from liftgpu.ir.core import Block, Value, integer
from liftgpu.ir.types import Type

_SHORT_BODY = 12  # operations
_VECTOR_BYTES = 64
_PASS = 4  # iterations
_JAMMED = 2  # rows
_AHEAD = 512  # bytes, by which a prefetch leads its load


class VectorLanes(Lanes):
    def emit(self) -> None:
        out, kernel = self._out, self._stage.kernel
        out.tallies = LaneTallies(self._lockstep, kernel, out, lambda x: out.take([x])[0].text)
        super().emit()
        for k, output in enumerate(out.effects.needs.outputs):
            out.tallies.merge(output, f"lg_output{k}")

    @property
    def _turns(self) -> str:
        return "u32 lg_tile = (u32)lg_begin; lg_tile < lg_end; ++lg_tile"

    def _work(self) -> None:
        if self._stage.kernel.can_fault:
            self._skip_if_stopped()
        self._measure()
        if any(self._item.margins):
            self._margins()
        for k in self._axes:
            self._out.line(f"const i32 lg_size{k} = lg_to{k} - lg_from{k};")
        self._together()

    def _margins(self) -> None:
        """Run the items that are near the ends, and leave a tile of the others."""
        out, last = self._out, self._stage.order[-1]
        for k, margin in enumerate(self._item.margins):
            out.line(f"const i32 lg_low{k} = lg_max_i32(lg_from{k}, {margin});")
            out.line(f"const i32 lg_high{k} = lg_min_i32(lg_to{k}, (i32)lg_count{k} - {margin});")
        inside = " && ".join(f"lg_low{k} <= lg_n{k} && lg_n{k} < lg_high{k}" for k in self._nest)
        with out.branchless():  # since the data would make a branch unpredictable
            self._one_by_one(f"if ({inside}) {{ lg_n{last} = lg_high{last} - 1; continue; }}")
        out.line(f"if ({' || '.join(f'lg_low{k} >= lg_high{k}' for k in self._nest)}) continue;")
        for k in self._nest:
            out.line(f"lg_from{k} = lg_low{k}, lg_to{k} = lg_high{k};")

    def _sweep(self, sweep: UniformLoop) -> None:
        """A short body takes several iterations in one pass over the lanes, so that what it
        carries is loaded and stored that much less often."""
        out, loop = self._out, sweep.loop
        runs = [step for step in sweep.steps if isinstance(step, Segment)]
        full = [run for run in runs if run.variance == self._lockstep.full]
        short = len(full) == 1 and full[0].moves and len(full[0].ops) <= _SHORT_BODY
        counts = loop.operands[2] == integer(1) and out.type_of(loop.body.params[0]) is Type.I32
        if not (short and counts and runs == sweep.steps):
            super()._sweep(sweep)
            return
        *runs, last = runs
        jams = len(self._axes) == 2 and not (self._item.ends or _keeps_tallies(last))
        index, (start, stop) = loop.body.params[0], out.take(loop.operands[:2])
        out.line(f"i32 {(name := out.names.new(index.name))} = {start.text};")
        for count in (_PASS, 1):
            with out.braces(f"for (; (i64){name} + {count} <= {stop.side}; {name} += {count})"):
                if count == _PASS:
                    self._prefetch(last, index, name)
                rounds = []
                for k in range(count):
                    with out.apart():
                        out.bind(index, Expression(f"({name} + {k})" if k else name))
                        self._steps(runs)
                        rounds.append(out.bindings(last.uses - set(self._item.numbers)))
                if count == _PASS and jams:
                    self._run_jammed(last, rounds)
                else:
                    self._run(last, rounds)

    def _prefetch(self, run: Segment, index: Value, name: str) -> None:
        """Ask for a later line of the cache in each row that the lanes walk, once for each line."""
        if not (loads := [op for op in run.ops if op in self._tile.prefetched]):
            return
        out, k = self._out, self._axes[-1]
        each_line = _VECTOR_BYTES // max(op.attribute.type.dtype.itemsize for op in loads)
        lanes = f"for (i32 lg_column = 0; lg_column < lg_size{k}; ++lg_column)"
        with out.braces(f"if ({name} % {each_line} < {_PASS}) {lanes}"), out.apart():
            out.bind(index, Expression(name))
            for load in loads:
                indices = self._evaluate(load.operands, {k: f"lg_from{k} + lg_column"})
                element = out.effects.element(load.attribute, indices)
                out.line(f"__builtin_prefetch((const char *)&{element} + {_AHEAD});")

    def _run_jammed(self, run: Segment, rounds: Sequence[Mapping[Value, Expression]]) -> None:
        """Rows share a loop over the columns, and so load once what depends on the column alone."""
        self._out.line("i32 lg_top = 0;")
        for rows in (_JAMMED, 1):
            self._run(run, rounds, self._over_rows(run, rows))

    @contextlib.contextmanager
    def _over_rows(self, run: Segment, rows: int) -> Iterator[None]:
        """Go on from the row `lg_top`, so many at a time."""
        out, (height, width) = self._out, (f"lg_size{k}" for k in self._axes)
        with (
            out.braces(f"for (; lg_top + {rows} <= {height}; lg_top += {rows})"),
            out.braces(
                f"{self._advice(run)}for (i32 lg_column = 0; lg_column < {width}; ++lg_column)"
            ),
            out.braces(f"LG_UNROLLED for (i32 lg_k = 0; lg_k < {rows}; ++lg_k)"),
        ):
            out.line("const i32 lg_row = lg_top + lg_k;")
            for k in self._axes:
                self._number(k, f"lg_from{k} + {self._lanes[k]}")
            yield

    def _advice(self, run: Segment) -> str:
        """Return what tells the C compiler to vectorise a loop over lanes, or else to unroll it."""
        if self._lockstep.is_apart(run):
            return "LG_APART "
        return "LG_UNROLL_BY(8) " * all(op.kind == "update" for op in run.ops)

    def _stretches(self, run: Segment, stack: contextlib.ExitStack) -> tuple[str, str] | None:
        """Open a loop over the stretches of a row, if it pays to cut it, and return their ends.

        A long row is cut where its stores are aligned, since a vector that spans two lines of the
        cache costs twice. And narrow elements would leave dozens of lanes to scalar code.

        No stretch passes an end of the row. They overlap only if running a lane twice is the same
        as once: the run loads no array that the kernel writes, and carries and tallies nothing.
        """
        out, k, store = self._out, self._axes[-1], self._tile.aligned
        ops, written = [*Block((), tuple(run.ops)).walk()], self._item.kernel.written
        sizes = [op.attribute.type.dtype.itemsize for op in ops if op.kind == "store"]
        rereads = any(op.kind == "load" and op.attribute in written for op in ops)
        may_repeat = bool(sizes) and not (rereads or run.moves or run.has(*TALLIES))
        if store not in ops and not (may_repeat and max(sizes) <= 2):
            return None
        stack.enter_context(out.braces())
        aligned, width = "0", _VECTOR_BYTES // min(sizes) if may_repeat else 1
        if store and store in ops:
            indices = self._evaluate(store.operands[:-1], {k: f"lg_from{k}"})
            element = out.effects.element(store.attribute, indices)
            size = store.attribute.type.dtype.itemsize
            aligned = f"lg_to_alignment(&{element}, {size}, lg_size{k})"
        out.line(f"const lg_stretches lg_cut = lg_cut_row(lg_size{k}, {aligned}, {width});")
        stack.enter_context(out.braces("for (i32 lg_k = lg_cut.from; lg_k < lg_cut.to; ++lg_k)"))
        out.line("const i32 lg_first_lane = lg_cut.first[lg_k], lg_stop_lane = lg_cut.stop[lg_k];")
        return "lg_first_lane", "lg_stop_lane"

    @contextlib.contextmanager
    def _over(self, run: Segment) -> Iterator[None]:
        out, (*outer, k) = self._out, (k for k in self._axes if k in run.variance)
        with contextlib.ExitStack() as stack:
            for row in outer:
                head = f"for (i32 lg_row = 0; lg_row < lg_size{row}; ++lg_row)"
                stack.enter_context(out.braces(head))
                self._number(row, f"lg_from{row} + lg_row")
            lane, ends = self._lanes[k], self._own_range(run, stack) or self._stretches(run, stack)
            first, stop = ends or ("0", f"lg_size{k}")
            if _keeps_tallies(run):
                head = f"for (i32 lg_block = {first}; lg_block < {stop}; lg_block += {SLOTS})"
                stack.enter_context(out.braces(head))
                out.line(f"const i32 lg_slots = lg_min_i32({stop} - lg_block, {SLOTS});")
                head = "for (i32 lg_slot = 0; lg_slot < lg_slots; ++lg_slot)"
                stack.enter_context(out.braces(self._advice(run) + head))
                out.line(f"const i32 {lane} = lg_block + lg_slot;")
            else:
                head = f"for (i32 {lane} = {first}; {lane} < {stop}; ++{lane})"
                stack.enter_context(out.braces(self._advice(run) + head))
            self._number(k, f"lg_from{k} + {lane}")
            yield

    def _own_range(self, run: Segment, stack: contextlib.ExitStack) -> tuple[str, str] | None:
        """Return the ends of the lanes that have items, if this is a row of a ragged loop."""
        if not self._item.ends or run.variance != self._lockstep.full:
            return None
        out, k = self._out, self._axes[-1]
        stack.enter_context(out.braces())
        low, high = self._evaluate(self._item.ends, {})
        out.line(f"const i32 lg_first_lane = lg_max_i32({low.side} - lg_from{k}, 0);")
        out.line(f"const i32 lg_stop_lane = lg_min_i32({high.side} - lg_from{k}, lg_size{k});")
        return "lg_first_lane", "lg_stop_lane"


def _keeps_tallies(run: Segment) -> bool:
    return any(map(is_lanewise, Block((), tuple(run.ops)).walk()))
