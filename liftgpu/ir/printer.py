"""A stable text form of the IR, for people and for tests."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Iterable, Iterator

from liftgpu.ir.core import Block, Const, Function, Label, Op, Value
from liftgpu.ir.externs import Extern
from liftgpu.ir.kernel import Array, Kernel, LastPrivate, Reduction, Update
from liftgpu.ir.types import Type


def to_text(model: Function | Kernel) -> str:
    printer = _Printer()
    head = f"{model.name}({printer.definitions(model.body.params)}):"
    return "\n".join([head, *printer.block(model.body, 1)]) + "\n"


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Value, str] = {}
        self._taken: Counter[str] = Counter()
        self._labels: dict[Label, int] = {}

    def block(self, block: Block, depth: int) -> Iterator[str]:
        indent = "  " * depth
        for op in block.ops:
            yield indent + self._head(op)
            for number, body in enumerate(op.bodies):
                if number:
                    yield f"{indent}else:"
                yield from self.block(body, depth + 1)

    def definitions(self, values: Iterable[Value]) -> str:
        return ", ".join(
            self._use(value) + ("" if value.type is Type.OBJECT else f": {value.type}")
            for value in values
        )

    def _head(self, op: Op) -> str:
        text = f"{self.definitions(op.results)} = {op.kind}" if op.results else op.kind
        if op.attribute not in (None, ()):
            text += f"[{self._attribute(op.attribute)}]"
        if op.operands:
            text += " " + ", ".join(map(self._use, op.operands))
        if op.bodies and op.bodies[0].params:
            text += f" as {self.definitions(op.bodies[0].params)}"
        return text + (":" if op.bodies else "")

    def _use(self, value: Value) -> str:
        if isinstance(value, Const):
            return repr(value.value)
        if value not in self._names:
            number = self._taken[value.name]
            self._taken[value.name] += 1
            suffix = str(number) if not value.name else f".{number}" if number else ""
            self._names[value] = f"%{value.name}{suffix}"
        return self._names[value]

    def _attribute(self, attribute: object) -> str:
        match attribute:
            case Label():
                return f"L{self._labels.setdefault(attribute, len(self._labels))}"
            case Array() | Extern():
                return attribute.name
            case Update():
                return f"{attribute.operator} {attribute.array.name}"
            case Reduction():
                part = ".imag" if attribute.imaginary else ""
                return f"{attribute.operator} {attribute.variable}: {attribute.kind.__name__}{part}"
            case LastPrivate():
                return attribute.variable + (f".{attribute.item[0]}" if attribute.item else "")
            case enum.Enum():
                return str(attribute.value)
            case tuple():
                return ", ".join(map(str, attribute))
        return str(attribute)
