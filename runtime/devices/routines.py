"""What a vendor's libraries do for a device: products, solves and transforms of arrays there."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np


class Unsuited(Exception):
    """The library is missing, or is not to be trusted with these operands. NumPy has them then."""


class DeviceArray(NamedTuple):
    """A view of a device's memory. It is not empty."""

    pointer: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    dtype: np.dtype[Any]

    @property
    def transposed(self) -> DeviceArray:
        return self._replace(shape=self.shape[::-1], strides=self.strides[::-1])


class Routines(Protocol):
    """Each fills `out`, which is in C order, and waits for that. The device must be active.

    Operands have the dtype of `out`, and are not changed. Any may raise `Unsuited`.
    """

    def product(self, out: DeviceArray, a: DeviceArray, b: DeviceArray) -> None:
        """Multiply two stacks of matrices."""

    def solve(self, out: DeviceArray, a: DeviceArray, b: DeviceArray | None = None) -> None:
        """Solve for each column of `b`, or else invert `a`."""

    def cholesky(self, out: DeviceArray, a: DeviceArray) -> None:
        """Find the lower factor, from the lower triangle."""

    def transform(self, out: DeviceArray, a: DeviceArray, inverse: bool) -> None:
        """Take the Fourier transform along all axes but the first.

        `a` is in C order, and may be real.
        """
