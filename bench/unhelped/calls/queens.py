"""Backtracking, with a short loop at each level."""


def is_safe(placed: list[int], column: int) -> bool:
    row = len(placed)
    for other_row, other in enumerate(placed):
        if other == column or abs(other - column) == row - other_row:
            return False
    return True


def solutions(placed: list[int], n: int) -> int:
    if len(placed) == n:
        return 1
    count = 0
    for column in range(n):
        if is_safe(placed, column):
            placed.append(column)
            count += solutions(placed, n)
            placed.pop()
    return count


def work(sizes: list[int]) -> list[int]:
    return [solutions([], n) for n in sizes]


def setup() -> tuple[list[int]]:
    return ([8, 10],)
