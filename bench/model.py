"""Judge the overhead model: `auto` against the best device, and predictions against the clock."""

from __future__ import annotations

import copy
import json
import math
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import liftgpu
from bench.measure import WrongResult, machine
from bench.options import parser_for
from bench.sweep import SWEEPS, Sweep
from liftgpu.calibration.routine import calibrate
from liftgpu.runtime.cost import profile
from liftgpu.runtime.devices import registry

PLAIN = "undecorated"
_SIZES, _ROUNDS = 7, 11
_BURST, _WARMING = 3e-3, 0.06  # seconds of one contender: in a round, and beforehand
_WARM_CALLS = 12  # the least for `auto`
_TOO_SLOW = 0.25  # seconds: for one call in CPython, or for all of a hopeless contender's rounds


def main() -> int:
    names = [sweep.name for sweep in SWEEPS]
    parser = parser_for("bench.model", __doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="PROGRAM")
    options = parser.parse_args()

    devices = [x.name for x in liftgpu.devices() if ":" not in x.name]
    found = (name if name == "python" else registry.find(name) for name in devices)
    calibrate([device for device in found if profile.of(device).basis != profile.FULL])
    shrink = 1 if "cuda" in devices else 8
    cases: list[dict[str, Any]] = []
    for sweep in SWEEPS:
        if sweep.name in options.only:
            cases += _cases(sweep, devices, shrink)
            results = {**machine(), "summary": summarise(cases), "cases": cases}
            options.output.write_text(_dumps(results))  # so that a run cut short leaves its part
    print(json.dumps(results["summary"], indent=1))
    return 0


def _dumps(results: dict[str, Any]) -> str:
    """With a line for each case, and times to four figures."""
    short = json.loads(json.dumps(results), parse_float=lambda x: float(f"{float(x):.4g}"))
    lines = ",\n".join(f"  {json.dumps(case)}" for case in short.pop("cases"))
    return f'{json.dumps(short, indent=1)[:-2]},\n "cases": [\n{lines}\n ]\n}}\n'


def _lift(sweep: Sweep, device: str) -> Any:
    return liftgpu.parallel_loop(*sweep.loops.split(), device=device)(sweep.function)


def _cases(sweep: Sweep, devices: list[str], shrink: float) -> list[dict[str, Any]]:
    auto, cases = _lift(sweep, "auto"), list[_Case]()
    devices = devices if sweep.loops else ["python", "cpu"]
    for size in sweep.sizes(_SIZES, shrink):
        if (
            cases
            and cases[-1].once.get("python", 0) * (size / cases[-1].size) ** sweep.power > _TOO_SLOW
        ):
            devices = devices[1:]
        cases.append(_Case(sweep, size, auto, devices))
    for _ in range(_ROUNDS):  # over all sizes, so that each is measured at moments far apart
        for case in cases:
            case.run_round()
    results = [case.result() for case in cases]
    for x in results:
        seconds = " ".join(f"{name} {s * 1e3:.3f}" for name, s in x["seconds"].items())
        print(
            f"{sweep.name} {x['size']}: {x['ratio']:.2f} on {x['chosen']}; ms: {seconds}",
            flush=True,
        )
    return results


class _Case:
    """Each device gets a function that has never been called, so that it has learnt nothing."""

    def __init__(self, sweep: Sweep, size: int, auto: Any, devices: list[str]) -> None:
        self.size = size
        self._name = sweep.name
        self._arguments = sweep.arguments(size)
        named = {name: _lift(sweep, name) for name in devices}
        self._predicted = _first_calls(sweep, named, auto, self._arguments)
        self._contenders = {
            **named,
            "auto": auto,
            **({PLAIN: sweep.function} if "python" in named else {}),
        }
        self.once = {name: self._warm(name) for name in self._contenders}
        self._times: dict[str, list[float]] = {name: [] for name in self._contenders}
        self._parts: dict[str, list[tuple[float, float]]] = {name: [] for name in devices}
        self._chosen: list[str] = []
        self._order = random.Random(size)

    def _warm(self, name: str) -> float:
        start, calls = time.perf_counter(), 0
        while calls < _WARM_CALLS * (name == "auto") or time.perf_counter() - start < _WARMING:
            self._contenders[name](*self._arguments)
            calls += 1
        return (time.perf_counter() - start) / calls

    def run_round(self) -> None:
        for name in self._order.sample(list(self._contenders), len(self._contenders)):
            function, times = self._contenders[name], self._times[name]
            if len(times) >= 3 and self.once[name] > max(
                3 * self.once["auto"], _TOO_SLOW / _ROUNDS
            ):
                continue
            times.append(_burst(function, self._arguments))
            if name != PLAIN:
                loop = function.last_report.loops[0]
                copies = loop.seconds_to_device + loop.seconds_from_device
                self._parts.get(name, []).append((copies, loop.kernel_seconds))
                self._chosen += [loop.device] * (name == "auto")

    def result(self) -> dict[str, Any]:
        times = self._times
        best = min(self._parts, key=lambda name: statistics.median(times[name]))
        return {
            "program": self._name,
            "size": self.size,
            "best": best,
            "chosen": statistics.mode(self._chosen),
            "ratio": statistics.median(
                a / b for a, b in zip(times["auto"], times[best], strict=False)
            ),
            "seconds": {name: _quiet(x) for name, x in times.items()},
            "predicted": self._predicted,
            "measured": {
                name: {
                    "total": _quiet(times[PLAIN if name == "python" else name]),
                    "copies": _quiet(x for x, _ in found),
                    "kernel": _quiet(x for _, x in found),
                }
                for name, found in self._parts.items()
            },
        }


