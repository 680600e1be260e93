"""From text to a model, in one pass that imports nothing and runs nothing."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from liftgpu.ir.core import Block, Const, Label, Op, Position, Value
from liftgpu.models.lifting.operations import FORMS, MAX_DEPTH, Definition, Takes, flat
from liftgpu.models.rules import Broken, form_problem, verify
from liftgpu.models.text.literals import Reference
from liftgpu.models.text.table import (
    BARE_FUNCTION,
    FUNCTION_FIELDS,
    KINDS,
    WITH_NAMES,
    Contents,
    Entry,
    references,
)
from liftgpu.models.text.tokens import Tokens
from liftgpu.models.text.writer import HEADING, VERSION

_TUPLES = (Takes.NAMES, Takes.SPLIT, Takes.CLAUSES, Takes.LABELS)


def read(text: str) -> Contents:
    tokens = Tokens(text.removeprefix("\ufeff"))
    _heading(tokens)
    codes = [_CodeReader(tokens).code()]
    while tokens.kind not in ("reference", "end"):
        codes.append(_CodeReader(tokens).code())
    places, entries = [], list[Entry]()
    while tokens.kind != "end":
        places.append(tokens.at)
        entries.append(_entry(tokens, len(entries)))
    contents = Contents(tuple(codes), tuple(entries) or BARE_FUNCTION)
    for number, at in tokens.references:
        if number >= len(entries):
            raise tokens.error(f"there is no object ${number}", at)
    for number, at in enumerate(places):
        if problem := _entry_problem(contents, number):
            raise tokens.error(problem, at)
    if not entries and codes[0].attribute.cells:
        raise tokens.error("expected the objects that say what its cells hold")
    return contents


def _heading(tokens: Tokens) -> None:
    while tokens.accept("newline"):
        pass
    for word in HEADING.split():
        if tokens.text != word:
            raise tokens.unexpected(f"`{HEADING} {VERSION}`")
        tokens.take()
    if tokens.kind != "number":
        raise tokens.unexpected("the version of the format")
    if tokens.text != str(VERSION):
        found = tokens.text[:20]
        raise tokens.error(f"the format has version {found}, and this liftgpu reads {VERSION}")
    tokens.take()
    tokens.end_line()


def _arguments(tokens: Tokens, bare: bool) -> tuple[tuple[Any, ...], dict[str, Any]]:
    parts, named = [], dict[str, Any]()

    def argument() -> None:
        at, is_word = tokens.at, tokens.kind == "word"
        part = tokens.literal(bare or is_word)
        if type(part) is str and tokens.accept("="):
            if part in named:
                raise tokens.error(f"{part!a} is given twice", at)
            named[part] = tokens.literal(bare)
        else:
            parts.append(part)

    if tokens.kind not in ("newline", "end"):
        tokens.listed(argument)
    return tuple(parts), named


def _entry(tokens: Tokens, number: int) -> Entry:
    if tokens.text != f"${number}":
        raise tokens.unexpected(f"`${number}`")
    tokens.take()
    tokens.expect("=")
    if tokens.text not in KINDS:
        raise tokens.unexpected("a kind of object")
    kind, (parts, named) = tokens.take(), _arguments(tokens, bare=False)
    tokens.end_line()
    return Entry(kind, parts, tuple(named.items()))


def _entry_problem(contents: Contents, number: int) -> str:
    entries, (kind, parts, named) = contents.entries, contents.entries[number]

    def is_a(kind: str, part: Any) -> bool:
        return isinstance(part, Reference) and entries[part.number].kind == kind

    classes = KINDS[kind]
    if classes is None:
        has_head = bool(parts) and isinstance(parts[0], Reference)
        counts = {"cell": len(parts) < 2, "dict": not len(parts) % 2}
        fits = has_head if kind in ("record", "partial") else counts.get(kind, True)
    else:
        fits = len(parts) == len(classes) and all(
            isinstance(x, y) and not (y is int and type(x) is bool)
            for x, y in zip(parts, classes, strict=True)
        )
    if not fits or (named and kind not in WITH_NAMES):
        return f"these are not the parts of a `{kind}`"
    if kind == "function":
        fields = dict(named)
        if unknown := fields.keys() - FUNCTION_FIELDS:
            return f"a `function` has no part {min(unknown)!a}"
        if not 0 <= parts[0] < len(contents.codes) or not is_a("globals", parts[1]):
            return "a `function` needs the number of its code, and its `globals`"
        cells, wanted = fields.get("cells", ()), contents.codes[parts[0]].attribute.cells
        if not isinstance(cells, tuple) or [is_a("cell", x) for x in cells] != [True] * len(wanted):
            return "a `function` needs a `cell` for each that its code names"
        for name in fields.keys() & {"defaults", "annotations", "attributes"}:
            if not is_a("names", fields[name]):
                return f"the {name} of a `function` must be `names`"
        given = dict(entries[fields["defaults"].number].named) if "defaults" in fields else {}
        optional = [x in given for x in contents.codes[parts[0]].attribute.parameters]
        if optional != sorted(optional):
            return "a parameter with no default follows one that has a default"
    if not number and (contents.function.kind, contents.function.parts[:1]) != ("function", (0,)):
        return "$0 must be the `function` of the first code, or a `method` of that"
    return ""


class _CodeReader:
    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._values: dict[str, Value] = {}
        self._labels: dict[str, Label] = {}
        self._places: dict[Op, int] = {}
        self._line = 0

    def code(self) -> Op:
        if self._tokens.text != "py.function":
            raise self._tokens.unexpected("`py.function`")
        at, op = self._tokens.at, self._operation(0)
        try:
            verify(op := replace(op, results=(Value(),)))
        except Broken as broken:
            raise self._tokens.error(str(broken), self._places.get(broken.op, at)) from None
        return op

    def _operation(self, depth: int) -> Op:
        tokens, results = self._tokens, []
        if tokens.kind == "value":
            results = tokens.listed(self._definition)
            tokens.expect("=")
        if tokens.text not in FORMS:
            raise tokens.unexpected("an operation")
        at, kind = tokens.at, tokens.take()
        attribute = self._attribute(FORMS[kind].takes)
        has_operands = tokens.kind not in ("newline", "end", "line", "{") and tokens.text != "as"
        operands = tokens.listed(self._operand) if has_operands else []
        if problem := form_problem(kind, len(operands), attribute):
            raise tokens.error(f"`{kind}` {problem}", at)
        if tokens.kind == "line":
            self._line = int(tokens.take()[1:])
        position, bodies = Position(self._line), []
        while tokens.kind == "{" or tokens.text == "as":
            bodies.append(self._body(depth + 1))
        tokens.end_line()
        op = Op(kind, tuple(operands), tuple(results), attribute, tuple(bodies), position)
        self._places[op] = at
        return op

    def _attribute(self, takes: Takes) -> Any:
        tokens = self._tokens
        if not tokens.accept("["):
            return () if takes is Takes.NAMES else None
        at = tokens.at
        attribute: Any
        if takes is Takes.DEFINITION:
            parts, named = _arguments(tokens, bare=True)
            if len(parts) != 1 or not named.keys() <= Definition._field_defaults.keys():
                raise tokens.error("expected a name, and then the fields of a definition", at)
            attribute = Definition(*parts, **named)
        else:
            is_label = takes in (Takes.LABEL, Takes.LABELS)
            item = self._label if is_label else partial(tokens.literal, bare=True)
            attribute = tuple(tokens.listed(item)) if takes in _TUPLES else item()
        tokens.expect("]")
        return attribute

    def _body(self, depth: int) -> Block:
        tokens = self._tokens
        if depth > MAX_DEPTH:
            raise tokens.error(f"bodies are nested more than {MAX_DEPTH} deep")
        params = self._parameters()
        tokens.expect("{")
        tokens.end_line()
        if tokens.kind != "label":
            body = Block(params, self._operations(depth))
        else:
            blocks: dict[Label, Block] = {}
            while tokens.kind == "label":
                at = tokens.at
                if (label := self._label()) in blocks:
                    raise tokens.error("two blocks have this label", at)
                params = self._parameters() if blocks else params
                tokens.expect(":")
                tokens.end_line()
                blocks[label] = Block(params, self._operations(depth))
            body = flat(blocks)
        tokens.expect("}")
        return body

    def _operations(self, depth: int) -> tuple[Op, ...]:
        ops = [self._operation(depth)]
        while self._tokens.kind not in ("}", "label", "end"):
            ops.append(self._operation(depth))
        return tuple(ops)

    def _parameters(self) -> tuple[Value, ...]:
        if self._tokens.text != "as":
            return ()
        self._tokens.take()
        return tuple(self._tokens.listed(self._definition))

    def _label(self) -> Label:
        return self._labels.setdefault(self._tokens.expect("label", "a label"), Label())

    def _definition(self) -> Value:
        if self._tokens.text in self._values:
            raise self._tokens.error(f"{self._tokens.text} is defined twice")
        name = self._tokens.expect("value", "the name of a value")
        hint = name[1:].partition(".")[0]
        value = self._values[name] = Value(name=hint if hint.isidentifier() else "")
        return value

    def _operand(self) -> Value:
        tokens, at = self._tokens, self._tokens.at
        if tokens.kind != "value":
            literal = tokens.literal()
            if isinstance(literal, tuple) and any(references(literal)):
                raise tokens.error("a constant tuple cannot hold an object", at)
            return Const(literal)
        if tokens.text not in self._values:
            raise tokens.error(f"{tokens.text} is not defined")
        return self._values[tokens.take()]
