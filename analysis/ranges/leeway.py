"""How far some of a kernel's scalars may move while all that was concluded from them stands.

Most conclusions are quasi-affine in a scalar: affine but for quotients by what stays fixed. So they
are affine along each residue class of those divisors, where two points tell them all.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence

from liftgpu.analysis.ranges.preconditions import Preconditions
from liftgpu.analysis.ranges.symbolic import Derived, Poly, Symbol, compile_function
from liftgpu.ir.types import Scalar, Type

_LONGEST_PERIOD = 256  # since all of its residues are tried
ANY = range(Type.I64.low, Type.I64.high + 1)


class Leeway:
    """The scalars at the `moving` places may change, as long as the `steady` values do not."""

    def __init__(
        self, preconditions: Preconditions, steady: Iterable[Poly], moving: Collection[int]
    ) -> None:
        symbols = list(preconditions.symbols.values())
        places = {symbols[k]: k for k in moving}
        self._pinned: set[int] = set()
        questions: dict[Symbol, list[Poly]] = {x: [] for x in places}
        constants: dict[Symbol, list[Poly]] = {x: [] for x in places}
        for polys, found in ((steady, constants), (preconditions.questions, questions)):
            for poly in polys:
                asked = [x for x in poly.symbols if x in places and places[x] not in self._pinned]
                if len(asked) == 1 and _is_quasi_affine(poly, asked[0]):
                    found[asked[0]].append(poly)
                else:
                    self._pinned.update(places[x] for x in asked)
        self._lines = {k: _Lines(symbols, x, questions[x], constants[x]) for x, k in places.items()}

    def of(self, place: int, scalars: Sequence[Scalar]) -> range | None:
        """Return the values that it may have, or None if only its present one will do."""
        lines = self._lines[place]
        if place in self._pinned or (lines and type(scalars[place]) is not int):
            return None
        return lines.around(scalars) if lines else ANY


class _Lines:
    """Questions whose answers have to stand, and constants, all quasi-affine in one scalar."""

    def __init__(
        self,
        symbols: Sequence[Symbol],
        symbol: Symbol,
        questions: Sequence[Poly],
        constants: Sequence[Poly],
    ) -> None:
        self._place = symbols.index(symbol)
        self._count = len(questions) + len(constants)
        self._questions = compile_function(symbols, questions)
        self._constants = compile_function(symbols, constants)
        factors = (x for poly in (*questions, *constants) for m in poly.terms for x in m)
        quotients = (x for x in factors if isinstance(x, Derived) and _has(x, symbol))
        self._divisors = compile_function(symbols, {x.arguments[1] for x in quotients})

    def __bool__(self) -> bool:
        return self._count > 0

    def around(self, scalars: Sequence[Scalar]) -> range | None:
        now = scalars[self._place]
        assert isinstance(now, int)
        period = math.lcm(*filter(None, self._divisors(*scalars)))
        if period > _LONGEST_PERIOD:
            return None
        reaches = [self._reach(scalars, now + residue, period) for residue in range(period)]
        for step in (x for x in range(1, period + 1) if period % x == 0):
            if all(reaches[::step]):
                return _common(now, step, reaches[::step])
        return None

    def _reach(self, scalars: Sequence[Scalar], start: int, period: int) -> range | None:
        """Find the integers around `start`, among which all of its class do as the present one."""
        here, there = (
            [*scalars[: self._place], x, *scalars[self._place + 1 :]]
            for x in (start, start + period)
        )
        if not self._constants(*scalars) == self._constants(*here) == self._constants(*there):
            return None
        low, stop = ANY.start, ANY.stop
        values = (self._questions(*x) for x in (scalars, here, there))
        for present, value, following in zip(*values, strict=True):
            if present < 0:  # and so it has to stay
                value, following = -value - 1, -following - 1
            if value < 0:
                return None
            if (slope := following - value) > 0:
                low = max(low, start - (value // slope + 1) * period + 1)
            elif slope < 0:
                stop = min(stop, start + (value // -slope + 1) * period)
        return range(low, stop)


def _common(now: int, step: int, reaches: Sequence[range | None]) -> range:
    low, stop = max(x.start for x in reaches if x), min(x.stop for x in reaches if x)
    return range(low + (now - low) % step, stop, step)


def _has(factor: Symbol, symbol: Symbol) -> bool:
    return symbol in Poly.of(factor).symbols


def _is_quasi_affine(poly: Poly, symbol: Symbol, may_divide: bool = True) -> bool:
    def is_affine_factor(factor: Symbol) -> bool:
        if not isinstance(factor, Derived):
            return True
        if not (may_divide and factor.is_quotient):
            return False
        dividend, divisor = factor.arguments
        return symbol not in divisor.symbols and _is_quasi_affine(dividend, symbol, False)

    factors = ([x for x in monomial if _has(x, symbol)] for monomial in poly.terms)
    return all(len(found) <= 1 and all(map(is_affine_factor, found)) for found in factors)
