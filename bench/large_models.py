"""How compile time, run time and memory grow with a function of array statements."""

from __future__ import annotations

import json
import os
import random
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import liftgpu
from bench.measure import least_seconds, machine
from bench.options import parser_for

# The statements of each model, and the side of its grids.
CASES = (30, 400), (300, 400), (900, 400), (300, 1265)
_FIELDS = 6
_RECENT = 12  # temporaries, among which a statement finds its operands
_FORMS = (
    "{0} * {1} + {c} * {2}",
    "({0} - {1}) / ({c} + {2} ** 2)",
    "np.where({0} > {1}, {2}, {c} * {0})",
    "np.maximum({0}, {c} * {1}) - {2}",
    "np.sqrt({0} * {0} + {c}) - {1}",
    "np.tanh({0}) * {c} + {1}",
    "{c} * (np.roll({0}, 1, axis=0) - np.roll({0}, -1, axis=1)) + {1}",
    "np.exp(-np.abs({0})) * {1}",
)


def model(statements: int) -> Callable[..., Any]:
    """Return a step like that of a weather model: it derives tendencies, and updates its fields."""
    rng, fields = random.Random(statements), [f"u{k}" for k in range(_FIELDS)]
    lines, made = [], list[str]()
    for k in range(statements):
        operands = [*made[-1:], *rng.sample(fields + made[-_RECENT:], 3)]
        if k % 10 == 9:
            lines.append(f"{rng.choice(fields)}[1:-1] += 0.01 * np.tanh({made[-1]}[2:])")
        else:
            made.append(f"t{k}")
            lines.append(
                f"t{k} = " + rng.choice(_FORMS).format(*operands, c=rng.randint(1, 9) / 10)
            )
    namespace: dict[str, Any] = {"np": np}
    exec("\n ".join([f"def step({', '.join(fields)}):", *lines]), namespace)
    step: Callable[..., Any] = namespace["step"]
    return step


def _peak_bytes(action: Callable[[], object]) -> int:
    tracemalloc.start()
    action()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def measure(statements: int, side: int, device: str) -> dict[str, Any]:
    plain = model(statements)
    lifted = liftgpu.parallel_loop(device=device)(plain)
    ours, theirs = (np.random.default_rng(0).random((_FIELDS, side, side)) for _ in range(2))
    start = time.perf_counter()
    lifted(*ours)
    first = time.perf_counter() - start
    plain(*theirs)
    assert np.allclose(ours, theirs)
    report = lifted.last_report
    assert report and {loop.device for loop in report.loops} == {device}, report
    warm = least_seconds(lambda: lifted(*ours))
    return {
        "statements": statements,
        "elements": side * side,
        "compile_seconds": first - warm,
        "seconds": warm,
        "numpy_seconds": least_seconds(lambda: plain(*theirs)),
        "bytes": _peak_bytes(lambda: lifted(*ours)),
        "numpy_bytes": _peak_bytes(lambda: plain(*theirs)),
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = parser_for("bench.large_models", __doc__)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["LIFTGPU_CACHE_DIR"] = cache
        rows = [measure(*case, options.device) for case in CASES]
    for row in rows:
        print(", ".join(f"{name} {value:.4g}" for name, value in row.items()))
    results = {**machine(), "device": options.device, "models": rows}
    options.output.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
