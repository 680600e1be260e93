"""Work-groups beside the same algorithms in CUDA C, from `bench.groups`."""

from __future__ import annotations

from pathlib import Path

from bench.publish.results import load, product
from bench.publish.table import Slots, Table, bold
from bench.publish.wording import ms, ratio


def slots(folder: Path) -> Slots:
    results, rows = load(folder, "groups"), []
    for title, times in results["tasks"].items():
        peer = times["CUDA C"]
        cuda, opencl = (ratio(times[x] / peer) if x in times else "" for x in ("cuda", "opencl"))
        rows.append([title, ms(peer), bold(cuda), opencl])
    return {
        "groups": Table(["", "CUDA C, ms", "`cuda`", "`opencl`"], rows),
        "groups_gpu": product(results["hardware"]["devices"]["cuda"]),
    }
