"""One step of a time loop beside Numba and bare launches, from `bench.steps`."""

from __future__ import annotations

from pathlib import Path

from bench.publish.entries import entered, on_both_hosts, placed
from bench.publish.results import Json
from bench.publish.table import Slots, Table
from bench.publish.wording import figures, over
from bench.ratios import quickest, seconds

_NUMBA = ("numba serial", "numba prange")


def slots(folder: Path) -> Slots:
    return on_both_hosts(folder, "steps", table)


def table(run: Json) -> Table:
    on_gpu = bool(entered(run, ["liftgpu cuda", "launches", "graph"]))

    def line(row: Json) -> list[str]:
        def step(name: str, clock: str = "seconds") -> str:
            found = seconds(row, name, clock)
            text = figures(found * 1e6 / row["size"][-1]) if found else ""
            return placed(row, name, text)

        numba = quickest(row, _NUMBA) or "numba prange"
        gain = over(seconds(row, numba), seconds(row, "liftgpu cpu"))
        cells = [row["title"], row["description"], step(numba), step("liftgpu cpu"), gain]
        if on_gpu:
            cells += [step(x, "kernel_seconds") for x in ("launches", "graph")]
            cells.append(step("liftgpu cuda"))
        return cells

    header = ["µs for a step", "Grid", "Numba", "`cpu`", "Speed-up"]
    header += ["Bare launches", "Bare graph", "`cuda`"] if on_gpu else []
    titles = [row["title"] for row in run["workloads"].values()]
    rows = sorted(run["workloads"].values(), key=lambda row: titles.index(row["title"]))
    return Table(header, [line(row) for row in rows])
