"""The game of life, on a set of cells and a dict of counts."""

import random

Cells = set[tuple[int, int]]


def step(alive: Cells) -> Cells:
    counts: dict[tuple[int, int], int] = {}
    for x, y in alive:
        for dx in (-1, 0, 1):
            for dy in (-1, 0, 1):
                if dx or dy:
                    counts[x + dx, y + dy] = counts.get((x + dx, y + dy), 0) + 1
    return {cell for cell, n in counts.items() if n == 3 or (n == 2 and cell in alive)}


def work(alive: Cells, steps: int) -> list[tuple[int, int]]:
    for _ in range(steps):
        alive = step(alive)
    return sorted(alive)


def setup() -> tuple[Cells, int]:
    draw = random.Random(4).randrange
    return {(draw(70), draw(70)) for _ in range(2000)}, 180
