"""Time a warm call of a short loop on a GPU, beside CuPy's `multiply`."""

from __future__ import annotations

import importlib
import json
import statistics
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import liftgpu
from bench.measure import machine
from bench.options import parser_for
from bench.overhead import race
from liftgpu.runtime.devices import registry

ELEMENTS = 4096


def scale(a: Any, out: Any, k: float) -> None:
    for i in range(len(a)):
        out[i] = k * a[i]


def python_calls(call: Callable[[], object]) -> int:
    """Count its calls of Python functions. The least of three leaves out a renewed decision."""
    counts = []
    for _ in range(3):
        events: list[str] = []
        sys.setprofile(lambda _, event, __, events=events: events.append(event))  # type: ignore[misc]
        call()
        sys.setprofile(None)
        counts.append(events.count("call") - 1)
    return min(counts)


def measure() -> dict[str, dict[str, float]]:
    """Each contender has finished its work when it returns."""
    cupy = importlib.import_module("cupy")
    lifted, wait = (
        liftgpu.parallel_loop("i", device="cuda")(scale),
        cupy.cuda.Stream.null.synchronize,
    )
    a, out = np.ones(ELEMENTS), np.zeros(ELEMENTS)
    managed, theirs = (
        [liftgpu.to_device(x, "cuda") for x in (a, out)],
        [*map(cupy.asarray, (a, out))],
    )

    def resident() -> None:
        cupy.multiply(theirs[0], 2.0, out=theirs[1])
        wait()

    def with_copies() -> None:
        cupy.multiply(cupy.asarray(a), 2.0).get(out=out)

    def with_kept_arrays() -> None:
        theirs[0].set(a)
        cupy.multiply(theirs[0], 2.0, out=theirs[1]).get(out=out)

    cases = {
        "managed": (managed, resident),
        "cupy": (theirs, resident),
        "host": ([a, out], with_copies),
        "host_kept": ([a, out], with_kept_arrays),
    }
    results = {}
    for name, ((source, target), peer) in cases.items():

        def ours(source: Any = source, target: Any = target) -> None:
            lifted(source, target, 2.0)

        target[...] = 0
        times = race({"liftgpu": ours, "cupy": peer}, ())
        target[...] = 0
        ours()
        assert lifted.last_report
        assert lifted.last_report.loops[0].device == "cuda"
        assert target.tolist() == [2.0] * ELEMENTS
        results[name] = {x: statistics.median(seconds) for x, seconds in times.items()}
        results[name]["python_calls"] = python_calls(ours)
    return results


def main() -> int:
    options = parser_for("bench.warm_calls", __doc__).parse_args()
    gpu = registry.find("cuda").description
    results = {"description": gpu, "elements": ELEMENTS, "calls": measure()}
    options.output.write_text(json.dumps(machine() | results, indent=1) + "\n")
    print(json.dumps(results, indent=1))
    return 0


if __name__ == "__main__":
    sys.exit(main())
