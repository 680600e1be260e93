"""Stores that only combine a term into an element, as `h[k] += v` does."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from liftgpu.ir.core import Block, Const, Op, Value
from liftgpu.ir.kernel import Array, is_trap
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.ir.types import Type

ASSOCIATIVE = ("add", "mul", "and", "or", "xor")
ROOMY = 1 << 62


class Step(NamedTuple):
    """An associative primitive, applied to a running value and a term."""

    operator: str
    term: Value
    negated: bool = False
    loose: bool = False  # with a NaN, or zeros of both signs, it differs from the primitive
    element: Value | None = None  # of an update: what it loads
    traps: tuple[Op, ...] = ()  # of an update: the checks for NumPy's errors in the primitive
    is_fixed: bool = False  # of an update: every iteration has the same subscripts


def step(op: Op, running: Value, definitions: Mapping[Value, Op]) -> Step | None:
    """How the operation's result follows from one of its operands."""
    if op.kind == "select":
        test, arms = definitions.get(op.operands[0]), op.operands[1:]
        if running not in arms or not test or test.kind not in ("lt", "le"):
            return None
        term = arms[arms[0] is running]
        if set(test.operands) != set(arms) or term is running:
            return None
        operator = "max" if arms[0] == test.operands[1] else "min"
        return Step(operator, term, loose=test.kind == "le" or arms[0] is running)
    if op.operands.count(running) != 1:
        return None
    term = op.operands[op.operands[0] is running] if len(op.operands) == 2 else running
    if op.kind == "sub" and op.operands[0] is running:
        return Step("add", term, negated=True)
    if op.kind in ASSOCIATIVE and (op.kind == "add" or not running.type.is_float):
        return Step(op.kind, term)
    return None


def counter_of(op: Op, definitions: Mapping[Value, Op]) -> Value | None:
    """The Python int in a list or an attribute, if this tests that it can take a small step.

    No run takes enough of those to overflow from below `ROOMY`, whatever their order.
    """
    if op.kind not in ("can_add", "can_sub"):
        return None
    old, term = op.operands
    load, source = definitions.get(old), definitions.get(term)
    small = isinstance(term, Const) and abs(term.value) <= 1 << 16
    small |= bool(source and source.kind == "convert" and source.operands[0].type.bits <= 16)
    return old if small and load and load.kind == "load" and load.attribute.boxed else None


class Updates:
    """Finds them within a block."""

    def __init__(self, block: Block) -> None:
        self._definitions = block.definitions()
        self._uses = block.uses()
        self._uses.subtract(x for op in block.walk() if (x := counter_of(op, self._definitions)))
        self._traps: defaultdict[Value, list[Op]] = defaultdict(list)  # by the result they check
        for op in filter(is_trap, block.walk()):
            if op.operands[1:]:
                self._traps[op.operands[1]].append(op)
        self._steps: dict[Op, Step] = {}
        self._loads: set[Op] = set()
        self._visit(block)

    def of(self, array: Array, accesses: list[Op]) -> dict[Op, Step] | None:
        """The step of each store, if the accesses are nothing but updates with one operator."""
        steps = {op: self._steps[op] for op in accesses if op in self._steps}
        operators = {step.operator for step in steps.values()}
        if len(operators) != 1 or not all(map(self.is_part, accesses)):
            return None
        if array.type is Type.BOOL:  # whose bytes need not be 0 or 1
            return steps if operators == {"or"} else None
        return None if array.type is Type.F16 or array.type.is_complex else steps

    def is_part(self, access: Op) -> bool:
        """Whether it is the load or the store of an update."""
        return access in self._steps or access in self._loads

    def _visit(self, block: Block) -> set[Array]:
        """Visit the block, and return the arrays that it stores to."""
        stored: set[Array] = set()
        fresh: dict[Array, dict[tuple[Value, ...], Op]] = {}  # loads with no store since
        for op in block.ops:
            changed = {array for body in op.bodies for array in self._visit(body)}
            if op.kind == "load":
                fresh.setdefault(op.attribute, {})[op.operands] = op
            elif op.kind == "store":
                changed = {op.attribute}
                load = fresh.get(op.attribute, {}).get(op.operands[:-1])
                if load and (found := self._step(load.result, op.operands[-1])):
                    self._steps[op] = found
                    self._loads.add(load)
            for array in changed:
                fresh.pop(array, None)
            stored |= changed
        return stored

    def _step(self, old: Value, new: Value) -> Step | None:
        """The term may be a wider integer, since cutting the result down then loses nothing."""
        op, element = self._definitions.get(new), old
        traps = tuple(self._traps.get(op.operands[0] if op and op.kind == "convert" else new, ()))
        uses = self._uses_without(traps)
        if op and op.kind == "convert" and uses[new] == 1:
            wide = op.operands[0]
            op = self._definitions.get(wide)
            sources = (self._definitions.get(x) for x in (op.operands if op else ()))
            widening = next((x for x in sources if x and x.operands == (old,)), None)
            alike = wide.type.is_integer and old.type.is_integer and wide.type.bits >= old.type.bits
            if not (op and widening and widening.kind == "convert" and uses[old] == 1 and alike):
                return None
            if op.kind == "select":
                return None
            old, new = widening.result, wide
        if not op or not (found := step(op, old, self._definitions)) or uses[new] != 1:
            return None
        if op.kind == "select":
            exact = not (found.loose and old.type.is_float)
            return found if exact and uses[old] == 2 and uses[op.operands[0]] == 1 else None
        return found._replace(element=element, traps=traps) if uses[old] == 1 else None

    def _uses_without(self, ops: Sequence[Op]) -> Counter[Value]:
        """Count the uses that are left once these are gone, with the primitives only they need."""
        uses, gone = self._uses.copy() if ops else self._uses, list(ops)
        while gone:
            op = gone.pop()
            uncounted = bool(counter_of(op, self._definitions))
            for operand in op.operands[uncounted:]:
                uses[operand] -= 1
                source = self._definitions.get(operand)
                if source and source.kind in PRIMITIVES and not uses[operand]:
                    gone.append(source)
        return uses
