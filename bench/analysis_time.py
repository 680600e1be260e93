"""How the time from bytecode to source grows with a loop's body."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import liftgpu

USUAL = 20  # statements

# The k-th statement of a body of each kind.
BODIES: dict[str, Callable[[int], str]] = {
    "stencil": lambda k: f"b[i] += {k + 2} * a[i + {k}] - a[i + {k + 1}]",
    "interleaved": lambda k: f"a[1024 * i + {2 * k}] = a[1024 * i + {2 * k + 1}] * x",
    "planes": lambda k: f"m[{k + 1}, i] = m[{k}, i] + m[0, i + 1]",
    "inner loops": lambda k: f"for j in range({k + 1}): m[j, i] = m[j, i] / 2 + a[j]",
    "branches": lambda k: f"if a[i + {k}] > x: b[i] += math.sqrt(a[i + {k}])",
    "gathers": lambda k: f"b[i] += a[p[i + {k}]]",
    "scatters": lambda k: f"a[p[i] + {k * 64}] = x * {k}",
    "reductions": lambda k: f"s{k} += a[i + {k}]" if k % 2 else f"s{k} = max(s{k}, a[i + {k}])",
    "contests": lambda k: f"if a[i + {k}] > s{k}: s{k} = a[i + {k}]",
    "scratch": lambda k: f"a[{k}] = x * i; b[i] += a[{k // 2}]",
    "in order": lambda k: f"a[i + {k + 1}] = a[i + {k}] / 2 + x",
}


def function(statement: Callable[[int], str], size: int) -> Any:
    lines = [statement(k) for k in range(size)]
    names = [f"s{k}" for k, line in enumerate(lines) if f"s{k}" in line]
    start = [f" {name} = 0.0" for name in names]
    body = [f"  {line}" for line in lines]
    source = ["def f(a, b, m, p, n, x):", *start, " for i in range(n):", *body]
    namespace = {"math": math}
    exec("\n".join([*source, f" return [{', '.join(names)}]"]), namespace)
    return namespace["f"]


def seconds(statement: Callable[[int], str], size: int) -> float:
    """Decorating, lifting, typing, analysing and emitting: all but the C compiler."""
    arguments = np.ones(1 << 16), np.ones(64), np.ones((size + 1, 64)), np.arange(1024), 50, 0.5
    best = math.inf
    for _ in range(3):
        plain, start = function(statement, size), time.process_time()
        liftgpu.parallel_loop("i")(plain).kernel_source("cpu", *arguments)
        best = min(best, time.process_time() - start)
    return best


def main() -> None:
    print(f"{'statements':<14}{USUAL:>8}{10 * USUAL:>8}   ratio")
    for name, statement in BODIES.items():
        usual, large = seconds(statement, USUAL), seconds(statement, 10 * USUAL)
        print(f"{name:<14}{usual * 1e3:>5.0f} ms{large * 1e3:>5.0f} ms{large / usual:>8.1f}")


if __name__ == "__main__":
    main()
