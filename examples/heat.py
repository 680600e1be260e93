"""Heat flows through a plate that has a hot disc, a cold rim and an insulating wall."""

import argparse
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from liftgpu import parallel_loop

Grid = NDArray[np.float64]


@dataclass
class Plate:
    temperature: Grid  # above that of the rim
    conductivity: Grid  # at most 1
    heating: Grid  # in degrees a step
    dt: float = 0.24  # the scheme is stable below 1/4

    def inflow(self, u: Grid, i: int, j: int) -> float:
        """From the four neighbours, each through the harmonic mean of two conductivities."""
        total = 0.0
        for di, dj in ((-1, 0), (1, 0), (0, -1), (0, 1)):
            here, there = self.conductivity[i, j], self.conductivity[i + di, j + dj]
            total += 2 * here * there / (here + there) * (u[i + di, j + dj] - u[i, j])
        return total


@parallel_loop("i")
def diffuse(plate: Plate, steps: int) -> Grid:
    old, new = plate.temperature.copy(), plate.temperature.copy()
    rows, columns = old.shape
    for _ in range(steps):
        for i, j in itertools.product(range(1, rows - 1), range(1, columns - 1)):
            new[i, j] = old[i, j] + plate.dt * plate.inflow(old, i, j) + plate.heating[i, j]
        old, new = new, old
    return old


def make_plate(size: int) -> Plate:
    x, y = np.meshgrid(np.linspace(0, 1, size), np.linspace(0, 1, size))
    wall = (abs(x - 0.52) < 0.025) & (abs(y - 0.5) > 0.06) & (abs(y - 0.5) < 0.36)
    disc = np.hypot(x - 0.35, y - 0.55) < 0.08
    return Plate(np.zeros_like(x), np.where(wall, 0.01, 1.0), disc * 3000 / size**2)


def main(argv: Sequence[str] | None = None) -> Grid:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=256, help="cells along each side")
    parser.add_argument("--steps", type=int, default=15_000)
    parser.add_argument("-o", "--output", default="heat.png")
    args = parser.parse_args(argv)

    temperature = diffuse(make_plate(args.size), args.steps)
    print(diffuse.last_report)

    figure = Figure(figsize=(7, 6), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(temperature, cmap="inferno", origin="lower")
    axes.contour(temperature, levels=14, colors="white", linewidths=0.4)
    axes.set(title=f"After {args.steps} steps", xticks=[], yticks=[])
    figure.colorbar(image, label="Degrees above the rim")
    figure.savefig(args.output)
    return temperature


if __name__ == "__main__":
    main()
