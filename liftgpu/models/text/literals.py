"""The values that a model's text spells out, and references to those that it cannot."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from itertools import chain, permutations
from typing import Any

from liftgpu.models.lifting.operations import MAX_DEPTH

WORDS = {"None": None, "True": True, "False": False, "nan": math.nan, "inf": math.inf}
CONSTRUCTORS = ("complex", "frozenset", "slice")
MAX_SET = 10_000  # items whose hashes collide take quadratic time to put in a set

_ATOMS = (type(None), type(...), bool, int, float, complex, str, bytes)
_WORD = re.compile(r"[A-Za-z_]\w*", re.ASCII)


@dataclass(frozen=True)
class Reference:
    """To an entry in a model's table of objects."""

    number: int

    def __repr__(self) -> str:
        return f"<object ${self.number} of a model's text>"


def is_literal(value: Any, depth: int = MAX_DEPTH // 2) -> bool:
    if type(value) is slice:
        value = value.start, value.stop, value.step
    if type(value) in (tuple, frozenset):
        fits = depth > 0 and (type(value) is tuple or len(value) <= MAX_SET)
        return fits and all(is_literal(item, depth - 1) for item in value)
    return type(value) in _ATOMS


def spell(value: Any, bare: bool = False) -> str:
    """In ASCII, and alike on every version. If `bare`, a string that is a word has no quotes."""
    match value:
        case Reference(number):
            return f"${number}"
        case None | bool():
            return str(value)
        case int():
            return str(value) if value.bit_length() <= 128 else hex(value)
        case float():
            return "-nan" if math.isnan(value) and math.copysign(1, value) < 0 else repr(value)
        case complex():
            return f"complex({spell(value.real)}, {spell(value.imag)})"
        case str() if bare and _WORD.fullmatch(value) and value not in (*WORDS, *CONSTRUCTORS):
            return value
        case str():
            return '"' + value.encode("unicode_escape").decode().replace('"', r"\"") + '"'
        case bytes():
            return "b" + spell(value.decode("latin-1"))
        case tuple():
            return f"({', '.join(spell(x, bare) for x in value)}{',' * (len(value) == 1)})"
        case frozenset():
            return f"frozenset({', '.join(map(spell, insertion_order(value)))})"
        case slice():
            return f"slice({spell(value.start)}, {spell(value.stop)}, {spell(value.step)})"
    assert value is ...
    return "..."


def insertion_order(items: frozenset[Any] | set[Any]) -> list[Any]:
    """Sorted, unless they are numbers and a set would then iterate over them in another order."""
    ordered, seen = sorted(items, key=spell), list(items)
    if not all(type(x) in (int, bool, float) and x == x for x in seen):
        return ordered
    orders = chain([ordered, sorted(seen), seen], permutations(seen) if len(seen) <= 5 else ())
    return next((list(order) for order in orders if list(frozenset(order)) == seen), ordered)
