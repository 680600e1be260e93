"""The plots, at one size for the page and another for the paper."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from bench.publish import model
from bench.publish.comparisons import Comparison, comparisons
from bench.publish.results import Json, product
from bench.publish.wording import ratio

_DEVICES = {"python": "#8c8c8c", "cpu": "#0072b2", "cuda": "#009e73", "opencl": "#e69f00"}
_AHEAD, _BEHIND = "#0072b2", "#d55e00"
# The first four that were measured are plotted.
_PLOTTED = ("best_plain_peer", "best_peer", "expert_kernel", "prange", "kernel", "numba_cuda")
_PANELS = 4
_PAPER = {
    "font.size": 7,
    "font.family": "STIXGeneral",
    "mathtext.fontset": "stix",
    "axes.linewidth": 0.5,
    "lines.markersize": 3,
    "legend.fontsize": 6,
    "legend.handlelength": 1,
    "svg.hashsalt": "liftgpu",
}


def for_page(results: Path, folder: Path) -> None:
    options = {"dpi": 100, "metadata": {"Software": None}}
    _ratios(results, (9, 9.4), columns=2).savefig(folder / "ratios.png", **options)
    _predictions(model.runs(results), (9, 8.8)).savefig(folder / "predictions.png", **options)


def for_paper(results: Path, folder: Path) -> None:
    with matplotlib.rc_context(_PAPER):
        _ratios(results, (7, 2.9), columns=4).savefig(folder / "ratios.svg")
        _predictions(model.runs(results)[:1], (3.4, 1.9)).savefig(folder / "predictions.svg")


def _ratios(results: Path, size: tuple[float, float], columns: int) -> Any:
    figure, found = Figure(size, layout="constrained"), comparisons(results)
    grid = figure.subplots(_PANELS // columns, columns)
    for axes, comparison in zip(grid.flat, filter(None, map(found.get, _PLOTTED)), strict=False):
        _bars(axes, comparison)
    return figure


def _bars(axes: Any, comparison: Comparison) -> None:
    names, values = zip(*comparison.worst_first, strict=True)
    colours = [_BEHIND if name in comparison.losses else _AHEAD for name in names]
    axes.barh(names, [x - 1 for x in values], left=1, height=0.7, color=colours)
    axes.axvline(1, color="black", linewidth=0.6)
    axes.axvline(comparison.mean, color="black", linewidth=0.6, linestyle="--")
    low, high = math.floor(math.log2(min(*values, 0.5))), math.ceil(math.log2(max(*values, 2)))
    step = math.ceil((high - low) / 4)
    powers = [k for k in range(low, high + 1) if k % step == 0]
    axes.set_xscale("log")
    axes.set_xticks([2.0**k for k in powers], [f"1/{2**-k}" if k < 0 else 2**k for k in powers])
    axes.set(xlim=(2.0**low, 2.0**high), ylim=(-0.6, len(names) - 0.4))
    axes.minorticks_off()
    axes.tick_params(axis="y", length=0)
    axes.spines[["left", "top", "right"]].set_visible(False)
    axes.set_xlabel(f"geometric mean {ratio(comparison.mean)}")
    title = comparison.heading.partition(",")[0].replace("`", "").replace(" over", "\nover")
    axes.set_title(title, fontsize="medium")


def _predictions(runs: Sequence[Json], size: tuple[float, float]) -> Any:
    figure = Figure(size, layout="constrained")
    grid = figure.subplots(len(runs), len(model.PARTS), squeeze=False)
    for run, row in zip(runs, grid, strict=True):
        devices = run["hardware"]["devices"]
        for axes, (part, title) in zip(row, model.PARTS.items(), strict=True):
            _scatter(axes, run, part)
            name = product(devices.get("cuda", devices["cpu"]))
            axes.set_title(f"{name}: {title}", fontsize="medium")
    return figure


def _scatter(axes: Any, run: Json, part: str) -> None:
    for name, pairs in model.pairs(run["cases"], part).items():
        label = f"{name} {run['summary'][f'median_error_of_{part}'][name]:.0%}"
        axes.loglog(*zip(*pairs, strict=True), ".", color=_DEVICES[name], alpha=0.7, label=label)
    ends = axes.get_xlim()
    axes.plot(ends, ends, color="black", linewidth=0.6)
    axes.set(xlabel="measured, s", ylabel="predicted, s", xlim=ends, ylim=ends)
    axes.legend(
        frameon=False,
        handletextpad=0,
        labelspacing=0.1,
        borderpad=0,
        borderaxespad=0.2,
        loc="upper left",
    )
