"""A pipeline of generators, one of them recursive."""

from collections.abc import Iterable, Iterator


def leaves(low: int, high: int) -> Iterator[int]:
    if high - low <= 4:
        yield from range(low, high)
    else:
        middle = (low + high) // 2
        yield from leaves(low, middle)
        yield from leaves(middle, high)


def differences(numbers: Iterable[int]) -> Iterator[int]:
    last = 0
    for number in numbers:
        yield number * number - last
        last = number


def work(n: int) -> int:
    total = 0
    for difference in differences(leaves(0, n)):
        total += difference % 7
    return total


def setup() -> tuple[int]:
    return (400_000,)
