"""The variables that a kernel leaves behind, merged from the cells of its groups."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.ir.kernel import Last, Output, Sum
from liftgpu.ir.types import KINDS, NUMBERS


class Totals:
    def __init__(self) -> None:
        self._sums: dict[Sum, int | float] = {}
        self._lasts: dict[str, Any] = {}

    def add(self, outputs: Sequence[Output], cells: NDArray[Any]) -> None:
        """Take in a run that follows those so far. It has a row of cells for each group."""
        for output, column in zip(outputs, cells.T, strict=True):
            latest = column[column["key"].argmax()]
            if latest["key"] < 0:
                continue
            if isinstance(output, Last):
                self._lasts[output.variable] = _decoded(KINDS[latest["high"]], latest["low"])
            elif NUMBERS[output.kind].is_float:
                with np.errstate(all="ignore"):
                    total = float(np.add.reduce(column["real"], initial=-0.0))
                self._sums[output] = self._sums.get(output, -0.0) + total
            else:
                whole = (sum(column["high"].tolist()) << 64) + sum(column["low"].tolist())
                self._sums[output] = self._sums.get(output, 0) + whole

    def variables(self, before: Mapping[str, Any]) -> dict[str, Any]:
        """The new value of each variable that the runs changed."""
        values = dict(self._lasts)
        # Python's ints go first, as they would not fit a NumPy total's class if they were large.
        for output in sorted(self._sums, key=lambda output: output.kind is not int):
            name, total, type = output.variable, self._sums[output], NUMBERS[output.kind]
            if output.kind is not int and type.is_integer:
                total = (total - type.low) % (1 << type.bits) + type.low
            with np.errstate(all="ignore"):
                values[name] = values.get(name, before[name]) + output.kind(total)
        return values


def _decoded(kind: type, bits: np.uint64) -> Any:
    type = NUMBERS[kind]
    return kind((bits.view(np.float64) if type.is_float else bits.astype(type.dtype)).item())
