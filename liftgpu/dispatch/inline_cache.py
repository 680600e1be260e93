"""How a loop ran at its earlier entries, so that a like entry needs no analysis and no decision."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from liftgpu.compiler.dispatch_decision import DispatchDecision
from liftgpu.runtime.placement.decision import Decision

_TERM = 0.02  # seconds
_MOST_LENGTHS, _MOST_FINGERPRINTS = 1024, 128
_MOST_ROUTINES = 8
LEAST_PATIENCE = 1e-3  # seconds


class Expiry:
    """It rests on more than a fingerprint shows, and so stands only for so long a time."""

    __slots__ = ("left",)

    def __init__(self, lasting: bool = False) -> None:
        self.left = math.inf if lasting else _TERM


class RunInCPython:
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
        term: Decision | Expiry,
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
        self.inner: dict[int, RunInCPython] = {
            n: RunInCPython(n, reason, Expiry(lasting=True)) for n in inner
        }
        self.course: DispatchDecision | None = None
        self.is_whole = True  # and not the rest of an entry whose prediction has been counted
        self.times: deque[tuple[float, float]] | None = None  # where the model learns of its runs


class Key(NamedTuple):
    """Of an entry, as it starts."""

    length: int  # of its range to within an eighth, or else negative and of its iterator's class
    fingerprint: object


class InlineCache:
    """Of one loop, in the calls that ask for the same devices."""

    __slots__ = (
        "by_fingerprint",
        "by_length",
        "fingerprint",
        "fingerprinted",
        "launch_caches",
        "overruns",
    )

    def __init__(self, fingerprint: Callable[[int, tuple[Any, ...]], object]) -> None:
        self.fingerprint = fingerprint
        self.by_length: dict[
            int, RunInCPython
        ] = {}  # where nothing else matters, or a watch will tell
        self.by_fingerprint: dict[object, RunInCPython] = {}
        self.fingerprinted: set[int] = set()  # the lengths among those
        self.launch_caches: list[Any] = []  # for `reruns`, the latest to be used first
        self.overruns = 0

    def remember(self, key: Key, stay: RunInCPython, by_length: bool = False) -> None:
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

    def prefer(self, launch_cache: Any) -> None:
        others = (x for x in self.launch_caches if x is not launch_cache)
        self.launch_caches = [launch_cache, *others][:_MOST_ROUTINES]

    def drop(self, stay: RunInCPython) -> None:
        """After an entry has overrun."""
        self.overruns += 1
        for stays in (self.by_length, self.by_fingerprint):
            for key in [key for key, known in list(stays.items()) if known is stay]:
                stays.pop(key, None)  # type: ignore[call-overload]
