"""What `liftgpu run` gains on scripts with a hot loop, and what it costs those with none."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Sequence
from pathlib import Path

from bench.measure import machine
from bench.options import parser_for

_PROCESSES = 3

_SUM = """
total = 0
for i in range(300):
    for j in range(300):
        for k in range(500):
            total += (i * j + k) % 7
print(total)
"""
# Each has 45 million steps.
HOT = {
    "A scalar sum at module level": _SUM,
    "The same in a function": f"def main():{textwrap.indent(_SUM, '    ')}main()",
    "A product of NumPy arrays": """
import numpy as np
n = 356
a, b, c = np.ones((n, n)), np.arange(n * n).reshape(n, n) / n, np.zeros((n, n))
for i in range(n):
    for j in range(n):
        for k in range(n):
            c[i, j] += a[i, k] * b[k, j]
print(c.sum())
""",
    "A product of nested lists": """
n = 356
a, b = ([[float(i + sign * j) for j in range(n)] for i in range(n)] for sign in (1, -1))
c = [[0.0] * n for _ in range(n)]
for i in range(n):
    for j in range(n):
        for k in range(n):
            c[i][j] += a[i][k] * b[k][j]
print(sum(map(sum, c)))
""",
    "A scalar sum with `while`": """
total = i = 0
while i < 300:
    j = 0
    while j < 300:
        k = 0
        while k < 500:
            total += (i * j + k) % 7
            k += 1
        j += 1
    i += 1
print(total)
""",
}
_FUNCTION = """
def f{0}(n):
    total = 0
    for i in range(n):
        total += i * {0}
    return total
f{0}(100)
"""
IDLE = {
    "One `print`": "print('hello')",
    "A loop of 500,000 steps": """
total = 0
for i in range(500_000):
    total += i % 7
print(total)
""",
    "3,000 functions with loops": "".join(map(_FUNCTION.format, range(3000))),
    "11 million recursive calls": """
def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)
print(fib(33))
""",
    "2 million loops of three steps": """
def weight(n):
    total = 0
    for k in range(3):
        total += n * k
    return total
print(sum(map(weight, range(2_000_000))))
""",
    "2 million updates of a dict": """
counts = {}
for i in range(2_000_000):
    word = str(i % 1000)
    counts[word] = counts.get(word, 0) + 1
print(len(counts))
""",
}


def _timed(command: Sequence[object], cache: Path) -> tuple[float, bytes]:
    environment = {**os.environ, "LIFTGPU_CACHE_DIR": str(cache)}
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, *map(str, command)], env=environment)
    return time.perf_counter() - start, output


def seconds(source: str, processes: int) -> dict[str, float]:
    """The least of whole processes: plain, with an empty cache, and with what that one left."""
    times: dict[str, list[float]] = {"python": [], "cold": [], "warm": []}
    for _ in range(processes):
        with tempfile.TemporaryDirectory() as folder:
            script, outputs = Path(folder, "script.py"), set()
            script.write_text(source)
            for name, taken in times.items():
                runner = [] if name == "python" else ["-m", "liftgpu", "run"]
                elapsed, output = _timed([*runner, script], Path(folder, "cache"))
                taken.append(elapsed)
                outputs.add(output)
            assert len(outputs) == 1, outputs
    return {name: min(taken) for name, taken in times.items()}


def main() -> None:
    parser = parser_for("bench.scripts", __doc__)
    parser.add_argument("--processes", type=int, default=_PROCESSES, help="for each figure")
    options = parser.parse_args()
    results = machine()
    for kind, scripts in {"hot": HOT, "idle": IDLE}.items():
        for title, source in scripts.items():
            found = results.setdefault(kind, {})[title] = seconds(source, options.processes)
            print(title, *(f"{key} {value:.3f}" for key, value in found.items()), sep="  ")
    options.output.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
