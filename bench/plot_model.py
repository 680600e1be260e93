"""Plot predicted against measured time, from the files that `bench.model` writes."""

from __future__ import annotations

import argparse
import json
import statistics
import sys
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from bench.model import errors

_COLOURS = {"python": "#8c8c8c", "cpu": "#0072b2", "cuda": "#009e73", "opencl": "#e69f00"}
_PARTS = {"total": "the whole call", "copies": "copies"}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.plot_model", description=__doc__)
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("--output", type=Path, default=Path("docs/predictions.png"))
    options = parser.parse_args()
    figure = Figure((9, 4.4 * len(options.results)), layout="constrained")
    rows = figure.subplots(len(options.results), len(_PARTS), squeeze=False)
    for path, row in zip(options.results, rows, strict=True):
        results = json.loads(path.read_text())
        devices = results["hardware"]["devices"]
        host = devices.get("cuda", devices["cpu"]).partition(",")[0]
        for axes, (part, title) in zip(row, _PARTS.items(), strict=True):
            _scatter(axes, results["cases"], part)
            axes.set_title(f"{host}: {title}", fontsize=11)
    figure.savefig(options.output, dpi=100, metadata={"Software": None})
    return 0


def _scatter(axes: Any, cases: list[dict[str, Any]], part: str) -> None:
    for name, found in errors(cases, part).items():
        pairs = [
            (case["measured"][name][part], case["predicted"][name][part])
            for case in cases
            if case["measured"].get(name, {}).get(part)
        ]
        label = f"{name}: median error {statistics.median(found):.0%}"
        axes.loglog(*zip(*pairs, strict=True), ".", color=_COLOURS[name], alpha=0.7, label=label)
    ends = axes.get_xlim()
    axes.plot(ends, ends, color="black", linewidth=0.6)
    axes.set(xlabel="measured, s", ylabel="predicted, s", xlim=ends, ylim=ends)
    axes.legend(frameon=False)


if __name__ == "__main__":
    sys.exit(main())
