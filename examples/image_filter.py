"""A median filter cleans a speckled picture, and Sobel's operator then finds its edges."""

import argparse
import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from liftgpu import parallel_loop

Image = NDArray[np.float64]

SOBEL = [
    [-1, 0, 1],
    [-2, 0, 2],
    [-1, 0, 1],
]


@parallel_loop("y")
def median_filter(image: Image, radius: int) -> Image:
    padded, side = np.pad(image, radius, mode="edge"), 2 * radius + 1
    result = np.empty_like(image)
    for y, x in np.ndindex(image.shape):
        result[y, x] = np.median(padded[y : y + side, x : x + side])
    return result


@parallel_loop("y")
def edges(image: Image) -> Image:
    padded = np.pad(image, 1, mode="edge")
    result = np.empty_like(image)
    for y, x in np.ndindex(image.shape):
        across = down = 0.0
        for j, row in enumerate(SOBEL):
            for k, weight in enumerate(row):
                across += weight * padded[y + j, x + k]
                down += weight * padded[y + k, x + j]
        result[y, x] = math.hypot(across, down)
    return result


def speckled_picture(size: int, noise: float) -> Image:
    """A flower, in which that share of the pixels is stuck at black or white."""
    x, y = np.meshgrid(np.linspace(-1, 1, size), np.linspace(-1, 1, size))
    radius, angle = np.hypot(x, y), np.arctan2(y, x)
    picture = 0.25 + 0.1 * y
    picture[radius < 0.7 + 0.2 * np.cos(7 * angle)] = 0.6
    picture[radius < 0.4 - 0.1 * np.cos(7 * angle)] = 0.9
    picture[radius < 0.15] = 0.4
    rng = np.random.default_rng(1)
    return np.where(rng.random(x.shape) < noise, rng.integers(0, 2, x.shape), picture)


def main(argv: Sequence[str] | None = None) -> Image:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=600, help="pixels along each side")
    parser.add_argument("--radius", type=int, default=2, help="of the median's window")
    parser.add_argument("--noise", type=float, default=0.25, help="the share of stuck pixels")
    parser.add_argument("-o", "--output", default="image_filter.png")
    args = parser.parse_args(argv)

    noisy = speckled_picture(args.size, args.noise)
    clean = median_filter(noisy, args.radius)
    outline = edges(clean)
    print(median_filter.last_report, edges.last_report, sep="\n")

    figure = Figure(figsize=(12, 4.3), layout="constrained")
    panels = {"Speckled": noisy, "Median": clean, "Edges": outline}
    for axes, (title, image) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        axes.imshow(image, cmap="gray", vmin=0, vmax=1)
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(args.output, dpi=150)
    return np.stack([clean, outline])


if __name__ == "__main__":
    main()
