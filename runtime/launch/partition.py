"""The partitioner: a run of iterations in chunks, and whether those can be in flight together.

Streaming, several devices and a cluster's workers all get their chunks here. A chunk knows the rows
of each array that it needs, which include its halo, and those that it writes.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from liftgpu.codegen.plan import Plan
from liftgpu.ir.kernel import array_of
from liftgpu.runtime.memory.job import ArraySlice, Job


class Chunk(NamedTuple):
    first: int
    length: int
    parts: list[ArraySlice]

    def among(self, iterations: range) -> int:
        """How many of them are its own."""
        stop = min(self.first + self.length, iterations.stop)
        return max(stop - max(self.first, iterations.start), 0)


def covered(chunks: Iterable[Chunk]) -> range:
    """The iterations of consecutive ones."""
    first, *others = chunks
    return range(first.first, first.first + sum(x.length for x in (first, *others)))


def cut(job: Job, first: int, lengths: Iterable[int]) -> list[Chunk]:
    """Consecutive ones. A part is `shared` if another chunk writes some of the same rows."""
    lengths = list(lengths)
    starts = itertools.accumulate(lengths, initial=first)
    chunks = [Chunk(at, n, list(job.parts(at, n))) for at, n in zip(starts, lengths, strict=False)]
    for k, parts in enumerate(zip(*(chunk.parts for chunk in chunks), strict=True)):
        if repeated_rows(part.written for part in parts):
            for chunk in chunks:
                chunk.parts[k] = chunk.parts[k]._replace(shared=True)
    return chunks


def evenly(count: int, length: int) -> list[int]:
    """Lengths that come to `count`, of which only the last may be less than `length`."""
    return [min(length, count - at) for at in range(0, count, length)]


def in_proportion(count: int, weights: Sequence[float]) -> list[int]:
    """Lengths that come to `count`. None is zero while there are enough to go round."""
    if count < len(weights):
        heaviest = sorted(range(len(weights)), key=lambda k: -weights[k])[:count]
        return [int(k in heaviest) for k in range(len(weights))]
    ends, whole = [0], sum(weights)
    for k, total in enumerate(itertools.accumulate(weights), 1):
        ends.append(min(max(round(count * total / whole), ends[-1] + 1), count - len(weights) + k))
    return [stop - start for start, stop in itertools.pairwise([*ends[:-1], count])]


def repeated_rows(spans: Iterable[slice | range]) -> int:
    """How many are in more than one of the spans, counted once for each further span."""
    total = reach = 0
    for span in sorted((x for x in spans if x.stop > x.start), key=lambda x: x.start):
        total += max(min(reach, span.stop) - span.start, 0)
        reach = max(reach, span.stop)
    return total


def obstacle(plan: Plan, count: int | None = None) -> str:
    """Why no two chunks of so many iterations can run at once, or nothing."""
    if not plan.parallel:
        return "It has to run in order"
    if not plan.is_independent:
        return "Each of its iterations needs the one before"
    if plan.stateful:
        return "A running value passes through all of its iterations"
    if len(plan.stages) > 1:
        return "It is distributed into loops that depend on each other"
    if claimed := plan.needs[0].claimed:
        return f"Its accesses to `{claimed[0].name}` are checked against each other as it runs"
    kernel = plan.stages[0].kernel
    used = {array_of(op) for op in kernel.find("load", "store")}
    if shared := next((x.array for x in plan.updates if x.array in used), None):
        if shared.boxed:
            return f"It has to watch the Python ints in `{shared.name}` for overflow"
        return f"It uses what `{shared.name}` holds, besides combining terms into it"
    return "It has only one iteration" if count == 1 else ""
