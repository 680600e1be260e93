"""Recipes that make a string. Each fills the vector `out`, and returns the string's length."""

from __future__ import annotations

from typing import Any

from liftgpu.specialise.library.text.recipes import code, occurs_at, part, single


def put(out: Any, at: int, code: int) -> None:
    """Store the code point of an ASCII character. This is an intrinsic."""
    raise NotImplementedError


def write(out: Any, at: int, s: Any) -> int:
    """Store a string, and return the position after it. This is an intrinsic."""
    raise NotImplementedError


def write_entry(out: Any, at: int, entry: Any) -> int:
    """Do the same for what a table for `translate` holds. This is an intrinsic."""
    raise NotImplementedError


def concatenate(out: Any, a: Any, b: Any) -> int:
    return write(out, write(out, 0, a), b)


def repeat(out: Any, s: Any, times: int) -> int:
    at = 0
    for _ in range(times if s else 0):
        at = write(out, at, s)
    return at


def join(out: Any, separator: Any, items: Any) -> int:
    at, is_first = 0, True
    for item in items:
        if separator and not is_first:
            at = write(out, at, separator)
        at = write(out, at, item)
        is_first = False
    return at


def replace(out: Any, s: Any, old: Any, new: Any, most: int) -> int:
    at = free = 0
    for k in range(len(s) + 1):
        if free <= k <= len(s) - len(old) and most != 0 and occurs_at(s, k, old):
            at = write(out, at, new)
            free = k + len(old)
            most -= most > 0
        if free <= k < len(s):
            at = write(out, at, single(s, k))
    return at


def translate(out: Any, s: Any, table: Any) -> int:
    at = 0
    for k in range(len(s)):
        at = write_entry(out, at, table.get(code(s, k), code(s, k)))
    return at


def _pad(out: Any, at: int, count: int, filler: Any) -> int:
    if len(filler) != 1:
        raise TypeError
    for _ in range(count):
        at = write(out, at, filler)
    return at


def ljust(out: Any, s: Any, width: int, filler: Any) -> int:
    return _pad(out, write(out, 0, s), width - len(s), filler)


def rjust(out: Any, s: Any, width: int, filler: Any) -> int:
    return write(out, _pad(out, 0, width - len(s), filler), s)


def zfill(out: Any, s: Any, width: int, zero: Any) -> int:
    sign = 1 if len(s) and code(s, 0) in (ord("+"), ord("-")) else 0
    at = _pad(out, write(out, 0, part(s, 0, sign)), width - len(s), zero)
    return write(out, at, part(s, sign, len(s)))
