"""How long a workload takes on a device with a given profile, part by part."""

from __future__ import annotations

from typing import NamedTuple

from liftgpu.runtime import direct, pipelining, profile
from liftgpu.runtime.copies import PROTECTED_BYTES
from liftgpu.runtime.cpu import group_count
from liftgpu.runtime.device import GROUP_SIZE, Device
from liftgpu.runtime.job import Usage
from liftgpu.runtime.parameters import ALONE
from liftgpu.runtime.profile import PYTHON, Profile
from liftgpu.runtime.workload import Workload


class Estimate(NamedTuple):
    """In seconds, for a device that has been started and has the kernel."""

    guard: float = 0.0
    packing: float = 0.0
    checkpoints: float = 0.0
    copies: float = 0.0  # as far as kernels do not hide them
    launches: float = 0.0
    compute: float = 0.0
    memory: float = 0.0  # as far as computing does not hide it

    @property
    def kernel(self) -> float:
        return self.compute + self.memory

    @property
    def total(self) -> float:
        return sum(self)

    def scaled(self, overhead: float, kernel: float) -> Estimate:
        return Estimate(*(x * overhead for x in self[:-2]), *(x * kernel for x in self[-2:]))


def estimate(
    workload: Workload, rates: Profile, device: Device | None = None, alone: bool = False
) -> Estimate:
    """`device` tells whether managed arrays are there. `alone` is for `cpu` on one thread."""
    repetition = workload.repetition
    repeats = repetition.steps * repetition.weight if repetition else 1
    fetching = sum(_fetching(usage, device) for usage in workload.usage)
    if rates.backend == PYTHON:
        return Estimate(copies=fetching, compute=repeats * _in_python(workload, rates))
    compute, memory = _kernel(workload, rates, alone)
    found = Estimate(compute=repeats * compute, memory=repeats * max(memory - compute, 0.0))
    if rates.backend == "cpu":
        found = _in_place(workload, rates, found)
    else:
        found = _with_copies(workload, rates, device, found)
    if repetition:
        each = repetition.launches * rates.cost("step") + repetition.waits * rates.cost("guard")
        found = found._replace(guard=rates.cost("region"), launches=repetition.steps * each)
    return found._replace(copies=found.copies + fetching)


def is_threaded(workload: Workload, threads: int) -> bool:
    """Whether `cpu` would wake its threads."""
    sizes = zip(workload.plan.stages, workload.extent.stages, strict=True)
    count = workload.count
    groups = (group_count(count * n.width, count * n.work) for x, n in sizes if x.loops)
    return min(max(groups, default=1), threads) > 1


def _in_python(workload: Workload, rates: Profile) -> float:
    each = (
        runs * count * rates.cost(kind)
        for mix, runs in zip(workload.plan.mixes, workload.runs, strict=True)
        for kind, count in mix.python.items()
    )
    return workload.count * sum(each)


def _kernel(workload: Workload, rates: Profile, alone: bool) -> tuple[float, float]:
    """Compute and memory time. Each is that of the whole device or of its busiest thread."""
    extent, count = workload.extent, workload.count
    share = 0.0  # of the work, which that thread does
    for stage, size in zip(workload.plan.stages, extent.stages, strict=True):
        threads = count * size.width if stage.loops else 1
        if rates.backend == "cpu":
            threads = 1 if alone else group_count(threads, count * size.work)
        elif not rates.is_gpu:
            threads //= GROUP_SIZE
        share += size.work / extent.work / max(threads, 1)
    moved = sum(usage.sent * usage.read_first + usage.returned for usage in workload.usage)
    held = sum(usage.touched for usage in workload.usage)
    ways = {ALONE: share} if share > 0.999 else {ALONE: share, "": 1.0}
    floor = len(extent.stages) * rates.cost("kernel" + min(ways))
    compute = max(part * _computing(workload, rates, way) for way, part in ways.items())
    memory = max(part * moved * rates.cost("memory" + way, held) for way, part in ways.items())
    return floor + compute, floor + memory


def _computing(workload: Workload, rates: Profile, way: str) -> float:
    sizes = {usage.array: usage.touched for usage in workload.usage}
    total = 0.0
    for mix, runs in zip(workload.plan.mixes, workload.runs, strict=True):
        issuing = sum(count * rates.cost(kind + way) for kind, count in mix.native.items())
        far = mix.scattered if rates.is_gpu and not way else mix.far
        waiting = sum(n * rates.cost(kind + way, sizes.get(x, 0)) for kind, x, n in far)
        total += runs * max(issuing + waiting, mix.chain * rates.cost("chain" + way))
    return workload.count * total


def _run(workload: Workload, rates: Profile, found: Estimate) -> Estimate:
    """With what a run costs besides its data."""
    plan = workload.plan
    further = sum(1 + needs.scans for needs in plan.needs) - 1
    launches = further * rates.cost("launch") + plan.can_fault * rates.cost("status")
    launches += any(needs.outputs for needs in plan.needs) * rates.cost("merge")
    guard = rates.cost("guard") + plan.polls * rates.cost("watch")
    return found._replace(guard=guard, launches=launches)


def _in_place(workload: Workload, rates: Profile, found: Estimate) -> Estimate:
    saved = sum(usage.returned for usage in workload.usage) * workload.plan.can_fault
    found = _run(workload, rates, found)._replace(
        checkpoints=saved * rates.cost("checkpoint", saved)
    )
    if direct.fits(workload.extent, workload.count, workload.usage):
        return found._replace(guard=rates.cost("rerun"))
    return found


def _with_copies(
    workload: Workload, rates: Profile, device: Device | None, found: Estimate
) -> Estimate:
    plain = [usage for usage in workload.usage if not usage.home]
    packing = sum(x.sent + x.returned for x in plain if x.packed) * rates.cost("pack")
    found = _run(workload, rates, found)._replace(packing=packing)
    streamed = _streamed(workload)
    protected = sum(x.returned for x in plain if x.read_first) <= PROTECTED_BYTES
    copies = 0.0
    for usage in workload.usage:
        if usage.home:
            sent = usage.home.lacking if usage.home.device is device else usage.sent
            copies += sent * rates.cost("upload", sent)
        elif usage not in streamed:
            back = (
                "update"
                if usage.read_first and protected and not workload.repetition
                else "download"
            )
            copies += usage.sent * rates.cost("upload", usage.sent)
            copies += usage.returned * rates.cost(back, usage.returned)
    if size := sum(usage.sent + usage.returned for usage in streamed):
        # Where the device is the processor that also copies, a kernel hides nothing.
        overlapped = size * rates.cost("overlap", size)
        hidden = min(overlapped, found.kernel) * (1 - pipelining.piece_bytes(size) / size)
        copies += overlapped - hidden * rates.is_gpu
    return found._replace(copies=copies)


def _streamed(workload: Workload) -> list[Usage]:
    """The arrays that would go in pieces, with copies and kernels overlapping."""
    usage, least = workload.usage, pipelining.LEAST_BYTES
    if sum(x.touched for x in usage) < least or any(x.home for x in usage):
        return []
    if workload.repetition or not pipelining.admits(workload.plan):
        return []
    moving = [x for x, share in zip(usage, workload.moving, strict=True) if share > 0.5]
    stuck = any(x.returned for x in usage if x not in moving)
    return [] if stuck or sum(x.touched for x in moving) < least else moving


def _fetching(usage: Usage, device: Device | None) -> float:
    """To bring back what a managed array has on another device."""
    if not usage.home or usage.home.device is device:
        return 0.0
    return usage.home.dirty * profile.of(usage.home.device).cost("download", usage.home.dirty)
