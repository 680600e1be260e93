"""Tiny operators of a class, which make an object at each call."""

from __future__ import annotations


class Vector:
    def __init__(self, x: float, y: float) -> None:
        self.x = x
        self.y = y

    def __add__(self, other: Vector) -> Vector:
        return Vector(self.x + other.x, self.y + other.y)

    def __mul__(self, factor: float) -> Vector:
        return Vector(self.x * factor, self.y * factor)


def work(steps: int) -> dict[str, float]:
    place, speed, log = Vector(1.0, 0.0), Vector(0.0, 1.0), {}
    for step in range(steps):
        speed = speed + place * -0.001
        place = place + speed * 0.001
        if step % 50_000 == 0:
            log[f"step {step}"] = place.x
    return log


def setup() -> tuple[int]:
    return (250_000,)
