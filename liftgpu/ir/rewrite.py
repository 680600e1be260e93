"""Transformation by copying."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from liftgpu.ir.model import Block, Op, Value

Rule = Callable[[Op], Iterable[Op]]


def rewrite(block: Block, rule: Rule) -> Block:
    """Replace each operation by what the rule gives for it, innermost first.

    An operation without bodies reaches the rule as the very object that the block holds.
    """
    ops: list[Op] = []
    for op in block.ops:
        if op.bodies:
            op = replace(op, bodies=tuple(rewrite(body, rule) for body in op.bodies))
        ops.extend(rule(op))
    return Block(block.params, tuple(ops))


def splice(block: Block, replacements: Mapping[Op, Iterable[Op]]) -> Block:
    """Replace the given operations, which have no bodies."""
    return rewrite(block, lambda op: replacements.get(op, (op,)))


def substitute(block: Block, values: Mapping[Value, Value]) -> Block:
    """Replace the uses of values. A replacement may itself have one."""

    def resolve(value: Value) -> Value:
        while value in values:
            value = values[value]
        return value

    def rule(op: Op) -> Iterable[Op]:
        if any(operand in values for operand in op.operands):
            op = replace(op, operands=tuple(map(resolve, op.operands)))
        return (op,)

    return rewrite(block, rule) if values else block
