"""How many steps the native driver may take in one run, which has no safepoint within it."""

from __future__ import annotations

from liftgpu.regions.native import appends
from liftgpu.regions.native.recorder import Size
from liftgpu.regions.native.target import Target

_RUN_SECONDS = 0.04  # between two safepoints
_SPEED_UP = 8  # how many times as long as the one before a run may be
# A run whose last step stops midway is lost. So it has only a share of the steps so far, unless it
# would then be too short to repay its checkpoint: under so many steps, or so many seconds.
_GROWTH, _LEAST_STEPS, _LEAST_SECONDS = 1 / 8, 64, 0.001
# The bytes that a run's calls to NumPy may read, and those for which a call itself counts.
_MOST_CALLED_BYTES, _BYTES_PER_CALL = 1 << 24, 1 << 14


class Pace:
    """Any step may be the longest, so the pace goes by work and not by steps."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._most_work: float = target.first_work  # in a run
        self._steps = 0  # in all runs so far
        self._suspects = 0  # if not 0, a kernel faults within so many of the next steps

    def longest_run(self, step: Size, may_stop_midway: bool) -> int:
        """Return how many steps the next run may have, if none is larger than this one."""
        paced = self._most_work / self._target.effort(step.work, step.launches + 1)
        limits = [int(paced)]
        if step.appends:
            limits.append(appends.CAPACITY // step.appends)
        if step.calls:
            limits.append(_MOST_CALLED_BYTES // (step.called_bytes + step.calls * _BYTES_PER_CALL))
        if may_stop_midway:
            least = max(_LEAST_STEPS, paced * _LEAST_SECONDS / _RUN_SECONDS)
            limits.append(round(max(self._steps * _GROWTH, least)))
        if self._suspects:
            limits.append(self._suspects // 2)
        return max(min(limits), 1)

    def ran(self, steps: int, work: int, launches: int, seconds: float) -> None:
        """Take in a run that had no fault."""
        self._steps += steps
        self._suspects = max(self._suspects - steps, 0)
        if steps:
            rate = self._target.effort(work, launches + steps) / max(seconds, 1e-9)
            self._most_work = min(rate * _RUN_SECONDS, self._most_work * _SPEED_UP)

    def suspect(self, steps: int) -> None:
        """A kernel faults within so many of the next steps. With 0 or 1, the search has ended.

        The host does not wait for each kernel, so the step is found by bisection.
        """
        self._suspects = steps if steps > 1 else 0
