"""How a loop ran at its earlier entries, so that a like entry needs no analysis and no decision.

A decision to leave the loop to CPython is found by a loose key. A decision to launch a kernel is
found by an exact check, in a `LaunchCache`. Each stands until its `expiry` has no seconds left.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from liftgpu.compiler.dispatch_decision import DispatchDecision
from liftgpu.runtime.placement.decision import Decision
from liftgpu.runtime.support.backoff import Backoff

if TYPE_CHECKING:
    from liftgpu.dispatch.launch_cache import LaunchCache

_TIME_TO_LIVE = 0.02  # seconds
_MOST_LENGTHS, _MOST_FINGERPRINTS = 1024, 128
_MOST_LAUNCH_CACHES = 8
_MOST_OVERRUNS = 4  # after which a search is no longer hoped to end early
LEAST_TIMEOUT, _AT_ONCE = 1e-3, 1e-9  # seconds


class Expiry:
    """The seconds of running for which a decision stands, where the model has not made it."""

    __slots__ = ("left",)

    def __init__(self, lasting: bool = False) -> None:
        self.left = math.inf if lasting else _TIME_TO_LIVE


class RunInCPython:
    """A decision to leave a loop to CPython, and with it the `inner` ones."""

    def __init__(
        self,
        site: int,
        reason: str,
        expiry: Decision | Expiry,
        timeout: float = 0.0,
        inner: Sequence[int] = (),
    ) -> None:
        """With a `timeout`, the dispatcher takes over an entry soon after so many seconds."""
        self.site = site
        self.reason = reason
        self.expiry = expiry
        self.timeout = timeout
        self.inner: dict[int, RunInCPython] = {
            n: RunInCPython(n, reason, Expiry(lasting=True)) for n in inner
        }
        self.dispatch: DispatchDecision | None = None  # if the model has priced the entry
        self.is_whole = True  # and not the rest of an entry whose prediction has been counted
        self.times: deque[tuple[float, float]] | None = None  # where the model learns of its runs
        self.is_postponement = False  # so its timeout is expected to pass

    def end(self, _: object = None) -> None:
        """Have the dispatcher take over the entries under it. Any thread may call this."""
        self.timeout, self.expiry.left = _AT_ONCE, 0.0


class Key(NamedTuple):
    """The loose key of an entry, taken as it starts."""

    length: int  # of its range to within an eighth, or else negative and of its iterator's class
    fingerprint: object


class InlineCache:
    """The decisions for one loop, in the calls that ask for the same devices."""

    def __init__(self, fingerprint: Callable[[int, tuple[Any, ...]], object]) -> None:
        self.fingerprint = fingerprint
        # Where nothing but the length matters, or a timeout will tell.
        self.by_length: dict[int, RunInCPython] = {}
        self.by_fingerprint: dict[object, RunInCPython] = {}
        self.fingerprinted: set[int] = set()  # the lengths among those
        self.launch_caches: list[LaunchCache] = []  # the latest to be used comes first
        self.overruns = Backoff(tries=_MOST_OVERRUNS)

    def remember(self, key: Key, cached: RunInCPython, by_length: bool = False) -> None:
        if len(self.by_length) >= _MOST_LENGTHS:
            self.by_length = {}
        known = self.by_fingerprint
        if not by_length and len(known) >= _MOST_FINGERPRINTS and key.fingerprint not in known:
            by_length, cached.timeout = True, cached.timeout or LEAST_TIMEOUT  # they vary too much
        if by_length:
            self.by_length[key.length] = cached
        else:
            self.by_length.pop(key.length, None)
            known[key.fingerprint] = cached
            self.fingerprinted.add(key.length)

    def prefer(self, launch_cache: LaunchCache) -> None:
        others = (x for x in self.launch_caches if x is not launch_cache)
        self.launch_caches = [launch_cache, *others][:_MOST_LAUNCH_CACHES]

    def drop(self, cached: RunInCPython) -> None:
        """Forget a decision under which an entry has timed out."""
        if not cached.is_postponement:
            self.overruns.fail()
        self.by_length = {k: x for k, x in list(self.by_length.items()) if x is not cached}
        self.by_fingerprint = {
            k: x for k, x in list(self.by_fingerprint.items()) if x is not cached
        }
