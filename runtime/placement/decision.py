"""A choice among the ways of running a job, which takes in the runs that are made under it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from liftgpu.runtime.cost.experience import Case
from liftgpu.runtime.cost.pricing import Estimate, Target
from liftgpu.runtime.cost.profile import PYTHON, Profile
from liftgpu.runtime.devices import registry

# A way is named by its device, by several with `+` between them, or by one of these.
AUTO = "auto"
DASK = "dask"
IN_ORDER = "cpu in order"  # a parallel loop's groups, one after another on the calling thread


def device_of(way: str) -> str:
    return "cpu" if way == IN_ORDER else way


class Way(NamedTuple):
    device: Target | None  # None for CPython, and for a backend that has not been started
    rates: Profile


class Decision:
    """A way of running a job, which stands until runs have used up the seconds that are `left`."""

    def __init__(
        self, case: Case, way: str, ways: Mapping[str, Way], estimates: Mapping[str, Estimate]
    ) -> None:
        self.case = case
        self.way = way
        self.ways = ways
        self.estimates = estimates
        self.name = device_of(way)
        self.device = ways[way].device
        self.times = case.records[way].times
        self.measured = {name for name in ways if case.records[name].times}  # at this size
        self.reason = ""
        self.owed: dict[str, float] = {}  # what preparing each faster way would cost
        self.terms: object = None  # what was asked
        self._excused = False
        self.epoch = registry.epoch
        self.granted = self.left = 0.0

    def grant(self, seconds: float) -> None:
        self.granted = self.left = seconds

    def stands(self, terms: object) -> bool:
        return self.left > 0 and self.terms == terms and self.epoch == registry.epoch

    @property
    def expected(self) -> float:
        return max(self.estimates[self.way].total, 1e-9)  # a coarse clock may measure nothing

    @property
    def overhead(self) -> float:
        """The seconds that are expected outside kernels."""
        estimate = self.estimates[self.way]
        return estimate.total - estimate.kernel

    def observe(self, seconds: float, kernel_seconds: float) -> None:
        """Record a run of the whole job."""
        self.left -= seconds
        self.times.append((seconds, kernel_seconds))

    def rival_took(self, seconds: float) -> None:
        """Record how long CPython has been measured to take, and end the decision."""
        self.case.records[PYTHON].times.append((seconds, seconds))
        self.case.take_in(PYTHON, self.estimates[PYTHON])
        self.granted, self.left = self.granted - self.left, 0.0

    def spend(self, seconds: float) -> None:
        """Count the seconds of a run that says nothing of the next."""
        self.left -= seconds

    def skip_warmup(self, seconds: float, kernel_seconds: float) -> None:
        """Ignore this run's time, since it included warm-up. Only one run is ever ignored."""
        if self._excused:
            self.observe(seconds, kernel_seconds)
        else:
            self.granted, self._excused = self.granted + seconds, True

    def overran(self, seconds: float, whole: float) -> None:
        """A run has been stopped after these seconds, and would have needed `whole`."""
        self.times.append((whole, whole))
        self.granted, self.left = self.granted - self.left + seconds, 0.0
