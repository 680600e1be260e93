"""Count a loop whose range moves with the loops around it by the subscript that it walks along.

The loop over `a[i:]` counts from 0 and reads `a[i + k]`. Counted from `i`, it reads `a[k]`, which
the rows of a tile then have in common.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from liftgpu.analysis.cfg.liveness import is_pure
from liftgpu.analysis.ranges.ranges import Ranges
from liftgpu.analysis.ranges.symbolic import Poly
from liftgpu.ir.core import Block, Op, Value, integer
from liftgpu.ir.kernel import Kernel
from liftgpu.ir.rewrite import clone, rewrite, substitute
from liftgpu.ir.types import Type
from liftgpu.passes.optimise.perfect_nests import invariant_slice


def shift_triangles(kernel: Kernel, ranges: Ranges) -> Kernel:
    def rule(loop: Op) -> Iterable[Op]:
        if loop.kind != "for" or loop.carried or loop.operands[::2] != (integer(0), integer(1)):
            return (loop,)
        if ranges.loops[loop.attribute].last.fixed or not (offset := _offset(loop, ranges)):
            return (loop,)
        needed = invariant_slice([offset], loop.body.definitions(), _parameters(loop))
        return (loop,) if needed is None else _shifted(loop, offset, needed, ranges)

    return replace(kernel, body=rewrite(kernel.body, rule))


def _parameters(loop: Op) -> set[Value]:
    return {x for op in Block((), (loop,)).walk() for body in op.bodies for x in body.params}


def _offset(loop: Op, ranges: Ranges) -> Value | None:
    """Return what the loads of the deepest loop most often add to the index, if that moves."""
    (index,), offsets, votes = loop.body.params, dict[Poly, Value](), Counter[tuple[int, Poly]]()
    for op in loop.body.walk():
        if op.kind == "add" and index in op.operands:
            other = op.operands[op.operands[0] is index]
            offsets.setdefault(ranges.form(op.result), other)
    for access in ranges.within(loop.body):
        walking = (x for x in access.indices if x in offsets or x == ranges.form(index))
        votes.update((len(access.loops), x) for x in walking if not access.writes)
    _, subscript = max(votes, key=lambda x: (x[0], votes[x]), default=(0, ranges.form(index)))
    offset = offsets.get(subscript)
    return offset if offset and not ranges.is_fixed(offset) else None


def _shifted(loop: Op, offset: Value, needed: list[Op], ranges: Ranges) -> list[Op]:
    (old,), copies = loop.body.params, dict[Value, Value]()
    before = clone(needed, copies)
    start, stop, new = copies.get(offset, offset), Value(Type.I64), Value(Type.I64, old.name)
    subscript = ranges.form(offset) + ranges.form(old)
    sums = (op.result for op in loop.body.walk() if is_pure(op) and op.result.type is Type.I64)
    same = {value: new for value in sums if ranges.form(value) == subscript}
    ops = (Op("sub", (new, start), (old,)), *substitute(loop.body, same).ops)
    shifted = replace(loop, operands=(start, stop, integer(1)), bodies=(Block((new,), ops),))
    return [*before, Op("add", (start, loop.operands[1]), (stop,)), shifted]
