"""Remove what a kernel does not need: dead values, idle carried values and empty scopes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from liftgpu.analysis.cfg.liveness import is_pure, live_values
from liftgpu.ir.core import LOOPS, Block, Label, Op, Value
from liftgpu.ir.kernel import Kernel
from liftgpu.ir.rewrite import rewrite, substitute


def clean(kernel: Kernel) -> Kernel:
    """Parameters and arrays stay, since the dispatcher passes them by position."""
    return replace(kernel, body=clean_block(kernel.body))


def clean_block(body: Block) -> Block:
    size = None
    while size != (size := sum(1 + len(op.operands) for op in body.walk())):
        body = _without_dead_values(_without_detours(body))
    return body


def _without_detours(block: Block) -> Block:
    same: dict[Value, Value] = {}

    def rule(op: Op) -> Iterable[Op]:
        if op.kind == "if":
            ends = {
                (arm.ops[0].kind, arm.ops[0].attribute, arm.ops[0].operands) for arm in op.bodies
            }
            if len(ends) == 1 and op.bodies[0].ops[0].kind == "jump":
                return op.bodies[0].ops
        elif op.kind == "scope" and op.body.jumps_to(op.attribute) == [op.body.ops[-1]]:
            same.update(zip(op.results, op.body.ops[-1].operands, strict=True))
            return op.body.ops[:-1]
        elif op.kind in LOOPS:
            jumps = op.body.jumps_to(op.attribute)
            for k, (param, init) in enumerate(zip(op.carried, op.inits, strict=True)):
                if all(jump.operands[k] in (param, init) for jump in jumps):
                    same.update(dict.fromkeys((param, *op.results[k : k + 1]), init))
        return (op,)

    return substitute(rewrite(block, rule), same)


def _without_dead_values(block: Block) -> Block:
    live = live_values(block)
    targets = {op.attribute: op for op in block.walk() if op.bodies}

    def kept(values: Sequence[Value], label: Label) -> tuple[Value, ...]:
        return tuple(
            x for x, merged in zip(values, targets[label].merged, strict=False) if merged in live
        )

    def rule(op: Op) -> Iterable[Op]:
        label = op.attribute
        if is_pure(op):
            return (op,) if op.result in live else ()
        if op.kind == "jump":
            op = replace(op, operands=kept(op.operands, label))
        elif op.kind == "scope":
            op = replace(op, results=kept(op.results, label))
        elif op.kind in LOOPS:
            operands, params = LOOPS[op.kind]
            body = Block(op.body.params[:params] + kept(op.carried, label), op.body.ops)
            values = op.operands[:operands] + kept(op.inits, label)
            op = replace(op, operands=values, results=kept(op.results, label), bodies=(body,))
        return (op,)

    return rewrite(block, rule)
