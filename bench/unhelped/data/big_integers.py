"""A loop of plain arithmetic, whose integers outgrow 64 bits at once."""


def work(n: int) -> int:
    a, b = 0, 1
    for k in range(n):
        a, b = b, a + b + k
    return a % 1_000_000_007


def setup() -> tuple[int]:
    return (110_000,)
