"""Loops over a range that is read from data, such as a row of a sparse matrix."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import replace

from liftgpu.analysis.cost.costs import SHORT_LOOP
from liftgpu.analysis.ranges.ranges import Ranges
from liftgpu.ir.builder import Builder
from liftgpu.ir.core import LOOPS, TRUE, Block, Label, Op, Value, integer
from liftgpu.ir.kernel import Kernel
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.ir.rewrite import clone, rewrite

_ROUND = 4  # iterations that are interleaved


def version_loops(kernel: Kernel, ranges: Ranges) -> Kernel:
    """Test once whether an innermost loop is short, and stays within the arrays that it walks.

    The next analysis finds the checks on its index needless in the copy that runs if so.
    """

    def rule(loop: Op) -> Iterable[Op]:
        if loop.kind != "for" or loop.operands[2] != integer(1) or loop.has_exit:
            return (loop,)
        ops = list(loop.body.walk())
        if ranges.loops[loop.attribute].last.fixed or any(op.kind in LOOPS for op in ops):
            return (loop,)
        wraps = (op.operands for op in ops if op.kind == "wrap")
        lengths = [n for x, n in wraps if x is loop.body.params[0] and n in kernel.body.params]
        if not lengths:
            return (loop,)
        builder, (start, stop) = Builder(loop.position), loop.operands[:2]
        tests = [(integer(0), start), (start, stop)]
        tests += ((end, n) for n in lengths for end in (start, stop))
        inside = TRUE
        for pair in tests:
            inside = builder.apply("and", inside, builder.apply("le", *pair))
        done, general = Label(), Label()

        def copy() -> Block:
            (new,) = clone([loop], {})
            return Block((), (new, Op("jump", new.results, attribute=done)))

        def otherwise() -> Block:
            return Block((), (Op("jump", attribute=general),))

        def if_short() -> None:
            short = builder.apply("le", stop, builder.apply("add", start, integer(SHORT_LOOP)))
            builder.emit("if", [short], bodies=[copy(), otherwise()])

        branch = Op("if", (inside,), bodies=(builder.block(if_short), otherwise()))
        attempt = Op("scope", attribute=general, bodies=(Block((), (branch,)),))
        builder.emit("scope", (), loop.results, done, [Block((), (attempt, *copy().ops))])
        return builder.ops

    return replace(kernel, body=rewrite(kernel.body, rule))


def interleave(kernel: Kernel, ranges: Ranges) -> Kernel:
    """Take a short loop that gathers several iterations at a time, with their loads side by side.

    A compiler cannot move a load above a check, so each would wait for the one before.
    """

    def rule(loop: Op) -> Iterable[Op]:
        if loop.kind != "for" or loop.operands[2] != integer(1) or not loop.carried:
            return (loop,)
        *ops, end = loop.body.ops
        found, kinds = ranges.loops[loop.attribute], {op.kind for op in ops}
        if end.attribute is not loop.attribute or "check" not in kinds or found.last.fixed:
            return (loop,)
        if not kinds <= {"load", "check", "deferred_check", *PRIMITIVES}:
            return (loop,)
        late = set(loop.carried)
        for op in ops:
            if not late.isdisjoint(op.operands):
                if op.kind not in PRIMITIVES:
                    return (loop,)
                late.update(op.results)
        short = ranges.preconditions.holds(-found.trips + SHORT_LOOP)
        return _interleaved(loop, late) if short else (loop,)

    return replace(kernel, body=rewrite(kernel.body, rule))


def _interleaved(loop: Op, late: set[Value]) -> list[Op]:
    """A loop over whole rounds, and the old one for the rest. What is `late` follows the sums."""
    builder, (start, stop), (*ops, end) = Builder(loop.position), loop.operands[:2], loop.body.ops
    apply, label = builder.apply, Label()
    count = apply("select", apply("lt", start, stop), apply("sub", stop, start), integer(0))
    rounds = apply("shr", count, integer(_ROUND.bit_length() - 1))
    number, *carried = params = [Value(x.type, x.name) for x in loop.body.params]

    def body() -> None:
        first = apply("add", start, apply("mul", number, integer(_ROUND)))
        copies = [{loop.body.params[0]: apply("add", first, integer(k))} for k in range(_ROUND)]
        early = (op for op in ops if late.isdisjoint(op.results))
        for _, same in itertools.groupby(early, lambda op: op.kind == "load"):
            part = list(same)
            builder.ops += (op for values in copies for op in clone(part, values))
        state = carried
        for values in copies:
            values.update(zip(loop.carried, state, strict=True))
            builder.ops += clone((op for op in ops if not late.isdisjoint(op.results)), values)
            state = [values.get(x, x) for x in end.operands]
        builder.emit("jump", state, attribute=label)

    results = [Value(x.type, x.name) for x in loop.results]
    operands = (integer(0), rounds, integer(1), *loop.inits)
    builder.emit("for", operands, results, label, [builder.block(body, params)])
    rest = apply("add", start, apply("mul", rounds, integer(_ROUND)))
    return [*builder.ops, replace(loop, operands=(rest, *loop.operands[1:3], *results))]
