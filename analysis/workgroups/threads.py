"""The threads of a work-group: which of them run each loop, and which arrays each has alone.

All threads of a group run its body together. A *nest* of loops within it is *spread* over them.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from liftgpu.analysis.ranges.ranges import Access, Ranges
from liftgpu.analysis.ranges.symbolic import ZERO, Poly
from liftgpu.ir.core import Block, Label, Op
from liftgpu.ir.kernel import Array

MOST_AXES = 3
WARP = 32  # threads
COLLECTIVES = ("across", "latest")
# Threads for a nest whose lengths only the data decide, and the most that such a nest may ask for.
_USUAL, _MOST_GUESSED = 256, 1024
_MOST_COMPARED = 1 << 12


class Axis(NamedTuple):
    """One loop of a nest. Thread k starts at its iteration `k // step % threads`."""

    label: Label
    threads: int
    step: int
    trips: int | None  # if they are constant
    strided: bool  # a thread may have another number of iterations than one


Nest = tuple[Axis, ...]  # outermost first


def threads(nest: Nest) -> int:
    return nest[0].threads * nest[0].step


@dataclass(frozen=True)
class WorkGroup:
    size: int
    nests: Sequence[Nest]
    shared: Sequence[Array]  # local arrays of which a group has one, and not each thread
    exchanged: frozenset[Array]  # those of which a thread may touch what another has written
    few: bool  # the groups are few enough for one launch to have them all
    keyed: bool  # several threads offer last values, so each offer needs its own key


def is_items(op: Op) -> bool:
    return op.kind == "for" and op.attribute.role == "items"


def outside(block: Block, labels: Iterable[Label]) -> Iterator[Op]:
    """The operations that are within none of these loops."""
    skipped = set(labels)
    for op in block.ops:
        yield op
        for body in () if op.bodies and op.attribute in skipped else op.bodies:
            yield from outside(body, skipped)


def requested(loops: Sequence[Op], ranges: Ranges) -> Nest:
    """A thread for each item. Where their number varies, for the most that there can be."""
    exact = [_trips(loop, ranges) for loop in loops]
    counts = [max(n or 0, 1) for n in exact]
    most = [
        _bound(x, ranges) if n is None else m for x, n, m in zip(loops, exact, counts, strict=True)
    ]
    if None not in exact or (all(most) and math.prod(most) <= _MOST_GUESSED):
        return _nest(loops, most, exact, [n == 0 for n in exact])
    last = max(k for k, n in enumerate(exact) if n is None)
    counts[last] = max(_USUAL // math.prod(counts), 1)
    return _nest(loops, counts, exact, [not n for n in exact])


def fitted(loops: Sequence[Op], ranges: Ranges, size: int) -> Nest:
    """Over the threads that a group has anyway."""
    exact, counts = [_trips(loop, ranges) for loop in loops], list[int]()
    for n in reversed(exact):
        counts.insert(0, min(n or size, size))
        size //= counts[0]
    return _nest(loops, counts, exact, [n != m for n, m in zip(exact, counts, strict=True)])


def alone(label: Label) -> Nest:
    """Return the nest for a loop of one iteration."""
    return (Axis(label, 1, 1, 1, False),)


def _nest(
    loops: Sequence[Op], counts: Sequence[int], exact: Sequence[int | None], strided: Sequence[bool]
) -> Nest:
    steps = (math.prod(counts[k + 1 :]) for k in range(len(loops)))
    return tuple(map(Axis, (x.attribute for x in loops), counts, steps, exact, strided))


def _trips(loop: Op, ranges: Ranges) -> int | None:
    last = ranges.loops[loop.attribute].last.constant
    return None if last is None else max(last + 1, 0)


def _bound(loop: Op, ranges: Ranges) -> int:
    """A power of two, so that kernels can be shared. Zero if there is no small one."""
    trips, powers = ranges.loops[loop.attribute].trips, range(_MOST_GUESSED.bit_length())
    return next((1 << k for k in powers if ranges.preconditions.holds(-trips + (1 << k))), 0)


def own_axes(
    accesses: Iterable[Access], nests: Mapping[Label, Nest], ranges: Ranges
) -> tuple[int, ...]:
    """Find an array's axes whose subscripts name the thread, in the same way at each access.

    `nests` is by the label of the innermost loop.
    """
    patterns = {_pattern(access, nests, ranges) for access in accesses}
    if len(patterns) != 1 or not (pattern := patterns.pop()):
        return ()
    counts, slopes = pattern
    if math.prod(counts) > _MOST_COMPARED:
        return ()
    places = {
        tuple(sum(a * n for a, n in zip(factors, item, strict=True)) for _, factors, _ in slopes)
        for item in itertools.product(*map(range, counts))
    }
    return tuple(axis for axis, _, _ in slopes) if len(places) == math.prod(counts) else ()


_Slopes = tuple[int, tuple[int, ...], Poly]  # an axis, its factor for each counter, and the rest


def _pattern(
    access: Access, nests: Mapping[Label, Nest], ranges: Ranges
) -> tuple[tuple[int, ...], tuple[_Slopes, ...]] | None:
    nest = next((nests[label] for label in access.loops if label in nests), None)
    if not nest or any(axis.strided for axis in nest):
        return None
    found = []
    for k, rest in enumerate(access.indices):
        factors = []
        for axis in nest:
            counter = ranges.loops[axis.label].counter
            slope, rest = rest.split(counter) if counter else (ZERO, rest)
            factors.append(slope.constant)
        if rest.fixed and any(factors) and None not in factors:
            found.append((k, tuple(x or 0 for x in factors), rest))
    return tuple(axis.threads for axis in nest), tuple(found)
