"""What an inner loop leaves in a variable, worked out after it from its last index.

A variable that a nested function uses, as a generator expression may, counts as read after every
loop. Without this, its loop would have to pass it on from item to item.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from liftgpu.ir.builder import Builder
from liftgpu.ir.core import TRUE, Const, Op, Value, integer
from liftgpu.ir.kernel import Kernel
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.ir.rewrite import rewrite, splice, substitute
from liftgpu.passes.cleanup import clean


def compute_endings(kernel: Kernel) -> Kernel:
    root, same = kernel.loop.attribute, dict[Value, Value]()

    def rule(op: Op) -> Iterable[Op]:
        if op.kind != "for" or op.attribute is root or op.attribute.role == "groups" or op.has_exit:
            return (op,)
        op = replace(op, bodies=(substitute(op.body, same),))
        builder = Builder(op.position)
        if not (ends := _ends(builder, *op.operands[:3])):
            return (op,)
        (entered, last), jumps = ends, op.body.jumps_to(op.attribute)
        values: dict[Value, Value | None] = dict.fromkeys(_made(op))
        values[op.body.params[0]] = last
        for inner in (x for x in op.body.walk() if x.kind in PRIMITIVES):
            operands = [y for x in inner.operands if (y := values.get(x, x))]
            if len(operands) == len(inner.operands):
                values[inner.result] = builder.apply(inner.kind, *operands, type=inner.result.type)
        for k, (result, init) in enumerate(zip(op.results, op.inits, strict=True)):
            passed = {values.get(jump.operands[k], jump.operands[k]) for jump in jumps}
            if len(passed) == 1 and (value := passed.pop()):
                same[result] = builder.apply("select", entered, value, init)
        moved = [x for x in _plain_records(op) if all(values.get(y, y) for y in x.operands)]
        for record in moved:
            rank, early, option, *bits = (values.get(x) or x for x in record.operands)
            option = builder.apply("select", entered, option, integer(-1))
            builder.emit("record", (rank, early, option, *bits), attribute=record.attribute)
        return (replace(op, bodies=(splice(op.body, dict.fromkeys(moved, ())),)), *builder.ops)

    return clean(replace(kernel, body=substitute(rewrite(kernel.body, rule), same)))


def _plain_records(loop: Op) -> Iterable[Op]:
    """Those that every iteration makes, with no rival, so that the last one's counts."""
    offers = Counter(op.attribute.variable for op in loop.body.walk() if op.kind == "record")
    for op in loop.body.ops if loop.is_straight else ():
        if op.kind == "record" and not op.attribute.scale and offers[op.attribute.variable] == 1:
            option = op.operands[2]
            yield from ([op] if isinstance(option, Const) and option.value >= 0 else [])


def _made(loop: Op) -> Iterable[Value]:
    for op in (loop, *loop.body.walk()):
        yield from (*op.results, *(x for body in op.bodies for x in body.params))


def _ends(builder: Builder, start: Value, stop: Value, step: Value) -> tuple[Value, Value] | None:
    """Whether a range has any index, and its last."""
    if step == integer(1):
        return builder.apply("lt", start, stop), builder.apply("sub", stop, step)
    ends = [x.value for x in (start, stop, step) if isinstance(x, Const)]
    if len(ends) < 3 or not ends[2] or not (indices := range(*ends)):
        return None
    return TRUE, integer(indices[-1])
