"""The tokens of a model's text, and the literals that they make up."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any, TypeVar

from liftgpu.errors import ModelSyntaxError
from liftgpu.models.lifting.operations import MAX_DEPTH
from liftgpu.models.text.literals import CONSTRUCTORS, MAX_SET, WORDS, Reference, is_literal

T = TypeVar("T")

_TOKEN = re.compile(
    r"""(?:[ \t\r]|\#[^\n]*+)*+(?:
        (?P<newline>\n)
      | (?P<string>b?"(?:[^"\\\n]++|\\[^\n])*+")
      | (?P<number>-?(?:0x[0-9a-f]++|\d++(?:\.\d++)?(?:e[-+]?\d++)?)(?![\w.])|-(?:inf|nan)\b)
      | (?P<word>[A-Za-z_][\w.]*+)
      | (?P<value>%[\w.]++)
      | (?P<label>\^\w++)
      | (?P<reference>\$\d{1,9}+\b)
      | (?P<line>@\d{1,9}+\b)
      | (?P<mark>\.\.\.|[][(){},=:])
      | (?P<end>\Z)
      | (?P<stray>.)
    )""",
    re.VERBOSE | re.ASCII,
)
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|.)")
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\", '"': '"'}


class Tokens:
    """`kind`, `text` and `at` describe the next one. A mark is a kind of its own."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._end = 0
        self.kind, self.text, self.at = "", "", 0
        self.references: list[tuple[int, int]] = []  # each number, and where it stands
        self.take()

    def take(self) -> str:
        taken, found = self.text, _TOKEN.match(self._source, self._end)
        assert found and found.lastgroup
        self.text, self.at, self._end = found[found.lastgroup], *found.span(found.lastgroup)
        self.kind = self.text if found.lastgroup == "mark" else found.lastgroup
        return taken

    def accept(self, kind: str) -> bool:
        if found := self.kind == kind:
            self.take()
        return found

    def expect(self, kind: str, wanted: str = "") -> str:
        if self.kind != kind:
            raise self.unexpected(wanted or f"`{kind}`")
        return self.take()

    def end_line(self) -> None:
        if self.kind != "end":
            self.expect("newline", "the end of the line")
        while self.accept("newline"):
            pass

    def error(self, message: str, at: int | None = None) -> ModelSyntaxError:
        at = self.at if at is None else at
        line, column = self._source.count("\n", 0, at) + 1, at - self._source.rfind("\n", 0, at)
        return ModelSyntaxError(
            message if len(message) < 200 else message[:200] + "...", line, column
        )

    def unexpected(self, wanted: str) -> ModelSyntaxError:
        ends = {"end": "the end of the text", "newline": "the end of the line"}
        found = ends.get(self.kind, ascii(self.text[:30]))
        if self.text == '"':
            found = "a string that is never closed"
        return self.error(f"expected {wanted}, found {found}")

    def listed(self, item: Callable[[], T]) -> list[T]:
        """One or more, with commas between."""
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def literal(self, bare: bool = False, depth: int = 0) -> Any:
        """Or a reference. If `bare`, a word stands for a string."""
        at = self.at
        if depth > MAX_DEPTH:
            raise self.error(f"a literal is nested more than {MAX_DEPTH} deep")
        match self.kind:
            case "number":
                return self._number()
            case "string":
                return self._string()
            case "reference":
                self.references.append((number := int(self.take()[1:]), at))
                return Reference(number)
            case "...":
                self.take()
                return ...
            case "(":
                return self._items(bare, depth)
            case "word" if self.text in WORDS:
                return WORDS[self.take()]
            case "word" if self.text in CONSTRUCTORS:
                return self._construct(self.take(), self._items(False, depth), at)
            case "word" if bare:
                return self.take()
        raise self.unexpected("a literal")

    def _items(self, bare: bool, depth: int) -> tuple[Any, ...]:
        self.expect("(")
        items = []
        while not self.accept(")"):
            items.append(self.literal(bare, depth + 1))
            if self.kind != ")":
                self.expect(",", "`,` or `)`")
        return tuple(items)

    def _construct(self, name: str, items: tuple[Any, ...], at: int) -> Any:
        if name == "complex" and list(map(type, items)) == [float, float]:
            return complex(*items)
        if name == "slice" and len(items) == 3 and is_literal(items):
            return slice(*items)
        hashable = is_literal(items) and not _has_slice(items)  # 3.11 cannot hash a slice
        if name == "frozenset" and len(items) <= MAX_SET and hashable:
            return frozenset(items)
        raise self.error(f"these are not the parts of a {name}", at)

    def _number(self) -> int | float:
        digits = self.text.removeprefix("-")
        if digits.startswith("0x"):
            return int(self.take(), 16)
        if digits == "nan":
            self.take()
            return math.copysign(math.nan, -1)
        if not digits.isdigit():
            return float(self.take())
        if len(digits) > 600:  # converting is quadratic
            raise self.error("an integer of over 600 digits must be written in hexadecimal")
        return int(self.take())

    def _string(self) -> str | bytes:
        start = self.text.index('"') + 1

        def character(escape: re.Match[str]) -> str:
            if len(code := escape[1]) > 1:
                return chr(int(code[1:], 16))
            if code not in _ESCAPED:
                raise self.error("a string has an unknown escape", self.at + start + escape.start())
            return _ESCAPED[code]

        text = _ESCAPE.sub(character, self.text[start:-1])
        if start > 1 and max(text, default="") > "\xff":
            raise self.error("bytes cannot hold a character above 255")
        self.take()
        return text.encode("latin-1") if start > 1 else text


def _has_slice(value: Any) -> bool:
    return type(value) is slice or (type(value) is tuple and any(map(_has_slice, value)))
