"""Two discs of stars pass each other and draw out tidal tails. Units are such that G = 1."""

import argparse
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from liftgpu import parallel_loop

Array = NDArray[np.float64]

SOFTENING = 0.1  # keeps close encounters finite
DISC_MASS = 0.05  # around a core of mass 1


@parallel_loop("i")
def accelerations(positions: Array, masses: Array) -> Array:
    result = np.empty_like(positions)
    for i, here in enumerate(positions):
        pull = np.zeros(3)
        for there, mass in zip(positions, masses, strict=True):
            gap = there - here
            squared = np.dot(gap, gap) + SOFTENING**2
            pull += mass / (squared * np.sqrt(squared)) * gap
        result[i] = pull
    return result


def leapfrog(positions: Array, velocities: Array, masses: Array, dt: float, steps: int) -> None:
    for _ in range(steps):
        positions += dt / 2 * velocities
        velocities += dt * accelerations(positions, masses)
        positions += dt / 2 * velocities


def galaxy(count: int, tilt: float, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """The positions, velocities and masses of a core, and of stars that circle it."""
    radius, angle = rng.uniform(0.3, 1.4, (count, 1)), rng.uniform(0, 2 * np.pi, (count, 1))
    radius[0] = 0.0
    x, y = np.array([1.0, 0.0, 0.0]), np.array([0.0, np.cos(tilt), np.sin(tilt)])
    speed = radius / (radius**2 + SOFTENING**2) ** 0.75
    positions = radius * (np.cos(angle) * x + np.sin(angle) * y)
    velocities = speed * (np.cos(angle) * y - np.sin(angle) * x)
    masses = np.full(count, DISC_MASS / count)
    masses[0] = 1.0
    return positions, velocities, masses


def main(argv: Sequence[str] | None = None) -> Array:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=2000, help="stars in each galaxy")
    parser.add_argument("--steps", type=int, default=380)
    parser.add_argument("--dt", type=float, default=0.025)
    parser.add_argument("-o", "--output", default="nbody.png")
    args = parser.parse_args(argv)

    rng = np.random.default_rng(1)
    galaxies = galaxy(args.size, 0.0, rng), galaxy(args.size, 0.7, rng)
    positions, velocities, masses = map(np.concatenate, zip(*galaxies, strict=True))
    side = np.repeat([1.0, -1.0], args.size)
    positions += np.outer(side, [0.0, -2.5, 0.0])
    velocities += np.outer(side, [0.3, 0.34, 0.0])
    leapfrog(positions, velocities, masses, args.dt, args.steps)
    print(accelerations.last_report)

    figure = Figure(figsize=(8, 8), facecolor="black")
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-6, 6), ylim=(-6, 6))
    for stars, colour in zip(np.split(positions, 2), ("lightskyblue", "orange"), strict=True):
        axes.scatter(stars[:, 0], stars[:, 1], s=3, color=colour, linewidths=0)
    axes.set_axis_off()
    figure.savefig(args.output)
    return positions


if __name__ == "__main__":
    main()
