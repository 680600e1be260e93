"""Building blocks of operations, with constants folded and common expressions shared."""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from liftgpu.ir.budget import spend
from liftgpu.ir.core import FALSE, TRUE, Block, Const, Label, Op, Position, Value
from liftgpu.ir.externs import Extern
from liftgpu.ir.kernel import TRAP, Array
from liftgpu.ir.operators import PRIMITIVES, evaluate
from liftgpu.ir.types import Type


def constant(value: complex, type: Type) -> Const:
    """Round a number to a type. One that is too large for a float becomes an infinity."""
    with np.errstate(all="ignore"):
        return Const(type.dtype.type(value).item(), type)


def complete(jumps: Mapping[Op, Sequence[Value]]) -> None:
    """Fill in jumps that were emitted before it was known what their target takes.

    They are changed in place, since a copy of the body for each scope would take quadratic time.
    """
    for jump, operands in jumps.items():
        spend(len(operands))
        object.__setattr__(jump, "operands", tuple(operands))


class Builder:
    def __init__(self, position: Position | None = None, trapped: Iterable[str] = ()) -> None:
        """`trapped` names the errors of NumPy's for which its operations get checks."""
        self.position = position or Position()
        self.trapped = frozenset(trapped)
        self.ops: list[Op] = []
        self._known: ChainMap[tuple[Any, ...], Value] = ChainMap()
        self._facts: ChainMap[Hashable, Any] = ChainMap()
        self._memory = 0  # a load is shared only while this stays the same

    def emit(
        self,
        kind: str,
        operands: Iterable[Value] = (),
        results: Iterable[Value] = (),
        attribute: Any = None,
        bodies: Iterable[Block] = (),
    ) -> Op:
        op = Op(kind, tuple(operands), tuple(results), attribute, tuple(bodies), self.position)
        spend(4 + len(op.operands))
        self.ops.append(op)
        return op

    def block(self, fill: Callable[[], object], params: Iterable[Value] = ()) -> Block:
        """The block of what `fill` emits."""
        outer = self.ops, self._known, self._facts, self.position
        self.ops, self._known, self._facts = [], self._known.new_child(), self._facts.new_child()
        try:
            fill()
            return Block(tuple(params), tuple(self.ops))
        finally:
            self.ops, self._known, self._facts, self.position = outer

    def scope(self, label: Label, body: Block, jumps: Mapping[Op, Sequence[Value]]) -> list[Value]:
        """Emit a scope, given the values at each jump to it, and return them as seen after it.

        What comes before the first jump goes in front. Only values that differ between jumps, or
        that are made inside, become results. With no jumps the body never ends, so it terminates
        the current block.
        """
        if not jumps:
            self.ops.extend(body.ops)
            return []
        if list(jumps) == [body.ops[-1]]:
            self.ops.extend(body.ops[:-1])
            return list(jumps[body.ops[-1]])
        start = next(k for k, op in enumerate(body.ops) if _holds_any(op, jumps))
        self.ops.extend(body.ops[:start])
        body = Block((), body.ops[start:])
        columns = list(zip(*jumps.values(), strict=True))
        inside = _made_in(body) if any(len(set(column)) == 1 for column in columns) else set()
        results = {
            column: Value(column[0].type, next((v.name for v in column if v.name), ""))
            for column in columns
            if len(set(column)) > 1 or column[0] in inside
        }
        complete({jump: [column[k] for column in results] for k, jump in enumerate(jumps)})
        self.emit("scope", (), results.values(), label, [body])
        return [results.get(column, column[0]) for column in columns]

    def apply(self, name: str, *operands: Value, type: Type | None = None) -> Value:
        """The result of a primitive."""
        spend(8)
        primitive = PRIMITIVES[name]
        type = type or (Type.BOOL if primitive.test else operands[-1].type)
        literals = [operand.value for operand in operands if isinstance(operand, Const)]
        if len(literals) == len(operands) and not primitive.approximate:
            return Const(evaluate(name, [x.type for x in operands], type, *literals), type)
        if simpler := _simplified(name, operands, type):
            return simpler
        key = (name, type, *operands)
        if name == "complex" and key not in self._known:
            whole = self._known[key] = self.emit(name, operands, [Value(type)]).result
            self._known["real", type.part, whole], self._known["imag", type.part, whole] = operands
        if key not in self._known:
            self._known[key] = self.emit(name, operands, [Value(type)]).result
        return self._known[key]

    def convert(self, value: Value, type: Type) -> Value:
        return self.apply("convert", value, type=type)

    def know(self, value: Value, converted: Value) -> None:
        """Wherever the value matters, converting it gives this other one."""
        if value.type is not converted.type:
            self._known["convert", converted.type, value] = converted

    def remember(self, key: Hashable, fact: object) -> None:
        """Keep a fact for the code that this place dominates: the rest of the present block."""
        self._facts[key] = fact

    def recall(self, key: Hashable) -> Any:
        return self._facts.get(key)

    def load(self, array: Array, indices: Sequence[Value], steady: bool = False) -> Value:
        """A `steady` array is one that no store can change."""
        if (key := ("load", array, None if steady else self._memory, *indices)) not in self._known:
            self._known[key] = self.emit("load", indices, [Value(array.type)], array).result
        return self._known[key]

    def store(self, array: Array, indices: Sequence[Value], value: Value) -> None:
        self.emit("store", [*indices, value], attribute=array)
        self.forget_loads()

    def call_pure_extern(self, extern: Extern, *operands: Value) -> Value:
        assert extern.result
        if (key := (extern, *operands)) not in self._known:
            op = self.emit("call_pure_extern", operands, [Value(extern.result)], extern)
            self._known[key] = op.result
        return self._known[key]

    def call_extern(self, extern: Extern, *operands: Value) -> tuple[Value, ...]:
        """Return its result, if it has one. Each pointer comes from an `address_of` of its own."""
        results = [Value(extern.result)] if extern.result else []
        self.forget_loads()
        return self.emit("call_extern", operands, results, extern).results

    def address_of(self, array: Array, *indices: Value) -> Value:
        """Return a pointer to the element at these indices, or else to the first."""
        place = indices or [Const(0, Type.I64)] * len(array.shape)
        return self.emit("address_of", place, [Value(Type.I64)], array).result

    def forget_loads(self) -> None:
        """At a store to any array, since views may overlap, and on entering a loop."""
        self._memory += 1

    def check(self, condition: Value, kind: str = "check") -> None:
        if condition != TRUE and (kind, condition) not in self._known:
            self._known[kind, condition] = condition
            self.emit(kind, [condition])

    @contextlib.contextmanager
    def untrapped(self) -> Iterator[None]:
        """Emit no traps meanwhile."""
        trapped, self.trapped = self.trapped, frozenset()
        try:
            yield
        finally:
            self.trapped = trapped

    def trap(self, condition: Value, *result: Value) -> None:
        """Emit a check that is needed only because one of NumPy's errors is trapped."""
        if condition != TRUE and (key := (TRAP, condition, *result)) not in self._known:
            self._known[key] = condition
            self.emit("check", [condition, *result], attribute=TRAP)


