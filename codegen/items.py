"""The loop in which a group runs its items. It has three forms: in order, apart, and scanned."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from liftgpu.codegen.dialects import Dialect
from liftgpu.codegen.effects import neutral, stored
from liftgpu.codegen.expressions import Expression
from liftgpu.codegen.schedule import Stage
from liftgpu.codegen.statements import Statements
from liftgpu.ir.core import LOOPS, Label, Op

# A thread's first item, the end of them, and its stride.
_SPREAD = "LG_BEGIN", "LG_END", "LG_STRIDE(lg_run)"
_BY_ROWS = "LG_SHARE(0)", "LG_SHARE(1)", "lg_run"


class _Scan(NamedTuple):
    """The pieces of C for one running value."""

    identity: str
    combine: str
    step: str  # the statement that scans a tile
    published: str  # where later groups find this one's total


class Items:
    def __init__(self, stage: Stage, dialect: Dialect, out: Statements) -> None:
        self._stage = stage
        self._dialect = dialect
        self._out = out
        self._loop = stage.kernel.loop
        self._can_fault = stage.kernel.can_fault

    def emit(self) -> None:
        if not self._stage.loops:
            self._in_order()
        elif scans := self._stage.kernel.find("scan"):
            self._scanned(scans)
        else:
            self._out.line(f"i64 lg_run{', lg_round = 0' * self._can_fault};")
            if self._counts_rows:
                length = f"lg_count{self._stage.order[-1]}"
                self._out.line(f"i64 lg_next_row = LG_BEGIN ? lg_quotient(LG_BEGIN, {length}) : 0;")
            begin, end, stride = _BY_ROWS if self._stage.by_rows else _SPREAD
            head = f"i64 lg_item = {begin}, lg_stop = {end}; lg_item < lg_stop; lg_item += {stride}"
            with self._out.braces(f"for ({head})"):
                self._run()

    @property
    def _counts_rows(self) -> bool:
        """Whether a group takes one row after another, so that only its first needs a division."""
        return self._dialect.packed and len(self._stage.loops) > 1

    def _in_order(self) -> None:
        out, loop = self._out, self._loop
        out.carry(loop, out.take(loop.inits))
        count = "1" if self._stage.kernel.is_strip_mined else "lg_count0"
        with out.braces(f"for (i64 lg_n0 = 0; LG_BEGIN == 0 && lg_n0 < {count}; ++lg_n0)"):
            self._begin()
            self._part(loop.body.ops, loop.attribute, "break;")

    def _run(self) -> None:
        """Items that differ only in the fastest loop."""
        out = self._out
        *slower, fastest = self._stage.order
        rest = "lg_item"
        for k in (fastest, *reversed(slower)):
            name = "lg_from" if k == fastest else f"lg_n{k}"
            slowest = k == self._stage.order[0]
            if not slowest:
                is_counted = k == fastest and self._counts_rows
                above = "lg_next_row++" if is_counted else f"lg_quotient({rest}, lg_count{k})"
                out.line(f"const i64 lg_above{k} = {above};")
            out.line(f"const i64 {name} = {rest}{f' - lg_above{k} * lg_count{k}' * (not slowest)};")
            rest = f"lg_above{k}"
        length, rows = f"lg_count{fastest} - lg_from, lg_stop - lg_item", self._stage.by_rows
        out.line(f"lg_run = {'lg_min_i64' if rows else 'LG_RUN'}({length});")
        if self._can_fault:
            # On a GPU, reading the one word for every item would cost more than a short item does.
            short = len(self._stage.kernel.find(*LOOPS)) == len(self._stage.loops)
            due = "(LG_MOST_LANES == 1 || ++lg_round % 16 == 0) && " if short else ""
            outermost = "lg_n0" if fastest else "lg_from"
            out.line(f"if ({due}LG_LOAD(lg_status) < 2 * (u32){outermost}) continue;")
        n = f"lg_n{fastest}"
        lane, step = (" + LG_LANE", f"{n} += LG_LANES") if rows else ("", f"++{n}")
        with out.braces(f"for (i64 {n} = lg_from{lane}; {n} < lg_from + lg_run; {step})"):
            self.one()

    def one(self) -> None:
        """The item whose iteration of loop k is `lg_n{k}`."""
        self._begin()
        self._part(self._loop.body.ops, self._loop.attribute)

    def _scanned(self, scans: Sequence[Op]) -> None:
        """A group takes consecutive items. Phase 0 only finds their totals, for later groups."""
        out, ops = self._out, self._loop.body.ops
        head, body = ops[: ops.index(scans[0])], ops[ops.index(scans[-1]) + 1 :]
        # A float's bits depend on the order, so both phases have to take the same steps.
        commute = not any(op.results[0].type.is_float for op in scans)
        parts = [self._declare_scan(k, op, commute) for k, op in enumerate(scans)]

        out.line("const i64 lg_start = LG_SHARE(0), lg_stop = LG_SHARE(1);")
        with out.braces("for (i64 lg_tile = lg_start; lg_tile < lg_stop; lg_tile += LG_LANES)"):
            out.line("const i64 lg_n0 = lg_tile + LG_LANE;")
            self._begin()
            for k, part in enumerate(parts):
                out.line(f"lg_term{k} = {part.identity};")
            out.line("bool lg_ready = false;")  # the body relies on the checks of the head
            with out.braces("if (lg_n0 < lg_stop)"):
                self._part(head, Label(), scans=scans)
            if commute:
                with out.braces("if (!lg_phase)"):
                    for k, part in enumerate(parts):
                        out.line(f"lg_total{k} = {part.combine}(lg_total{k}, lg_term{k});")
                    out.line("continue;")
            for part in parts:
                out.line(part.step)
            wanted = " && LG_LOAD(lg_status) >= lg_mark" if self._stage.kernel.polls else ""
            with out.braces(f"if (lg_phase && lg_ready{wanted})"):
                for k, (op, part) in enumerate(zip(scans, parts, strict=True)):
                    for result, own in zip(op.results, ("before", "after"), strict=True):
                        out.declare(result, f"{part.combine}(lg_base{k}, lg_{own}{k})")
                    if op.results[0].type.is_float:  # `passes.parallelise.running_sums` reads it
                        out.bind(op.operands[0], Expression(f"lg_term{k}"))
                self._part(body, self._loop.attribute)
        for k, part in enumerate(parts):
            if commute:
                out.line(f"lg_term{k} = lg_total{k}, lg_total{k} = {part.identity};")
                out.line(part.step)
            out.line(f"if (!lg_phase && LG_LANE == 0) {part.published} = lg_total{k};")

    def _declare_scan(self, k: int, op: Op, commute: bool) -> _Scan:
        """`lg_base` has the totals of the earlier groups, and `lg_total` the group's own so far.

        The first group begins with the loop's start, and so adds as CPython does if it is alone.
        """
        out, needs, type = self._out, self._out.effects.needs, stored(op.results[0].type)
        empty = neutral(op.attribute, op.results[0].type, self._dialect)
        combine, place = f"lg_{op.attribute}_{type}", f"{len(needs.outputs) + k}, {needs.columns}"
        (start,) = out.take(op.operands[1:])
        out.line(f"LG_SHARED {type} lg_lanes{k}[LG_MOST_LANES];")
        out.line(f"{type} lg_term{k}, lg_before{k}, lg_after{k}, lg_base{k} = {empty};")
        # If the terms commute, each lane has a total of its own.
        apart = " || (!lg_phase && LG_LANE)" if commute else ""
        out.line(f"{type} lg_total{k} = LG_GROUP{apart} ? {empty} : {start.side};")
        out.line(f"lg_earlier_groups({type}, {combine}, lg_lanes{k}, lg_base{k}, {place})")
        variables = ", ".join(f"lg_{x}{k}" for x in ("lanes", "term", "before", "after", "total"))
        step = f"lg_scan({type}, {combine}, {variables});"
        return _Scan(empty, combine, step, f"lg_group_total({type}, LG_GROUP, {place})")

    def _begin(self) -> None:
        out, kernel = self._out, self._stage.kernel
        depth = range(len(self._stage.loops) or 1)
        if self._can_fault:
            out.line("const u32 lg_mark = 2 * (u32)lg_n0;")
        if kernel.polls:
            out.line("i64 lg_steps = 0;")
        if kernel.find("record"):
            self.key()
        if kernel.find("keep"):
            last = " && ".join(f"lg_n{k} == lg_count{k} - 1" for k in depth)
            out.line(f"const bool lg_last = {last};")
        out.iteration(self._loop)

    def key(self) -> None:
        key = "(i64)lg_n0"
        for k in range(1, len(self._stage.loops)):
            key = f"({key} * lg_count{k} + lg_n{k})"
        if (
            self._stage.work_group and self._stage.work_group.keyed
        ):  # whose threads count on from there
            self._out.line(f"i64 lg_key = ({key} << 32) + 1 + LG_LANE;")
        else:
            self._out.line(f"const i64 lg_key = {key} + 1;")

    def _part(
        self, ops: Sequence[Op], end: Label, stop: str = "", scans: Sequence[Op] = ()
    ) -> None:
        """Operations that lead to `end`. With `stop`, that is what follows a fault."""
        out = self._out
        out.on_fault = fault = Label()
        out.on_stop = halt = Label() if stop else end
        with out.braces():
            out.ops(ops, end)
            for k, term in enumerate(out.take(op.operands[0] for op in scans)):
                out.line(f"lg_term{k} = {term.text};")
            if scans:
                out.line("lg_ready = true;")
        if out.reaches(fault) or (stop and out.reaches(halt)):
            out.line(out.goto(end, "next"))
            out.place(fault)
            out.line("lg_fault(lg_status, lg_mark);")
            if stop:
                out.place(halt)
                out.line(stop)
        out.place(end)
