"""The methods of `str` and `bytes`, written in the Python that liftgpu lifts.

The first few functions are intrinsics, whose lowerings are in `intrinsics.py`. They check nothing.
Where a recipe raises, CPython runs the iteration.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

# Intrinsics


def code(s: Any, k: int) -> int:
    """Return the code point at a position within the string."""
    raise NotImplementedError


def part(s: Any, start: int, stop: int) -> Any:
    """Return `s[start:stop]`, for `0 <= start <= stop <= len(s)`."""
    raise NotImplementedError


def single(s: Any, k: int) -> Any:
    """Return `s[k : k + 1]`, for a position within the string."""
    raise NotImplementedError


def passes(s: Any, k: int, test: str) -> bool:
    """Return whether the character at a position passes a test of `characters.py`."""
    raise NotImplementedError


def occurs_at(s: Any, k: int, sub: Any) -> bool:
    """Return whether `s[k : k + len(sub)] == sub`, where that slice is within the string."""
    raise NotImplementedError


def is_among(wanted: int, s: Any) -> bool:
    """Return whether the string has this code point."""
    raise NotImplementedError


# Comparing


def matches(s: Any, start: int, sub: Any) -> bool:
    last = len(sub) - 1
    if last < 0:
        return True
    # Few places pass both of these tests, so the one branch on them is well predicted.
    if (code(s, start) != code(sub, 0)) | (code(s, start + last) != code(sub, last)):
        return False
    for k in range(1, last):  # noqa: SIM110
        if code(s, start + k) != code(sub, k):
            return False
    return True


def has_code(s: Any, wanted: int) -> bool:
    if len(s) <= 32:  # then it is quicker to look at all than to branch on each
        found = False
        for k in range(len(s)):
            found |= code(s, k) == wanted
        return found
    for k in range(len(s)):  # noqa: SIM110
        if code(s, k) == wanted:
            return True
    return False


def equal(a: Any, b: Any) -> bool:
    return len(a) == len(b) and occurs_at(a, 0, b)


def order(a: Any, b: Any) -> int:
    """Return a number that compares with zero as `a` does with `b`."""
    for k in range(min(len(a), len(b))):
        if code(a, k) != code(b, k):
            return code(a, k) - code(b, k)
    return len(a) - len(b)


# Searching


def _bounds(s: Any, start: Any, end: Any) -> tuple[int, int]:
    """Adjust the ends of a search. Unlike a slice's start, its start may be past the string."""
    first, last = 0, len(s)
    if start is not None:
        first = max(start + len(s), 0) if start < 0 else min(start, len(s) + 1)
    if end is not None:
        last = max(end + len(s), 0) if end < 0 else min(end, len(s))
    return first, last


def _find(s: Any, sub: Any, first: int, last: int) -> int:
    for k in range(first, last - len(sub) + 1):
        if occurs_at(s, k, sub):
            return k
    return -1


def find(s: Any, sub: Any, start: Any, end: Any) -> int:
    first, last = _bounds(s, start, end)
    return _find(s, sub, first, last)


def rfind(s: Any, sub: Any, start: Any, end: Any) -> int:
    first, last = _bounds(s, start, end)
    for k in range(last - len(sub), first - 1, -1):
        if occurs_at(s, k, sub):
            return k
    return -1


def contains(s: Any, sub: Any) -> bool:
    return _find(s, sub, 0, len(s)) >= 0


def index(s: Any, sub: Any, start: Any, end: Any) -> int:
    found = find(s, sub, start, end)
    if found < 0:
        raise ValueError
    return found


def rindex(s: Any, sub: Any, start: Any, end: Any) -> int:
    found = rfind(s, sub, start, end)
    if found < 0:
        raise ValueError
    return found


def count(s: Any, sub: Any, start: Any, end: Any) -> int:
    first, last = _bounds(s, start, end)
    times = 0
    if len(sub) == 1:  # then matches cannot overlap, and no branch is needed
        for k in range(first, last):
            times += code(s, k) == code(sub, 0)
        return times
    free = first
    for k in range(first, last - len(sub) + 1):
        if k >= free and occurs_at(s, k, sub):
            times += 1
            free = k + len(sub)
    return times


def startswith(s: Any, prefix: Any, start: Any, end: Any) -> bool:
    first, last = _bounds(s, start, end)
    return last - first >= len(prefix) and occurs_at(s, first, prefix)


