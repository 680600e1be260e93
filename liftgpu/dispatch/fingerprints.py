"""Loose cache keys: the classes and rough sizes of the values with which a loop is entered.

A *fingerprint* only ever leaves a loop to CPython, so a wrong hit costs time and nothing else.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from liftgpu.dispatch.guard_function import Scope, define
from liftgpu.ir.items import Items
from liftgpu.ir.types import NUMBERS
from liftgpu.managed import ManagedArray
from liftgpu.packing.columns import MAPPINGS, SETS
from liftgpu.specialise.core.guards import (
    MAX_TUPLE,
    BytesGuard,
    NumberGuard,
    PartsGuard,
    RecordsGuard,
)
from liftgpu.specialise.core.signature import FRAME, Signature, read_item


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
    return define(lines, {"trait": _trait, "get": functools.partial(dict.get, scope.globals)})


def _trait(value: Any) -> object:
    """Return a value's part of a fingerprint. No code of the user's runs, even a metaclass's."""
    kind = type(value)
    if kind is tuple and len(value) <= MAX_TUPLE:
        return tuple([x.bit_length() if type(x) is int else id(type(x)) for x in value])
    if id(kind) in _SIZED:
        return kind, len(value).bit_length()
    if kind is FunctionType:
        return kind, id(value.__code__)
    if kind is range:
        return kind, value.start.bit_length(), value.stop.bit_length()
    if kind is np.memmap or kind is ManagedArray:
        return kind, value.size.bit_length(), value.dtype
    return (kind, int(value).bit_length()) if id(kind) in _INTEGERS else (id(kind),)


_SIZED = set(map(id, (list, *MAPPINGS, *SETS)))
_INTEGERS = {id(kind) for kind, type in NUMBERS.items() if type.is_integer}


def shows(signature: Signature, scalars: Collection[int], names: Collection[str]) -> bool:
    """Whether a fingerprint of these variables gives the sizes of the scalars at these places."""
    seen, place, items = {FRAME: False}, 0, set()
    for number, ((step, guard), count) in enumerate(
        zip(signature.steps, signature.scalars, strict=True), 1
    ):
        named = step.parent == FRAME and step.key in names
        hidden = step.parent in items and step.key  # all but their number
        seen[number] = named or (step.read is read_item and seen[step.parent] and not hidden)
        if isinstance(guard, PartsGuard):
            items.add(number)
            seen[number] &= guard.kind is Items
        elif isinstance(guard, NumberGuard):
            seen[number] &= NUMBERS[guard.kind].is_integer
        elif isinstance(guard, BytesGuard | RecordsGuard):
            seen[number] &= isinstance(guard, RecordsGuard) and guard.kind is np.ndarray
        if not seen[number] and any(k in scalars for k in range(place, place + count)):
            return False
        place += count
    return True
