"""Shiny spheres on a chequered floor, with shadows and reflections."""

import argparse
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.image import imsave
from numpy.typing import NDArray

from liftgpu import parallel_loop

Array = NDArray[np.float64]

EYE = np.array([0.0, 1.5, -5.0])
SUN = np.array([-2.0, 3.0, -1.5]) / math.sqrt(15.25)  # the unit vector towards it
HORIZON, ZENITH = np.array([0.8, 0.85, 0.9]), np.array([0.1, 0.3, 0.8])


@dataclass
class Sphere:
    centre: tuple[float, float, float]
    radius: float
    colour: tuple[float, float, float]
    mirror: float  # the share of light that it reflects
    chequered: bool = False

    def distance(self, origin: Array, direction: Array) -> float:
        """Along a ray from outside, which is infinite if the ray misses."""
        offset = np.array(self.centre) - origin
        along = np.dot(offset, direction)
        squared = self.radius**2 - np.dot(offset, offset) + along * along
        return along - math.sqrt(squared) if along > 0 and squared > 0 else math.inf


SCENE = [
    Sphere((0.0, -1000.0, 0.0), 1000.0, (0.8, 0.8, 0.75), 0.15, chequered=True),
    Sphere((0.0, 1.0, 1.0), 1.0, (0.9, 0.9, 0.9), 0.85),
    Sphere((-1.8, 0.7, 0.0), 0.7, (0.9, 0.05, 0.03), 0.15),
    Sphere((1.7, 0.6, -0.2), 0.6, (0.03, 0.2, 0.9), 0.15),
    Sphere((0.5, 0.3, -1.0), 0.3, (1.0, 0.6, 0.03), 0.2),
]


def trace(scene: list[Sphere], direction: Array, bounces: int) -> Array:
    """The light that reaches the eye from a direction."""
    point, light, share = EYE.copy(), np.zeros(3), 1.0
    for _ in range(bounces):
        distances = [sphere.distance(point, direction) for sphere in scene]
        nearest = np.argmin(distances)
        if distances[nearest] == math.inf:
            light += share * (HORIZON + math.sqrt(abs(direction[1])) * (ZENITH - HORIZON))
            break
        hit = scene[nearest]
        point += distances[nearest] * direction
        normal = (point - np.array(hit.centre)) / hit.radius
        brightness = 0.12
        if all(sphere.distance(point, SUN) == math.inf for sphere in scene):
            brightness += 0.88 * max(np.dot(normal, SUN), 0.0)
        if hit.chequered and (math.floor(point[0]) + math.floor(point[2])) % 2:
            brightness *= 0.2
        light += share * (1 - hit.mirror) * brightness * np.array(hit.colour)
        share *= hit.mirror
        direction -= 2 * np.dot(direction, normal) * normal
    return light


@parallel_loop("y")
def render(scene: list[Sphere], width: int, height: int, bounces: int) -> Array:
    image = np.empty((height, width, 3))
    for y, x in np.ndindex(height, width):
        ray = np.array([(x + 0.5) / width - 0.5, (0.33 * height - y) / width, 0.85])
        image[y, x] = trace(scene, ray / np.linalg.norm(ray), bounces)
    return image


def main(argv: Sequence[str] | None = None) -> Array:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1600, help="the width in pixels")
    parser.add_argument("--bounces", type=int, default=5)
    parser.add_argument("-o", "--output", default="raytracer.png")
    args = parser.parse_args(argv)

    image = render(SCENE, args.size, args.size * 9 // 16, args.bounces)
    print(render.last_report)
    imsave(args.output, np.clip(image, 0, 1) ** (1 / 2.2))
    return image


if __name__ == "__main__":
    main()
