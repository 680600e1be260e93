"""Interchange and fuse the inner loops of a parallel kernel. Each element sees the same operations
in the same order, and since a fault undoes a whole iteration, the order of checks is free.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import replace

from liftgpu.analysis.cfg.liveness import is_pure
from liftgpu.analysis.ranges.ranges import Ranges
from liftgpu.analysis.workgroups.ownership import owns
from liftgpu.ir.core import Block, Label, Op, Value
from liftgpu.ir.kernel import WRITES, Array, Kernel, Reduction, array_of
from liftgpu.ir.rewrite import rewrite, substitute

_FULL = 128  # operations in a body, beyond which it would run out of registers


def interchange(kernel: Kernel, ranges: Ranges, nest: Container[Label]) -> Kernel:
    """Bring a loop whose iterations are independent out of one whose iterations are not."""

    def rule(outer: Op) -> Iterable[Op]:
        if outer.attribute in nest or not _is_plain(outer) or len(outer.body.ops) < 2:
            return (outer,)
        *before, inner, end = outer.body.ops
        if outer.carried or not _is_plain(inner) or inner.carried:
            return (outer,)
        changing = {*outer.body.params, *outer.body.definitions()}
        if not changing.isdisjoint(inner.operands):
            return (outer,)
        if not all(
            is_pure(op) or (op.kind == "deferred_check" and ranges.always_runs(inner))
            for op in before
        ):
            return (outer,)
        accesses, since = ranges.within(outer.body), outer.attribute
        if owns([since], accesses, since, ranges):
            return (outer,)
        if not owns([inner.attribute], accesses, since, ranges):
            return (outer,)
        *ops, back = inner.body.ops
        sunk = replace(outer, bodies=(Block(outer.body.params, (*before, *ops, end)),))
        return (replace(inner, bodies=(Block(inner.body.params, (sunk, back)),)),)

    return replace(kernel, body=rewrite(kernel.body, rule))


def fuse(kernel: Kernel, ranges: Ranges) -> Kernel:
    """Join loops over the same range. They then share loads, common terms and their overhead."""
    members: dict[Label, list[Label]] = {}
    same: dict[Value, Value] = {}

    def joined(first: Op, between: Sequence[Op], second: Op) -> list[Op] | None:
        labels = [*members.get(first.attribute, [first.attribute]), second.attribute]
        accesses = ranges.within(first.body), ranges.within(second.body)
        shared = set.intersection(*({access.array for access in side} for side in accesses))
        both = [access for side in accesses for access in side if access.array in shared]
        if not owns(labels, both, first.attribute, ranges):
            return None
        if (needed := _needed(first, between, second)) is None:
            return None
        members[first.attribute] = labels
        same[second.body.params[0]] = first.body.params[0]
        return [*needed, _fused(first, second), *(op for op in between if op not in needed)]

    def fused(block: Block) -> Block:
        ops: list[Op] = []
        for op in block.ops:
            at = max((k for k, x in enumerate(ops) if x.kind == "for"), default=0)
            alike = ops and ops[at].operands[:3] == op.operands[:3]
            alike = alike and op.kind == ops[at].kind == "for" and len(ops[at].body.ops) < _FULL
            plain = alike and _is_plain(op) and _is_plain(ops[at])
            if plain and (found := joined(ops[at], ops[at + 1 :], op)):
                ops[at:] = found
            else:
                ops.append(op)
        return Block(block.params, tuple(ops))

    def rule(op: Op) -> Iterable[Op]:
        return (replace(op, bodies=tuple(map(fused, op.bodies))) if op.bodies else op,)

    return replace(kernel, body=substitute(rewrite(kernel.body, rule), same))


def _is_plain(op: Op) -> bool:
    """Whether it is a loop that runs each iteration to its end, in no need of their order."""
    return op.is_straight and not any(map(_is_ordered, op.body.walk()))


def _is_ordered(op: Op) -> bool:
    multiplies = isinstance(op.attribute, Reduction) and op.attribute.operator == "mul"
    return multiplies or op.kind in ("record", "loop")


def _fused(first: Op, second: Op) -> Op:
    *ours, end = first.body.ops
    *theirs, other = second.body.ops
    ops = (*ours, *theirs, replace(end, operands=end.operands + other.operands))
    return replace(
        first,
        operands=first.operands + second.inits,
        results=first.results + second.results,
        bodies=(Block(first.body.params + second.carried, ops),),
    )


def _needed(first: Op, between: Sequence[Op], second: Op) -> list[Op] | None:
    """What has to go ahead of the first loop, if the second can move up past all the rest."""
    if not all(
        is_pure(op) or op.kind in ("deferred_check", "store", "accumulate") for op in between
    ):
        return None
    (used, written), (theirs, changed) = _arrays([second]), _arrays(between)
    if used & changed or written & theirs:
        return None
    wanted, needed = set(Block((), (second,)).uses()), []
    for op in reversed(between):
        if not wanted.isdisjoint(op.results):
            needed.append(op)
            wanted.update(op.operands)
    stale = _arrays(needed)[0] & (changed | _arrays([first])[1])
    return None if stale or not wanted.isdisjoint(first.results) else needed[::-1]


def _arrays(ops: Sequence[Op]) -> tuple[set[Array], set[Array]]:
    """Those that are used, and those that are written."""
    found = [(x, op.kind) for op in Block((), tuple(ops)).walk() if (x := array_of(op))]
    return {array for array, _ in found}, {array for array, kind in found if kind in WRITES}
