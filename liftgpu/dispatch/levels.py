"""Whether a loop runs whole in one kernel, or in CPython with the loops inside it offloaded.

The choice rests on counts of work and fixed costs, and not on measurements. It decides in which
order floats are summed, and that must not change from one call to the next.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from liftgpu.compiler.planning import Variant
from liftgpu.compiler.programs import is_narrow, worth_a_launch
from liftgpu.dispatch.sites import Site
from liftgpu.runtime.memory.job import Job
from liftgpu.runtime.placement.decision import AUTO, DASK

# In additions.
ENTRY = 1 << 19  # offloading an inner loop once
LAUNCH = 1 << 17  # one kernel of a host program
LEAST_WORK = 1 << 15  # in a step of one
_RAGGED = 4  # times that, where its sizes change, so that no launch can be repeated
_OVERSTATED = 6  # is the work of two triangular loops, which is counted by their longest runs
_PYTHON_OPERATION = 64
_OBJECT = 64  # packing one, or writing it back
_AFFORDABLE = 1 << 32  # a few seconds, which may be spent on using a device that was named
_NEGLIGIBLE = 1 << 27  # some tens of milliseconds, where there is less to be had for them
_ON_SEVERAL, _ON_A_CLUSTER = 3, 64  # entries that one costs there

_GAIN = 4  # of running in parallel
_LEAST_STAMPING = 12  # the work of an iteration that only leaves a stamp
_LOCKED = 16  # times its work, a pass for stamps takes on cores, which lock each of them
_FEW_ITEMS = 256  # too few to fill a device
_ENOUGH_ITEMS = 32
_BULKY = 1 << 22  # bytes in the arrays that an iteration makes, which no thread has a cache for


class _Descent(NamedTuple):
    overhead: int  # of CPython, and of entering the inner loops
    packing: int  # if every entry packs the nest's lists again
    work: int  # in the inner parallel loops
    items: int  # of the widest of them
    in_order: int  # the overhead if the other inner loops are kernels too, with their work


def prefers_inner(job: Job, variant: Variant, device: str) -> bool:
    """Whether the loops inside a parallel one that liftgpu found itself are the better kernels."""
    if not (descent := _descent(job, variant)):
        return False
    items = max(job.count * job.sizes.width, 1)  # any loop of the nest may be empty
    overhead = descent.overhead + descent.packing
    cheap = overhead * 2 * _GAIN <= descent.work
    if variant.reorders and descent.items >= min(job.count, _ENOUGH_ITEMS):
        # The inner loops need no atomic sums, and keep CPython's order.
        return cheap or _is_affordable(overhead, device)
    return cheap and items < _FEW_ITEMS <= descent.items // items


def descends(job: Job, variant: Variant, device: str, sites: Mapping[int, Site]) -> bool:
    """Whether to offload the loops inside one that must run in order.

    A marked loop inside it gets its chance, at any cost.
    """
    for number, obstacle in variant.inner.items():
        if sites[number].marked and not (obstacle and obstacle.certain):
            return True
    if _draws_among_array_statements(job):
        return True
    if not (descent := _descent(job, variant)):
        return False
    overhead = descent.overhead + descent.packing
    if min(overhead, descent.in_order) + descent.work // _GAIN < job.count * job.sizes.work:
        return True
    if all(variant.inner.values()):  # none is proved parallel
        return False
    # One kernel in order runs on `cpu`. Only the inner loops could use another device.
    if device == "cpu" or _repacks(job, variant):
        return _is_affordable(overhead, device, _NEGLIGIBLE)
    return _is_affordable(descent.overhead, device)


def _draws_among_array_statements(job: Job) -> bool:
    """Whether NumPy had better make its draws, so that the statements between run in parallel.

    A host program cannot draw, and so cannot take the whole loop.
    """
    if not any(extern.is_draw for extern in job.plan.externs):
        return False
    (draws,) = job.plan.draws(*job.sizes.scalars)
    return 2 * draws < job.sizes.work and prefers_program(job, AUTO)


def repays_stamps(job: Job, device: str) -> bool:
    """Whether a loop whose stores collide is better in parallel, with a first pass for stamps.

    Of the job in order, it says whether the least possible pass would be repaid.
    """
    if _leaves_the_host(job, device):
        return True
    stamping = job.sizes.stages[0].work if job.plan.stages[0].kernel.stamps else _LEAST_STAMPING
    return job.sizes.work >= _LOCKED * stamping


def does_without_stamps(job: Job, variant: Variant, device: str, sites: Mapping[int, Site]) -> bool:
    """Whether such a loop is better in order, if nobody has marked it.

    It may still have a parallel part, or offload inner loops. Or its iterations may be too few or
    too uneven to share out, as those of a sieve are.
    """
    if job.count < _FEW_ITEMS or not job.plan.predictable:
        return True
    is_distributed = job.plan.parallel and not _leaves_the_host(job, device)
    return is_distributed or descends(job, variant, device, sites)


def _leaves_the_host(job: Job, device: str) -> bool:
    return device not in (AUTO, "cpu") or bool(job.home)


def prefers_program(job: Job, device: str) -> bool:
    """Whether a loop is better as a host program than as one kernel."""
    is_bulky = any(needs.slab_bytes >= _BULKY for needs in job.plan.needs)
    if not (is_narrow(job.sizes) or is_bulky or job.plan.may_run_out):
        return False
    entries, work = job.plan.nests(*job.sizes.scalars)
    if work < LEAST_WORK or 2 * work < job.sizes.work:
        return False
    steps = 1 if job.plan.endless else job.count
    if work >= entries * worth_a_launch(job.sizes):
        return True
    return not job.plan.parallel and affords_launches(steps * entries, device)


def affords_launches(count: float, device: str) -> bool:
    """Whether a device that was named is worth so many launches that gain nothing."""
    most = _NEGLIGIBLE if device == "cpu" else _AFFORDABLE
    return _is_affordable(round(count * LAUNCH), device, most)


def _repacks(job: Job, variant: Variant) -> bool:
    """Whether no region could keep the nest's lists packed from one inner entry to the next."""
    packed = job.packed_args
    return bool(packed and (packed.sends or packed.copies_arrays or variant.unpacks))


def _is_affordable(overhead: int, device: str, most: int = _AFFORDABLE) -> bool:
    dearer = _ON_A_CLUSTER if device == DASK else 1 + device.count("+") * _ON_SEVERAL
    return device != AUTO and overhead * dearer <= most


def _descent(job: Job, variant: Variant) -> _Descent | None:
    if not variant.descent:
        return None
    entries, python, work, items, all_entries, least_python, all_work = variant.descent(
        *job.sizes.scalars
    )
    entry = ENTRY * (_RAGGED if variant.is_ragged else 1)
    packing = _OBJECT * job.packed_args.objects if job.packed_args else 0
    overhead = entries * entry + python * _PYTHON_OPERATION
    in_order = all_entries * (entry + packing) * (_OVERSTATED if variant.is_ragged else 1)
    in_order += least_python * _PYTHON_OPERATION + all_work - work
    count = job.count
    return _Descent(
        count * overhead, count * entries * packing, count * work, items, count * in_order
    )
