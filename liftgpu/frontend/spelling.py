"""Expressions as the user wrote them, put together again from the bytecode, for messages."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from liftgpu.frontend.instructions import Apply
from liftgpu.ir.core import Const, Value
from liftgpu.ir.operators import IN_PLACE

_LONGEST = 60  # characters of an expression, beyond which it is left out
_ATOM = 9
_BINARY = {
    "py.or": ("|", 1),
    "py.xor": ("^", 2),
    "py.and": ("&", 3),
    "py.shl": ("<<", 4),
    "py.shr": (">>", 4),
    "py.add": ("+", 5),
    "py.sub": ("-", 5),
    "py.mul": ("*", 6),
    "py.div": ("/", 6),
    "py.floordiv": ("//", 6),
    "py.mod": ("%", 6),
}
_UNARY = {"py.neg": ("-", 7), "py.invert": ("~", 7)}


class _Text(NamedTuple):
    text: str
    precedence: int = _ATOM

    def within(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


_OMITTED = _Text("...")


class Spelling:
    def __init__(self) -> None:
        self._texts: dict[Value, _Text] = {}

    def load(self, value: Value, variable: str) -> None:
        self._texts[value] = _Text(variable) if variable.isidentifier() else _OMITTED

    def apply(
        self, apply: Apply, operands: Sequence[Value], results: Sequence[Value]
    ) -> tuple[str, bool]:
        """Note an operation. Return the item or attribute that it accesses, and if it stores it."""
        parts = list(map(self._text, operands))
        if apply.kind in ("py.setitem", "py.setattr"):
            return _expression(apply, parts[1:]).text, True
        found = _expression(apply, parts)
        if len(results) == 1 and len(found.text) <= _LONGEST:
            self._texts[results[0]] = found
        if apply.kind in ("py.getitem", "py.attribute"):
            return found.text, False
        if apply.kind in _BINARY and apply.attribute == IN_PLACE:
            return parts[0].text, True
        return "", False

    def _text(self, value: Value) -> _Text:
        return (
            _literal(value.value) if isinstance(value, Const) else self._texts.get(value, _OMITTED)
        )


def _literal(value: object) -> _Text:
    if isinstance(value, tuple) and len(value) <= _LONGEST:
        return _tuple(list(map(_literal, value)))
    if isinstance(value, slice):
        return _slice([_literal(x) for x in (value.start, value.stop, value.step)])
    if isinstance(value, int) and value.bit_length() > 64:
        return _OMITTED
    is_plain = value is None or isinstance(value, int | float | str)
    return _Text(repr(value)) if is_plain and len(repr(value)) <= _LONGEST else _OMITTED


def _tuple(parts: Sequence[_Text]) -> _Text:
    return _Text(", ".join(x.within(1) for x in parts) + ("," if len(parts) == 1 else ""), 0)


def _slice(parts: Sequence[_Text]) -> _Text:
    start, stop, *step = ("" if x.text == "None" else x.text for x in parts)
    return _Text(":".join([start, stop, *filter(None, step)]))


def _expression(apply: Apply, parts: Sequence[_Text]) -> _Text:
    if apply.kind in _BINARY:
        symbol, level = _BINARY[apply.kind]
        return _Text(f"{parts[0].within(level)} {symbol} {parts[1].within(level + 1)}", level)
    if apply.kind in _UNARY:
        symbol, level = _UNARY[apply.kind]
        return _Text(symbol + parts[0].within(level), level)
    match apply.kind:
        case "py.global":
            return _Text(apply.attribute)
        case "py.attribute" | "py.setattr":
            return _Text(f"{parts[0].within(_ATOM)}.{apply.attribute}")
        case "py.getitem" | "py.setitem":
            return _Text(f"{parts[0].within(_ATOM)}[{parts[1].text}]")
        case "py.tuple":
            return _tuple(parts)
        case "py.slice":
            return _slice(parts)
        case "py.call" if not apply.attribute:
            return _Text(f"{parts[0].within(_ATOM)}({', '.join(x.within(1) for x in parts[1:])})")
    return _OMITTED
