"""Unedited NumPy programs, from `bench.npbench`."""

from __future__ import annotations

import itertools
import statistics
from pathlib import Path

from bench.publish.results import Json, host, load
from bench.publish.table import Slots, Table
from bench.publish.wording import listed, ms, ratio

_BEHIND, _WELL_AHEAD = 0.9, 10
_IN_THE_SUITE = 54
_DEVICES = ("auto", "cpu", "cuda", "opencl")


def slots(folder: Path) -> Slots:
    results = load(folder, "npbench")
    programs = results["programs"]
    warm, on_cpu = _warm(programs, "auto"), _warm(programs, "cpu")
    first, second, third = (_at_call(programs, k) for k in range(3))
    columns = {"First call": first, "Warm": warm} | ({"`cpu`": on_cpu} if on_cpu else {})
    header = ["Program", "NumPy, ms", *columns]
    rows = [
        [
            f"`{name}`",
            ms(programs[name]["numpy"]["seconds"]),
            *(ratio(x[name]) if name in x else "-" for x in columns.values()),
        ]
        for name in warm
    ]
    half = (len(rows) + 1) // 2
    pairs = itertools.zip_longest(rows[:half], rows[half:], fillvalue=[""] * len(header))
    behind = sorted((name for name in warm if warm[name] < _BEHIND), key=warm.__getitem__)
    failures = [
        f"`{name}` under `{device}`"
        for name, row in programs.items()
        for device in _DEVICES
        if "error" in row.get(device, ())
    ]
    return {
        "npbench": Table(header * 2, [a + b for a, b in pairs], left=(0, len(header))),
        "npbench_host": host(results),
        "npbench_size": results["size"],
        "npbench_programs": str(len(warm)),
        "npbench_mean": _mean(warm),
        "npbench_cpu": _mean(on_cpu) if on_cpu else None,
        "npbench_first": _mean(first),
        "npbench_second": _mean(second),
        "npbench_third": _mean(third),
        "npbench_well_ahead": str(sum(x >= _WELL_AHEAD for x in warm.values())),
        "npbench_behind": listed(f"`{name}` ({ratio(warm[name])})" for name in behind),
        "npbench_untimed": str(_IN_THE_SUITE - len(warm)),
        "npbench_failures": listed(failures) if failures else None,
        "npbench_ports": _ports(programs, warm),
    }


def _ports(programs: Json, warm: dict[str, float]) -> str:
    """A sentence on the suite's own ports, of which none counts as slower than NumPy."""
    names = {x for row in programs.values() for x in row} - {"numpy", *_DEVICES}
    if not names:
        return "The suite's Numba, CuPy and JAX ports were not timed in this run."
    ports = [_warm(programs, port) for port in names]
    over_best = {x: warm[x] / max(1, *(port.get(x, 0) for port in ports)) for x in warm}
    behind = sum(round(x, 2) < 1 for x in over_best.values())
    return (
        f"Over the best of NumPy and the suite's ports ({listed(f'`{x}`' for x in sorted(names))}) "
        f"for each program, the geometric mean is {_mean(over_best)}, and liftgpu is behind on "
        f"{behind} of {len(warm)}. A port that fails or is stopped does not count."
    )


def _warm(programs: Json, device: str) -> dict[str, float]:
    timed = ((name, row) for name, row in programs.items() if "seconds" in row.get(device, ()))
    return {name: row["numpy"]["seconds"] / row[device]["seconds"] for name, row in timed}


def _at_call(programs: Json, number: int) -> dict[str, float]:
    return {
        name: programs[name]["numpy"]["seconds"] / programs[name]["auto"]["first_calls"][number]
        for name in _warm(programs, "auto")
    }


def _mean(speed_ups: dict[str, float]) -> str:
    return ratio(statistics.geometric_mean(speed_ups.values()))
