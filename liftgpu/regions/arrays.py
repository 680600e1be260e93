"""The arrays of a region. They are the real ones, but their contents are on the device."""

from __future__ import annotations

import builtins
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from liftgpu.errors import Declined
from liftgpu.frontend.lift import ITERABLE
from liftgpu.ir.types import NUMBERS
from liftgpu.regions import copying
from liftgpu.regions.lifetimes import held_by
from liftgpu.regions.program import SideExit
from liftgpu.runtime.memory.buffer import Buffer
from liftgpu.runtime.memory.job import Job
from liftgpu.specialise.core.signature import Frame

_MOST_MADE = 32  # arrays, which are kept for as long as the region lasts


class Creator(NamedTuple):
    """A function that makes an array. Its `content` is a number, `...` for a copy, or None."""

    parameters: tuple[str, ...]
    content: Any

    @property
    def like(self) -> bool:
        return self.parameters[0] != "shape"


CREATORS = {
    id(np.empty): Creator(("shape", "dtype"), None),
    id(np.zeros): Creator(("shape", "dtype"), 0),
    id(np.ones): Creator(("shape", "dtype"), 1),
    id(np.empty_like): Creator(("prototype", "dtype"), None),
    id(np.zeros_like): Creator(("a", "dtype"), 0),
    id(np.ones_like): Creator(("a", "dtype"), 1),
    id(np.copy): Creator(("a", "order"), ...),
    id(np.array): Creator(("object",), ...),
}


class Queue(Protocol):
    """Where a region's kernels go."""

    def repeat(self, key: object) -> bool:
        """Do again what was submitted with this key, if that is possible."""

    def vary(self, key: object, numbers: Iterable[tuple[str, Any]]) -> bool:
        """Likewise, with other numbers in these variables."""

    def submit(self, key: object, job: Job, keep: object) -> None:
        """`keep` has to stay alive for the key to mean the same."""

    def read(self, element: NDArray[Any]) -> Any: ...

    def adopt(self, array: NDArray[Any], buffer: Buffer | None) -> None:
        """Take note of a managed array, or with no buffer of one whose contents do not matter."""


def identity(value: Any) -> object:
    """The same for an object that stays alive, and for views of it that are alike."""
    if type(value) is np.ndarray and value.base is not None:
        layout = value.ctypes.data, value.shape, value.strides, value.dtype, value.flags.writeable
        return id(value.base), value.dtype.type, *layout
    return (id(value),)


class Arrays:
    def __init__(self, queue: Queue, frame: Frame) -> None:
        self._adapt = frame.adapt
        self._adapted: dict[int, tuple[NDArray[Any] | None, Any]] = {}
        self._queue = queue
        self.made: dict[int, NDArray[Any]] = {}
        self._spare: list[NDArray[Any]] = []

    def view(self, value: Any) -> NDArray[Any] | None:
        """The NumPy array that stands for it, if it is an array of numbers."""
        if type(value) is np.ndarray:
            return value if value.dtype.type in NUMBERS else None
        if id(value) not in self._adapted:
            view, buffer = self._adapt(value) or (None, None)
            if view is None:
                return None
            if buffer:
                self._queue.adopt(view, buffer)
            self._adapted[id(value)] = view, value
        return self._adapted[id(value)][0]

    def read(self, element: NDArray[Any]) -> Any:
        return self._queue.read(element)

    def fresh(self, blank: NDArray[Any]) -> NDArray[Any]:
        """An array like this one. One that an earlier iteration made and dropped serves again."""
        layout = (blank.shape, blank.strides, blank.dtype, blank.dtype.type)
        for k, array in enumerate(self._spare):
            if (array.shape, array.strides, array.dtype, array.dtype.type) == layout:
                return self._spare.pop(k)
        if blank.dtype.type not in NUMBERS or len(self.made) == _MOST_MADE:
            raise SideExit
        self._queue.adopt(blank, None)
        self.made[id(blank)] = blank
        return blank

    def collect(self, variables: Iterable[Any]) -> None:
        """Between iterations, find the arrays that the region made and that no variable holds."""
        held = set(held_by(variables))
        self._spare = [array for key, array in self.made.items() if key not in held]

    def fill(self, target: NDArray[Any], value: np.generic) -> None:
        key = (identity(target), type(value))
        if not self._queue.vary(key, [("source", value.item())]):
            self._write(target, value, key)

    def assign(self, target: NDArray[Any], source: NDArray[Any]) -> None:
        if target.dtype != source.dtype:
            raise SideExit
        if not self._queue.repeat(key := (identity(target), identity(source))):
            self._write(target, source, key)

    def _write(self, target: NDArray[Any], source: Any, key: object) -> None:
        keep, copies = (target, source), type(source) is np.ndarray
        if not target.flags.writeable:
            raise SideExit
        if not target.size:
            return
        if target.flags.forc and (
            not copies or source.strides == target.strides or not target.ndim
        ):
            target, source = target.ravel("K"), source.ravel("K") if copies else source
        loops = copying.COPIES if copies else copying.FILLS
        if target.ndim > len(loops):
            raise SideExit
        variables = {"target": target, "source": source, ITERABLE: range(len(target))}
        try:
            compiler = copying.compiler(loops[target.ndim - 1])
            job, _ = compiler.parallel(Frame(variables, {}, vars(builtins)))
        except Declined:  # the two overlap
            raise SideExit from None
        self._queue.submit(key, job, keep)
