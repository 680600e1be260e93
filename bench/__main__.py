"""Time the workloads under liftgpu and its peers, host arrays in and out, and check each result."""

from __future__ import annotations

import argparse
import json
import sys
import time
from collections.abc import Sequence
from typing import Any

from bench import contenders, limits, table
from bench.measure import machine, measure
from bench.options import parser_for
from bench.workloads import SIZES, WORKLOADS


def _parser() -> argparse.ArgumentParser:
    names = [workload.name for workload in WORKLOADS]
    parser = parser_for("bench", __doc__)
    parser.add_argument(
        "--only",
        nargs="+",
        choices=names,
        default=names,
        metavar="PROGRAM",
        help=f"of {', '.join(names)}",
    )
    parser.add_argument(
        "--contenders",
        nargs="+",
        choices=contenders.NAMES,
        metavar="NAME",
        help=f"of {', '.join(map(repr, contenders.NAMES))}; default: all that are here but OpenCL",
    )
    parser.add_argument(
        "--kernels-only",
        action="store_true",
        help="time only the kernels of 'CUDA C' and 'liftgpu cuda', with the arrays on the device",
    )
    parser.add_argument("--size", choices=SIZES, help="default: full with CUDA, and else small")
    return parser


def _chosen(parser: argparse.ArgumentParser, options: argparse.Namespace) -> list[str]:
    here = contenders.available()
    wanted = options.contenders or [name for name in here if name != "liftgpu opencl"]
    if options.kernels_only:
        wanted = options.contenders or contenders.WITH_KERNEL_TIMES
        if others := set(wanted) - set(contenders.WITH_KERNEL_TIMES):
            parser.error(f"no kernel times are taken of {', '.join(sorted(others))}")
    if missing := [name for name in wanted if name not in here]:
        parser.error(f"this machine cannot run {', '.join(missing)}")
    return [name for name in here if name in wanted]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    names = _chosen(parser, options)
    results: dict[str, Any] = machine()
    devices = results["hardware"]["devices"]
    size = options.size or ("full" if "cuda" in devices else "small")
    results |= {"version": 2, "size": size, "limits": {}, "workloads": {}}
    errors = []
    for device, probe in (("cuda", limits.device), ("cpu", limits.host)):
        try:
            results["limits"] |= probe() if device in devices else {}
        except Exception as error:  # the times are worth having without their floors
            errors.append(f"The limits of {device}: {type(error).__name__}: {error}")
    print(
        *(f"{name} {rate / 1e9:,.0f}" for name, rate in results["limits"].items()),
        sep=", ",
        end=" G/s\n",
    )

    options.output.parent.mkdir(parents=True, exist_ok=True)
    start = time.perf_counter()
    for workload in (w for w in WORKLOADS if w.name in options.only):
        row = measure(workload, size, names, results["limits"], options.kernels_only)
        results["workloads"][workload.name] = row
        options.output.write_text(json.dumps(results, indent=1) + "\n")
        print(
            f"{time.perf_counter() - start:3.0f} s {table.progress(workload.name, row)}", flush=True
        )
        failed = {name: x["error"] for name, x in row["contenders"].items() if "error" in x}
        errors += [f"{workload.name} under {name}: {error}" for name, error in failed.items()]
    print(*errors, f"Wrote {options.output}", table.summary(results), sep="\n")
    return 1 if errors else 0


if __name__ == "__main__":
    sys.exit(main())
