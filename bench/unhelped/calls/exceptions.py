"""Exceptions as control flow, in a third of the iterations."""


def rate(distance: int, time: int) -> float:
    if distance < 0:
        raise ValueError(distance)
    return distance / time


def work(pairs: list[tuple[int, int]]) -> tuple[float, int]:
    total, failures = 0.0, 0
    for distance, time in pairs:
        try:
            total += rate(distance, time)
        except (ValueError, ZeroDivisionError):
            failures += 1
    return total, failures


def setup() -> tuple[list[tuple[int, int]]]:
    return ([(k % 11 - 2, k % 5) for k in range(1100)] * 1100,)
