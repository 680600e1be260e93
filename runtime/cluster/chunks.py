"""How many chunks a run on a cluster has, and how long it may be."""

from __future__ import annotations

from liftgpu.codegen.plan import Plan
from liftgpu.runtime.launch import partition
from liftgpu.runtime.launch.chunks import MOST_ITERATIONS
from liftgpu.runtime.memory.job import Job

_RUN_BYTES = 1 << 30  # which the scheduler holds until the run ends
_CHUNK_WORK = 1 << 26  # additions, which repay a task
_EVENING = 4  # chunks for each thread, so that a slow one holds the others up less


def chunk_count(plan: Plan, count: int, work: int, threads: int) -> int:
    """Choose one chunk for each thread, or more if they are long and write their own rows.

    Those of a search are not, since a worker may start a later chunk ahead of the one with the hit.
    """
    if partition.obstacle(plan):
        return 1
    uncut = plan.updates or plan.scratch or not plan.has_effects
    rounds = 1 if uncut else min(work // (_CHUNK_WORK * threads), _EVENING)
    return min(threads * max(rounds, 1), count)


def most_chunks(job: Job, first: int) -> int:
    """Limit the chunks where each would return all of a large array that it may write all over."""
    each = sum(part.size(part.written) for part in job.parts(first, 1))
    return max(_RUN_BYTES // max(each, 1), 2)


def longest_run(job: Job) -> int:
    """The most iterations whose data the scheduler should hold at once."""
    one, whole = (sum(x.size(x.touched) for x in job.parts(0, n)) for n in (1, job.count))
    if job.indivisible or whole - one <= _RUN_BYTES:
        return MOST_ITERATIONS
    return min(max(job.count * _RUN_BYTES // (whole - one), 1), MOST_ITERATIONS)
