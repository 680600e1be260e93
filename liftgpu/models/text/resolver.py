"""From a table to objects. Only this step imports modules."""

from __future__ import annotations

import base64
import builtins
import functools
import importlib
import sys
from collections.abc import Callable, Mapping
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from liftgpu.errors import LiftError
from liftgpu.models.assembly import assemble
from liftgpu.models.lifting.operations import globals_in
from liftgpu.models.text.describer import Describer
from liftgpu.models.text.literals import Reference, spell
from liftgpu.models.text.table import Contents, Entry
from liftgpu.models.text.writer import write_code

_ABSENT = object()
_WITH_VARIABLES = ("function", "method", "partial", "cell")


class _Unavailable(Exception):
    """The message is a noun phrase for the object."""


def resolve(contents: Contents, namespace: Mapping[str, Any]) -> Callable[..., Any]:
    resolver = _Resolver(contents, namespace)
    function: Callable[..., Any] = resolver.variable("", Reference(0))
    if resolver.lacking:
        needs = "; ".join(f"`{name}` holds {what}" for name, what in resolver.lacking.items())
        example = ", ".join(f"{name!r}: ..." for name in resolver.lacking)
        name = contents.codes[0].attribute.name
        if "" in resolver.lacking:
            raise LiftError(f"{name} cannot be made, since it needs {resolver.lacking['']}.")
        raise LiftError(f"{name} cannot be made: {needs}. Call `to_function({{{example}}})`.")
    return function


class _Resolver:
    def __init__(self, contents: Contents, namespace: Mapping[str, Any]) -> None:
        self._contents = contents
        self._namespace = namespace
        self._made = dict(contents.live)
        self.lacking: dict[str, str] = {}
        self._names: dict[int, list[str]] = {}  # those that code looks up in each `globals`
        for entry in contents.entries:
            if entry.kind == "function":
                code, space = entry.parts
                self._names.setdefault(space.number, []).extend(
                    globals_in(contents.codes[code].body)
                )
        for number in self._names:
            if number not in self._made:
                self._made |= _shared(contents, number, self._names[number]) | self._made
        self._override()

    def _override(self) -> None:
        """What the namespace replaces changes for the helpers too, but not for the originals."""
        function = self._contents.function
        code, space = function.parts
        names = self._contents.codes[code].attribute.cells
        if self._namespace.keys() & {*self._names[space.number], *names}:
            for number, entry in enumerate(self._contents.entries):
                if entry.kind in _WITH_VARIABLES or number == space.number:
                    self._made.pop(number, None)
        for name, cell in zip(names, dict(function.named).get("cells", ()), strict=True):
            if name in self._namespace:
                self._made[cell.number] = CellType(self._namespace[name])

    def variable(self, name: str, part: Any, is_own: bool = False, needed: bool = True) -> Any:
        """The namespace replaces the function's own, and only supplies what others lack."""
        is_given = name in self._namespace and needed
        if is_given and is_own:
            return self._namespace[name]
        try:
            return self._object(part)
        except _Unavailable as what:
            if is_given:
                return self._namespace[name]
            if needed:
                self.lacking[name] = str(what)
            return _ABSENT

    def _variables(self, entry: Entry, is_own: bool, needed: bool = True) -> dict[str, Any]:
        found = {name: self.variable(name, part, is_own, needed) for name, part in entry.named}
        return {name: thing for name, thing in found.items() if thing is not _ABSENT}

    def _object(self, part: Any) -> Any:
        if isinstance(part, tuple):
            return tuple(map(self._object, part))
        if not isinstance(part, Reference):
            return part
        if part.number not in self._made:
            entry = self._contents.entries[part.number]
            try:
                self._made[part.number] = self._make(part.number, entry)
            except (_Unavailable, LiftError):
                self._made.pop(part.number, None)
                raise
            except Exception as error:  # an import or an attribute may raise anything
                self._made.pop(part.number, None)
                what = f"{spell(part)}, a `{entry.kind}` that gives {type(error).__name__}: {error}"
                raise _Unavailable(what) from error
        return self._made[part.number]

    def _make(self, number: int, entry: Entry) -> Any:
        """An object that may hold itself is noted before it is filled."""
        thing: Any
        match entry.kind, entry.parts:
            case "function", _:
                return self._function(number, entry)
            case "method", (function, receiver):
                if number:
                    return MethodType(self._object(function), self._object(receiver))
                first = (*self._contents.codes[0].attribute.parameters, "self")[0]
                return MethodType(
                    self._object(function), self.variable(first, receiver, is_own=True)
                )
            case "globals", _:
                thing = self._made[number] = {"__builtins__": vars(builtins)}
                is_own = number == self._contents.function.parts[1].number
                thing.update(self._variables(entry, is_own))
                if is_own:
                    given = self._namespace.keys() & self._names[number]
                    thing.update({name: self._namespace[name] for name in given})
            case "list", parts:
                thing = self._made[number] = []
                thing.extend(self._object(parts))
            case "dict", parts:
                thing = self._made[number] = {}
                thing.update(zip(self._object(parts[::2]), self._object(parts[1::2]), strict=True))
            case "instance", (kind,):
                kind = self._object(kind)
                thing = self._made[number] = (
                    kind() if kind is SimpleNamespace else object.__new__(kind)
                )
                vars(thing).update((name, self._object(part)) for name, part in entry.named)
            case "missing", (kind,):
                raise _Unavailable(f"an object of class `{kind}`, which text cannot describe")
            case _:
                named = {name: self._object(part) for name, part in entry.named}
                return _MAKERS[entry.kind](*self._object(entry.parts), **named)
        return thing

    def _function(self, number: int, entry: Entry) -> FunctionType:
        contents, fields = self._contents, dict(entry.named)
        code, space = contents.codes[entry.parts[0]], entry.parts[1]
        definition = code.attribute
        cells = dict(zip(definition.cells, fields.get("cells", ()), strict=True))
        empty = {name: x for name, x in cells.items() if x.number not in self._made}
        self._made.update({x.number: CellType() for x in empty.values()})
        closure = {name: self._made[x.number] for name, x in cells.items()}
        space = self._object(space)
        # One of its globals may have been this function, which is made by now.
        function: FunctionType = self._made.get(number) or assemble(
            code, space, closure, self._object, contents.filename
        )
        self._made[number] = function
        for name, cell in empty.items():
            for part in contents.entries[cell.number].parts[:1]:
                closure[name].cell_contents = self.variable(name, part)

        def table(name: str, needed: bool) -> dict[str, Any]:
            if name not in fields:
                return {}
            is_own = entry is contents.function
            return self._variables(contents.entries[fields[name].number], is_own, needed)

        defaults = table("defaults", needed=True)
        positional = tuple(defaults.pop(x) for x in definition.parameters if x in defaults)
        function.__defaults__, function.__kwdefaults__ = positional or None, defaults or None
        function.__annotations__ = table("annotations", needed=False)
        vars(function).update(table("attributes", needed=entry is not contents.function))
        function.__module__ = dict(contents.entries[entry.parts[1].number].named).get("__name__")  # type: ignore[assignment]
        for name in fields.keys() & {"name", "qualname", "module", "doc"}:
            setattr(function, f"__{name}__", self._object(fields[name]))
        return function


