"""How long a chunk may be for the next safepoint to come soon.

`chunks` sizes a chunk by counts of work, which can be far out: a load may miss every cache, and an
inner loop may run for any time. Where someone may be waiting for the loop, its measured speed
shortens the chunks further.
"""

from __future__ import annotations

from liftgpu.runtime.memory.job import Job

_TARGET_SECONDS = 0.04
_GROWTH = 8
_FIRST_WORK = 1 << 24  # additions in the first chunk of a loop that runs in order


class Pace:
    """The limit on the iterations in a chunk, during one entry to a loop."""

    def __init__(self) -> None:
        self.is_timed = False  # whether anyone may be waiting
        self.limit: int | None = None
        self._has_abandoned = False

    def allow(self, job: Job, count: int) -> int:
        """How many of these next iterations may run as one chunk."""
        if self.limit is None and self.is_timed and not job.plan.parallel:
            self.limit = max(_FIRST_WORK // max(job.sizes.work, 1), 1)
        return count if self.limit is None or job.indivisible else min(count, self.limit)

    def completed(self, job: Job, count: int, least: int, seconds: float, overhead: float) -> None:
        """Take in a chunk whose kernels ran for `seconds`, and whose copies took the `overhead`.

        `least` is the number of iterations that fill the device.
        """
        # The chunks of a float sum decide its last bits, which must not depend on a clock.
        if not (self._has_abandoned or (self.is_timed and not job.plan.reorders_floats)):
            return
        fitting = int(count * max(_TARGET_SECONDS, 4 * overhead) / max(seconds, 1e-9))
        if not job.plan.waits:
            fitting = max(fitting, least)
        if self.limit is not None:
            fitting = min(fitting, _GROWTH * self.limit)
        self.limit = max(fitting, 1)

    def abandoned(self) -> None:
        """A chunk took too long and was undone, so start again from a single iteration."""
        self.limit, self._has_abandoned = 1, True
