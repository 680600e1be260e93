"""The least time that a workload could take, from what it must move and compute.

Bytes: each element that is needed is read once, and each result written once, even in a time loop.
The bus carries both directions at once, and all copies overlap the kernels.

Instructions: the program's own arithmetic, with its algorithm unchanged, after all that can be
hoisted, shared or fused. A multiply-add is one. Indices, loops, comparisons and conversions are
free, and narrow integers are packed into 32 bits. A division or square root counts as 4, and any
other math function as 8, which is fewer than libraries take for double precision. Matrix units are
left out, so a kernel that uses them may beat its floor.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from bench.checks import Case
from bench.programs import FOURIER_STEPS, Array

_DIVISION = _ROOT = 4
_FUNCTION = 8


class Needs(NamedTuple):
    bytes_in: int
    bytes_out: int
    kind: str  # of instructions: "f32", "f64" or "i32"
    instructions: float

    @property
    def bytes_through_memory(self) -> int:
        return self.bytes_in + self.bytes_out


def _interior(grid: Array) -> int:
    return math.prod(side - 2 for side in grid.shape)


def _triangle(square: Array) -> int:
    return len(square) * (len(square) + 1) // 2


# Each takes the program's arguments, with the results in place.
_INSTRUCTIONS: dict[str, tuple[str, Callable[..., float]]] = {
    "sine_cosine": ("f64", lambda angles, out: out.size * (2 * _FUNCTION + 1)),
    "mandelbrot": ("f64", lambda limit, out: 5 * out.sum(dtype=np.int64)),
    # The powers are the same for all coefficients, and a sine and a cosine share their angle.
    "fourier": ("f64", lambda out: out.size * FOURIER_STEPS * (_FUNCTION + 1.5)),
    # A block has 34 products, and 82 sums and exclusive ors of 16 bits.
    "idea": ("i32", lambda plain, keys, out: out.size / 8 * (34 + 82 / 2)),
    # A cell has two sums of three terms and a rule, on 8 bits.
    "life": ("i32", lambda start, generations, out: out.size * generations * 3 / 4),
    "gemm": ("f64", lambda alpha, beta, a, b, c: c.size * len(b)),
    "syrk": ("f64", lambda alpha, beta, a, c: _triangle(c) * a.shape[1]),
    "mvt": ("f64", lambda a, *vectors: 2 * a.size),
    "gesummv": ("f64", lambda alpha, beta, a, *others: 2 * a.size),
    "jacobi_2d": ("f64", lambda steps, a, b: 2 * steps * _interior(a) * 5),
    "heat_3d": ("f64", lambda steps, a, b: 2 * steps * _interior(a) * 9),
    "matrix_product": ("f32", lambda a, b, out: out.size * len(b)),
    "n_body": ("f64", lambda position, mass, out: mass.size**2 * (10 + _ROOT + _DIVISION)),
    "black_scholes": ("f64", lambda *x: x[0].size * (10 + _ROOT + 2 * _DIVISION + 4 * _FUNCTION)),
    "stencil": ("f64", lambda u, out: _interior(u) * 4),
    "convolution_2d": ("f32", lambda image, weights, out: out.size * weights.size),
    "sparse_product": ("f64", lambda starts, columns, *others: columns.size),
    "histogram": ("f64", lambda samples, counts: samples.size),
    "nearest_centre": ("f64", lambda points, centres, out: 2 * out.size * centres.size),
    "distances": ("f64", lambda a, b, out: out.size * (2 * a.shape[1] + _ROOT)),
    "transpose": ("f64", lambda a, out: 0),
    "dot": ("f64", lambda a, b: a.size),
    # A least or a greatest of two is a comparison, and so free.
    "local_alignment": ("i32", lambda a, b, score: 2 * score.size),
    "edit_distance": ("i32", lambda a, b, edits: 2 * edits.size),
    "time_warping": ("f64", lambda a, b, cost: 2 * cost.size),
    "gauss_seidel": ("f64", lambda sweeps, u: sweeps * _interior(u) * 4),
}


def _sweeps(steps: int, a: Array, b: Array) -> tuple[int, int]:
    return a.size + b.size - _interior(b), 2 * _interior(a)


# The float64 elements in and out, where they are not the whole arrays.
_PARTS: dict[str, Callable[..., tuple[int, int]]] = {
    "syrk": lambda alpha, beta, a, c: (a.size + _triangle(c), _triangle(c)),
    "jacobi_2d": _sweeps,
    "heat_3d": _sweeps,
    "stencil": lambda u, out: (u.size, _interior(out)),
}


def needs(case: Case) -> Needs:
    """The case must have its reference."""
    workload, arguments = case.workload, list(case.arguments)
    for index, result in zip(workload.outputs, case.expected, strict=False):
        arguments[index] = result
    if workload.name in _PARTS:
        bytes_in, bytes_out = (8 * count for count in _PARTS[workload.name](*arguments))
    else:
        bytes_in = sum(x.nbytes for x in arguments if isinstance(x, np.ndarray))
        bytes_in -= sum(arguments[index].nbytes for index in workload.written)
        bytes_out = sum(result.nbytes for result in case.expected)
    kind, count = _INSTRUCTIONS[workload.name]
    return Needs(bytes_in, bytes_out, kind, float(count(*arguments)))


def floors(least: Needs, limits: Mapping[str, float]) -> dict[str, float]:
    """In seconds: for kernels alone, for a GPU from host arrays to host arrays, and for the CPU."""

    def computing(side: str) -> float:
        memory = least.bytes_through_memory / limits[f"{side}_memory"]
        return max(memory, least.instructions / limits[f"{side}_{least.kind}"])

    found = {}
    if "device_memory" in limits:
        bus = max(least.bytes_in / limits["to_device"], least.bytes_out / limits["from_device"])
        found = {"kernel": computing("device"), "gpu": max(bus, computing("device"))}
    return found | ({"cpu": computing("host")} if "host_memory" in limits else {})
