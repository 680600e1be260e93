"""Unroll the loops around items whose rounds follow from constants, as in `while gap > 0`.

Each round's subscripts are then linear, so its checks go, and the group is known to end.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from liftgpu.analysis.ranges.ranges import Ranges
from liftgpu.analysis.workgroups.threads import is_items
from liftgpu.ir.builder import Builder
from liftgpu.ir.core import Block, Const, Op, Value
from liftgpu.ir.kernel import Kernel
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.passes.cleanup import clean
from liftgpu.passes.optimise.simplify import Copier

_MOST_ROUNDS, _MOST_OPERATIONS = 16, 4000


def unroll_rounds(kernel: Kernel, ranges: Ranges) -> Kernel:
    if kernel.find("scan"):
        return kernel
    return clean(replace(kernel, body=_Unroller(kernel, ranges).body))


class _Unroller(Copier):
    def __init__(self, kernel: Kernel, ranges: Ranges) -> None:
        self._root = kernel.loop
        self._left = _MOST_OPERATIONS
        super().__init__(kernel, ranges, rolled=ranges.loops)

    def _loop(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        ops = list(op.body.walk())
        around = op is not self._root and not op.attribute.role and any(map(is_items, ops))
        rounds = self._rounds(op, operands) if around else None
        if rounds is None or rounds * len(ops) > self._left:
            return super()._loop(op, operands)
        self._left -= rounds * len(ops)
        if op.kind == "for":
            self._chosen[op] = rounds
            results = self._unrolled(op, operands)
            del self._chosen[op]
            return results
        for _ in range(rounds):
            self._values.update(zip(op.carried, operands, strict=True))
            operands = self._scope(op)
            if self._has_ended:
                return ()
        return super()._loop(op, operands)

    def _rounds(self, loop: Op, operands: Sequence[Value]) -> int | None:
        """Count a loop's rounds. A `while` loop has one more, in which its test fails."""
        if loop.kind == "for":
            ends = [x.value for x in operands[:3] if isinstance(x, Const)]
            few = len(ends) == 3 and ends[2] and not range(*ends)[_MOST_ROUNDS:]
            return len(range(*ends)) if few else None
        inside = {
            x
            for op in loop.body.walk()
            for x in (*op.results, *(op.bodies and op.bodies[0].params))
        }
        outer = {old: new for old, new in self._values.items() if old not in inside}
        for count in range(1, _MOST_ROUNDS + 1):
            known = _folded(loop.body, outer | dict(zip(loop.carried, operands, strict=True)))
            test = loop.body.ops[-1]
            if test.kind != "if" or not isinstance(truth := known.get(test.operands[0]), Const):
                return None
            jumps = test.bodies[not truth.value].jumps_to(loop.attribute)
            if len(jumps) != 1:
                return None if jumps else count
            operands = [known.get(x, x) for x in jumps[0].operands]
        return None


def _folded(block: Block, values: dict[Value, Value]) -> dict[Value, Value]:
    """Add the results of the primitives whose operands are all constants."""
    for op in (op for op in block.walk() if op.kind in PRIMITIVES):
        operands = [values.get(x, x) for x in op.operands]
        if all(isinstance(x, Const) for x in operands):
            values[op.result] = Builder().apply(op.kind, *operands, type=op.result.type)
    return values
