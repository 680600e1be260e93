"""Transformation by copying."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from liftgpu.ir.budget import spend
from liftgpu.ir.core import Block, Label, Op, Value

Rule = Callable[[Op], Iterable[Op]]


def rewrite(block: Block, rule: Rule) -> Block:
    """Replace each operation by what the rule gives for it, innermost first.

    An operation without bodies reaches the rule as the very object that the block holds.
    """
    spend(4 + len(block.ops))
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


def clone(ops: Iterable[Op], values: dict[Value, Value]) -> list[Op]:
    """Copies with values and labels of their own. `values` maps old to new, and is extended."""
    labels: dict[Label, Label] = {}

    def fresh(old: Iterable[Value]) -> tuple[Value, ...]:
        new = {value: Value(value.type, value.name) for value in old}
        values.update(new)
        return tuple(new.values())

    def copy(op: Op) -> Op:
        spend(4)
        attribute = op.attribute
        if isinstance(attribute, Label):
            if op.bodies:
                labels[attribute] = Label(usual_trips=attribute.usual_trips)
            attribute = labels.get(attribute, attribute)
        operands = tuple(values.get(x, x) for x in op.operands)
        bodies = tuple(Block(fresh(b.params), tuple(map(copy, b.ops))) for b in op.bodies)
        return Op(op.kind, operands, fresh(op.results), attribute, bodies, op.position)

    return list(map(copy, ops))


def exchange(block: Block, old: Op, *new: Op) -> Block:
    """Replace one operation of the block itself, which may have bodies."""
    at = block.ops.index(old)
    return Block(block.params, (*block.ops[:at], *new, *block.ops[at + 1 :]))
