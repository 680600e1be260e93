"""The variables that a kernel leaves behind, merged from the cells of its groups."""

from __future__ import annotations

import cmath
import functools
import math
import struct
import sys
from collections.abc import Callable, Mapping, Sequence
from contextvars import copy_context
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from liftgpu.ir.kernel import DEFERRED, REFERENCE, UNCHANGED, Array, LastPrivate, Output, Reduction
from liftgpu.ir.operators import OPERATORS
from liftgpu.ir.types import KINDS, NUMBERS, Type

_UFUNCS = {"mul": np.multiply, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_WIDE, _ROOM = frozenset({int, float, np.int64, np.float64}), 1 << 62


class Misspeculation(Exception):
    """A run has shown that the loop must go in order, and has left no trace.

    Two iterations met in an array, or a part of a product was out of range.
    """

    def __init__(self, culprit: Array | Reduction) -> None:
        super().__init__(culprit)
        self.culprit = culprit


class Reference(NamedTuple):
    """A reference to an object that the loop was given."""

    source: int
    place: int


class Deferred(NamedTuple):
    """An object that only CPython can make, by running this iteration."""

    iteration: int


class _Sum(NamedTuple):
    """A sum of floats. Where a part of it has overflowed, the whole may still be finite."""

    total: float
    scaled: float  # times `_SCALE`

    def __add__(self, other: Any) -> _Sum:
        return _Sum(self.total + other.total, self.scaled + other.scaled)


class _Offer(NamedTuple):
    rank: int
    value: Any  # None for what the variable held before


# A cell, as `launch_list.CELL` lays it out.
_Cell = tuple[int, int, int, int, float]
_AS_DOUBLE = struct.Struct("d").unpack
_P = ParamSpec("_P")
_T = TypeVar("_T")
_SCALE = 2.0**-64  # as `lg_scaled` has it


class Totals(NamedTuple):
    reductions: Mapping[Reduction, Any] = {}
    lasts: Mapping[LastPrivate, _Offer] = {}

    def plus(
        self, outputs: Sequence[Output], cells: NDArray[Any], before: Mapping[str, Any]
    ) -> Totals:
        """Add a run, which has a row of cells for each group. `before` has the first values."""
        if not outputs:
            return self
        reductions, lasts = {**self.reductions}, {**self.lasts}
        for k, output in enumerate(outputs):
            rank, key, value = _read(output, cells, k)
            if not key:
                continue
            if isinstance(output, LastPrivate):
                if not (known := lasts.get(output)) or rank + (key > 0) > known.rank:
                    lasts[output] = _Offer(rank, value)
            elif output.operator == "mul" and output.is_float:
                reductions[output] = _product(output, cells[:, k], reductions.get(output), before)
            elif output in reductions:
                reductions[output] = OPERATORS[output.operator](reductions[output], value)
            else:
                reductions[output] = value
        return Totals(reductions, lasts)

    @property
    def deferred(self) -> int | None:
        """The first of the iterations that leave such an object in a variable."""
        values = (offer.value for offer in self.lasts.values())
        return min((x.iteration for x in values if type(x) is Deferred), default=None)

    def variables(self, before: Mapping[str, Any]) -> dict[str, Any]:
        """The new value of each variable that the runs changed."""
        values: dict[str, Any] = {}
        for last, (_, value) in self.lasts.items():  # a tuple's items come in order
            if value is not None and type(value) is not Deferred:
                values[last.variable] = (
                    (*values.get(last.variable, ()), value) if last.item else value
                )
        # Python's ints go first, as they would not fit a NumPy total's class if they were large.
        for reduction in sorted(self.reductions, key=lambda reduction: reduction.kind is not int):
            name = reduction.variable
            values[name] = _combined(
                reduction, values.get(name, before[name]), self.reductions[reduction]
            )
        return values


def read_variables(
    stages: Sequence[tuple[Sequence[Output], NDArray[Any]]], before: Mapping[str, Any]
) -> dict[str, Any]:
    """Read a single run's variables, more quickly than `Totals`. None may stand for no change."""
    values: dict[str, Any] = {}
    for outputs, cells in stages:
        for k, output in enumerate(outputs):
            if output.variable in values or not output.stands_alone:
                totals = functools.reduce(lambda x, y: x.plus(*y, before), stages, Totals())
                return totals.variables(before)
            _, key, value = _read(output, cells, k)
            if key and isinstance(output, Reduction):
                value = _combined(output, before[output.variable], value)
            values[output.variable] = value
    return values


def _read(output: Output, cells: NDArray[Any], k: int) -> tuple[int, int, Any]:
    """The rank, key and value of a run's `k`-th output. With a key of zero it has no value."""
    merged = len(cells) > 1
    rank, key, high, low, real = _merged(output, cells[:, k]) if merged else cells.item(k)
    if not key:
        return rank, key, None
    if isinstance(output, LastPrivate):
        return rank, key, _decoded(high, low, real)
    if not output.is_float:
        return rank, key, _whole(output, high, low, merged)
    if output.operator != "add":
        return rank, key, real
    return rank, key, _Sum(real, *_AS_DOUBLE(high.to_bytes(8, sys.byteorder, signed=True)))


def _quietly(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Ignore NumPy's errors, in a context that is dropped however a signal ends the call."""
    quiet = np.errstate(all="ignore")(function)
    return lambda *arguments, **keywords: copy_context().run(quiet, *arguments, **keywords)


def _combined(reduction: Reduction, start: Any, total: Any) -> Any:
    if type(total) is not _Sum:
        return _applied(reduction, start, total)
    if cmath.isfinite(result := _applied(reduction, start, total.total)):
        return result
    return _rescued(reduction, complex(start), total, result)


@_quietly
def _rescued(reduction: Reduction, start: complex, terms: _Sum, result: Any) -> Any:
    """The result of a sum, worked out again where nothing overflows."""
    own = start.imag if reduction.imaginary else start.real
    part = own + terms.total
    part = part if math.isfinite(part) else (own * _SCALE + terms.scaled) / _SCALE
    if not isinstance(result, complex | np.complexfloating):
        return type(result)(part)
    parts = (result.real, part) if reduction.imaginary else (part, result.imag)
    return type(result)(complex(*parts))


def _applied(reduction: Reduction, start: Any, total: Any) -> Any:
    kind = reduction.kind
    roomy = kind in _WIDE and type(start) in (kind, int, float) and reduction.operator == "add"
    if roomy and -_ROOM < start < _ROOM and -_ROOM < total < _ROOM:  # so NumPy will not warn
        return start + kind(total)
    machine = NUMBERS[kind]
    if kind is not int and machine.is_integer:
        total = _wrapped(total, machine)
    if machine.is_complex:
        total = complex(-0.0, total) if reduction.imaginary else complex(total, -0.0)
    return _operated(reduction, start, total)


@_quietly
def _operated(reduction: Reduction, start: Any, total: Any) -> Any:
    return OPERATORS[reduction.operator](start, reduction.kind(total))


@_quietly
def _merged(output: Output, column: NDArray[Any]) -> _Cell:
    """The groups' cells as one, whose fields need not fit 64 bits."""
    if not (used := column["key"].nonzero()[0]).size:
        return 0, 0, 0, 0, 0.0
    if isinstance(output, LastPrivate):
        ranks = column["rank"][used]
        used = used[ranks == ranks.max()]
        best: _Cell = column.item(used[column["key"][used].argmax()])
        return best
    if output.is_float:
        scaled = int(np.add.reduce(column["high"][used].view(np.float64)).view(np.int64))
        return 0, 1, scaled, 0, float(np.add.reduce(column["real"], initial=-0.0))
    highs, lows = column["high"][used], column["low"][used]
    if output.operator == "add":
        return 0, 1, sum(highs.tolist()), sum(lows.tolist()), 0.0
    if output.kind is int:
        total = functools.reduce(OPERATORS[output.operator], lows.astype(np.int64).tolist())
        return 0, 1, int(highs.any()), total, 0.0
    return 0, 1, 0, int(_UFUNCS[output.operator].reduce(lows)), 0.0


def _whole(reduction: Reduction, high: int, low: int, merged: bool) -> int:
    if reduction.operator == "add":
        return (high << 64) + low
    if high and reduction.can_overflow:
        raise Misspeculation(reduction)
    return low if merged or reduction.kind is not int else _wrapped(low, Type.I64)


def _wrapped(value: int, type: Type) -> int:
    return (value - type.low) % (1 << type.bits) + type.low


@_quietly
def _product(
    reduction: Reduction, column: NDArray[Any], earlier: float | None, before: Mapping[str, Any]
) -> float:
    """A product that overflows or underflows in CPython stays infinite or zero.

    So it must be in range throughout: within each group, from the loop's start, and with the
    variable's first value.
    """
    column = column[column["key"] != 0]
    running = np.cumprod(np.append(1.0 if earlier is None else earlier, column["real"]))
    limits, start = np.finfo(NUMBERS[reduction.kind].dtype), abs(float(before[reduction.variable]))
    greatest, least = (column[end].view(np.float64) for end in ("high", "low"))
    for size in (np.ones(len(column)), abs(running[:-1]), start * abs(running[:-1])):
        outside = (size * greatest > float(limits.max) / 2) | (size * least < float(limits.tiny))
        if np.any(outside & np.isfinite(size) & (size != 0)):
            raise Misspeculation(reduction)
    return float(running[-1])


def _decoded(option: int, bits: int, imaginary: float) -> Any:
    if option == UNCHANGED:
        return None
    if option >= DEFERRED:
        return Deferred(bits) if option == DEFERRED else Reference(option - REFERENCE, bits)
    type = NUMBERS[kind := KINDS[option]]
    if type.is_float or type.is_complex:
        (real,) = _AS_DOUBLE(bits.to_bytes(8, sys.byteorder))
        return kind(complex(real, imaginary) if type.is_complex else real)
    return kind(_wrapped(bits, type))