def _quiet(times: Iterable[float]) -> float:
    """The median of the rounds that other work on the machine did not slow."""
    ordered = sorted(times)
    return statistics.median(x for x in ordered if x <= 1.25 * ordered[0])


def _first_calls(
    sweep: Sweep, contenders: dict[str, Any], auto: Any, arguments: tuple[Any, ...]
) -> dict[str, dict[str, float]]:
    """Check every result against the first contender's, and return what each predicted."""
    predicted, expected = {}, None
    for name, function in {**contenders, "auto": auto}.items():
        given = (*arguments[:-1], copy.copy(arguments[-1]))
        result = function(*given)
        result = given[-1] if result is None else result
        expected = result if expected is None else expected
        loop = function.last_report.loops[0]
        if not np.allclose(result, expected, 1e-9, 1e-9) or name not in (loop.device, "auto"):
            raise WrongResult(f"{sweep.name} on {name}:\n{loop}")
        for way in {"cpu": ("cpu", "python"), "python": (), "auto": ()}.get(name, (name,)):
            part = loop.predictions[way]["parts"]
            predicted[way] = {
                "total": loop.predictions[way]["seconds"],
                "copies": part["copies"] + part["packing"],
                "kernel": part["compute"] + part["memory"],
            }
    return predicted


def _burst(function: Callable[..., Any], arguments: tuple[Any, ...]) -> float:
    """The mean of some calls, after as many that warm the caches, unless one takes long."""
    for _ in range(2):
        calls, start = 0, time.perf_counter()
        while (seconds := time.perf_counter() - start) < _BURST:
            function(*arguments)
            calls += 1
        if seconds > 25 * _BURST:
            break
    return seconds / calls


def errors(cases: list[dict[str, Any]], part: str) -> dict[str, list[float]]:
    found: dict[str, list[float]] = {}
    for case in cases:
        for name, measured in case["measured"].items():
            if measured[part]:
                found.setdefault(name, []).append(
                    abs(case["predicted"][name][part] / measured[part] - 1)
                )
    return found


def summarise(cases: list[dict[str, Any]]) -> dict[str, Any]:
    def medians(part: str) -> dict[str, float]:
        found = errors(cases, part)
        found["all"] = [x for values in found.values() for x in values] or [0.0]
        return {name: statistics.median(values) for name, values in found.items()}

    long = [x["ratio"] for x in cases if x["seconds"][x["best"]] > 1e-3]
    return {
        "cases": len(cases),
        "cases_over_1_ms": len(long),
        "auto_to_oracle_over_1_ms": statistics.mean(long or [1.0]),
        "auto_to_oracle_over_1_ms_without_wins": statistics.mean(max(x, 1) for x in long or [1.0]),
        "auto_to_oracle_without_wins": statistics.mean(max(x["ratio"], 1) for x in cases),
        "auto_to_oracle": statistics.mean(x["ratio"] for x in cases),
        "worst_to_oracle": max(x["ratio"] for x in cases),
        "most_seconds_lost": max(
            x["seconds"]["auto"] - x["seconds"].get(PLAIN, math.inf) for x in cases
        ),
        "median_error_of_copies": medians("copies"),
        "median_error_of_total": medians("total"),
    }


if __name__ == "__main__":
    sys.exit(main())
