"""Judge the overhead model: `auto` against the best device, and predictions against the clock."""

from __future__ import annotations

import argparse
import copy
import json
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

import liftgpu
from bench.measure import WrongResult, machine
from bench.sweep import SWEEPS, Sweep
from liftgpu.calibration.routine import calibrate
from liftgpu.runtime import profile, registry

PLAIN = "undecorated"
_SIZES, _ROUNDS = 7, 9
_BURST, _WARMING = 3e-3, 0.06  # seconds of one contender: in a round, and beforehand
_WARM_CALLS = 12  # the least for `auto`
_TOO_SLOW = 0.25  # seconds, beyond which a contender gets few rounds, and no larger size
_FIXED = 5e-6  # seconds that the guard may cost


def main() -> int:
    names = [sweep.name for sweep in SWEEPS]
    parser = argparse.ArgumentParser(prog="python -m bench.model", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="PROGRAM")
    parser.add_argument("--output", type=Path, default=Path("bench/results/latest.json"))
    options = parser.parse_args()

    devices = [x.name for x in liftgpu.devices() if ":" not in x.name]
    for device in (name if name == "python" else registry.find(name) for name in devices):
        if profile.of(device).basis != profile.FULL:
            calibrate(device)
    shrink = 1 if "cuda" in devices else 8
    cases = [
        x for sweep in SWEEPS if sweep.name in options.only for x in _cases(sweep, devices, shrink)
    ]
    results = {**machine(), "summary": summarise(cases), "cases": cases}
    options.output.write_text(_dumps(results))
    print(json.dumps(results["summary"], indent=1))
    return 0


def _dumps(results: dict[str, Any]) -> str:
    """With a line for each case, and times to four figures."""
    short = json.loads(json.dumps(results), parse_float=lambda x: float(f"{float(x):.4g}"))
    lines = ",\n".join(f"  {json.dumps(case)}" for case in short.pop("cases"))
    return f'{json.dumps(short, indent=1)[:-2]},\n "cases": [\n{lines}\n ]\n}}\n'


def _lift(sweep: Sweep, device: str) -> Any:
    return liftgpu.parallel_loop(*sweep.loops.split(), device=device)(sweep.function)


def _cases(sweep: Sweep, devices: list[str], shrink: float) -> Iterable[dict[str, Any]]:
    auto, slow, last = _lift(sweep, "auto"), set[str](), None
    devices = devices if sweep.loops else ["python", "cpu"]
    for size in sweep.sizes(_SIZES, shrink):
        if last:
            growth = (size / last["size"]) ** sweep.power
            slow |= {x for x in ("python", PLAIN) if last["seconds"].get(x, 0) * growth > _TOO_SLOW}
        last = _case(sweep, size, auto, [x for x in devices if x not in slow])
        seconds = " ".join(f"{name} {x * 1e3:.3f}" for name, x in last["seconds"].items())
        print(
            f"{sweep.name} {size}: {last['ratio']:.2f} on {last['chosen']}; ms: {seconds}",
            flush=True,
        )
        yield last


def _case(sweep: Sweep, size: int, auto: Any, devices: list[str]) -> dict[str, Any]:
    """Each device gets a function that has never been called, so that it has learnt nothing."""
    arguments = sweep.arguments(size)
    contenders = {name: _lift(sweep, name) for name in devices}
    predicted = _first_calls(sweep, contenders, auto, arguments)
    contenders |= {"auto": auto, **({PLAIN: sweep.function} if "python" in devices else {})}
    for name, function in contenders.items():
        start, calls = time.perf_counter(), 0
        while calls < _WARM_CALLS * (name == "auto") or time.perf_counter() - start < _WARMING:
            function(*arguments)
            calls += 1

    times: dict[str, list[float]] = {name: [] for name in contenders}
    parts: dict[str, list[tuple[float, float]]] = {name: [] for name in devices}
    chosen, order = [], random.Random(size)
    for _ in range(_ROUNDS):  # so that a change in the machine's load falls on all alike
        for name, function in order.sample(list(contenders.items()), len(contenders)):
            if len(times[name]) < 3 or sum(times[name]) < _TOO_SLOW or name == "auto":
                times[name].append(_burst(function, arguments))
                if name in parts:
                    loop = function.last_report.loops[0]
                    parts[name].append(
                        (loop.seconds_to_device + loop.seconds_from_device, loop.kernel_seconds)
                    )
        chosen.append(auto.last_report.loops[0].device)
    seconds = {name: statistics.median(x) for name, x in times.items()}
    best = min(devices, key=seconds.__getitem__)
    return {
        "program": sweep.name,
        "size": size,
        "best": best,
        "chosen": statistics.mode(chosen),
        "ratio": statistics.median(a / b for a, b in zip(times["auto"], times[best], strict=False)),
        "seconds": seconds,
        "predicted": predicted,
        "measured": {
            name: {
                "total": _quiet(times[PLAIN if name == "python" else name]),
                "copies": _quiet(x for x, _ in found),
                "kernel": _quiet(x for _, x in found),
            }
            for name, found in parts.items()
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

    def beyond_guard(case: dict[str, Any]) -> float:
        others = (x for name, x in case["seconds"].items() if name != "auto")
        return float((case["seconds"]["auto"] - _FIXED) / min(others))

    long = [x["ratio"] for x in cases if x["seconds"][x["best"]] > 1e-3]
    return {
        "cases": len(cases),
        "cases_over_1_ms": len(long),
        "auto_to_oracle_over_1_ms": statistics.mean(long or [1.0]),
        "auto_to_oracle_over_1_ms_without_wins": statistics.mean(max(x, 1) for x in long or [1.0]),
        "auto_to_oracle_without_wins": statistics.mean(max(x["ratio"], 1) for x in cases),
        "auto_to_oracle": statistics.mean(x["ratio"] for x in cases),
        "worst_beyond_guard": max(map(beyond_guard, cases)),
        "median_error_of_copies": medians("copies"),
        "median_error_of_total": medians("total"),
    }


if __name__ == "__main__":
    sys.exit(main())
