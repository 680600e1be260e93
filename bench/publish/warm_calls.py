"""A warm call on a GPU beside CuPy, from `bench.warm_calls`."""

from __future__ import annotations

from pathlib import Path

from bench.publish.results import Json, load, product
from bench.publish.table import Slots, Table
from bench.publish.wording import figures

_CASES = {
    "managed": "Managed arrays on the device",
    "cupy": "CuPy's arrays",
    "host": "The host's arrays, which CuPy copies with `asarray` and `get`",
    "host_kept": "The same, where CuPy copies into arrays that it keeps",
}


def slots(folder: Path) -> Slots:
    run = load(folder, "warm_calls")
    rows = [[title, *_row(run["calls"][name])] for name, title in _CASES.items()]
    return {
        "warm_calls": Table(["", "liftgpu", "CuPy", "Ratio", "Python calls"], rows),
        "warm_gpu": product(run["description"]),
        "warm_elements": f"{run['elements']:,}",
    }


def _row(case: Json) -> list[str]:
    times = (f"{figures(case[name] * 1e6, 2)} µs" for name in ("liftgpu", "cupy"))
    return [*times, f"{case['liftgpu'] / case['cupy']:.2f}", str(case["python_calls"])]
