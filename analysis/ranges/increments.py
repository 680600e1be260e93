"""Increment variables: carried integers that change by the same amount in every iteration."""

from __future__ import annotations

import functools

from liftgpu.ir.core import LOOPS, Const, Op, Value, integer
from liftgpu.ir.kernel import WRITES, array_of
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.ir.types import Type

# A sum of values with whole factors, modulo 2**64. Constants are multiples of `ONE`.
Linear = dict[Value, int]
ONE = integer(1)


class Increments:
    def __init__(self, loop: Op) -> None:
        self._loop = loop
        self.definitions = loop.body.definitions()
        nested = (op for op in (loop, *loop.body.walk()) if op.kind in LOOPS)
        self._params = {param for op in nested for param in op.body.params}
        self.is_invariant = functools.cache(self._is_invariant)
        self.linear = functools.cache(self._linear)

    def step(self, position: int) -> Linear | None:
        """What every iteration adds to a carried value, if that is a sum of invariants."""
        param = self._loop.carried[position]
        jumps = self._loop.body.jumps_to(self._loop.attribute)
        if param.type is not Type.I64 or not jumps:
            return None
        first, *others = (self.linear(jump.operands[position]) for jump in jumps)
        step = combine(first, {param: 1}, -1)
        uniform = all(other == first for other in others)
        return step if uniform and all(map(self.is_invariant, step)) else None

    def _is_invariant(self, value: Value) -> bool:
        """Whether it can be computed before the loop."""
        if op := self.definitions.get(value):
            return op.kind in PRIMITIVES and all(map(self.is_invariant, op.operands))
        return value not in self._params

    def _linear(self, value: Value) -> Linear:
        if isinstance(value, Const):
            return combine({}, {ONE: value.value}, 1)
        op = self.definitions.get(value)
        if op and op.kind in ("add", "sub"):
            a, b = map(self.linear, op.operands)
            return combine(a, b, 1 if op.kind == "add" else -1)
        if op and op.kind == "scope":
            position = op.results.index(value)
            first, *others = (
                self.linear(j.operands[position]) for j in op.body.jumps_to(op.attribute)
            )
            if all(other == first for other in others):
                return first
        return {value: 1}


def varying(loop: Op) -> set[Value]:
    """The values in a loop's body that may differ from one of its iterations to another."""
    written = {array_of(op) for op in loop.body.walk() if op.kind in WRITES}
    found = set(loop.body.params)
    for op in loop.body.walk():
        is_overwritten = op.kind == "load" and op.attribute in written
        changes = is_overwritten or op.kind in ("scope", "scan", "call_extern")
        if op.kind in LOOPS:
            found.update(op.carried, op.results)
        if changes or not found.isdisjoint(op.operands):
            found.update(op.results, *(body.params for body in op.bodies))
    return found


def combine(a: Linear, b: Linear, sign: int) -> Linear:
    total = {value: a.get(value, 0) + sign * b.get(value, 0) for value in a | b}
    return {value: factor for value, factor in total.items() if factor}
