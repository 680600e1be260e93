"""Rewrites that let one stage of a run hand something to the next, in a temporary array.

*Scalar expansion* keeps a value for each iteration. A *stamp* is the number of the last iteration
that stores to an element: with those known, only that one need store, and so all can run at once.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from liftgpu.analysis.ranges.ranges import Ranges
from liftgpu.ir.builder import Builder
from liftgpu.ir.core import Block, Label, Op, Value, integer
from liftgpu.ir.kernel import OPEN, Array, Kernel, Temporary
from liftgpu.ir.rewrite import exchange, rewrite
from liftgpu.ir.types import Type


def expand(kernel: Kernel, ranges: Ranges, values: Sequence[Value]) -> Kernel:
    """Store each of the values as it is made, and load it for its users."""
    kernel, number = numbered(kernel, ranges)
    arrays = {x: Array(x.name or "value", x.type, (OPEN,), (0,), dense=True) for x in values}

    def rule(op: Op) -> Iterable[Op]:
        made = {x: Value(x.type, x.name) for x in op.results if x in arrays}
        if not made:
            return (op,)
        builder = Builder(op.position)
        for old, new in made.items():
            builder.store(arrays[old], [number], new)
            builder.emit("load", [number], [old], arrays[old])
        return (replace(op, results=tuple(made.get(x, x) for x in op.results)), *builder.ops)

    return _with(kernel, rule, map(Temporary, arrays.values()))


def stamp(kernel: Kernel, ranges: Ranges, arrays: Collection[Array]) -> tuple[Kernel, Kernel]:
    """Return a kernel that leaves stamps instead of storing to the arrays, and one that obeys them.

    The first still has the loop's other effects, and is to be sliced.
    """
    kernel, number = numbered(kernel, ranges)
    is_short = ranges.preconditions.holds(
        -ranges.loops[kernel.loop.attribute].trips + Type.U32.high
    )
    type = Type.U32 if is_short else Type.I64
    stamps = {x: Array(f"{x.name}_stamps", type, x.shape, x.order, dense=True) for x in arrays}

    def with_stamps(emit: Callable[[Builder, Op, Value, Value], None]) -> Kernel:
        def rule(op: Op) -> Iterable[Op]:
            if op.kind != "store" or op.attribute not in stamps:
                return (op,)
            builder = Builder(op.position)
            own = builder.convert(builder.apply("add", number, integer(1)), type)
            emit(builder, op, own, builder.load(stamps[op.attribute], op.operands[:-1]))
            return builder.ops

        return _with(kernel, rule, (Temporary(stamps[x], shadows=x) for x in arrays))

    def leave(builder: Builder, store: Op, own: Value, latest: Value) -> None:
        later = builder.apply("select", builder.apply("lt", latest, own), own, latest)
        builder.store(stamps[store.attribute], store.operands[:-1], later)

    def obey(builder: Builder, store: Op, own: Value, latest: Value) -> None:
        label, is_last = Label(), builder.apply("eq", latest, own)
        arms = (Block((), (*ops, Op("jump", attribute=label))) for ops in ([store], []))
        branch = Op("if", (is_last,), bodies=tuple(arms), position=store.position)
        builder.emit("scope", attribute=label, bodies=[Block((), (branch,))])

    return with_stamps(leave), with_stamps(obey)


def numbered(kernel: Kernel, ranges: Ranges) -> tuple[Kernel, Value]:
    """Begin the loop's body with the number of the iteration, counted from 0."""
    loop = kernel.loop
    (start, _, step), index = loop.operands[:3], loop.body.params[0]
    builder = Builder(loop.position)
    holds, form = ranges.preconditions.holds, ranges.form(step)
    is_unit = holds(form + 1) and holds(-form + 1)
    if not holds(form - 1):
        start, index, step = index, start, builder.apply("neg", step)
    builder.check(builder.apply("can_sub", index, start))
    number = builder.apply("sub", index, start)
    if not is_unit:
        number = builder.apply("floordiv", number, step)
    new = replace(loop, bodies=(Block(loop.body.params, (*builder.ops, *loop.body.ops)),))
    return replace(kernel, body=exchange(kernel.body, loop, new)), number


def _with(kernel: Kernel, rule: Callable[[Op], Iterable[Op]], new: Iterable[Temporary]) -> Kernel:
    return replace(kernel, body=rewrite(kernel.body, rule), temporaries=(*kernel.temporaries, *new))