def endswith(s: Any, suffix: Any, start: Any, end: Any) -> bool:
    first, last = _bounds(s, start, end)
    return last - first >= len(suffix) and occurs_at(s, last - len(suffix), suffix)


# Classifying


def all_pass(s: Any, test: str) -> bool:
    for k in range(len(s)):  # noqa: SIM110
        if not passes(s, k, test):
            return False
    return True


def is_ascii(s: Any) -> bool:
    for k in range(len(s)):  # noqa: SIM110
        if code(s, k) > 127:
            return False
    return True


def is_of_class(s: Any, test: str) -> bool:
    return len(s) > 0 and all_pass(s, test)


def is_of_case(s: Any, test: str, allows: str) -> bool:
    """Return whether some character passes `test`, and all pass `allows`."""
    found = False
    for k in range(len(s)):
        if not passes(s, k, allows):
            return False
        found |= passes(s, k, test)
    return found


# Cutting


def _is_stripped(s: Any, k: int, characters: Any) -> bool:
    return passes(s, k, "isspace") if characters is None else is_among(code(s, k), characters)


def lstrip(s: Any, characters: Any) -> Any:
    start = len(s)
    for k in range(len(s)):
        if not _is_stripped(s, k, characters):
            start = k
            break
    return part(s, start, len(s))


def rstrip(s: Any, characters: Any) -> Any:
    stop = 0
    for k in range(len(s), 0, -1):
        if not _is_stripped(s, k - 1, characters):
            stop = k
            break
    return part(s, 0, stop)


def strip(s: Any, characters: Any) -> Any:
    return rstrip(lstrip(s, characters), characters)


def removeprefix(s: Any, prefix: Any) -> Any:
    return part(s, len(prefix) if startswith(s, prefix, None, None) else 0, len(s))


def removesuffix(s: Any, suffix: Any) -> Any:
    return part(s, 0, len(s) - (len(suffix) if endswith(s, suffix, None, None) else 0))


def _around(s: Any, start: int, stop: int) -> tuple[Any, Any, Any]:
    return part(s, 0, start), part(s, start, stop), part(s, stop, len(s))


def partition(s: Any, separator: Any) -> tuple[Any, Any, Any]:
    if not separator:
        raise ValueError
    k = find(s, separator, None, None)
    start, stop = (len(s), len(s)) if k < 0 else (k, k + len(separator))
    return _around(s, start, stop)


def rpartition(s: Any, separator: Any) -> tuple[Any, Any, Any]:
    if not separator:
        raise ValueError
    k = rfind(s, separator, None, None)
    start, stop = (0, 0) if k < 0 else (k, k + len(separator))
    return _around(s, start, stop)


# Splitting. Each generator has one `yield`, since the consumer's code is copied for each.


def _first(s: Any, start: int, test: str, result: bool) -> int:
    """Return the first position from `start` on at which a test has a result, or else the end."""
    for k in range(start, len(s)):
        if passes(s, k, test) == result:
            return k
    return len(s)


def words(s: Any, most: int | None) -> Iterator[Any]:
    stop = 0
    for done in range((len(s) + 1) // 2):
        start = _first(s, stop, "isspace", False)
        if start == len(s):
            break
        stop = len(s) if done == most else _first(s, start, "isspace", True)
        yield part(s, start, stop)


def fields(s: Any, separator: Any, most: int | None) -> Iterator[Any]:
    start = 0
    for done in range(len(s) + 1):
        stop = -1 if done == most else _find(s, separator, start, len(s))
        yield part(s, start, len(s) if stop < 0 else stop)
        if stop < 0:
            break
        start = stop + len(separator)


def lines(s: Any, keeps_ends: bool) -> Iterator[Any]:
    start = 0
    for _ in range(len(s)):
        if start >= len(s):
            break
        stop = _first(s, start, "ends a line", True)
        following = min(stop + 1, len(s))
        if following < len(s) and code(s, stop) == ord("\r") and code(s, following) == ord("\n"):
            following += 1
        yield part(s, start, following if keeps_ends else stop)
        start = following


def rsplit(s: Any, separator: Any, most: int) -> list[Any]:
    backwards = None if separator is None else separator[::-1]
    pieces = [piece[::-1] for piece in s[::-1].split(backwards, most)]
    pieces.reverse()
    return pieces


def number_of(pieces: Iterator[Any]) -> int:
    number = 0
    for _ in pieces:
        number += 1
    return number
