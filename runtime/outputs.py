"""The variables that a kernel leaves behind, merged from the cells of its groups."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.ir.kernel import Last, Output, Sum
from liftgpu.ir.types import KINDS, NUMBERS


@dataclass(frozen=True)
class Totals:
    sums: Mapping[Sum, Any] = field(default_factory=dict)
    lasts: Mapping[str, Any] = field(default_factory=dict)

    def plus(self, outputs: Sequence[Output], cells: NDArray[Any]) -> Totals:
        """With one more run, which has a cell for each group and output."""
        if not outputs:
            return self
        sums, lasts = dict(self.sums), dict(self.lasts)
        for output, column in zip(outputs, cells.reshape(-1, len(outputs)).T, strict=True):
            latest = column[column["key"].argmax()]
            if latest["key"] < 0:
                continue
            if isinstance(output, Last):
                lasts[output.variable] = _decoded(latest)
            elif NUMBERS[output.kind].part.is_float:
                with np.errstate(all="ignore"):
                    total = float(np.add.reduce(column["real"], initial=-0.0))
                sums[output] = sums.get(output, -0.0) + total
            else:
                whole = (sum(column["high"].tolist()) << 64) + sum(column["low"].tolist())
                sums[output] = sums.get(output, 0) + whole
        return Totals(sums, lasts)

    def variables(self, before: Mapping[str, Any]) -> dict[str, Any]:
        """The new value of each variable that the runs changed."""
        values = dict(self.lasts)
        # Python's ints go first, as they would not fit a NumPy total's class if they were large.
        for output in sorted(self.sums, key=lambda output: output.kind is not int):
            name, total, type = output.variable, self.sums[output], NUMBERS[output.kind]
            if output.kind is not int and type.is_integer:
                total = (total - type.low) % (1 << type.bits) + type.low
            if type.is_complex:
                total = complex(-0.0, total) if output.imaginary else complex(total, -0.0)
            with np.errstate(all="ignore"):
                values[name] = values.get(name, before[name]) + output.kind(total)
        return values


def _decoded(cell: np.void) -> Any:
    kind, bits = KINDS[cell["high"]], cell["low"]
    type = NUMBERS[kind]
    if type.is_complex:
        return kind(complex(bits.view(np.float64), cell["real"]))
    return kind((bits.view(np.float64) if type.is_float else bits.astype(type.dtype)).item())
