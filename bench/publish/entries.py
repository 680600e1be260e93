"""The contenders' entries in a file of results, as cells of a table."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path

from bench.publish.results import Json, host, load_if_kept
from bench.publish.table import Slots, Table


def on_both_hosts(folder: Path, name: str, table: Callable[[Json], Table]) -> Slots:
    """A benchmark's table and its host, from the GPU's host and from the small one."""
    found: Slots = {}
    for file, slot in ((name, name), (f"{name}-cpu", f"{name}_small")):
        run = load_if_kept(folder, file)
        found |= {slot: table(run) if run else None, f"{slot}_host": host(run) if run else None}
    return found


def entered(run: Json, names: Iterable[str]) -> list[str]:
    """Those of the contenders that entered for any workload."""
    rows = run["workloads"].values()
    return [name for name in names if any(name in row["contenders"] for row in rows)]


def placed(row: Json, name: str, figure: str) -> str:
    """A contender's figure, with how it ran unless that was in parallel on its own device."""
    if name not in row["contenders"]:
        return ""
    if not figure:
        return "failed"
    entry = row["contenders"][name]
    device = entry.get("device", "")
    notes = [] if name.endswith(device) else [f"`{device}`"]
    if device != "python" and not entry.get("parallel", True):
        notes.append("in order")
    return f"{figure} ({' '.join(notes)})" if notes else figure
