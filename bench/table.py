"""Results as text, with times in milliseconds."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from bench.ratios import geometric_mean, ratios

# Heading: the contender, and which of its times.
_TIMES = {
    "prange": ("numba prange", "seconds"),
    "nb-cuda": ("numba-cuda", "seconds"),
    "CuPy": ("CuPy", "seconds"),
    "CUDA C": ("CUDA C", "seconds"),
    "expert": ("expert CUDA C", "seconds"),
    "Taichi": ("Taichi", "seconds"),
    "DaCe": ("DaCe", "seconds"),
    "cpu": ("liftgpu cpu", "seconds"),
    "cuda": ("liftgpu cuda", "seconds"),
    "opencl": ("liftgpu opencl", "seconds"),
    "auto": ("liftgpu auto", "seconds"),
    "C kern": ("CUDA C", "kernel_seconds"),
    "exp kern": ("expert CUDA C", "kernel_seconds"),
    "kernel": ("liftgpu cuda", "kernel_seconds"),
}
_RATIOS = {
    "auto over numba-cuda": "x nb-cu",
    "auto over best plain peer": "x plain",
    "auto over best peer": "x best",
    "cpu over numba prange": "x prange",
    "cpu over Taichi": "x Taichi",
    "cpu over DaCe": "x DaCe",
    "kernel over CUDA C": "kern/C",
    "kernel over expert": "kern/exp",
}


def _milliseconds(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds * 1e3:.{sum(seconds < x for x in (0.1, 0.01, 0.001))}f}"


def _line(name: str, cells: Iterable[str]) -> str:
    return f"{name:<15}" + "".join(f"{cell:>9}" for cell in cells).rstrip()


def _cell(entry: dict[str, Any], clock: str) -> str:
    return "error" if "error" in entry else _milliseconds(entry.get(clock))


def summary(results: dict[str, Any]) -> str:
    """A line for each workload. Columns that would be empty are left out."""
    rows = results["workloads"]
    columns = {
        heading: [_cell(row["contenders"].get(name, {}), clock) for row in rows.values()] + [""]
        for heading, (name, clock) in _TIMES.items()
    }
    columns["floor"] = [_milliseconds(row["floors"].get("kernel")) for row in rows.values()] + [""]
    autos = [row["contenders"].get("liftgpu auto", {}) for row in rows.values()]
    columns["auto on"] = [auto.get("device", "") for auto in autos] + [""]
    for title, values in ratios(results).items():
        if values:
            cells = [f"{values[name]:.2f}" if name in values else "" for name in rows]
            columns[_RATIOS[title]] = [*cells, f"{geometric_mean(values.values()):.2f}"]
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    lines = zip([*rows, "geometric mean"], *columns.values(), strict=True)
    return "\n".join([_line("ms", columns), *(_line(name, cells) for name, *cells in lines)])


def progress(name: str, row: dict[str, Any]) -> str:
    """Each contender's time for one workload, and its kernels' in brackets."""
    parts = []
    for contender, entry in row["contenders"].items():
        kernel = _milliseconds(entry.get("kernel_seconds"))
        parts.append(
            " ".join(filter(None, [contender, _cell(entry, "seconds"), kernel and f"({kernel})"]))
        )
    return f"{name}: {', '.join(parts)}"
