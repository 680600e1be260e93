"""Time the workloads under liftgpu and its peers, host arrays in and out, and check each result."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from bench.measure import WrongResult, machine, measure
from bench.workloads import SIZES, WORKLOADS


def main() -> int:
    names = [workload.name for workload in WORKLOADS]
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="WORKLOAD")
    parser.add_argument("--size", choices=SIZES, help="default: full with CUDA, and else small")
    parser.add_argument("--output", type=Path, default=Path("bench/results/latest.json"))
    options = parser.parse_args()

    results: dict[str, Any] = machine() | {"workloads": {}}
    size = options.size or ("full" if "cuda" in results["hardware"]["devices"] else "small")
    options.output.parent.mkdir(parents=True, exist_ok=True)
    for workload in (w for w in WORKLOADS if w.name in options.only):
        try:
            result = results["workloads"][workload.name] = measure(workload, size)
        except WrongResult as error:
            sys.exit(f"wrong: {error}")
        _show(workload.name, result)
    options.output.write_text(json.dumps(results, indent=1) + "\n")
    print(f"Wrote {options.output}")
    return 0


def _show(name: str, result: dict[str, Any]) -> None:
    rows = result["contenders"]
    print(
        f"{name + ' ' + str(list(result['size'])):<30}{'ms':>12}{'kernel ms':>12}{'x CPython':>12}"
    )
    for contender, row in rows.items():
        kernel = f"{row['kernel_seconds'] * 1e3:.2f}" if "kernel_seconds" in row else ""
        gain = rows["CPython"]["seconds"] / row["seconds"]
        print(
            f"  {contender:<28}{row['seconds'] * 1e3:>12.2f}{kernel:>12}{gain:>12.0f}", flush=True
        )


if __name__ == "__main__":
    sys.exit(main())
