"""A recursive sort, whose loop has every length from two to the whole list."""

import random


def partition(items: list[float], low: int, high: int) -> int:
    pivot, border = items[high], low
    for k in range(low, high):
        if items[k] < pivot:
            items[k], items[border] = items[border], items[k]
            border += 1
    items[high], items[border] = items[border], items[high]
    return border


def quicksort(items: list[float], low: int, high: int) -> None:
    if low < high:
        middle = partition(items, low, high)
        quicksort(items, low, middle - 1)
        quicksort(items, middle + 1, high)


def work(items: list[float]) -> list[float]:
    quicksort(items, 0, len(items) - 1)
    return items[::1000]


def setup() -> tuple[list[float]]:
    generator = random.Random(1)
    return ([generator.random() for _ in range(150_000)],)
