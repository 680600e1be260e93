"""liftgpu's `cpu` beside Taichi and DaCe, from a run of `python -m bench` that had them."""

from __future__ import annotations

from pathlib import Path

from bench.publish.comparisons import Comparison, by_title, summary
from bench.publish.entries import placed
from bench.publish.results import Json, host, load_if_kept
from bench.publish.table import Slots, Table, bold
from bench.publish.wording import listed, ms, ratio
from bench.ratios import quickest, seconds

_OTHERS = ("Taichi", "DaCe")
_NAMES = ("numba prange", *_OTHERS, "liftgpu cpu")


def slots(folder: Path) -> Slots:
    if not (run := load_if_kept(folder, "compilers", version=2)):
        return dict.fromkeys(("compilers", "compilers_summary", "compilers_versions"))
    found = {x: Comparison(f"`cpu` over {x}", by_title(run, f"cpu over {x}")) for x in _OTHERS}
    rows = list(map(_line, run["workloads"].values()))
    return {
        **{f"mean_{name.lower()}": ratio(x.mean) for name, x in found.items()},
        **{f"behind_{name.lower()}": x.behind for name, x in found.items()},
        "compilers_summary": summary(found.values()),
        "compilers": Table(["ms", *_NAMES, "Floor"], rows),
        "compilers_host": host(run),
        "compilers_versions": listed(f"{x} {run['versions'][x.lower()]}" for x in _OTHERS),
    }


def _line(row: Json) -> list[str]:
    cells = {name: placed(row, name, ms(seconds(row, name))) for name in _NAMES}
    best = quickest(row, _NAMES)
    cells[best] = bold(cells[best])
    return [row["title"], *cells.values(), ms(row["floors"]["cpu"])]
