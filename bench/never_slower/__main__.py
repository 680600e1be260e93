"""What liftgpu costs the programs of `bench/unhelped`, or generated nests."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator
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
    try:
        return timing.measure(source, method)
    except Failure as failure:
        return {mode: {"error": str(failure)} for mode in MODES}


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
    parser.add_argument("--repeats", type=int, default=7, help="rounds of warm calls, at least")
    parser.add_argument("--processes", type=int, default=3, help="for each first call")
    parser.add_argument("--limit", type=float, default=60, help="seconds for one call")
    parser.add_argument("--generated", type=int, default=0, metavar="N", help="nests instead")
    parser.add_argument("--seed", type=int, default=0, help="of the nests")
    options = parser.parse_args()
    if unknown := [name for name in options.programs if name not in PROGRAMS]:
        parser.error(f"there is no program {unknown[0]}: choose from {', '.join(PROGRAMS)}")
    if min(options.repeats, options.processes) < 1:
        parser.error("--repeats and --processes must be at least 1")
    return options


def main() -> int:
    """Return 1 if a program fails or is beyond its bound, which `!` marks."""
    options = _options()
    bound = GENERATED if options.generated else PROMISED
    method = Method(options.repeats, options.processes, options.limit, bound.warm)
    programs: dict[str, Any] = {}
    for name, source in _sources(options):
        found = programs[name] = measure(source, method)
        columns = (f"{mode} {_summary(found[mode], bound)}" for mode in MODES)
        print(f"{name:20}", *columns, sep="  ", flush=True)
        if options.generated and not bound.is_kept_by(found):
            print(source, flush=True)
    results = machine() | {"repeats": method.repeats, "processes": method.processes}
    options.output.write_text(json.dumps(results | {"programs": programs}, indent=1) + "\n")
    kept = sum(map(bound.is_kept_by, programs.values()))
    print(f"{kept} of {len(programs)} programs are within the bound.")
    return int(kept < len(programs))


if __name__ == "__main__":
    sys.exit(main())
