"""Take out of a parallel kernel's inner loops what they do not change, and what they accumulate in.

A C compiler would do the same for one item, but cannot once items run in lockstep.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace

from liftgpu.analysis.ranges.ranges import Ranges
from liftgpu.ir.core import Block, Const, Label, Op, Value
from liftgpu.ir.kernel import WRITES, Array, Kernel, array_of, truncates
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.ir.rewrite import rewrite, substitute
from liftgpu.ir.types import Type


def hoist(kernel: Kernel, ranges: Ranges, nest: Container[Label]) -> Kernel:
    def rule(loop: Op) -> Iterable[Op]:
        if loop.kind != "for" or loop.attribute in nest:
            return (loop,)
        certain = _certain(loop) if ranges.always_runs(loop) else ()
        written = {array_of(op) for op in loop.body.walk() if op.kind in WRITES}
        changing, moved = set(loop.body.params), []
        for op in loop.body.ops:
            harmless = op.kind in PRIMITIVES and op.kind != "wrap" and not truncates(op)
            steady = (
                op.kind in ("deferred_check", "load", *PRIMITIVES) and op.attribute not in written
            )
            if changing.isdisjoint(op.operands) and (harmless or (steady and op in certain)):
                moved.append(op)
            else:
                changing.update(op.results)
        return (*moved, _with_ops(loop, [op for op in loop.body.ops if op not in moved]))

    return replace(kernel, body=rewrite(kernel.body, rule))


def promote(kernel: Kernel, ranges: Ranges, nest: Container[Label]) -> Kernel:
    """Carry in a variable an element that every iteration reads and then writes."""

    def rule(loop: Op) -> Iterable[Op]:
        if not loop.is_straight or loop.attribute in nest or not (found := _accumulators(loop)):
            return (loop,)
        ops = _carrying(loop, found)
        if ranges.always_runs(loop):
            return ops
        return _unless_empty(loop, ops) if isinstance(loop.operands[2], Const) else (loop,)

    return replace(kernel, body=rewrite(kernel.body, rule))


def _with_ops(loop: Op, ops: Iterable[Op]) -> Op:
    return replace(loop, bodies=(Block(loop.body.params, tuple(ops)),))


def _certain(loop: Op) -> set[Op]:
    """The operations that an iteration reaches before anything that could end it."""

    def goes_on(op: Op) -> bool:
        block = Block((), (op,))
        return not (block.escapes() or any(x.kind in ("check", "fault") for x in block.walk()))

    return set(itertools.takewhile(goes_on, loop.body.ops))


def _accumulators(loop: Op) -> list[list[Op]]:
    """For each such element, its accesses. The loop uses no other element of the array."""
    elements: defaultdict[Array, dict[tuple[Value, ...], list[Op]]] = defaultdict(dict)
    for op in loop.body.walk():
        if array := array_of(op):
            elements[array].setdefault(op.operands[: len(array.shape)], []).append(op)
    changing, certain = {*loop.body.params, *loop.body.definitions()}, _certain(loop)
    found = []
    for accesses in elements.values():
        ops = [op for same in accesses.values() for op in same]
        if (
            {op.kind for op in ops} == {"load", "store"}
            and all(op in loop.body.ops for op in ops)
            and all(changing.isdisjoint(indices) for indices in accesses)
            and all(same[0].kind == "load" and same[0] in certain for same in accesses.values())
            and all(_differ(*pair) for pair in itertools.combinations(accesses, 2))
        ):
            found += [same for same in accesses.values() if same[-1].kind == "store"]
    return found


def _differ(a: Sequence[Value], b: Sequence[Value]) -> bool:
    pairs = zip(a, b, strict=True)
    return any(isinstance(x, Const) and isinstance(y, Const) and x != y for x, y in pairs)


def _carrying(loop: Op, accumulators: list[list[Op]]) -> list[Op]:
    """Loads, the loop, and stores."""
    *ops, end = loop.body.ops
    params, following, loads, stores = [], [], [], []
    same: dict[Value, Value] = {}
    for accesses in accumulators:
        first, last = accesses[0], accesses[-1]
        before, param, after = (Value(first.result.type, first.attribute.name) for _ in range(3))
        value = param
        for op in accesses:
            if op.kind == "load":
                same[op.result] = value
            else:
                value = op.operands[-1]
            ops.remove(op)
        params.append(param)
        following.append(value)
        loads.append(replace(first, results=(before,)))
        stores.append(replace(last, operands=(*last.operands[:-1], after)))
    ops.append(replace(end, operands=(*end.operands, *following)))
    carrying = replace(
        loop,
        operands=(*loop.operands, *(op.result for op in loads)),
        results=(*loop.results, *(op.operands[-1] for op in stores)),
        bodies=(substitute(Block((*loop.body.params, *params), tuple(ops)), same),),
    )
    return [*loads, carrying, *stores]


def _unless_empty(loop: Op, ops: list[Op]) -> list[Op]:
    """The operations that stand for the loop, skipped if it has no iterations."""
    start, stop, step = loop.operands[:3]
    assert isinstance(step, Const)
    label, runs = Label(), Value(Type.BOOL)
    ends = [Value(x.type, x.name) for x in loop.results]
    inner = (
        replace(op, results=(*ends, *op.results[len(ends) :])) if op.bodies else op for op in ops
    )
    arms = (
        Block((), (*inner, Op("jump", tuple(ends), attribute=label))),
        Block((), (Op("jump", loop.inits, attribute=label),)),
    )
    branch = Op("if", (runs,), bodies=arms, position=loop.position)
    return [
        Op("lt", (start, stop) if step.value > 0 else (stop, start), (runs,)),
        Op("scope", (), loop.results, label, (Block((), (branch,)),), loop.position),
    ]
