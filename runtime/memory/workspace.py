"""Where a kernel's arrays are while it runs, and how a run that faulted is undone.

A workspace takes a run from `stage` to `release`, with `retrieve` and `commit` between if nothing
faulted. After `release` the host's arrays hold whole iterations only.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.codegen.effects import strided_axes
from liftgpu.ir.kernel import Array
from liftgpu.runtime.memory.job import ArraySlice
from liftgpu.runtime.memory.undo_log import UndoLog

NO_FAULT = 0xFFFFFFFF
CELL = np.dtype([("rank", "i8"), ("key", "i8"), ("high", "i8"), ("low", "u8"), ("real", "f8")])


class Workspace(abc.ABC):
    cells: NDArray[Any]  # the status, as `codegen.interface` describes it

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
        """Of such an array."""

    @abc.abstractmethod
    def status(self, outputs: int, can_fault: bool) -> Any:
        """Make the cells ready, and return their argument."""

    @abc.abstractmethod
    def temporary(self, size: int, zeroed: bool) -> Any:
        """The argument for this many bytes, which last until the run ends."""

    @abc.abstractmethod
    def interrupter(self) -> Callable[[], None]:
        """A function that makes the running kernel believe that its first iteration has faulted."""

    def clear_faults(self) -> None:
        self.cells[:1] = new_cells(0)

    def collect(self) -> int:
        """Read the cells, and return the fault word."""
        return int(self.cells.view(np.uint32)[0])

    @property
    def conflict(self) -> int:
        """The number of an array in which claims conflicted, or else `NO_FAULT`."""
        return int(self.cells.view(np.uint32)[1])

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


def new_cells(outputs: int) -> NDArray[Any]:
    cells = np.empty(1 + outputs, CELL)
    cells["rank"] = -1  # so the fault word and the conflict word have all their bits set
    return cells


def array_arguments(
    array: Array, pointer: Any, first: Sequence[int], strides: list[int]
) -> list[Any]:
    """For a box whose `first` element is at the pointer. Axes go from the slowest."""
    strides = [*strides[:-1], 1] if array.dense else strides
    offset = sum(index * stride for index, stride in zip(first, strides, strict=False))
    return [pointer, -offset, *strides[: len(strided_axes(array))]]
