"""What Numba has compiled for a function, read from the listing that `inspect_types` prints.

Numba is the authority on whether a function can be typed, on the type of its result, and on the
values that its globals had when they were frozen. The listing is also kept in Numba's disk cache.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
from numba.core import types

from liftgpu.specialise.core.guards import ConstantGuard
from liftgpu.specialise.core.registry import guard_for

# The options that change nothing, given that whatever is unusual is a fault.
_HARMLESS = {"nopython", "nogil", "boundscheck", "error_model", "debug", "inline", "forceinline"}
_ASSIGNMENT = re.compile(r"^[ #]*([\w$.]+) = (.*)  :: (.*)$", re.MULTILINE)
_FROZEN = re.compile(r"(?:global|freevar)\((\w+): (.*)\)")
_LITERAL = re.compile(r"Literal\[(\w+)\]\(.*?\)")
_NARROW_NUMBER = re.compile(r"u?int(8|16|32)|uint64|float32|complex64")
_INTEGER = re.compile(r"int(8|16|32|64)|uint(8|16|32)")


class ArrayType(NamedTuple):
    kind: type
    rank: int


class Omitted:
    """The type of an argument that is left to its default."""


# A NumPy class of number, `NoneType`, `Omitted`, an `ArrayType`, a tuple of these, or `object`.
NumbaType = Any


@dataclass(frozen=True)
class Overload:
    parameters: tuple[NumbaType, ...]
    # If its signature is explicit: the layout, "C", "F" or "A", that each parameter insists on.
    layouts: tuple[str, ...] | None
    result: NumbaType
    frozen: frozenset[tuple[str, str]]  # its globals and cells, as `str` showed them
    is_from_disk: bool
    promotes_ints: bool  # a variable that may be an int or a float is a float
    obstacle: str  # a noun phrase for what keeps it from being inlined


@guard_for(Overload)
def _guard(_: object, overload: Overload) -> ConstantGuard:
    return ConstantGuard(overload)


def read_overload(dispatcher: Any, given: tuple[NumbaType, ...]) -> Overload | str | None:
    """Return the one for such arguments, a noun phrase for why none will do, or None if not yet."""
    options = (name for name, value in dispatcher.targetoptions.items() if value)
    if option := next((name for name in options if name not in _HARMLESS), None):
        return f"`{option}`"
    if dispatcher.locals:
        return "`locals`"
    is_explicit, found = not dispatcher._can_compile, list[Overload]()
    for compiled in list(dispatcher.overloads.values()):
        if compiled.objectmode:
            return "object mode"
        found.append(_overload(compiled.signature, compiled.type_annotation, is_explicit))
    if is_explicit and len(found) == 1:  # to which Numba converts the arguments
        return found[0]
    matching = [x for x in found if x.parameters == given]
    if not matching:
        return "no signature for these arguments" if is_explicit else None
    return functools.reduce(_either, matching)


def _either(a: Overload, b: Overload) -> Overload:
    """Return what holds of two that differ in the layout of an array, or in a literal argument."""
    is_alike = (a.result, a.layouts) == (b.result, b.layouts)
    return replace(
        a,
        frozen=a.frozen & b.frozen,
        promotes_ints=a.promotes_ints or b.promotes_ints,
        obstacle=a.obstacle or b.obstacle or ("" if is_alike else "several such signatures"),
    )


@functools.lru_cache(maxsize=256)
def _overload(signature: Any, annotation: Any, is_explicit: bool) -> Overload:
    is_from_disk = isinstance(annotation, str)
    if is_from_disk:
        listing = annotation
    else:  # whose own text leaves out the lines that its source file no longer has
        listing = "\n".join(x for xs in annotation.prepare_annotations().values() for x in xs)
    assignments = [
        (name, value, _LITERAL.sub(_unliteral, type.rpartition(" -> ")[2]))
        for name, value, type in _ASSIGNMENT.findall(listing)
    ]
    frozen = (
        (found[1], found[2])
        for _, value, type in assignments
        if (found := _FROZEN.fullmatch(value)) and not _NARROW_NUMBER.fullmatch(type)
    )
    promotes_ints, obstacle = False, "" if assignments else "a listing that is not understood"
    for source, target in _conversions(assignments):
        if _INTEGER.fullmatch(source) and target == "float64":
            promotes_ints = True
        elif not _keeps_meaning(source, target):
            obstacle = f"a variable that may be `{source}`, but is always `{target}` to Numba"
    layouts = tuple(getattr(x, "layout", "A") for x in signature.args)
    return Overload(
        tuple(map(_translated, signature.args)),
        layouts if is_explicit else None,
        _translated(signature.return_type),
        frozenset(frozen),
        is_from_disk,
        promotes_ints,
        obstacle,
    )


def _unliteral(literal: re.Match[str]) -> str:
    return "int64" if literal[1] == "int" else literal[1]


def _conversions(assignments: Sequence[tuple[str, str, str]]) -> Iterator[tuple[str, str]]:
    """Yield both types of each copy that converts. Unifying branches makes such copies."""
    type_of = {name: type for name, _, type in assignments}
    for _, value, type in assignments:
        if type_of.get(value, type) != type:
            yield type_of[value], type


def _keeps_meaning(source: str, target: str) -> bool:
    if "array(" in source and "array(" in target:  # which then differ in their layouts
        return True
    if target.startswith("OptionalType("):
        return source == "none" or target == f"OptionalType({source})"
    return bool(_INTEGER.fullmatch(source)) and target == "int64"


def _translated(type: Any) -> NumbaType:
    if isinstance(type, types.Omitted):
        return Omitted
    type = types.unliteral(type)
    if isinstance(type, types.Optional):
        return _translated(type.type)
    if isinstance(type, types.Number | types.Boolean):
        return np.dtype(type.name).type
    if isinstance(type, types.Array):
        return ArrayType(_translated(type.dtype), type.ndim)
    if isinstance(type, types.Tuple | types.UniTuple):
        return tuple(map(_translated, type))
    return NoneType if type == types.none else object
