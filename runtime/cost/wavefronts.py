"""What a wavefront loses because each of its bands waits for the one above."""

from __future__ import annotations

from liftgpu.codegen.schedule import Wavefront
from liftgpu.runtime.cost.profile import Profile
from liftgpu.runtime.cost.workload import Workload

# A GPU's tile waits for two fences, a counter and its windows: in all, so many loads from memory.
_LOADS_PER_TILE = 8


def items_at_once(workload: Workload, rates: Profile) -> float:
    """Return its items for each one on its critical path."""
    shape, rows, columns = _shape(workload, rates), workload.count, workload.sizes.width
    in_turn = 1 if rates.is_gpu else min(shape.rows, rows)
    return rows * columns / (shape.span(rows, columns) * in_turn)


def handover_seconds(workload: Workload, rates: Profile) -> float:
    """Return what the tiles on the critical path take besides their items, if it has any."""
    if not (workload.plan.wavefront and rates.is_gpu):
        return 0.0
    shape = _shape(workload, rates)
    tiles = shape.span(workload.count, workload.sizes.width) / shape.steps
    return tiles * _LOADS_PER_TILE * rates.cost("random alone")


def _shape(workload: Workload, rates: Profile) -> Wavefront:
    (stage,) = workload.plan.stages
    shape = (stage.cooperative or stage if rates.is_gpu else stage).wavefront
    assert shape
    return shape
