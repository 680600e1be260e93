"""The equations that hold wherever two accesses meet.

Each axis gives one. Others follow from undoing what was done to make a subscript:

    a[(i + s) % n], a[i - 20]       a remainder, or an index that wraps, of values less than n apart
    a[j * w + i]                    two axes in one, where the lesser part spans less than w
    a[i // w, i % w]                one axis in two
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from liftgpu.analysis.ranges.bounds import Bounds, Variable
from liftgpu.analysis.ranges.ranges import Access, Ranges
from liftgpu.analysis.ranges.symbolic import Poly, long_divide

_Equation = tuple[Poly, Poly]

_DEPTH = 3


def equations(
    first: Access, second: Access, counter: Variable, ranges: Ranges, bounds: tuple[Bounds, Bounds]
) -> Iterator[_Equation]:
    """The simplest come first. Only variables older than the counter are the same on both sides."""
    axes = list(zip(first.indices, second.indices, strict=True))
    yield from axes
    deducer = _Deducer(counter, ranges, *bounds)
    for axis in axes:
        yield from deducer.consequences(*axis, _DEPTH)
    for (a, b), (c, d) in itertools.combinations(axes, 2):
        yield a - c, b - d
        for quotients, remainders in itertools.permutations([(a, b), (c, d)]):
            origins = [ranges.quotients.get(form) for form in quotients]
            if origins == [ranges.remainders.get(form) for form in remainders]:
                match origins:
                    case [(x, divisor), (y, same)] if divisor == same:
                        yield x, y
                        yield from deducer.consequences(x, y, _DEPTH)


@dataclass(frozen=True)
class _Deducer:
    counter: Variable
    ranges: Ranges
    here: Bounds
    there: Bounds

    def consequences(self, a: Poly, b: Poly, depth: int) -> Iterator[_Equation]:
        for equation in (self._unwrapped(a, b) or self._delinearised(a, b)) if depth else ():
            yield equation
            yield from self.consequences(*equation, depth - 1)

    def _unwrapped(self, a: Poly, b: Poly) -> list[_Equation]:
        origins = [self.ranges.remainders.get(form) for form in (a, b)]
        if len(divisors := {origin[1] for origin in origins if origin}) != 1:
            return []
        x, y = (origin[0] if origin else form for origin, form in zip(origins, (a, b), strict=True))
        divisor = divisors.pop()
        turns = self._turns(x, y, divisor)
        return [] if turns is None else [(x - divisor * turns, y)]

    def _delinearised(self, a: Poly, b: Poly) -> list[_Equation]:
        value = self.ranges.preconditions.value
        slopes = dict.fromkeys(form.split(v)[0] for form in (a, b) for v in form.variables)
        strides = [s if value(s) > 0 else -s for s in slopes if s.constant not in (1, -1)]
        for stride in sorted(strides, key=value, reverse=True):
            (p, x), (q, y) = long_divide(a, stride), long_divide(b, stride)
            if (turns := self._turns(x, y, stride)) is not None:
                return [(p + turns, q), (x - stride * turns, y)]
        return []

    def _turns(self, x: Poly, y: Poly, divisor: Poly) -> int | None:
        """The one multiple of the divisor that `x - y` can be, if there is no other."""
        preconditions, older = self.ranges.preconditions, self.counter.age - 1
        if not preconditions.holds(divisor - 1):
            return None
        ours, theirs = self.here.span(x, older), self.there.span(y, older)
        low, high = self.here.lower(ours.low - theirs.high), self.here.upper(ours.high - theirs.low)
        turns = (
            0
            if preconditions.holds(low + divisor - 1) and preconditions.holds(divisor - high - 1)
            else None
        )
        if (
            turns is None
            and abs(nearest := preconditions.value(high) // preconditions.value(divisor)) <= 4
        ):
            above, below = divisor * (nearest + 1) - high, low - divisor * (nearest - 1)
            turns = (
                nearest
                if preconditions.holds(above - 1) and preconditions.holds(below - 1)
                else None
            )
        return turns
