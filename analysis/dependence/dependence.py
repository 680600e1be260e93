"""Whether the iterations of a loop touch separate elements of an array.

Two accesses are independent if one of the equations from `analysis.dependence.subscripts` cannot
hold. That is shown by the intervals of its sides or by their divisibility.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from liftgpu.analysis.dependence.subscripts import equations
from liftgpu.analysis.ranges.bounds import Bounds, Span, Variable
from liftgpu.analysis.ranges.ranges import Access, Loop, Ranges
from liftgpu.analysis.ranges.symbolic import ONE, Poly, Symbol, maximum, minimum
from liftgpu.ir.budget import spend
from liftgpu.ir.core import Label
from liftgpu.ir.kernel import Array

# More accesses to an array than this are first sorted into clusters, and only so many pairs are
# tested for each access. Both keep the time linear in the size of the loop.
_FEW = 8
_PAIRS_EACH = 32


@dataclass(frozen=True)
class Dependence:
    """Two accesses that may meet, the first in an earlier iteration than the second."""

    first: Access
    second: Access
    distance: int | None  # in iterations, if a meeting was found; None if none could be ruled out


def find_dependence(ranges: Ranges, label: Label, accesses: Sequence[Access]) -> Dependence | None:
    """Among accesses to one array: a conflict, or else a pair that is undecided, or else None."""
    loop, undecided = ranges.loops[label], None
    counters = {other.counter for other in ranges.loops.values()}

    def unproved(accesses: list[Access]) -> Iterator[tuple[Access, Access]]:
        writes = (access for access in accesses if access.writes)
        pairs = (pair for w in writes for other in accesses for pair in ((w, other), (other, w)))
        return _unproved(pairs, _PAIRS_EACH * len(accesses), loop, ranges)

    for cluster in _clusters(distinct(accesses), ranges):
        if not any(access.writes for access in cluster) or _separated(cluster, loop, ranges):
            continue
        if not (pair := next(unproved(cluster), None)):
            continue
        undecided = undecided or Dependence(*pair, None)
        linear = [
            a
            for a in cluster
            if all(counters.issuperset(x.variables) for x in _unwrapped(a, ranges))
        ]
        for first, second in unproved(linear):
            if distance := _meeting(first, second, loop, ranges):
                return Dependence(first, second, distance)
    return undecided


def never_precede(
    ranges: Ranges, label: Label, firsts: Sequence[Access], seconds: Sequence[Access]
) -> bool:
    """Whether none of the first accesses meets one of the second in a later iteration."""
    firsts, seconds = distinct(firsts), distinct(seconds)
    pairs = (
        (a, b) for a in firsts for b in seconds if a.array is b.array and (a.writes or b.writes)
    )
    limit = _PAIRS_EACH * (len(firsts) + len(seconds))
    return not any(_unproved(pairs, limit, ranges.loops[label], ranges))


def never_coincide(
    ranges: Ranges, label: Label, firsts: Sequence[Access], seconds: Sequence[Access]
) -> bool:
    """Whether none of the first accesses meets one of the second in the same iteration."""
    firsts, seconds, counter = distinct(firsts), distinct(seconds), ranges.loops[label].counter
    pairs = [
        (a, b) for a in firsts for b in seconds if a.array is b.array and (a.writes or b.writes)
    ]
    if not counter or len(pairs) > _PAIRS_EACH * (len(firsts) + len(seconds)):
        return not pairs
    return all(_apart_within(first, second, counter, ranges) for first, second in pairs)


def never_meet(
    ranges: Ranges, label: Label, firsts: Sequence[Access], seconds: Sequence[Access]
) -> bool:
    """Whether the first accesses and the second keep to separate elements throughout the loop."""
    return (
        never_coincide(ranges, label, firsts, seconds)
        and never_precede(ranges, label, firsts, seconds)
        and never_precede(ranges, label, seconds, firsts)
    )


def has_only_anti_dependences(ranges: Ranges, label: Label, array: Array) -> bool:
    """Whether every read in the loop sees what the array held before it, and no writes collide.

    Then the loop means the same if it reads from a copy, and no longer depends on this array.
    """
    accesses = [x for x in ranges.accesses.values() if x.array is array and label in x.loops]
    writes, counter = [x for x in accesses if x.writes], ranges.loops[label].counter
    if not counter or not never_precede(ranges, label, writes, accesses):
        return False

    def may_feed(write: Access, read: Access, comes_first: bool) -> bool:
        """Within one iteration."""
        spend(1)
        inner = write.loops[write.loops.index(label) + 1 :]
        if not comes_first and set(inner).isdisjoint(read.loops):
            return False
        return not any(
            (a - b).constant and all(v.age <= counter.age for v in a.variables)
            for a, b in zip(write.indices, read.indices, strict=True)
        )

    return not any(
        may_feed(write, read, k < n)
        for k, write in enumerate(accesses)
        if write.writes
        for n, read in enumerate(accesses)
        if not read.writes
    )


def is_only_stored(array: Array, ranges: Ranges) -> bool:
    """Whether the kernel never reads it, so that only the last store to each element matters."""
    accesses = (x for x in ranges.accesses.values() if x.array is array)
    return not array.local and all(x.op.kind == "store" for x in accesses)


def distinct(accesses: Iterable[Access]) -> list[Access]:
    found: dict[object, Access] = {}
    for access in accesses:
        found.setdefault((access.array, access.indices, access.writes, id(access.bounds)), access)
    return list(found.values())


def _unproved(
    pairs: Iterable[tuple[Access, Access]], limit: int, loop: Loop, ranges: Ranges
) -> Iterator[tuple[Access, Access]]:
    """The pairs that may meet. After `limit` tests, one that was not tested is the last."""
    apart: set[object] = set()  # subscripts that never meet, wherever they stand
    for first, second in pairs:
        if (first.indices, second.indices) in apart:
            continue
        if (limit := limit - 1) < 0:
            yield first, second
            return
        if _independent(first, second, loop, ranges, in_place=False):
            apart.add((first.indices, second.indices))
        elif not _excluded(first, second, loop, ranges):
            yield first, second


def _clusters(accesses: list[Access], ranges: Ranges, axis: int = 0) -> Iterator[list[Access]]:
    """Groups whose subscripts, over the whole loop, lie in separate intervals."""
    if len(accesses) <= _FEW or axis == len(accesses[0].indices):
        yield accesses
        return
    plain, value = Bounds(ranges.preconditions), ranges.preconditions.value
    spans = sorted(
        ((plain.span(a.indices[axis]), a) for a in accesses), key=lambda x: value(x[0].low)
    )
    groups: list[list[tuple[Span, Access]]] = []
    reach = -math.inf
    for span, access in spans:
        if value(span.low) > reach:
            groups.append([])
        groups[-1].append((span, access))
        reach = max(reach, value(span.high))
    ends = [
        end
        for group in groups
        for end in (minimum(*(s.low for s, _ in group)), maximum(*(s.high for s, _ in group)))
    ]
    steps = (b - a - k % 2 for k, (a, b) in enumerate(itertools.pairwise(ends)))
    if len(groups) == 1 or not all(map(ranges.preconditions.holds, steps)):
        yield from _clusters(accesses, ranges, axis + 1)
        return
    for group in groups:
        yield from _clusters([access for _, access in group], ranges, axis + 1)


def _separated(accesses: list[Access], loop: Loop, ranges: Ranges) -> bool:
    """Whether along some axis each iteration stays in a window of its own, as is usual."""
    if not (counter := loop.counter):
        return False
    plain = Bounds(ranges.preconditions)
    for axis in range(len(accesses[0].indices)):
        spans = [plain.span(index, counter.age) for index in {a.indices[axis] for a in accesses}]
        parts = [end.split(counter) for span in spans for end in (span.low, span.high)]
        slope = parts[0][0]
        if slope.terms and all(other == slope for other, _ in parts):
            origin = parts[0][1]
            rests = [rest - origin for _, rest in parts]
            if all(rest.fixed for rest in rests):
                width = maximum(*rests[1::2]) - minimum(*rests[::2])
                if ranges.preconditions.holds(
                    (slope if plain.rises(slope) else -slope) - width - 1
                ):
                    return True
    return False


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
    """Whether two accesses never meet. `in_place` also uses what branches and checks say there."""
    if not (counter := loop.counter):
        return False
    plain = Bounds(ranges.preconditions)
    gap = plain.variable("gap", [Span(ONE, loop.last - counter)])
    here, there = (first.bounds, second.bounds) if in_place else (plain, plain)
    for fact in there.inequalities(counter):
        here = here.given(fact.at(counter, Poly.of(counter) + gap))
    if in_place and here.proves(-Poly.of(gap)):  # no later iteration reaches the second
        return True
    for a, b in equations(first, second, counter, ranges, (here, there)):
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


def _apart_within(first: Access, second: Access, counter: Variable, ranges: Ranges) -> bool:
    """Whether two accesses never meet in one iteration, in which the facts at both then hold."""
    here, there = first.bounds, second.bounds
    if here.is_unreachable() or there.is_unreachable():
        return True
    for a, b in equations(first, second, counter, ranges, (here, there)):
        is_shared = all(v.age <= counter.age for v in (*a.variables, *b.variables))
        differ = is_shared and not {a - b, b - a}.isdisjoint((*here.nonzero, *there.nonzero))
        if differ or _indivisible(a, b, counter):
            return True
        ours, theirs = here.span(a, counter.age), there.span(b, counter.age)
        gaps = (theirs.low - ours.high - 1, ours.low - theirs.high - 1)
        if any(bounds.proves(gap) for gap in gaps for bounds in (here, there)):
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


def _unwrapped(access: Access, ranges: Ranges) -> list[Poly]:
    return [ranges.remainders.get(index, (index,))[0] for index in access.indices]


def _meeting(first: Access, second: Access, loop: Loop, ranges: Ranges) -> int | None:
    """Try some iterations of `first`, and look for a later one in which `second` meets it.

    The subscripts must be linear in counters alone, or be remainders of such.
    """
    counters = {other.counter: other for other in ranges.loops.values() if other.counter}
    if not loop.counter:
        return None

    def value(form: Poly, point: dict[Symbol, int]) -> int:
        if origin := ranges.remainders.get(form):
            return value(origin[0], point) % max(value(origin[1], point), 1)
        for variable in form.variables:
            form = form.at(variable, point.get(variable, 0))
        return int(ranges.preconditions.value(form))

    def reached(access: Access, point: dict[Symbol, int]) -> bool:
        """Whether the access is reached at the point, as far as the counters tell."""

        def values(forms: Iterable[Poly]) -> Iterator[int]:
            return (value(f, point) for f in forms if all(v in counters for v in f.variables))

        facts = (fact for v in around(access) for fact in access.bounds.inequalities(v))
        return all(x >= 0 for x in values(facts)) and all(values(access.bounds.nonzero))

    def around(access: Access) -> list[Variable]:
        return [counter for label in access.loops if (counter := ranges.loops[label].counter)]

    def points(variables: list[Variable], point: dict[Symbol, int]) -> Iterator[dict[Symbol, int]]:
        if not variables:
            yield point
            return
        last = value(counters[variables[0]].last, point)
        for sample in dict.fromkeys(n for n in (0, 1, last // 2, last - 1, last) if 0 <= n <= last):
            yield from points(variables[1:], point | {variables[0]: sample})

    for early in itertools.islice(points(around(first), {}), 256):
        free = [v for v in around(second) if v.age >= loop.counter.age]
        start = early.get(loop.counter, 0)
        late = {v: n for v, n in early.items() if v not in free} | {loop.counter: start + 1}
        for a, b in zip(_unwrapped(first, ranges), _unwrapped(second, ranges), strict=True):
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
