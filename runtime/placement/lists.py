"""Which members of a named list of devices run a job. A list must not lose to one of them.

Sharing a job out costs time, and a device with a small share may not even be filled. So the
candidates are each member alone, and those groups of the quickest members that promise a gain.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from liftgpu.errors import listed
from liftgpu.runtime.cost import pricing, profile
from liftgpu.runtime.cost.workload import Workload
from liftgpu.runtime.devices.device import Accelerator, Device
from liftgpu.runtime.launch.chunks import room_for_arrays
from liftgpu.runtime.multi.split import LocalGroup
from liftgpu.runtime.placement.decision import Way

LEAST_GAIN = 1.1  # that a further member has to promise, since the model is no closer than that


def candidates(whole: LocalGroup, workload: Workload) -> dict[str, Way]:
    """Return them with the one that the model prefers first."""
    alone = {
        name: pricing.estimate(workload, profile.of(device), device).total
        for name, device in whole.members.items()
    }
    ranked = sorted(alone, key=alone.__getitem__)
    able = (name for name in ranked if _can_hold([whole.members[name]], workload))
    ways = {name: Way(whole.members[name], profile.of(whole.members[name])) for name in able}
    least = min((alone[name] for name in ways), default=math.inf)
    for count in range(2, len(ranked) + 1):
        members = {name: x for name, x in whole.members.items() if name in ranked[:count]}
        group = LocalGroup(members)
        is_able = count == len(ranked) or _can_hold(members.values(), workload)
        if is_able and (seconds := group.estimate(workload).total) * LEAST_GAIN < least:
            ways, least = {group.name: Way(group, group.rates()), **ways}, seconds
    return ways


def may_be_timed(workload: Workload) -> bool:
    """Whether a clock may choose. It must not where that could change the bits of a sum.

    A region may have one in any of its kernels.
    """
    return not (workload.plan.reorders_floats or workload.repetition)


def explain(whole: LocalGroup, way: str, totals: Mapping[str, float], is_measured: bool) -> str:
    left = [f"`{name}`" for name in whole.members if name not in way.split("+")]
    if not left:
        return ""
    if way != min(totals, key=totals.__getitem__):
        return f"The overhead model is trying it without {listed(left)}."
    basis = "the overhead model and its calls so far" if is_measured else "the overhead model"
    return f"By {basis}, it is no slower without {listed(left)}."


def _can_hold(devices: Iterable[Device], workload: Workload) -> bool:
    """A region keeps its arrays and a checkpoint of them. Other jobs stream through."""
    rooms = (room_for_arrays(x) if isinstance(x, Accelerator) else math.inf for x in devices)
    return not workload.repetition or 2 * workload.bytes <= sum(rooms)
