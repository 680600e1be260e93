"""A copy that stands for a view, as for `reshape`, must not be read after its source changes."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from liftgpu.ir.core import LOOPS, Block
from liftgpu.ir.kernel import Array


def is_any_stale(body: Block, copies: Mapping[Array, Collection[Array]]) -> bool:
    """`copies` has those of each source. A loop may read one again after all that it stores."""
    made: set[Array] = set()
    stale: set[Array] = set()

    def reads_stale(block: Block) -> bool:
        for op in block.ops:
            if op.kind == "allocate":
                made.add(op.attribute)
                stale.discard(op.attribute)
            elif op.kind == "store":
                stale.update(made.intersection(copies.get(op.attribute, ())))
            elif op.kind == "offload":
                stale.update(*map(made.intersection, copies.values()))
            elif op.kind in ("load", "whole") and op.attribute in stale:
                return True
            before = set(stale)
            if any(map(reads_stale, op.bodies)):
                return True
            if op.kind in LOOPS and stale - before and reads_stale(op.body):
                return True
        return False

    return bool(copies) and reads_stale(body)
