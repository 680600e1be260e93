"""The rules that all IR obeys. A broken one is a bug in the pass that made it."""

from __future__ import annotations

from collections.abc import Iterable

from liftgpu.ir.core import LOOPS, TERMINATORS, Block, Const, Function, Label, Op, Value
from liftgpu.ir.kernel import EXTERN_CALLS, OPERATIONS, WRITES, Kernel, array_of
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.ir.printer import to_text
from liftgpu.ir.types import Type


class InvalidModel(Exception):
    pass


def verify(model: Function | Kernel) -> None:
    try:
        _block(model.body, set(), {})
        if isinstance(model, Kernel):
            _check_declared(model)
    except InvalidModel as error:
        raise InvalidModel(f"{error}\n{to_text(model)}") from None


def _check_declared(kernel: Kernel) -> None:
    for op in (op for op in kernel.body.walk() if op.kind not in PRIMITIVES):
        if op.kind not in OPERATIONS:
            raise InvalidModel(f"`{op.kind}` ({op.position}) is not an operation of kernels")
        if not isinstance(op.attribute, OPERATIONS[op.kind].attribute):
            raise InvalidModel(f"`{op.kind}` ({op.position}) has the wrong kind of attribute")


def _types(values: Iterable[Value]) -> list[Type]:
    return [value.type for value in values]


def _block(block: Block, visible: set[Value], labels: dict[Label, list[Type]]) -> None:
    if not block.ops:
        raise InvalidModel("a block is empty")
    visible = visible | set(block.params)
    for op in block.ops:
        if problem := _problem(op, op is block.ops[-1], visible, labels):
            raise InvalidModel(f"`{op.kind}` ({op.position}) {problem}")
        inner = labels
        if op.kind == "scope" or op.kind in LOOPS:
            inner = labels | {op.attribute: _types(op.merged)}
        for body in op.bodies:
            _block(body, visible, inner)
        visible.update(op.results)


def _problem(op: Op, last: bool, visible: set[Value], labels: dict[Label, list[Type]]) -> str:
    types = _types(op.operands)
    if (op.kind in TERMINATORS) != last:
        return "ends a block but is no terminator" if last else "is a terminator within a block"
    if not all(isinstance(operand, Const) or operand in visible for operand in op.operands):
        return "uses a value that is not visible"
    if not visible.isdisjoint(op.results):
        return "defines a value again"
    if op.kind == "jump" and labels.get(op.attribute) != types:
        return "does not match an enclosing label"
    if op.kind in LOOPS and _types(op.inits) != _types(op.carried):
        return "does not start its carried values with their types"
    if (array := array_of(op)) and op.kind != "claim":
        element = [array.type] if op.kind in WRITES and not op.results else []
        if types != [Type.I64] * len(array.shape) + element:
            return "does not match its array"
    if op.kind in EXTERN_CALLS and types != op.attribute.operand_types:
        return "does not match its function"
    if op.kind in ("check", "deferred_check", "select") and types[0] is not Type.BOOL:
        return "needs a bool"
    if op.kind in PRIMITIVES:
        if len(types) != PRIMITIVES[op.kind].arity:
            return "has the wrong number of operands"
        if len(set(types[op.kind == "select" :])) > 1:
            return "mixes types"
    return ""
