"""Time NPBench's unedited NumPy programs under a bare decorator, and check each result."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bench.measure import machine
from bench.npbench.suite import DEVICES, NUMPY, PORTS, names_in
from bench.npbench.timing import Worker
from bench.options import parser_for


def main(arguments: Sequence[str] | None = None) -> int:
    parser = parser_for("bench.npbench", __doc__)
    parser.add_argument("folder", type=Path, help="a checkout of github.com/spcl/npbench")
    parser.add_argument("--size", choices=["S", "M", "L"], default="M")
    parser.add_argument("--only", nargs="+", metavar="PROGRAM")
    parser.add_argument("--contenders", nargs="+", choices=[*DEVICES, *PORTS], default=["auto"])
    parser.add_argument("--together", type=int, default=1, help="programs that make inputs at once")
    parser.add_argument("--limit", type=float, default=60, help="seconds for a contender's calls")
    options = parser.parse_args(arguments)
    if not (known := names_in(options.folder)):
        parser.error(f"{options.folder} is no checkout of NPBench: it has no bench_info/*.json")
    if unknown := [name for name in options.only or () if name not in known]:
        parser.error(f"NPBench has no {', '.join(unknown)}")
    libraries = {name.partition("_")[0] for name in options.contenders if name in PORTS}
    if missing := sorted(name for name in libraries if not find_spec(name)):
        parser.error(f"this machine cannot import {', '.join(missing)}")

    names, rows = options.only or known, dict[str, Any]()
    results = {**machine(), "size": options.size, "programs": rows}
    for start in range(0, len(names), options.together):
        workers = {
            name: Worker(options.folder, name, options.size, options.contenders)
            for name in names[start : start + options.together]
        }
        for worker in workers.values():
            worker.wait_until_ready()
        for name, worker in workers.items():
            rows[name] = row = worker.measure(options.limit)
            print(f"{name}: {_summary(row)}", flush=True)
            options.output.write_text(json.dumps(results, indent=1))
    return any("error" in row.get(x, ()) for row in rows.values() for x in (NUMPY, *DEVICES))


def _summary(row: dict[str, Any]) -> str:
    def cell(name: str, found: dict[str, Any]) -> str:
        if "error" in found:
            return f"{name}: {found['error']}"
        if name == NUMPY or "error" in row[NUMPY]:
            return f"{name} {found['seconds'] * 1e3:.1f} ms"
        speed_up = row[NUMPY]["seconds"] / found["seconds"]
        return f"{name} {speed_up:.2f}x {found.get('device', '')}".strip()

    return ", ".join(cell(*item) for item in row.items())


if __name__ == "__main__":
    sys.exit(main())
