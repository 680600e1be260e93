"""The overhead model's side of a loop's report, as plain data."""

from __future__ import annotations

import linecache
import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from types import CodeType
from typing import Any

from liftgpu.codegen.dialects import DIALECTS
from liftgpu.compiler.dispatch_decision import DispatchDecision
from liftgpu.runtime.cost import pricing, profile, readiness
from liftgpu.runtime.cost.pricing import Estimate
from liftgpu.runtime.cost.profile import PYTHON
from liftgpu.runtime.cost.workload import Workload
from liftgpu.runtime.devices import registry
from liftgpu.runtime.placement.decision import DASK, IN_ORDER, Way, device_of

_MOST_LINES = 60
_BEYOND, _LEAST_END = 1 << 8, 1 << 27  # how far past the loop's own size the curves go


class Forecast:
    def __init__(self, code: CodeType, lines: range) -> None:
        self._code = code
        self._lines = lines
        self._dispatches: Counter[DispatchDecision] = Counter()
        self._own: Counter[DispatchDecision] = (
            Counter()
        )  # those in which the kernel was this loop's

    def add(self, dispatch: DispatchDecision, times: int, own: bool) -> None:
        self._dispatches[dispatch] += times
        if own:
            self._own[dispatch] += times

    def copy_in(self) -> dict[str, int]:
        return self._copied("sent")

    def copy_out(self) -> dict[str, int]:
        return self._copied("returned")

    def _copied(self, direction: str) -> dict[str, int]:
        totals: Counter[str] = Counter()
        for dispatch, times in self._own.items():
            for usage in dispatch.usage:
                totals[usage.array.name] += times * getattr(usage, direction)
        return dict(+totals)

    def predicted_seconds(self) -> dict[str, float]:
        """The prediction for each device. `cpu` has the way that was taken, or else the quicker."""
        totals: dict[str, float] = {}
        for dispatch, times in self._dispatches.items():
            each = {name: estimate.total for name, _, estimate in self._estimates(dispatch)}
            if (alone := each.pop(IN_ORDER, None)) and dispatch.decision.way != "cpu":
                each["cpu"] = (
                    alone if dispatch.decision.way == IN_ORDER else min(alone, each["cpu"])
                )
            for name, seconds in each.items():
                totals[name] = totals.get(name, 0.0) + times * seconds
        return totals

    def predictions(self) -> dict[str, dict[str, Any]]:
        found: dict[str, dict[str, Any]] = {}
        for dispatch, times in self._dispatches.items():
            for name, way, estimate in self._estimates(dispatch):
                if name not in found:
                    found[name] = self._heading(dispatch, name, way)
                found[name]["chosen"] |= name == dispatch.decision.way
                found[name]["seconds"] += times * estimate.total
                for part, seconds in estimate._asdict().items():
                    found[name]["parts"][part] += times * seconds
        return found

    def _heading(self, dispatch: DispatchDecision, name: str, way: Way) -> dict[str, Any]:
        here = name in dispatch.decision.ways
        return {
            "description": way.rates.description,
            "basis": "measured" if name in dispatch.decision.measured else way.rates.basis,
            "assumed": _is_assumed(dispatch, name),
            "chosen": False,
            "seconds": 0.0,
            "parts": dict.fromkeys(Estimate._fields, 0.0),
            "setup_seconds": readiness.setup(dispatch.variant.plan, *way) if here else None,
        }

    @cached_property
    def _imported(self) -> dict[str, Way]:
        return {
            name: Way(None, rates)
            for name, rates in profile.imported().items()
            if rates.backend != PYTHON
        }

    def _estimates(self, dispatch: DispatchDecision) -> Iterator[tuple[str, Way, Estimate]]:
        decision = dispatch.decision
        for name, estimate in decision.estimates.items():
            yield name, decision.ways[name], estimate
        for name, way in self._imported.items():
            if way.rates.backend == "cpu" or not dispatch.variant.plan.needs_host:
                yield name, way, pricing.estimate(decision.case.workload, way.rates)

    @cached_property
    def _largest(self) -> DispatchDecision | None:
        return max(self._own, key=lambda x: x.decision.estimates[PYTHON].total, default=None)

    @property
    def workload(self) -> Workload:
        assert self._largest
        return self._largest.decision.case.workload

    def scaling(self) -> dict[str, Any] | None:
        """Predict one entry like the largest, but with more or fewer iterations."""
        if not (dispatch := self._largest) or dispatch.variant.plan.endless:
            return None
        curves = {
            name: _curve(dispatch, name, way, x) for name, way, x in self._estimates(dispatch)
        }
        end = max(dispatch.iterations * _BEYOND, _LEAST_END // max(self.workload.sizes.work, 1))
        step = max(round(math.log2(end) / 32), 1)
        counts = [1 << k for k in range(0, end.bit_length() + step, step)]

        def beats(name: str, rivals: list[str]) -> int | None:
            return _threshold(lambda n: all(curves[name](n) < curves[x](n) for x in rivals), counts)

        devices = [
            x for x in curves if x not in (IN_ORDER, PYTHON) and not _is_assumed(dispatch, x)
        ]
        here = [PYTHON, *(name for name in devices if "@" not in name)]
        return {
            "entries": self._own.total(),
            "iterations": dispatch.iterations,
            "break_even": {name: beats(name, [PYTHON]) for name in devices},
            "fastest_from": {name: beats(name, [x for x in here if x != name]) for name in devices},
            "sizes": counts,
            "seconds": {name: list(map(curve, counts)) for name, curve in curves.items()},
        }

    def source(self) -> dict[str, Any] | None:
        file, numbers = self._code.co_filename, self._lines[:_MOST_LINES]
        lines = [linecache.getline(file, number).rstrip() for number in numbers]
        return {"file": file, "line": numbers.start, "lines": lines} if any(lines) else None

    def kernel(self) -> dict[str, str] | None:
        """The source for the device that ran the loop, or else for the quickest one."""
        if not (dispatch := self._largest):
            return None
        decision = dispatch.decision
        others = {name: x.total for name, x in decision.estimates.items() if name != PYTHON}
        name = (
            decision.way if decision.device else min(others, key=others.__getitem__, default="cpu")
        )
        if name == DASK:  # whose workers each choose their own
            name = "cpu"
        target = device_of(name).partition("+")[0].partition(":")[0]
        dialect = DIALECTS.get(target) or registry.find(target).dialect
        return {"target": target, "source": dispatch.variant.plan.source(dialect)}


def _is_assumed(dispatch: DispatchDecision, name: str) -> bool:
    """Whether the device's driver had not been started, so that the machine may not have it."""
    way = dispatch.decision.ways.get(name)
    return way is not None and way.device is None and name != PYTHON


def _curve(
    dispatch: DispatchDecision, name: str, way: Way, believed: Estimate
) -> Callable[[int], float]:
    """The model's, with kernels corrected as they were for this size."""
    workload = dispatch.decision.case.workload

    def modelled(count: int) -> Estimate:
        return pricing.estimate(workload.resized(count), way.rates, way.device, name == IN_ORDER)

    correction = believed.kernel / (modelled(workload.count).kernel or math.inf) or 1.0
    return cache(lambda count: modelled(count).scaled(1.0, correction).total)


def _threshold(holds: Callable[[int], bool], counts: list[int]) -> int | None:
    """The least count at which it holds, to about a hundredth."""
    if (high := next(filter(holds, counts), None)) is None:
        return None
    low = max((count for count in counts if count < high), default=0)
    while high - low > max(high // 100, 1):
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high
