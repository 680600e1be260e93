"""The classes and cases of single characters, as tables that the running Python fills.

So they follow its version of Unicode. A table covers what one byte holds, or else Unicode's first
two planes, which have all cased letters and emoji. To look up any other character is a fault.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.ir.core import Value, integer
from liftgpu.ir.kernel import Array
from liftgpu.ir.types import Type
from liftgpu.packing import text
from liftgpu.specialise.core.abstract import View
from liftgpu.specialise.core.signature import FRAME
from liftgpu.specialise.core.specialiser import Specialiser

_NARROW, _WIDE = 1 << 8, 2 << 16  # the lengths of tables
_SIGMA = "\N{GREEK CAPITAL LETTER SIGMA}"  # whose lower case depends on its place in a word

CASES = "lower", "upper", "casefold", "swapcase"


def _like(string: str | bytes, letter: str) -> Any:
    return letter if isinstance(string, str) else letter.encode()


def _is_simple(case: str, character: str) -> bool:
    """Whether it becomes one character, and the same one in any context."""
    depends_on_place = character == _SIGMA and case in ("lower", "swapcase")
    return not depends_on_place and len(getattr(character, case)()) == 1


# The tests that are no methods. Each takes a string of one character.
_TESTS: dict[str, Callable[[Any], bool]] = {
    "ends a line": lambda c: c.splitlines() != [c],
    "suits islower": lambda c: (c + _like(c, "a")).islower(),
    "suits isupper": lambda c: (c + _like(c, "A")).isupper(),
    **{f"has a simple {case}": functools.partial(_is_simple, case) for case in CASES},
}


@functools.cache
def _table(name: str, kind: type, length: int) -> NDArray[Any]:
    codes = np.arange(length, dtype=np.uint32)
    characters = text.decoded(codes) if kind is str else [bytes([k]) for k in range(length)]
    if name == "codes":
        table = codes.astype(np.uint8) if length == _NARROW else codes
    elif name in CASES:
        changed = map(operator.itemgetter(slice(1)), map(getattr(kind, name), characters))
        table = text.pack(list(changed), kind).codes
    else:
        table = np.fromiter(map(_TESTS.get(name) or getattr(kind, name), characters), bool, length)
    table.flags.writeable = False
    return table


def _read_table(_: object, key: tuple[str, type, int]) -> NDArray[Any]:
    return _table(*key)


def entry(ctx: Specialiser, name: str, kind: type, code: Value) -> tuple[Array, Value]:
    """Return a table for `str` or `bytes`, and a code point's index in it."""
    builder, length = ctx.builder, _NARROW if code.type is Type.U8 or kind is bytes else _WIDE
    table = ctx.inputs.get(_read_table, FRAME, (name, kind, length), name.replace(" ", "_")).shape
    assert isinstance(table, View)
    index = builder.convert(code, Type.I64)
    if code.type is not Type.U8:
        builder.check(builder.apply("lt", index, integer(length)))
    return table.array, index


def passes(ctx: Specialiser, test: str, kind: type, code: Value) -> Value:
    """`test` names a method of `kind`, or one of `_TESTS`."""
    table, index = entry(ctx, test, kind, code)
    return ctx.builder.load(table, [index], steady=True)


def in_case(ctx: Specialiser, case: str, kind: type, code: Value) -> Value:
    """Map a code point that has a simple form in one of `CASES`."""
    table, index = entry(ctx, case, kind, code)
    return ctx.builder.convert(ctx.builder.load(table, [index], steady=True), code.type)
