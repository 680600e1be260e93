"""Read-only views of a model's tree, which also know the way up."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NoReturn

from liftgpu.ir import core as ir
from liftgpu.models.lifting.operations import blocks_of
from liftgpu.models.text.literals import Reference
from liftgpu.models.text.table import Contents
from liftgpu.models.text.writer import Writer


class Frozen:
    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"a {type(self).__name__} cannot be changed; use `transform`")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a {type(self).__name__} cannot be changed; use `transform`")

    def _set(self, **fields: Any) -> None:
        vars(self).update(fields)


class Value(Frozen):
    """The result of an operation, a parameter of a block, or a constant."""

    name: str  # a hint for readers
    owner: Operation | Block | None  # None for a constant, and while it is being built
    is_constant: bool
    constant: Any
    _value: ir.Value

    def __init__(
        self, value: ir.Value, owner: Operation | Block | None = None, constant: Any = None
    ) -> None:
        self._set(name=value.name, owner=owner, constant=constant, _value=value)
        self._set(is_constant=isinstance(value, ir.Const))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and self._value == other._value

    def __hash__(self) -> int:
        return hash(self._value)

    def __repr__(self) -> str:
        return f"<value {Writer().values([self._value])}>"


class Operation(Frozen):
    kind: str
    operands: tuple[Value, ...]
    results: tuple[Value, ...]
    attribute: Any
    bodies: tuple[Body, ...]
    line: int  # in the source, or 0
    parent: Block
    _op: ir.Op

    def __init__(self, op: ir.Op, parent: Block, values: Values) -> None:
        self._set(
            kind=op.kind, attribute=op.attribute, line=op.position.line, parent=parent, _op=op
        )
        self._set(operands=tuple(map(values.get, op.operands)))
        self._set(results=values.define(op.results, self))
        self._set(bodies=tuple([Body(body, self, values) for body in op.bodies]))

    @property
    def result(self) -> Value:
        if len(self.results) != 1:
            raise ValueError(f"`{self.kind}` has {len(self.results)} results, not one")
        return self.results[0]

    def __repr__(self) -> str:
        return f"<operation {Writer().head(self._op)}>"


class Block(Frozen):
    """Operations that run in order. In a flat body it has a label."""

    label: ir.Label | None
    parameters: tuple[Value, ...]
    operations: tuple[Operation, ...]
    parent: Body

    def __init__(self, label: ir.Label | None, block: ir.Block, parent: Body, values: Values):
        self._set(label=label, parent=parent, parameters=values.define(block.params, self))
        self._set(operations=tuple([Operation(op, self, values) for op in block.ops]))

    def __repr__(self) -> str:
        return f"<block of {len(self.operations)} operations>"


class Body(Frozen):
    """One block, or in a lowered model several, of which the first is entered."""

    blocks: tuple[Block, ...]
    parent: Operation | None  # None for the model's own

    def __init__(self, body: ir.Block, parent: Operation | None, values: Values) -> None:
        blocks = [Block(label, block, self, values) for label, block in blocks_of(body).items()]
        self._set(parent=parent, blocks=tuple(blocks))

    def walk(self) -> Iterator[Operation]:
        """Every operation within it, each before those in its bodies."""
        pending = [op for block in self.blocks for op in block.operations][::-1]
        while pending:
            yield (op := pending.pop())
            inner = [x for body in op.bodies for block in body.blocks for x in block.operations]
            pending += reversed(inner)

    def __repr__(self) -> str:
        return f"<body of {len(self.blocks)} block{'s' * (len(self.blocks) > 1)}>"


class Values:
    """The view of each value of one model."""

    def __init__(self, contents: Contents) -> None:
        self._live = contents.live
        self._views: dict[ir.Value, Value] = {}

    def define(self, values: tuple[ir.Value, ...], owner: Operation | Block) -> tuple[Value, ...]:
        self._views.update({value: Value(value, owner) for value in values})
        return tuple(map(self.get, values))

    def get(self, value: ir.Value) -> Value:
        if not isinstance(value, ir.Const):
            return self._views[value]
        constant = value.value
        if isinstance(constant, Reference):
            constant = self._live.get(constant.number, constant)
        return Value(value, constant=constant)
