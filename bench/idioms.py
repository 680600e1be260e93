"""Loops over lists and objects beside CPython, with their packing and unpacking included."""

from __future__ import annotations

import json
import random
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import liftgpu
from bench.measure import machine
from bench.options import parser_for

Matrix = list[list[float]]
_SIDE, _PARTICLES, _STEPS = 500, 100_000, 100
_ROUNDS, _CALLS = 3, 3  # a round is one call in CPython, and this many of liftgpu's


def product_by_loops(a: Matrix, b: Matrix) -> Matrix:
    c = [[0.0] * len(b[0]) for _ in a]
    for i in range(len(a)):
        for j in range(len(b[0])):
            for k in range(len(b)):
                c[i][j] += a[i][k] * b[k][j]
    return c


def product_by_sum(a: Matrix, b: Matrix) -> Matrix:
    c = [[0.0] * len(b[0]) for _ in a]
    for i in range(len(a)):
        for j in range(len(b[0])):
            c[i][j] = sum(a[i][k] * b[k][j] for k in range(len(b)))
    return c


def product_by_comprehension(a: Matrix, b: Matrix) -> Matrix:
    columns = list(zip(*b, strict=True))
    return [[sum(x * y for x, y in zip(i, column, strict=True)) for column in columns] for i in a]


@dataclass
class Particle:
    x: float
    y: float
    vx: float
    vy: float
    bounces: int = 0

    def move(self, dt: float) -> None:
        self.x += self.vx * dt
        self.y += self.vy * dt


def drift(particles: list[Particle], dt: float, steps: int) -> list[Particle]:
    for _ in range(steps):
        for i in particles:
            i.x += i.vx * dt
            i.y += i.vy * dt
    return particles


def bounce(particles: list[Particle], dt: float, steps: int) -> list[Particle]:
    for _ in range(steps):
        for i in particles:
            i.vy -= 9.81 * dt
            i.move(dt)
            if i.y < 0:
                i.y, i.vy = -i.y, -0.8 * i.vy
                i.bounces += 1
    return particles


def matrices(scale: float) -> tuple[Matrix, Matrix]:
    draw, side = random.Random(0).random, round(_SIDE * scale)
    a, b = ([[draw() for _ in range(side)] for _ in range(side)] for _ in range(2))
    return a, b


def particles(scale: float) -> tuple[list[Particle], float, int]:
    draw, count = random.Random(0).random, round(_PARTICLES * scale)
    return [Particle(draw(), draw(), draw(), draw()) for _ in range(count)], 0.01, _STEPS


Program = tuple[Callable[..., Any], Callable[[float], tuple[Any, ...]]]
PROGRAMS: dict[str, Program] = {
    "Matrix product, three loops": (product_by_loops, matrices),
    "Matrix product, `sum` of a generator": (product_by_sum, matrices),
    "Matrix product, nested comprehensions": (product_by_comprehension, matrices),
    "Particles that drift": (drift, particles),
    "Particles with a method and a branch": (bounce, particles),
}


def measure(program: Program, device: str, scale: float = 1) -> dict[str, float]:
    """Median seconds. Each call has fresh arguments, and must give CPython's result exactly."""
    plain, make = program
    lifted = liftgpu.parallel_loop("i", device=device, strict=True)(plain)

    def timed(function: Callable[..., Any]) -> tuple[float, Any]:
        arguments = make(scale)
        start = time.perf_counter()
        result = function(*arguments)
        return time.perf_counter() - start, result

    timed(lifted)  # which compiles it
    theirs, ours = [], []
    for _ in range(_ROUNDS):
        seconds, expected = timed(plain)
        theirs.append(seconds)
        for _ in range(_CALLS):
            seconds, result = timed(lifted)
            ours.append(seconds)
            assert result == expected
            assert lifted.last_report
            assert {(x.device, x.parallel) for x in lifted.last_report.loops} == {(device, True)}
    return {"python": statistics.median(theirs), "warm": statistics.median(ours)}


def main() -> None:
    parser = parser_for("bench.idioms", __doc__)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    results = {}
    for title, program in PROGRAMS.items():
        found = results[title] = measure(program, options.device)
        print(f"{title}: {found['python'] / found['warm']:.1f} times CPython", found)
    sizes = {"side": _SIDE, "particles": _PARTICLES, "steps": _STEPS}
    record = machine() | {"device": options.device, "sizes": sizes, "programs": results}
    options.output.write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main()
