"""Wavefronts beside the compiled loop in order, from `bench.wavefronts`."""

from __future__ import annotations

from pathlib import Path

from bench.publish.entries import entered, on_both_hosts, placed
from bench.publish.results import Json
from bench.publish.table import Slots, Table, bold
from bench.publish.wording import ms, over
from bench.ratios import quickest, seconds

_NUMBA = ("numba serial", "numba as written")
_OURS = ("liftgpu cpu", "liftgpu cuda", "liftgpu auto")
_FLOORS = {"cpu": "CPU floor", "gpu": "GPU floor"}


def slots(folder: Path) -> Slots:
    return on_both_hosts(folder, "wavefronts", table)


def table(run: Json) -> Table:
    rows, ours = run["workloads"].values(), entered(run, _OURS)
    floors = [side for side in _FLOORS if any(side in row["floors"] for row in rows)]

    def line(row: Json) -> list[str]:
        in_order = seconds(row, quickest(row, _NUMBA))
        cells = [f"{row['title']}, {row['description']}", ms(in_order)]
        for name in ours:
            found = seconds(row, name)
            cells += [placed(row, name, ms(found)), bold(over(in_order, found))]
        return cells + [ms(row["floors"].get(side)) for side in floors]

    header = ["ms", "Numba, in order"]
    for name in ours:
        header += [f"`{name.removeprefix('liftgpu ')}`", "Speed-up"]
    return Table(header + [_FLOORS[side] for side in floors], [line(row) for row in rows])
