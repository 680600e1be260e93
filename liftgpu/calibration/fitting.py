"""From micro-benchmarks to a profile.

Each parameter in turn gets the value with which the model predicts its own micro-benchmark, given
those before it. Each benchmark is measured at several times, and a parameter's error is how far
the model then is from those measurements, on average.
"""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from liftgpu.calibration.probe import Sample
from liftgpu.runtime.cost import parameters, pricing
from liftgpu.runtime.cost.parameters import Curve
from liftgpu.runtime.cost.pricing import Estimate
from liftgpu.runtime.cost.profile import Profile

_RANGE = 1000.0  # a parameter is sought within this factor of its guess
_SMALL = 1 << 20  # bytes
_DISTURBED = 1.25  # times as long as the quickest
_LEAST_SHARE = 0.03  # of a measurement, which a parameter is given however little is left for it


class Evidence(NamedTuple):
    """A measurement of the seconds that one part of the model should give for a workload."""

    predict: Callable[[Profile], float]
    seconds: float
    size: float = 1  # the point of a curve that it bears on

    @staticmethod
    def of(
        sample: Sample,
        part: Callable[[Estimate], float],
        seconds: float,
        size: float = 1,
        alone: bool = False,
    ) -> Evidence:
        return Evidence(
            lambda x: part(pricing.estimate(sample.workload, x, alone=alone)), seconds, size
        )


def fit(profile: Profile, name: str, evidence: Iterable[Evidence]) -> Profile:
    by_size: defaultdict[float, list[Evidence]] = defaultdict(list)
    for chunk in evidence:
        by_size[chunk.size].append(chunk)
    curve = tuple(
        (size, _undisturbed(profile, name, chunks)) for size, chunks in sorted(by_size.items())
    )
    fitted = _with(profile, name, _rising(curve, parameters.PARAMETERS[name].unit))
    errors = (abs(x.predict(fitted) / x.seconds - 1) for xs in by_size.values() for x in xs)
    return replace(fitted, errors={**profile.errors, name: round(statistics.mean(errors), 4)})


def _rising(curve: Curve, unit: str) -> Curve:
    """A small copy or entry that took longer than a larger one was disturbed."""
    if unit not in ("byte", "entry"):
        return curve
    power = unit == "byte"
    totals = [(size, value * size**power) for size, value in curve if size <= _SMALL]
    least = [(size, min(total for _, total in totals[k:])) for k, (size, _) in enumerate(totals)]
    return *((size, total / size**power) for size, total in least), *curve[len(totals) :]


def _undisturbed(profile: Profile, name: str, chunks: Sequence[Evidence]) -> float:
    """The median value, among measurements that other work on the machine did not slow."""
    solved = [(value, x) for x in chunks if (value := _solve(profile, name, x))]
    if not solved:
        return profile.cost(name, chunks[0].size)
    least = min(value for value, _ in solved)
    lowest = _with(profile, name, ((chunks[0].size, least),))
    calm = [value for value, x in solved if x.seconds <= _DISTURBED * x.predict(lowest)]
    return statistics.median(calm or [least])


def _with(profile: Profile, name: str, curve: Curve) -> Profile:
    return replace(profile, measured={**profile.measured, name: curve})


def _solve(profile: Profile, name: str, evidence: Evidence) -> float | None:
    """Find the parameter's value by bisection, as a larger one never shortens a prediction."""

    def predicted(value: float) -> float:
        return evidence.predict(_with(profile, name, ((evidence.size, value),)))

    guess = profile.cost(name, evidence.size)
    low, high = guess / _RANGE, guess * _RANGE
    wanted = max(evidence.seconds, predicted(low) + _LEAST_SHARE * evidence.seconds)
    if predicted(high) < wanted:  # the model has no way to be that slow
        return None
    while high > 1.005 * low:
        middle = math.sqrt(low * high)
        low, high = (middle, high) if predicted(middle) < wanted else (low, middle)
    return float(f"{high:.4g}")


def in_proportion(profile: Profile, guessed: Profile, name: str, others: Sequence[str]) -> Profile:
    """Parameters that were not measured are taken to be off their guesses as this one was."""
    factor = profile.cost(name) / guessed.cost(name)
    scaled = {
        x: parameters.scaled(guessed.curves[x], factor) for x in others if x not in profile.errors
    }
    return replace(profile, measured={**profile.measured, **scaled})