def _holds_any(op: Op, ops: Container[Op]) -> bool:
    return op in ops or any(inner in ops for body in op.bodies for inner in body.walk())


def _made_in(block: Block) -> set[Value]:
    made: set[Value] = set()
    for op in block.walk():
        made.update(op.results, *(body.params for body in op.bodies))
    return made


def _simplified(name: str, operands: Sequence[Value], type: Type) -> Value | None:
    """An existing value that equals the primitive's result for all operands."""
    first, last = operands[0], operands[-1]
    if name == "convert" and first.type is type:
        return first
    if name == "select":
        if first == TRUE or operands[1] == last:
            return operands[1]
        if first == FALSE:
            return last
        if (operands[1], last) == (TRUE, FALSE):
            return first
    if name in ("and", "or") and type is Type.BOOL:
        neutral, absorbing = (TRUE, FALSE) if name == "and" else (FALSE, TRUE)
        if absorbing in operands:
            return absorbing
        if neutral in operands or first == last:
            return last if first == neutral else first
    if name in ("add", "sub", "mul") and type.is_integer:
        neutral = Const(int(name == "mul"), type)
        if last == neutral:
            return first
        if first == neutral and name != "sub":
            return last
    if name == "clamp" and first == Const(0, type):
        return first
    if name == "eq" and first == last and first.type.is_integer:
        return TRUE
    if name == "wrap" and isinstance(first, Const) and first.value >= 0:
        return first
    return None
