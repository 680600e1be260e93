"""Which of a kernel's values are needed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from liftgpu.ir.core import LOOPS, Block, Label, Op, Value
from liftgpu.ir.operators import PRIMITIVES


def live_values(block: Block, matters: Callable[[Op], bool] = lambda _: True) -> set[Value]:
    """Find the values that decide a loop's bounds, or reach an effect or a branch that matters."""
    targets: dict[Label, Op] = {}
    needs: defaultdict[Value, list[Value]] = defaultdict(list)
    pending: list[Value] = []
    for op in block.walk():
        if is_pure(op):
            needs[op.result] += op.operands
        elif op.kind == "jump":
            for merged, operand in zip(targets[op.attribute].merged, op.operands, strict=True):
                needs[merged].append(operand)
        elif op.kind in LOOPS:
            targets[op.attribute] = op
            pending += op.operands[: LOOPS[op.kind][0]]
            for k, param in enumerate(op.carried):
                needs[param].append(op.inits[k])
                for result in op.results[k : k + 1]:
                    needs[result].append(param)
        elif op.kind == "scope":
            targets[op.attribute] = op
        elif matters(op):
            pending += op.operands
    live: set[Value] = set()
    while pending:
        if (value := pending.pop()) not in live:
            live.add(value)
            pending += needs[value]
    return live


def live_operations(block: Block, matters: Callable[[Op], bool]) -> set[Op]:
    live = live_values(block, matters)
    return {op for op in block.walk() if (op.result in live if is_pure(op) else matters(op))}


def is_pure(op: Op) -> bool:
    return op.kind in PRIMITIVES or op.kind in ("load", "strip", "call_pure_extern")
