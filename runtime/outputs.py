"""The variables that a kernel leaves behind, merged from the cells of its groups."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from liftgpu.ir.kernel import UNCHANGED, Array, Fold, Last, Output
from liftgpu.ir.operators import OPERATORS
from liftgpu.ir.types import KINDS, NUMBERS

_UFUNCS = {"mul": np.multiply, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


class Refuted(Exception):
    """A run has shown that the loop must go in order, and has left no trace.

    Two iterations met in an array, or a part of a product was out of range.
    """

    def __init__(self, culprit: Array | Fold) -> None:
        super().__init__(culprit)
        self.culprit = culprit


class _Offer(NamedTuple):
    rank: int
    value: Any  # None for what the variable held before


@dataclass(frozen=True)
class Totals:
    folds: Mapping[Fold, Any] = field(default_factory=dict)
    lasts: Mapping[Last, _Offer] = field(default_factory=dict)

    def plus(
        self, outputs: Sequence[Output], cells: NDArray[Any], before: Mapping[str, Any]
    ) -> Totals:
        """With one more run, which has a row of cells for each group. `before` precedes all."""
        if not outputs:
            return self
        folds, lasts = dict(self.folds), dict(self.lasts)
        for output, column in zip(outputs, cells.T, strict=False):
            if not (column := column[column["key"] != 0]).size:
                continue
            if isinstance(output, Fold):
                folds[output] = _folded(output, column, folds.get(output), before)
                continue
            column = column[column["rank"] == column["rank"].max()]
            best, known = column[column["key"].argmax()], lasts.get(output)
            if not known or int(best["rank"]) + bool(best["key"] > 0) > known.rank:
                lasts[output] = _Offer(int(best["rank"]), _decoded(best))
        return Totals(folds, lasts)

    def variables(self, before: Mapping[str, Any]) -> dict[str, Any]:
        """The new value of each variable that the runs changed."""
        values: dict[str, Any] = {}
        for last, (_, value) in self.lasts.items():  # a tuple's items come in order
            if value is not None:
                values[last.variable] = (
                    (*values.get(last.variable, ()), value) if last.item else value
                )
        # Python's ints go first, as they would not fit a NumPy total's class if they were large.
        for fold in sorted(self.folds, key=lambda fold: fold.kind is not int):
            name, total, type = fold.variable, self.folds[fold], NUMBERS[fold.kind]
            if fold.kind is not int and type.is_integer:
                total = (total - type.low) % (1 << type.bits) + type.low
            if type.is_complex:
                total = complex(-0.0, total) if fold.imaginary else complex(total, -0.0)
            with np.errstate(all="ignore"):
                start = values.get(name, before[name])
                values[name] = OPERATORS[fold.operator](start, fold.kind(total))
        return values


def _folded(fold: Fold, column: NDArray[Any], earlier: Any, before: Mapping[str, Any]) -> Any:
    type, combine = NUMBERS[fold.kind].part, OPERATORS[fold.operator]
    if type.is_float:
        with np.errstate(all="ignore"):
            if fold.operator == "mul":
                return _product(fold, column, 1.0 if earlier is None else earlier, before)
            return float(
                np.add.reduce(column["real"], initial=-0.0 if earlier is None else earlier)
            )
    if fold.can_overflow and column["high"].any():
        raise Refuted(fold)
    if fold.operator == "add":
        total = (sum(column["high"].tolist()) << 64) + sum(column["low"].tolist())
    elif fold.kind is int:
        total = functools.reduce(combine, column["low"].astype(np.int64).tolist())
    else:
        total = int(_UFUNCS[fold.operator].reduce(column["low"]))
    return total if earlier is None else combine(earlier, total)


def _product(fold: Fold, column: NDArray[Any], earlier: float, before: Mapping[str, Any]) -> float:
    """A product that overflows or underflows in CPython stays infinite or zero.

    So it must be in range throughout: within each group, from the loop's start, and with the
    variable's first value.
    """
    running = np.cumprod(np.append(earlier, column["real"]))
    limits, start = np.finfo(NUMBERS[fold.kind].dtype), abs(float(before[fold.variable]))
    greatest, least = (column[end].view(np.float64) for end in ("high", "low"))
    for size in (np.ones(len(column)), abs(running[:-1]), start * abs(running[:-1])):
        outside = (size * greatest > float(limits.max) / 2) | (size * least < float(limits.tiny))
        if np.any(outside & np.isfinite(size) & (size != 0)):
            raise Refuted(fold)
    return float(running[-1])


def _decoded(cell: np.void) -> Any:
    if cell["high"] == UNCHANGED:
        return None
    kind, bits = KINDS[cell["high"]], cell["low"]
    type = NUMBERS[kind]
    if type.is_complex:
        return kind(complex(bits.view(np.float64), cell["real"]))
    return kind((bits.view(np.float64) if type.is_float else bits.astype(type.dtype)).item())
