"""Where a kernel's arrays are while it runs, and how a run that faulted is undone.

A workspace takes a run from `stage` to `release`, with `retrieve` and `commit` between if nothing
faulted. After `release` the host's arrays hold whole iterations only.
"""

from __future__ import annotations

import abc
from typing import Any

from liftgpu.runtime.memory.job import ArraySlice
from liftgpu.runtime.memory.undo_log import UndoLog


class Workspace(abc.ABC):
    @abc.abstractmethod
    def stage(self, parts: list[ArraySlice], undoable: bool) -> list[Any]:
        """Make the arrays ready, and return their arguments.

        A run that is not `undoable` may leave its writes behind although it is not committed.
        """

    @abc.abstractmethod
    def reside(self, parts: list[ArraySlice], undo_log: UndoLog | None) -> None:
        """Make arrays ready that stay where the kernel works, and whose undoing is the caller's."""

    @abc.abstractmethod
    def arguments(self, part: ArraySlice) -> list[Any]:
        """Return the arguments of such an array."""

    def retrieve(self, is_final: bool) -> None:  # noqa: B027 (they may be there already)
        """Bring the run's results to the host. If the device fails, the run can still be repeated.

        A run `is_final` if no earlier iteration can still fault.
        """

    @abc.abstractmethod
    def commit(self) -> None:
        """Leave the results in the host's arrays. No failure of the device can stop that."""

    @abc.abstractmethod
    def release(self) -> None:
        """End the run, and undo it if it was not committed."""

    def close(self) -> None:
        self.release()
