"""What liftgpu costs the programs of `bench/unhelped`, or generated nests."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from bench import unhelped
from bench.measure import machine
from bench.never_slower import nests, timing
from bench.never_slower.bounds import GENERATED, MODES, PROMISED, Bound
from bench.never_slower.timing import Failure, Method
from bench.options import parser_for

PROGRAMS = {path.stem: path for path in sorted(Path(unhelped.__path__[0]).glob("*/[!_]*.py"))}

_NEST_SECONDS = 0.3


def measure(source: str, method: Method) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for mode, times in zip(MODES, (timing.under_the_decorator, timing.as_a_script), strict=True):
        try:
            found[mode] = times(source, method)
        except Failure as failure:
            found[mode] = {"error": str(failure)}
    return found


def _summary(times: dict[str, Any], bound: Bound) -> str:
    if "error" in times:
        return f"FAILED: {times['error']}"
    first, warm = times["first"], times["warm"]
    marks = {phase: "!" if bound.is_exceeded(phase, x) else " " for phase, x in times.items()}
    return (
        f"{warm['python']:.2f} s  warm {warm['liftgpu'] / warm['python']:5.2f}{marks['warm']}"
        f" first {first['liftgpu'] - first['python']:+5.2f} s{marks['first']}"
    )


def _sources(options: argparse.Namespace) -> Iterator[tuple[str, str]]:
    if options.generated:
        for number, nest in enumerate(nests.generate(options.generated, options.seed)):
            yield f"{number}: {nest.title}", nest.sized(_NEST_SECONDS)
    else:
        for name in options.programs or PROGRAMS:
            yield name, PROGRAMS[name].read_text("utf-8")


def _options() -> argparse.Namespace:
    parser = parser_for("bench.never_slower", __doc__)
    parser.add_argument("programs", nargs="*", help="by default, all")
    parser.add_argument("--repeats", type=int, default=3, help="warm calls")
    parser.add_argument("--processes", type=int, default=2, help="for each first call")
    parser.add_argument("--jobs", type=int, default=1, help="programs at a time, given spare cores")
    parser.add_argument("--limit", type=float, default=60, help="seconds for one process")
    parser.add_argument("--generated", type=int, default=0, metavar="N", help="nests instead")
    parser.add_argument("--seed", type=int, default=0, help="of the nests")
    options = parser.parse_args()
    if unknown := [name for name in options.programs if name not in PROGRAMS]:
        parser.error(f"there is no program {unknown[0]}: choose from {', '.join(PROGRAMS)}")
    if min(options.repeats, options.processes, options.jobs) < 1:
        parser.error("--repeats, --processes and --jobs must be at least 1")
    return options


def main() -> int:
    """Return 1 if a program fails or is beyond its bound, which `!` marks."""
    options = _options()
    method = Method(options.repeats, options.processes, options.limit)
    bound = GENERATED if options.generated else PROMISED
    programs: dict[str, Any] = {}
    sources = dict(_sources(options))
    with ThreadPoolExecutor(options.jobs) as pool:
        measured = pool.map(partial(measure, method=method), sources.values())
        for name, found in zip(sources, measured, strict=True):
            programs[name] = found
            columns = (f"{mode} {_summary(found[mode], bound)}" for mode in MODES)
            print(f"{name:20}", *columns, sep="  ", flush=True)
            if options.generated and not bound.is_kept_by(found):
                print(sources[name], flush=True)
    results = machine() | {"repeats": method.repeats, "processes": method.processes}
    options.output.write_text(json.dumps(results | {"programs": programs}, indent=1) + "\n")
    kept = sum(map(bound.is_kept_by, programs.values()))
    print(f"{kept} of {len(programs)} programs are within the bound.")
    return int(kept < len(programs))


if __name__ == "__main__":
    sys.exit(main())
