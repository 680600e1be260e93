"""A model as text. `docs/code-models.md` describes the format."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from liftgpu.ir.core import Block, Const, Label, Op, Value
from liftgpu.models.lifting.operations import Definition, blocks_of
from liftgpu.models.text.literals import spell
from liftgpu.models.text.table import Contents

HEADING = "liftgpu code model"
VERSION = 1

_HINT = re.compile(r"[A-Za-z_]\w*", re.ASCII)


def write(contents: Contents, plain: bool = False) -> str:
    """A `plain` text has neither source lines nor names of values, which change no behaviour."""
    codes = [write_code(code, plain) for code in contents.codes]
    table = [
        f"${number} = {entry.kind} {_arguments(entry.parts, entry.named)}".rstrip()
        for number, entry in enumerate(contents.entries)
    ]
    return "\n\n".join([f"{HEADING} {VERSION}", *codes, "\n".join(table)]) + "\n"


def write_code(function: Op, plain: bool = False) -> str:
    head = Op(function.kind, (), (), function.attribute, function.bodies, function.position)
    return "\n".join(Writer(plain).operation(head, 0))


def _arguments(parts: Iterable[Any], named: Iterable[tuple[str, Any]], bare: bool = False) -> str:
    pairs = (f"{spell(name, bare=True)}={spell(value, bare)}" for name, value in named)
    return ", ".join([*(spell(part, bare) for part in parts), *pairs])


class Writer:
    """Names each value and label when it first meets it."""

    def __init__(self, plain: bool = False) -> None:
        self._plain = plain
        self._names: dict[Value, str] = {}
        self._taken: Counter[str] = Counter()
        self._labels: dict[Label, str] = {}
        self._line = 0

    def operation(self, op: Op, depth: int) -> Iterator[str]:
        indent = "  " * depth
        text = indent + self.head(op)
        if op.position.line != self._line and not self._plain:
            self._line = op.position.line
            text += f" @{self._line}"
        for body in op.bodies:
            yield text + (f" as {self.values(body.params)} {{" if body.params else " {")
            yield from self._body(body, depth + 1)
            text = indent + "}"
        yield text

    def head(self, op: Op) -> str:
        text = f"{self.values(op.results)} = {op.kind}" if op.results else op.kind
        if op.attribute not in (None, ()):
            text += f"[{self._attribute(op.attribute)}]"
        return f"{text} {self.values(op.operands)}" if op.operands else text

    def values(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self._value, values))

    def label(self, label: Label) -> str:
        return self._labels.setdefault(label, f"^{len(self._labels)}")

    def _body(self, body: Block, depth: int) -> Iterator[str]:
        for number, (label, block) in enumerate(blocks_of(body).items()):
            if label:
                params = f" as {self.values(block.params)}" if number and block.params else ""
                yield f"{'  ' * (depth - 1)}{self.label(label)}{params}:"
            for op in block.ops:
                yield from self.operation(op, depth)

    def _value(self, value: Value) -> str:
        if isinstance(value, Const):
            return spell(value.value)
        if value not in self._names:
            hint = value.name if _HINT.fullmatch(value.name) and not self._plain else ""
            number = self._taken[hint]
            self._taken[hint] += 1
            self._names[value] = f"%{hint}.{number}" if hint and number else f"%{hint or number}"
        return self._names[value]

    def _attribute(self, attribute: Any) -> str:
        if isinstance(attribute, Definition):
            usual = Definition._field_defaults
            named = [(k, x) for k, x in attribute._asdict().items() if usual.get(k, x) != x]
            return _arguments([attribute.name], named, bare=True)
        parts = attribute if isinstance(attribute, tuple) else (attribute,)
        return ", ".join(self.label(x) if isinstance(x, Label) else spell(x, True) for x in parts)
