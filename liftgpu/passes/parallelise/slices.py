"""Cut a kernel's loop down to a slice, which is safe to run without the checks that it has lost."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import replace

from liftgpu.analysis.dependence.slicing import Slice
from liftgpu.ir.builder import Builder
from liftgpu.ir.core import LOOPS, TERMINATORS, Block, Op, Value, integer
from liftgpu.ir.kernel import Array, Kernel, array_of
from liftgpu.ir.rewrite import exchange, splice
from liftgpu.passes.cleanup import clean


def sliced(kernel: Kernel, part: Slice) -> Kernel:
    loop = kernel.loop
    targets = {op.attribute: op for op in (loop, *loop.body.walk()) if op.bodies}
    lengths: dict[Array, Sequence[Value]] = {}

    def kept(values: Sequence[Value], target: Op) -> tuple[Value, ...]:
        return tuple(x for x, y in zip(values, target.merged, strict=False) if y in part.values)

    def operation(op: Op) -> Op:
        bodies = tuple(map(block, op.bodies))
        if op.kind == "jump":
            return replace(op, operands=kept(op.operands, targets[op.attribute]))
        if op.kind == "scope":
            return replace(op, results=kept(op.results, op), bodies=bodies)
        if op.kind in LOOPS:
            operands, params = LOOPS[op.kind]
            body = Block(op.body.params[:params] + kept(op.carried, op), bodies[0].ops)
            values = op.operands[:operands] + kept(op.inits, op)
            return replace(op, operands=values, results=kept(op.results, op), bodies=(body,))
        return replace(op, bodies=bodies) if bodies else op

    def block(old: Block) -> Block:
        builder = Builder()
        for op in old.ops:
            if op.kind == "allocate":
                lengths[op.attribute] = op.operands
            if op in part.ops:
                builder.position = op.position
                protect(builder, op, lengths.get(op.attribute) if array_of(op) else None)
                builder.ops.append(operation(op))
            elif op.kind in TERMINATORS:
                builder.ops.append(_way_out(op))
        return Block(old.params, tuple(builder.ops))

    kernel = clean(replace(kernel, body=exchange(kernel.body, loop, operation(loop))))
    used = set(map(array_of, kernel.body.walk()))
    return replace(kernel, temporaries=tuple(x for x in kernel.temporaries if x.array in used))


def _way_out(terminator: Op) -> Op:
    """Where a slice does not need a terminator, any of its ways out serves, and takes no values."""
    alone = Block((), (terminator,))
    labels = alone.escapes()
    jumps = (op for op in alone.walk() if op.kind == "jump" and op.attribute in labels)
    return replace(next(jumps, Op("fault", position=terminator.position)), operands=())


def protect(builder: Builder, op: Op, lengths: Sequence[Value] | None = None) -> None:
    """Emit the checks without which it could leave its array, or count beyond its range."""
    check, apply = builder.check, builder.apply
    if op.kind == "wrap":
        index, length = op.operands
        check(apply("lt", index, length))
        check(apply("le", apply("neg", length), index))
    elif op.kind in ("load", "store"):
        for index, length in zip(op.operands, lengths or op.attribute.shape, strict=False):
            check(apply("lt", index, length))
            check(apply("le", integer(0), index))
    elif op.kind == "for" and op.operands[2] not in (integer(1), integer(-1)):
        check(apply("ne", op.operands[2], integer(0)))
        check(apply("can_add", *op.operands[1:3]))


def without_checks(kernel: Kernel, chosen: Container[Op] | None = None) -> Kernel:
    """Drop the checks of its loop, or those of them that are chosen."""
    checks: Iterable[Op] = (op for op in kernel.loop.body.walk() if op.kind == "check")
    dropped = {op: () for op in checks if chosen is None or op in chosen}
    return replace(kernel, body=splice(kernel.body, dropped))
