"""A tile on a CPU. Each run is a loop that a C compiler can vectorise, over arrays in the cache."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from liftgpu.codegen.expressions import Expression
from liftgpu.codegen.tiles.lanes import Lanes
from liftgpu.codegen.tiles.lockstep import TALLIES, Segment, UniformLoop
from liftgpu.ir.core import Block, integer
from liftgpu.ir.types import Type

_SHORT_BODY = 12  # operations
_VECTOR_BYTES = 64
_PASS = 4  # iterations


class VectorLanes(Lanes):
    def emit(self) -> None:
        """A lane keeps a total for each sum, through all the tiles of its group."""
        out, sums = self._out, list(filter(self._lockstep.is_sum, self._item.ops))
        lanes = self._tile.each[self._axes[-1]]
        each = f"for (i32 lg_column = 0; lg_column < {lanes}; ++lg_column)"
        for op in sums:
            total = out.names.new(op.attribute.variable)
            scaled = out.names.new(f"{op.attribute.variable}_scaled")
            out.line(f"f64 {total}[{lanes}], {scaled}[{lanes}];")
            out.line(f"{each} {total}[lg_column] = {scaled}[lg_column] = -0.0;")
            out.effects.totals[op] = f"{total}[lg_column]", f"{scaled}[lg_column]"
        super().emit()
        for op in sums:
            out.line(f"{each} {out.effects.add_lane(op)}")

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
        index, (start, stop) = loop.body.params[0], out.take(loop.operands[:2])
        out.line(f"i32 {(name := out.names.new(index.name))} = {start.text};")
        for count in (_PASS, 1):
            with out.braces(f"for (; (i64){name} + {count} <= {stop.side}; {name} += {count})"):
                rounds = []
                for k in range(count):
                    with out.apart():
                        out.bind(index, Expression(f"({name} + {k})" if k else name))
                        self._steps(runs)
                        rounds.append(out.bindings(last.uses - set(self._item.numbers)))
                self._run(last, rounds)

    def _overlap(self, run: Segment) -> int:
        """The lanes of a last vector that overlaps the one before, if any.

        Narrow elements would leave dozens of lanes to scalar code. Running some twice does no harm
        if the run only stores what it has worked out from other arrays.
        """
        ops, written = [*Block((), tuple(run.ops)).walk()], self._item.kernel.written
        sizes = [op.attribute.type.dtype.itemsize for op in ops if op.kind == "store"]
        if not sizes or max(sizes) > 2 or run.moves or run.has(*TALLIES):
            return 0
        rereads = any(op.kind == "load" and op.attribute in written for op in ops)
        return 0 if rereads else _VECTOR_BYTES // min(sizes)

    @contextlib.contextmanager
    def _over(self, run: Segment) -> Iterator[None]:
        out, axes = self._out, [k for k in self._axes if k in run.variance]
        with contextlib.ExitStack() as stack:
            for k in axes:
                lane, first, stop = self._lanes[k], "0", f"lg_size{k}"
                if self._item.ends and k == self._nest[-1] and run.variance == self._lockstep.full:
                    stack.enter_context(out.braces())
                    low, high = self._evaluate(self._item.ends, {})
                    out.line(f"const i32 lg_first_lane = lg_max_i32({low.side} - lg_from{k}, 0);")
                    out.line(
                        f"const i32 lg_stop_lane = lg_min_i32({high.side} - lg_from{k}, {stop});"
                    )
                    first, stop = "lg_first_lane", "lg_stop_lane"
                elif k == axes[-1] and (width := self._overlap(run)):
                    head = (
                        f"i32 lg_first_lane = 0, lg_stop_lane = lg_whole_vectors({stop}, {width})"
                    )
                    again = f"lg_first_lane = lg_stop_lane < {stop} ? {stop} - {width} : {stop}"
                    test = f"lg_first_lane < {stop}; {again}, lg_stop_lane = {stop}"
                    stack.enter_context(out.braces(f"for ({head}; {test})"))
                    first, stop = "lg_first_lane", "lg_stop_lane"
                apart = "LG_APART " if k == axes[-1] and self._lockstep.is_apart(run) else ""
                head = f"{apart}for (i32 {lane} = {first}; {lane} < {stop}; ++{lane})"
                stack.enter_context(out.braces(head))
                self._number(k, f"lg_from{k} + {lane}")
            yield
