"""Functions, generated for one loop, that tell in a microsecond or two that an entry is familiar.

A *fingerprint* is loose. It only ever leaves a loop to CPython, which is always right. A
*recogniser* is exact, since a kernel runs on its word.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from liftgpu.frontend.iterators import RANGE_ITERATOR, remaining
from liftgpu.frontend.lift import ITERABLE
from liftgpu.ir.items import Items
from liftgpu.ir.types import NUMBERS, UNBOUND, Type
from liftgpu.managed import ManagedArray
from liftgpu.packing.standin import StandIn
from liftgpu.runtime.memory.in_place import is_addressable
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.signature import (
    FRAME,
    MAX_BOUND,
    MAX_TUPLE,
    ArrayToken,
    BufferToken,
    PartsToken,
    RecordsToken,
    Signature,
    Source,
    layout,
    read_global,
    read_item,
    read_local,
)

# From a hook's values, and the frame's locals if those are not enough: the scalars and the arrays
# that `Signature.bind` would give, and the carried variables.
Recogniser = Callable[[Any, Any], tuple[Any, Any, dict[str, Any]] | None]


@dataclass(frozen=True, eq=False)
class Scope:
    """Where a loop's values are found."""

    inputs: Sequence[str]  # the variables that its hook is given, after the iterator
    carried: Sequence[str]
    is_for: bool
    globals: dict[str, Any]
    builtins: dict[str, Any]


class Recognition(NamedTuple):
    function: Recogniser
    reads_frame: bool


def fingerprint(scope: Scope, names: Sequence[str]) -> Callable[..., Any]:
    """A function from a length and a hook's values to the classes and rough sizes of those.

    It adds the globals that have these names.
    """
    given = [f"v{k}" for k in range(len(scope.inputs))]
    looked_up = [f"g{k}" for k in range(len(names))]
    traits = (
        f"({x}.nbytes.bit_length() + 64 * {x}.dtype.num if (t := type({x})) is ndarray "
        f"else None if t is float else ~{x}.bit_length() if t is int else trait({x}))"
        for x in (*given, *looked_up)
    )
    lines = [
        "def function(length, values):",
        f" [_, {', '.join(given)}] = values",
        *(f" {x} = get({name!r})" for x, name in zip(looked_up, names, strict=True)),
        f" return length, {', '.join(traits)}",
    ]
    return _defined(lines, {"trait": _trait, "get": functools.partial(dict.get, scope.globals)})


def _trait(value: Any) -> object:
    """It calls none of the user's code, not even a metaclass's."""
    kind = type(value)
    if kind is tuple and len(value) <= MAX_TUPLE:
        return tuple([x.bit_length() if type(x) is int else id(type(x)) for x in value])
    if kind is list:
        return kind, len(value).bit_length()
    if kind is FunctionType:
        return kind, id(value.__code__)
    if kind is range:
        return kind, value.start.bit_length(), value.stop.bit_length()
    if kind is np.memmap or kind is ManagedArray:
        return kind, value.size.bit_length(), value.dtype
    return (kind, int(value).bit_length()) if id(kind) in _INTEGERS else (id(kind),)


_INTEGERS = {id(kind) for kind, type in NUMBERS.items() if type.is_integer}


def shows(signature: Signature, scalars: Collection[int], names: Collection[str]) -> bool:
    """Whether a fingerprint of these variables gives the sizes of the scalars at these places."""
    seen, place, items = {FRAME: False}, 0, set()
    for number, ((step, token), count) in enumerate(
        zip(signature.steps, signature.scalars, strict=True), 1
    ):
        named = step.parent == FRAME and step.key in names
        hidden = step.parent in items and step.key  # all but their number
        seen[number] = named or (step.read is read_item and seen[step.parent] and not hidden)
        if isinstance(token, PartsToken):
            items.add(number)
            seen[number] &= token.kind is Items
        elif isinstance(token, type) and token in NUMBERS:
            seen[number] &= NUMBERS[token].is_integer
        elif isinstance(token, BufferToken | RecordsToken):
            seen[number] &= isinstance(token, RecordsToken) and token.kind is np.ndarray
        if not seen[number] and any(k in scalars for k in range(place, place + count)):
            return False
        place += count
    return True


def recogniser(signature: Signature, scope: Scope) -> Recognition | None:
    """It knows only plain arrays that C can address, and gives None where it is in any doubt.

    Arrays that the signature takes to be different may yet be one view.
    """
    writer = _Writer(scope)
    for number, (step, token) in enumerate(signature.steps, 1):
        if not writer.add(f"v{number}", step, token):
            return None
    return writer.finish() if type(scope.globals) is type(scope.builtins) is dict else None