def _array(dtype: str, shape: tuple[int, ...], order: Any, writeable: bool, data: str) -> Any:
    flat = np.frombuffer(base64.b64decode(data), np.dtype(dtype))
    array = flat.reshape(shape, order=order).copy(order)
    array.flags.writeable = writeable
    return array


# Release 0.1.0 wrote liftgpu's public names with the private modules that defined them.
_PUBLIC_HOMES = {
    "liftgpu.passes.workgroups": "liftgpu",
    "liftgpu.runtime.registry": "liftgpu",
    "liftgpu.runtime.device": "liftgpu.backend",
    "liftgpu.runtime.handwritten": "liftgpu.backend",
    "liftgpu.runtime.spirv": "liftgpu.backend",
}
_MAKERS: dict[str, Callable[..., Any]] = {
    "names": dict,
    "cell": CellType,
    "module": lambda name: importlib.import_module(_PUBLIC_HOMES.get(name) or name),
    "attribute": lambda owner, path: functools.reduce(getattr, path.split("."), owner),
    "subscript": lambda generic, given: generic[given],
    "record": lambda kind, *items: tuple.__new__(kind, items),
    "partial": functools.partial,
    "set": lambda *items: set(items),
    "bytearray": bytearray,
    "range": range,
    "dtype": np.dtype,
    "scalar": lambda dtype, data: _array(dtype, (), "C", False, data)[()],
    "array": _array,
}


def _shared(contents: Contents, number: int, names: list[str]) -> dict[int, Any]:
    """A module's own globals and the objects in them, if they are still as the table says."""
    module = sys.modules.get(contents.entries[number].parts[0] or "")
    if type(space := getattr(module, "__dict__", None)) is not dict:
        return {}
    is_home = contents.function.parts[1].number == number
    home = sys.modules.get(contents.entries[contents.function.parts[1].number].parts[0] or "")
    describer = Describer(Contents((), ()), space if is_home else getattr(home, "__dict__", None))
    pairs: dict[int, int] = {}
    pending = [(Reference(number), describer.globals(space, names))]
    while pending:
        match pending.pop():
            case Reference(ours), Reference(theirs):
                if ours not in pairs:
                    written = _comparable(contents.codes, contents.entries[ours], ours == number)
                    actual = _comparable(describer.codes, describer.entries[theirs], ours == number)
                    pending.append((written, actual))
                if pairs.setdefault(ours, theirs) != theirs:
                    return {}
            case tuple(written), tuple(actual) if len(written) == len(actual):
                pending += zip(written, actual, strict=True)
            case written, actual if spell(written) != spell(actual):
                return {}
    return {
        ours: describer.live[theirs] for ours, theirs in pairs.items() if theirs in describer.live
    }


def _comparable(codes: Any, entry: Entry, in_question: bool) -> Any:
    kind, parts, named = entry
    if kind == "function":
        parts = write_code(codes[parts[0]], plain=True), parts[1]
    if kind == "globals":
        named = tuple(sorted(named, key=lambda pair: pair[0])) if in_question else ()
    return kind, parts, named
