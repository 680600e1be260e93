"""Strings as vectors of code points, and the way back. The bytes of `bytes` count as code points.

ASCII takes a byte for each character, and any other text four. A lone surrogate is a code point
like any other.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from liftgpu.analysis.dependence.mappings import Address

# For each class of string that a kernel can read, the built-in one whose methods it has.
KINDS: dict[type, type] = {str: str, np.str_: str, bytes: bytes, np.bytes_: bytes}

_WIDE = f"utf-32-{sys.byteorder[0]}e", "surrogatepass"
_LONG = 1 << 12  # characters, from which on a copy for each entry to a loop would be felt

_utf8_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(
    ("PyUnicode_AsUTF8", ctypes.pythonapi)
)


class PackedText(NamedTuple):
    """Strings that lie end to end. The one at `k` has `codes[offsets[k] : offsets[k + 1]]`."""

    codes: NDArray[Any]
    offsets: NDArray[np.int64]


def code_points(string: str | bytes) -> NDArray[Any]:
    """Return a read-only vector of one string. It takes constant time if asked for again."""
    is_copied = len(string) >= _LONG and isinstance(string, str) and not string.isascii()
    return _encoded_lately(string) if is_copied else _encoded(string)


def _encoded(string: str | bytes) -> NDArray[Any]:
    if isinstance(string, bytes):
        codes: NDArray[Any] = np.frombuffer(string, np.uint8)
    elif not string.isascii():
        codes = np.frombuffer(string.encode(*_WIDE), np.uint32)
    elif len(string) < _LONG:
        codes = np.frombuffer(string.encode("ascii"), np.uint8)
    else:  # CPython keeps ASCII as its own UTF-8, so this is the address of the characters
        data = _utf8_address(string), True
        interface = {"data": data, "shape": (len(string),), "typestr": "|u1", "version": 3}
        codes = np.asarray(Address(interface, string))
    if len(string) < 2:  # CPython shares those, and a kernel is specialised to what is shared
        codes = codes.copy()
        codes.flags.writeable = False
    return codes


_encoded_lately = functools.lru_cache(maxsize=2)(_encoded)


def pack(strings: Sequence[Any], kind: type = str) -> PackedText:
    """Pack strings that are all instances of `kind`, which is `str` or `bytes`."""
    offsets = np.zeros(len(strings) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, strings), np.int64, len(strings)), out=offsets[1:])
    return PackedText(_encoded(kind().join(strings)), offsets)


def unpack(codes: NDArray[Any], lengths: NDArray[Any], kind: type = str) -> list[Any]:
    """Make strings of a class in `KINDS`, from code points that lie end to end."""
    return substrings(codes, np.cumsum(lengths) - lengths, lengths, kind)


def substrings(
    codes: NDArray[Any],
    starts: NDArray[Any],
    lengths: NDArray[Any],
    kind: type,
    cases: Sequence[str] = (),
) -> list[Any]:
    """Make strings from parts of a flattened array, and call on each the methods in `cases`."""
    stops, base = starts + lengths, KINDS[kind]
    first = max(int(starts.min()), 0) if len(starts) else 0
    flat = codes if codes.ndim == 1 else codes.flat
    whole = decoded(flat[first : stops.max(initial=0)], base)
    cuts = map(slice, (starts - first).tolist(), (stops - first).tolist())
    strings = map(whole.__getitem__, cuts)
    for case in cases:
        strings = map(getattr(base, case), strings)
    return list(strings if kind is base else map(kind, strings))


def decoded(codes: NDArray[Any], kind: type = str) -> Any:
    """Return the `str` or the `bytes` that has these code points."""
    if kind is bytes:
        return codes.astype(np.uint8, copy=False).tobytes()
    if codes.dtype == np.uint8:
        return codes.tobytes().decode("latin-1")
    return codes.astype(np.uint32, copy=False).tobytes().decode(*_WIDE)
