"""A numeric nest that formats a number, three helpers down."""

import math


def significant(x: float) -> float:
    return float(f"{x:.4g}")


def potential(r: float) -> float:
    return significant(math.exp(-r) / (r + 0.1))


def pair_energy(a: float, b: float) -> float:
    return potential(abs(a - b))


def work(places: list[float]) -> float:
    energy = 0.0
    for i in range(len(places)):
        for j in range(i):
            energy += pair_energy(places[i], places[j])
    return energy


def setup() -> tuple[list[float]]:
    return ([math.sin(k) * 5 for k in range(950)],)
