"""Long functions of array statements, from `bench.large_models`."""

from __future__ import annotations

from pathlib import Path

from bench.publish.results import host, load
from bench.publish.table import Slots, Table
from bench.publish.wording import ms, ratio

_HEADER = ["Statements", "Elements", "Compiling, s", "Warm, ms", "Speed-up", "MB", "NumPy's MB"]


def slots(folder: Path) -> Slots:
    results = load(folder, "large_models")
    rows = [
        [
            str(model["statements"]),
            f"{model['elements']:,}",
            f"{model['compile_seconds']:.1f}",
            ms(model["seconds"]),
            ratio(model["numpy_seconds"] / model["seconds"]),
            *(f"{model[name] / 1e6:,.0f}" for name in ("bytes", "numpy_bytes")),
        ]
        for model in results["models"]
    ]
    return {
        "large_models": Table(_HEADER, rows, left=()),
        "large_models_device": results["device"],
        "large_models_host": host(results),
    }
