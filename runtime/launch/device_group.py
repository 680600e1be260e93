"""Several devices or workers that run a job together, and stand where one device would.

To `execute`, a run on a device group is like any other: all of it is committed or none, and its
fault is the lowest. So faults, reductions and variables need no rules of their own.
"""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Protocol

from liftgpu.runtime.launch.launch_list import NO_FAULT
from liftgpu.runtime.launch.runner import Outcome

if TYPE_CHECKING:
    from liftgpu.codegen.plan import Plan
    from liftgpu.runtime.launch.partition import Chunk
    from liftgpu.runtime.launch.runner import Progress
    from liftgpu.runtime.memory.job import Job


class Session(Protocol):
    """A job on one device or several. Each run ends with `release`, after a `commit` or not."""

    def attempt(self, first: int, count: int) -> Outcome: ...

    def commit(self) -> None: ...

    def release(self) -> None: ...


class DeviceGroup(abc.ABC):
    name: str

    @abc.abstractmethod
    def session(self, job: Job, progress: Progress) -> AbstractContextManager[Session]: ...

    @abc.abstractmethod
    def longest_chunk(self, job: Job) -> int:
        """The most iterations in one run."""

    def active(self) -> AbstractContextManager[object]:
        return contextlib.nullcontext()

    def recover(self) -> None:  # noqa: B027 (which it need not)
        """Get over a failure."""


def joined(chunks: Sequence[Chunk], outcomes: Sequence[Outcome]) -> Outcome:
    """Return how one run of all the chunks would have ended. Cells stay in order, as do sums.

    Those after a fault need have no outcome.
    """
    for chunk, outcome in zip(chunks, outcomes, strict=False):
        if outcome.faulted:
            return Outcome(outcome.mark + 2 * (chunk.first - chunks[0].first), [])
    return Outcome(NO_FAULT, [cells for outcome in outcomes for cells in outcome.cells])


def searched(plan: Plan, first: int, outcome: Outcome) -> range:
    """The iterations that stand with no commit: those of a search, up to the one that left it."""
    stands = outcome.faulted and not (plan.has_effects or outcome.mark % 2)
    return range(first, first + outcome.mark // 2 * stands)
