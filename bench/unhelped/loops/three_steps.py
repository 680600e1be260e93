"""A loop of three steps, which `map` enters a million times."""


def brightness(pixel: tuple[int, int, int]) -> float:
    weights, total = (0.299, 0.587, 0.114), 0.0
    for channel in range(3):
        total += weights[channel] * pixel[channel]
    return total


def work(pixels: list[tuple[int, int, int]]) -> float:
    return max(map(brightness, pixels))


def setup() -> tuple[list[tuple[int, int, int]]]:
    return ([(k % 256, k * 7 % 256, k * 31 % 256) for k in range(1000)] * 1000,)
