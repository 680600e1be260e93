"""Time nests that run as wavefronts, beside the same loops compiled by Numba to run in order."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from bench import contenders
from bench.contenders import Contender
from bench.contest import Contest, add_size
from bench.options import parser_for
from bench.publish import wavefronts as published
from bench.wavefronts import numba_loops, programs
from bench.workloads import Workload

_NAMES = ("numba serial", "numba as written", "liftgpu cpu", "liftgpu cuda", "liftgpu auto")
_ROUNDS = 2


def _enter(name: str, workload: Workload) -> Contender:
    if name.startswith("liftgpu"):
        return contenders.preferring(name.removeprefix("liftgpu "), workload)
    from bench.peers.numba_prange import compiled

    rewritten = getattr(numba_loops, workload.name)
    return Contender(compiled(rewritten if name == "numba serial" else workload.function, False))


def main(arguments: Sequence[str] | None = None) -> int:
    here = contenders.available()
    here += ["numba as written"] if "numba serial" in here else []
    names, titles = [x for x in _NAMES if x in here], [x.name for x in programs.WORKLOADS]
    parser = parser_for("bench.wavefronts", __doc__)
    parser.add_argument("--only", nargs="+", choices=titles, default=titles)
    parser.add_argument("--contenders", nargs="+", choices=names, default=names)
    add_size(parser)
    options = parser.parse_args(arguments)

    contest = Contest(options.output, options.size)
    contest.measure_limits()
    for workload in (x for x in programs.WORKLOADS if x.name in options.only):
        contest.run(workload.name, workload, options.contenders, _enter, _ROUNDS)
    return contest.finish(published.table(contest.results))


if __name__ == "__main__":
    sys.exit(main())
