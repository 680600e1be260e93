"""How a loop ran at its earlier entries, so that a like entry needs no analysis and no decision."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from liftgpu.compiler.course import Course
from liftgpu.runtime.placement.decision import Decision

_TERM = 0.02  # seconds
_MOST_LENGTHS, _MOST_FINGERPRINTS = 1024, 128
_MOST_ROUTINES = 8
LEAST_PATIENCE = 1e-3  # seconds


class Refusal:
    """It rests on more than a fingerprint shows, and so stands only for so long a time."""

    __slots__ = ("left",)

    def __init__(self, lasting: bool = False) -> None:
        self.left = math.inf if lasting else _TERM


class Stay:
    """A loop is left to CPython, for as long as its `term` has seconds left."""

    __slots__ = (
        "course",
        "inner",
        "is_whole",
        "patience",
        "reason",
        "site",
        "term",
        "times",
    )

    def __init__(
        self,
        site: int,
        reason: str,
        term: Decision | Refusal,
        patience: float = 0.0,
        inner: Sequence[int] = (),
    ) -> None:
        """With `patience`, an entry is looked at again soon after so many seconds.

        The `inner` loops stay with it.
        """
        self.site = site
        self.reason = reason
        self.term = term
        self.patience = patience
        self.inner: dict[int, Stay] = {n: Stay(n, reason, Refusal(lasting=True)) for n in inner}
        self.course: Course | None = None
        self.is_whole = True  # and not the rest of an entry whose prediction has been counted
        self.times: deque[tuple[float, float]] | None = None  # where the model learns of its runs


class Key(NamedTuple):
    """Of an entry, as it starts."""

    length: int  # of its range to within an eighth, or else negative and of its iterator's class
    fingerprint: object


class Precedents:
    """Of one loop, in the calls that ask for the same devices."""

    __slots__ = (
        "by_fingerprint",
        "by_length",
        "fingerprint",
        "fingerprinted",
        "overruns",
        "routines",
    )

    def __init__(self, fingerprint: Callable[[int, tuple[Any, ...]], object]) -> None:
        self.fingerprint = fingerprint
        self.by_length: dict[int, Stay] = {}  # where nothing else matters, or a watch will tell
        self.by_fingerprint: dict[object, Stay] = {}
        self.fingerprinted: set[int] = set()  # the lengths among those
        self.routines: list[Any] = []  # for `reruns`, the latest to be used first
        self.overruns = 0

    def remember(self, key: Key, stay: Stay, by_length: bool = False) -> None:
        if len(self.by_length) >= _MOST_LENGTHS:
            self.by_length = {}
        known = self.by_fingerprint
        if not by_length and len(known) >= _MOST_FINGERPRINTS and key.fingerprint not in known:
            by_length, stay.patience = True, stay.patience or LEAST_PATIENCE  # they vary too much
        if by_length:
            self.by_length[key.length] = stay
        else:
            self.by_length.pop(key.length, None)
            known[key.fingerprint] = stay
            self.fingerprinted.add(key.length)

    def prefer(self, routine: Any) -> None:
        others = (x for x in self.routines if x is not routine)
        self.routines = [routine, *others][:_MOST_ROUTINES]

    def drop(self, stay: Stay) -> None:
        """After an entry has overrun."""
        self.overruns += 1
        for stays in (self.by_length, self.by_fingerprint):
            for key in [key for key, known in list(stays.items()) if known is stay]:
                stays.pop(key, None)  # type: ignore[call-overload]
