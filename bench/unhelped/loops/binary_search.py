"""Twenty steps at a time, in a list of a million numbers."""


def position(items: list[int], wanted: int) -> int:
    low, high = 0, len(items)
    while low < high:
        middle = (low + high) // 2
        if items[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return low


def work(items: list[int], queries: list[str]) -> int:
    total = 0
    for query in queries:
        total += position(items, int(query))
    return total


def setup() -> tuple[list[int], list[str]]:
    return list(range(0, 3_000_000, 3)), [str(k * 7919 % 3_000_000) for k in range(1000)] * 70
