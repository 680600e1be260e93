"""The overhead model's accuracy, from `bench.model`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path

from bench.publish.results import HOSTS, Json, host, load
from bench.publish.table import Slots, Table, bold

PARTS = {"total": "the whole call", "copies": "copies"}


def runs(folder: Path) -> list[Json]:
    return [load(folder, f"model-{name}") for name in HOSTS]


def pairs(cases: Iterable[Json], part: str) -> dict[str, list[tuple[float, float]]]:
    """By device, the measured and the predicted seconds."""
    found: dict[str, list[tuple[float, float]]] = {}
    for case in cases:
        for name, measured in case["measured"].items():
            if measured[part]:
                found.setdefault(name, []).append((measured[part], case["predicted"][name][part]))
    return found


def slots(folder: Path) -> Slots:
    gpu, cpu = both = runs(folder)
    programs = list(dict.fromkeys(case["program"] for case in gpu["cases"]))

    def row(title: str, cell: Callable[[Json], str]) -> list[str]:
        return [title, *(cell(run["summary"]) for run in both)]

    rows = [
        row(
            "Warm `auto` over the oracle, mean of the cases over 1 ms",
            lambda x: bold(f"{x['auto_to_oracle_over_1_ms_without_wins']:.3f}"),
        ),
        row(
            f"The same for all {len(gpu['cases'])} cases",
            lambda x: bold(f"{x['auto_to_oracle_without_wins']:.3f}"),
        ),
        row("The worst case", lambda x: f"{x['worst_to_oracle']:.2f}"),
        row(
            "The most time lost to the undecorated function",
            lambda x: f"{x['most_seconds_lost'] * 1e6:.0f} µs",
        ),
        row(
            "Median error of predicted time, before any call",
            lambda x: bold(f"{x['median_error_of_total']['all']:.0%}"),
        ),
        row(
            "The same for copies alone", lambda x: bold(f"{x['median_error_of_copies']['all']:.0%}")
        ),
    ]
    excess = max(run["summary"]["auto_to_oracle_without_wins"] for run in both) - 1
    return {
        "model": Table(["", host(gpu), host(cpu)], rows),
        "model_programs": str(len(programs)),
        "model_sizes": str(len(gpu["cases"]) // len(programs)),
        "model_excess": f"{excess:.1%}",
    }
