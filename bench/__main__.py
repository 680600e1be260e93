"""Time the workloads under liftgpu and its peers, host arrays in and out, and check each result."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from bench import contenders, table
from bench.contest import Contest, add_size
from bench.measure import ROUNDS
from bench.options import parser_for
from bench.workloads import WORKLOADS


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
        help="time only the kernels of CUDA C and 'liftgpu cuda', with the arrays on the device",
    )
    add_size(parser)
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
    contest = Contest(options.output, options.size, version=2)
    contest.measure_limits()
    rounds = 0 if options.kernels_only else ROUNDS
    for workload in (w for w in WORKLOADS if w.name in options.only):
        contest.run(workload.name, workload, names, contenders.contender, rounds)
    return contest.finish(table.summary(contest.results))


if __name__ == "__main__":
    sys.exit(main())
