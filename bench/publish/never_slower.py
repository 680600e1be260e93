"""What liftgpu costs programs that it cannot help, from `bench.never_slower`."""

from __future__ import annotations

import statistics
from collections.abc import Mapping
from pathlib import Path

from bench.never_slower.bounds import MODES, PROMISED
from bench.publish.results import Json, cores, load
from bench.publish.table import Slots, Table
from bench.publish.wording import listed

_MODES = {"decorator": "The decorator", "run": "`liftgpu run`"}
_PHASES = {"warm": "warm, times CPython's time", "first": "at first, seconds added"}


def slots(folder: Path) -> Slots:
    results = load(folder, "never_slower")
    programs = results["programs"]
    rows = [_row(programs, mode, phase) for mode in MODES for phase in _PHASES]
    beyond = (f"`{name}`" for name, x in programs.items() if not PROMISED.is_kept_by(x))
    header = ["", "Median", "Worst", "Worst program", "Within the bound"]
    return {
        "never_slower": Table(header, rows, left=(0, 3)),
        "never_slower_beyond": listed(beyond),
        "never_slower_programs": str(len(programs)),
        "never_slower_repeats": str(results["repeats"]),
        "never_slower_processes": str(results["processes"]),
        "never_slower_host": cores(results),
        "never_slower_python": results["versions"]["python"],
    }


def _row(programs: Json, mode: str, phase: str) -> list[str]:
    """A program that failed has no figures, and is not within the bound."""
    times = {name: x[mode][phase] for name, x in programs.items() if "error" not in x[mode]}
    costs = {name: _cost(phase, seconds) for name, seconds in times.items()}
    within = sum(not PROMISED.is_exceeded(phase, seconds) for seconds in times.values())
    figures = ["", "", ""]
    if costs:
        worst = max(costs, key=costs.__getitem__)
        figures = [f"{statistics.median(costs.values()):.2f}", f"{costs[worst]:.2f}", f"`{worst}`"]
    return [f"{_MODES[mode]}, {_PHASES[phase]}", *figures, f"{within} of {len(programs)}"]


def _cost(phase: str, seconds: Mapping[str, float]) -> float:
    plain, lifted = seconds["python"], seconds["liftgpu"]
    return lifted / plain if phase == "warm" else lifted - plain
