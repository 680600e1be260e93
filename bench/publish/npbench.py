"""Unedited NumPy programs, from `bench.npbench`."""

from __future__ import annotations

import itertools
import statistics
from pathlib import Path

from bench.publish.results import Json, host, load
from bench.publish.table import Slots, Table
from bench.publish.wording import listed, ms, ratio

_BEHIND, _WELL_AHEAD = 0.9, 10
_HEADER = ["Program", "NumPy, ms", "First call", "Warm"]


def slots(folder: Path) -> Slots:
    results = load(folder, "npbench")
    programs = results["programs"]
    timed = {name: row for name, row in programs.items() if "seconds" in row.get("auto", ())}
    warm = {name: _speed_up(row, row["auto"]["seconds"]) for name, row in timed.items()}
    first = {name: _speed_up(row, row["auto"]["first_calls"][0]) for name, row in timed.items()}
    rows = [
        [f"`{name}`", ms(row["numpy"]["seconds"]), ratio(first[name]), ratio(warm[name])]
        for name, row in timed.items()
    ]
    half = (len(rows) + 1) // 2
    pairs = itertools.zip_longest(rows[:half], rows[half:], fillvalue=[""] * len(_HEADER))
    behind = sorted((name for name in warm if warm[name] < _BEHIND), key=warm.__getitem__)
    return {
        "npbench": Table(_HEADER * 2, [a + b for a, b in pairs], left=(0, len(_HEADER))),
        "npbench_host": host(results),
        "npbench_size": results["size"],
        "npbench_programs": f"{len(timed)} of {len(programs)}",
        "npbench_missing": listed(f"`{name}`" for name in programs if name not in timed),
        "npbench_mean": ratio(statistics.geometric_mean(warm.values())),
        "npbench_first": ratio(statistics.geometric_mean(first.values())),
        "npbench_well_ahead": str(sum(x >= _WELL_AHEAD for x in warm.values())),
        "npbench_behind": listed(f"`{name}` ({ratio(warm[name])})" for name in behind),
    }


def _speed_up(row: Json, seconds: float) -> float:
    return float(row["numpy"]["seconds"] / seconds)
