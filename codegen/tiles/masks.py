"""A tile with a masked loop, on a CPU. As lanes drop out, the rest are moved into full vectors.

The first `lg_span` lanes take part. Each move swaps two lanes and is noted in `lg_pairs`, so that
all can be undone at the end.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from liftgpu.codegen.tiles.lockstep import Segment, UniformLoop
from liftgpu.codegen.tiles.masking import work_of
from liftgpu.codegen.tiles.vectors import VectorLanes
from liftgpu.ir.core import Value

_BLOCK = 16  # lanes, which fill whole vectors of any width
_FEWEST = 4  # lanes, below which scalar code is quicker
# In additions. An item that CPython would never reach may never end, so the others wait no longer.
_MOST_WORK = 1 << 32


class MaskedLanes(VectorLanes):
    def _together(self) -> None:
        """Run the masked loop, and then each item from where its lane has got to."""
        out, (k,), resumption = self._out, self._axes, self._item.resumption
        assert resumption
        for other in self._nest:
            if other != k:
                self._number(other, f"lg_from{other}")
        with out.in_lockstep(self._end):
            self._body()
            held = out.bindings(resumption.uses)
        with out.braces(f"for (i32 lg_column = 0; lg_column < lg_size{k}; ++lg_column)"):
            self._number(k, f"lg_from{k} + lg_column")
            if self._stage.kernel.polls:
                out.line("if (LG_LOAD(lg_status) < 2 * (u32)lg_n0) break;")
            for value, place in held.items():
                out.bind(value, place)
            out.ops(resumption.ops, None)
            out.resume(resumption.loop, resumption.operands)
            self._items.one()

    def _sweep(self, sweep: UniformLoop) -> None:
        out, (k,), resumption = self._out, self._axes, self._item.resumption
        assert resumption
        loop, size = sweep.loop, f"lg_size{k}"
        out.line(f"i32 lg_span = ({size} + {_BLOCK - 1}) & -{_BLOCK};")
        out.line(f"i32 lg_swaps = 0, lg_pairs[{self._tile.each[k] + 1}][2];")
        with out.braces(f"for (i32 lg_k = {size}; lg_k < lg_span; ++lg_k)"):
            out.line(" ".join(f"{self._array(x)}[lg_k] = 0;" for x in loop.carried))
        out.line("static i32 lg_idle_tiles; /* on which the results do not depend */")
        most = _MOST_WORK // work_of(loop.body.ops)
        steps = f"lg_tries_masks(&lg_idle_tiles) * lg_min_i64(lg_budget, {most})"
        number = out.variable(loop.body.params[0])
        start = f"i64 {number} = 0, lg_left = {steps}"
        with out.braces(f"for ({start}; lg_left > 0; ++{number}, lg_left -= lg_span)"):
            with out.branchless():
                self._steps(sweep.steps)
            self._count(loop.carried[0])
            if resumption.rounds == 1:  # a costly pass, which few lanes may have needed
                wasted = f"{number} == 0 && 8 * lg_live < {size}"
                out.line(f"if ({wasted}) lg_rest_masks(&lg_idle_tiles);")
            self._compact(*loop.carried)
        with out.braces("for (i32 lg_k = lg_swaps - 1; lg_k >= 0; --lg_k)"):
            self._swap(x for x in loop.carried if x in resumption.uses)

    def _count(self, mask: Value) -> None:
        out, active = self._out, self._array(mask)
        out.line(f"{mask.type} lg_live = 0;")
        out.line(f"for (i32 lg_k = 0; lg_k < lg_span; ++lg_k) lg_live += {active}[lg_k];")

    def _compact(self, mask: Value, *others: Value) -> None:
        """Leave the loop if few lanes are active, and shorten the span if a third of it is idle."""
        out, active = self._out, self._array(mask)
        out.line(f"if (lg_live < {_FEWEST} || LG_LOAD(lg_status) <= 2 * (u32)lg_from0) break;")
        out.line(f"const i32 lg_filled = ((i32)lg_live + {_BLOCK - 1}) & -{_BLOCK};")
        out.line("if (3 * lg_filled > 2 * lg_span) continue;")
        out.line("const i32 lg_earlier = lg_swaps;")
        arguments = f"{active}, lg_filled, lg_span, lg_pairs + lg_swaps"
        out.line(f"lg_swaps += lg_pair_lanes_{mask.type}({arguments});")
        with out.braces("for (i32 lg_k = lg_earlier; lg_k < lg_swaps; ++lg_k)"):
            self._swap((mask, *others))
        out.line("lg_span = lg_filled;")

    def _swap(self, values: Iterable[Value]) -> None:
        self._out.line("const i32 lg_idle = lg_pairs[lg_k][0], lg_moved = lg_pairs[lg_k][1];")
        for array in map(self._array, values):
            self._out.line(f"LG_EXCHANGE({array}[lg_idle], {array}[lg_moved]);")

    def _array(self, value: Value) -> str:
        return self._out.take([value])[0].text.removesuffix("[lg_column]")

    @contextlib.contextmanager
    def _over(self, run: Segment) -> Iterator[None]:
        """Within the masked loop, a lane no longer knows its item."""
        (sweep,) = self._lockstep.sweeps
        whole = f"(lg_span & -{_BLOCK})"  # which tells a compiler that no lanes are left over
        head = f"LG_APART for (i32 lg_column = 0; lg_column < {whole}; ++lg_column)"
        with self._out.braces(head) if run in sweep.steps else super()._over(run):
            yield
