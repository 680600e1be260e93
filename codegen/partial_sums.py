"""Loops whose one result does not depend on the order of their terms, such as a dot product.

In order, each term would wait for the one before. On a CPU they are dealt to the lanes of vectors.
"""

from __future__ import annotations

from typing import NamedTuple

from liftgpu.ir.core import Const, Op, Value, integer
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.ir.types import Type

LANES = 16
LEAST_TERMS = 2 * LANES


class Fold(NamedTuple):
    """The body of such a loop."""

    term: Value
    making: list[Op]  # the term
    update: list[Op]  # from the carried value and the term
    result: Value

    @property
    def is_sum(self) -> bool:
        """Or else it is an extreme, which may take a term twice."""
        return self.update[-1].kind == "add"


def fold_of(loop: Op) -> Fold | None:
    if loop.kind != "for" or not loop.position.in_any_order or loop.operands[2] != integer(1):
        return None
    *ops, jump = loop.body.ops
    is_short = isinstance(stop := loop.operands[1], Const) and stop.value < LEAST_TERMS
    is_straight = all(op.kind == "load" or op.kind in PRIMITIVES for op in ops)
    if is_short or not is_straight or jump.attribute is not loop.attribute:
        return None
    if [x.type for x in loop.carried] not in ([Type.F32], [Type.F64]):
        return None
    running, making, update = set(loop.carried), list[Op](), list[Op]()
    for op in ops:
        if running.isdisjoint(op.operands):
            making.append(op)
        else:
            update.append(op)
            running.add(op.result)
    terms = {x for op in update for x in op.operands} - running
    if [x.type for x in terms] != [loop.carried[0].type] or jump.operands[0] not in running:
        return None
    return Fold(terms.pop(), making, update, jump.operands[0])
