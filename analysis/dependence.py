"""Whether the iterations of a loop touch separate elements of each array.

Two accesses are independent if along one axis they cannot meet. That is shown by their intervals,
which covers `a[i * w + j]` for a symbolic `w`, or by the divisibility of their subscripts.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from liftgpu.analysis.bounds import Bounds, Span, Variable
from liftgpu.analysis.ranges import Access, Loop, Ranges
from liftgpu.analysis.symbolic import ONE, Poly, Symbol
from liftgpu.ir.kernel import Array
from liftgpu.ir.model import Label


@dataclass(frozen=True)
class Dependence:
    """Two accesses that may meet, the first in an earlier iteration than the second."""

    first: Access
    second: Access
    distance: int | None  # in iterations, if a meeting was found; None if none could be ruled out


def find_dependence(ranges: Ranges, label: Label, accesses: Iterable[Access]) -> Dependence | None:
    """A conflict if there is one, or else a pair that could not be decided, or else None."""
    loop = ranges.loops[label]
    by_array: defaultdict[Array, dict[object, Access]] = defaultdict(dict)
    for access in accesses:
        key = (access.indices, access.writes, access.bounds)
        by_array[access.array].setdefault(key, access)
    undecided = None
    for group in by_array.values():
        writes = [access for access in group.values() if access.writes]
        apart: set[object] = set()  # subscripts that never meet, wherever they stand
        for write, other in itertools.product(writes, group.values()):
            for first, second in ((write, other), (other, write)):
                if (first.indices, second.indices) in apart:
                    continue
                if _independent(first, second, loop, ranges, in_place=False):
                    apart.add((first.indices, second.indices))
                elif not _excluded(first, second, loop, ranges):
                    if distance := _meeting(first, second, loop, ranges):
                        return Dependence(first, second, distance)
                    undecided = undecided or Dependence(first, second, None)
    return undecided


def _excluded(first: Access, second: Access, loop: Loop, ranges: Ranges) -> bool:
    """Whether the branches that lead to the accesses keep them apart."""
    if first.bounds.is_unreachable() or second.bounds.is_unreachable():
        return True
    for a, b in zip(first.indices, second.indices, strict=True):
        # As `a[i]` under `if i != k`, and `a[k]`.
        for access, other in ((first, b), (second, a)):
            steady = loop.counter and all(v.age < loop.counter.age for v in other.variables)
            if steady and a - b in access.bounds.nonzero:
                return True
    return _independent(first, second, loop, ranges, in_place=True)


def _independent(first: Access, second: Access, loop: Loop, ranges: Ranges, in_place: bool) -> bool:
    """With `in_place`, what branches and checks say at each access is used as well."""
    if not (counter := loop.counter):
        return False
    plain = Bounds(ranges.entry)
    gap = plain.variable("gap", [Span(ONE, loop.last - counter)])
    here, there = (first.bounds, second.bounds) if in_place else (plain, plain)
    for fact in there.inequalities():
        if fact.variables[-1] is counter:
            here = here.given(fact.at(counter, Poly.of(counter) + gap))
    if in_place and here.proves(-Poly.of(gap)):  # no later iteration reaches the second
        return True
    for a, b in zip(first.indices, second.indices, strict=True):
        if _indivisible(a, b, counter):
            return True
        early, late = here.span(a, counter.age), there.span(b, counter.age)
        low, high = (end.at(counter, Poly.of(counter) + gap) for end in (late.low, late.high))
        if here.proves(low - early.high - 1) or here.proves(early.low - high - 1):
            return True
        early, late = here.span(a, counter.age - 1), there.span(b, counter.age - 1)
        if plain.proves(late.low - early.high - 1) or plain.proves(early.low - late.high - 1):
            return True
    return False


def _indivisible(a: Poly, b: Poly, counter: Variable) -> bool:
    """The GCD test: `2 * i` never equals `2 * j + 1`."""
    factors, rests = list[int](), []
    for form in (a, b):
        for variable in form.variables:
            if variable.age >= counter.age:
                slope, form = form.split(variable)
                factors.extend(slope.terms.values())
        rests.append(form)
    rest = rests[0] - rests[1]
    divisor = math.gcd(*factors, *(f for monomial, f in rest.terms.items() if monomial))
    offset = rest.offset
    return bool(offset % divisor if divisor else offset)


def _meeting(first: Access, second: Access, loop: Loop, ranges: Ranges) -> int | None:
    """Try some iterations of `first`, and look for a later one in which `second` meets it."""
    counters = {other.counter: other for other in ranges.loops.values() if other.counter}
    forms = (*first.indices, *second.indices)
    if not loop.counter or not all(v in counters for form in forms for v in form.variables):
        return None

    def value(form: Poly, point: dict[Symbol, int]) -> int:
        for variable in form.variables:
            form = form.at(variable, point.get(variable, 0))
        return int(ranges.entry.value(form))

    def reached(access: Access, point: dict[Symbol, int]) -> bool:
        """As far as the counters tell."""

        def values(forms: Iterable[Poly]) -> Iterator[int]:
            return (value(f, point) for f in forms if all(v in counters for v in f.variables))

        return all(x >= 0 for x in values(access.bounds.inequalities())) and all(
            values(access.bounds.nonzero)
        )

    def around(access: Access) -> list[Variable]:
        return [counter for label in access.loops if (counter := ranges.loops[label].counter)]

    def points(variables: list[Variable], point: dict[Symbol, int]) -> Iterator[dict[Symbol, int]]:
        if not variables:
            yield point
            return
        last = value(counters[variables[0]].last, point)
        for sample in dict.fromkeys(n for n in (0, 1, last - 1, last) if 0 <= n <= last):
            yield from points(variables[1:], point | {variables[0]: sample})

    for early in itertools.islice(points(around(first), {}), 256):
        free = [v for v in around(second) if v.age >= loop.counter.age]
        start = early.get(loop.counter, 0)
        late = {v: n for v, n in early.items() if v not in free} | {loop.counter: start + 1}
        for a, b in zip(first.indices, second.indices, strict=True):
            slopes = {v: value(b.split(v)[0], {}) for v in free}
            for variable in sorted(filter(slopes.get, free), key=lambda v: -abs(slopes[v])):
                missing = value(a, early) - value(b, late)
                late[variable] = late.get(variable, 0) + missing // slopes[variable]
                free.remove(variable)
        inside = all(0 <= late.get(v, 0) <= value(counters[v].last, late) for v in around(second))
        pairs = zip(first.indices, second.indices, strict=True)
        meets = all(value(a, early) == value(b, late) for a, b in pairs)
        if (
            inside
            and meets
            and late[loop.counter] > start
            and reached(first, early)
            and reached(second, late)
        ):
            return late[loop.counter] - start
    return None
