"""A loop that compiles, but whose products need over 64 bits in nearly every iteration."""


def work(numbers: list[int], out: list[int]) -> list[int]:
    modulus = (1 << 61) - 1
    for i in range(len(numbers)):
        out[i] = (numbers[i] * numbers[i] * 6_364_136_223 + i) % modulus
    return out[::10_000]


def setup() -> tuple[list[int], list[int]]:
    numbers = [k * 2_654_435_761 for k in range(1000)] * 1400
    return numbers, [0] * len(numbers)
