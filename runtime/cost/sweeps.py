"""How long the passes through whole arrays take, in NumPy and in a kernel."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from liftgpu.analysis.cost.routines import Sweep
from liftgpu.runtime.cost.profile import Profile
from liftgpu.runtime.cost.workload import Workload
from liftgpu.runtime.memory.job import Usage

LINE_BYTES = 64  # of a cache


class _Sized(NamedTuple):
    sweep: Sweep
    elements: float  # in the whole job
    each: float  # the bytes in one call
    usage: Usage | None  # of its array, unless that is a temporary


def in_numpy(workload: Workload, rates: Profile) -> float:
    seconds = 0.0
    for sweep, elements, each, usage in _sized(workload):
        size = elements * sweep.itemsize
        rate = rates.cost(sweep.parameter, each)
        if usage:  # a call finds in the cache only what an earlier one has touched
            fresh = min(usage.touched / size, 1.0)
            rate += fresh * (rates.cost(sweep.parameter, usage.touched) - rate)
        seconds += size * rate
        if sweep.gathers:
            seconds += elements * rates.cost("scattered", usage.touched if usage else each)
        elif usage and _is_strided(sweep, usage):
            lines = min(each / sweep.itemsize * LINE_BYTES, usage.touched)
            seconds += elements * rates.cost("scattered", lines)
    return seconds


def in_kernel(workload: Workload, rates: Profile, parameter: str) -> float:
    """Price the memory of a kernel that passes through its arrays, perhaps again and again."""
    return sum(
        elements * sweep.itemsize * rates.cost(parameter, each)
        for sweep, elements, each, _ in _sized(workload)
        if sweep.array
    )


def distance(steps: tuple[int, ...], usage: Usage) -> int:
    """Return the bytes by which these steps along its axes move through an array."""
    return abs(sum(step * stride for step, stride in zip(steps, usage.strides, strict=True)))


def _is_strided(sweep: Sweep, usage: Usage) -> bool:
    """NumPy goes through an array along whichever axis has its elements closest."""
    moves = [0 if x is None else distance(x, usage) for x in sweep.steps if x is None or any(x)]
    return min(moves, default=0) >= LINE_BYTES


def _sized(workload: Workload) -> Iterator[_Sized]:
    """An operand counts once, however often it is broadcast or a product uses it."""
    mixes, runs = workload.plan.mixes, workload.runs
    usages = {usage.array: usage for usage in workload.usage}
    for place, mix in enumerate(mixes):
        nest = [place]  # innermost first, and then the loop that makes the call
        while (loop := mixes[nest[-1]]).in_numpy and loop.parent is not None:
            nest.append(loop.parent)
        if not all(runs[k] for k in nest):
            continue
        for sweep in mix.sweeps:
            elements = runs[place]
            for steps, inner, outer in zip(sweep.steps, nest, nest[1:], strict=False):
                if steps is not None and not any(steps):
                    elements /= max(runs[inner] / runs[outer], 1.0)
            count, each = max(workload.count, 1), elements / runs[nest[-1]] * sweep.itemsize
            if mixes[nest[-1]].in_numpy:  # one call has the whole job
                steps = sweep.steps[-1] if sweep.steps else None
                count = count if steps is None or any(steps) else 1
                each *= count
            usage = usages.get(sweep.array) if sweep.array else None
            yield _Sized(sweep, count * elements, each, usage)