class _Writer:
    def __init__(self, scope: Scope) -> None:
        self._carried = scope.carried
        self._given = {name: f"x{k}" for k, name in enumerate(scope.inputs)}
        self._reads_frame = False
        self.namespace: dict[str, Any] = {
            "UNBOUND": UNBOUND,
            "outer": scope.globals,
            "builtin": scope.builtins,
        }
        self.scalars: list[str] = []
        self.arrays: list[str] = []
        self.lines = [
            "def function(values, local):",
            f" v{FRAME}, [iterator, {', '.join(self._given.values())}] = None, values",
        ]
        if scope.is_for:
            self._require(f"type(iterator) is {self._name(RANGE_ITERATOR)}")
            self._given[ITERABLE] = f"{self._name(remaining)}(iterator)"

    def finish(self) -> Recognition:
        before = "".join(f"{name!r}: {self._local(name, 'None')}, " for name in self._carried)
        scalars, arrays = (
            "".join(f"{x}, " for x in names) for names in (self.scalars, self.arrays)
        )
        lines = [*self.lines, f" return ({scalars}), ({arrays}), {{{before}}}"]
        return Recognition(_defined(lines, self.namespace), self._reads_frame)

    def _local(self, name: Any, otherwise: str) -> str:
        return (
            self._given.get(name) or f"local.get({name!r}, {otherwise}) if local else {otherwise}"
        )

    def _name(self, value: object) -> str:
        self.namespace[name := f"c{len(self.namespace)}"] = value
        return name

    def _require(self, condition: str) -> None:
        self.lines.append(f" if not ({condition}): return None")

    def add(self, x: str, step: Source, token: Any) -> bool:
        key = self._name(step.key)
        if step.read is read_local:
            self._reads_frame |= step.key not in self._given
            self.lines.append(f" {x} = {self._local(step.key, 'UNBOUND')}")
        elif step.read is read_global and step.parent == FRAME:
            self.lines.append(
                f" {x} = outer[{key}] if {key} in outer else builtin.get({key}, UNBOUND)"
            )
        else:
            self.lines.append(f" {x} = {self._name(step.read)}(v{step.parent}, {key})")
        if isinstance(token, ArrayToken):
            self._array(x, token)
        elif isinstance(token, abstract.Static):
            value, kind = self._name(token.value), type(token.value)
            equal = f" or type({x}) is {kind.__name__} and {x} == {value}" * (kind in (str, int))
            self._require(f"{x} is {value}{equal}")
        elif isinstance(token, CodeType):
            self.lines.append(
                f" if issubclass(type({x}), {self._name(StandIn)}): {x} = {x}._original"
            )
            self._require(
                f"type({x}) is {self._name(FunctionType)} and {x}.__code__ is {self._name(token)}"
            )
        elif token is ModuleType:
            self._require(f"type({x}) is {self._name(token)}")
        elif isinstance(token, tuple) and token[0] is tuple:
            self._require(f"type({x}) is tuple and len({x}) == {token[1]}")
        elif isinstance(token, tuple):
            self.scalars += (ends := [f"{x}.start", f"{x}.stop", f"{x}.step"])
            within = " and ".join(f"{-MAX_BOUND} < {end} < {MAX_BOUND}" for end in ends)
            self._require(f"type({x}) is range and ({x}.step == 1) is {token[1]} and {within}")
        elif isinstance(token, type):
            self.scalars.append(f"{x}.item()" if issubclass(token, np.generic) else x)
            fits = f" and {Type.I64.low} <= {x} <= {Type.I64.high}" * (token is int)
            self._require(f"type({x}) is {self._name(token)}{fits}")
        else:
            return False
        return True

    def _array(self, x: str, token: ArrayToken) -> None:
        if token.same_as < len(self.arrays):
            self._require(f"{x} is {self.arrays[token.same_as]}")
            return
        self.arrays.append(x)
        self.scalars.append(f"*{x}.shape")
        rank, usual = len(token.order), "False"
        if token.writable and token.dense and token.order == tuple(range(rank)):
            dtype = self._name(np.dtype(token.kind))
            usual = f"{x}.dtype is {dtype} and {x}.ndim == {rank} and {x}.flags.carray"
        self._require(
            f"type({x}) is ndarray and {usual} or {self._name(_has)}({x}, {self._name(token)})"
        )


def _has(array: Any, token: ArrayToken) -> bool:
    if type(array) is not np.ndarray and type(array) is not np.memmap:
        return False
    alike = array.dtype.type is token.kind and array.flags.writeable == token.writable
    return alike and layout(array) == (token.order, token.dense) and is_addressable(array)


def _defined(lines: Sequence[str], namespace: dict[str, Any]) -> Callable[..., Any]:
    exec("\n".join(lines), namespace := {"ndarray": np.ndarray, **namespace})
    function: Callable[..., Any] = namespace["function"]
    return function
