"""Conway's Game of Life, from a random soup in a world whose edges are dead."""

import argparse
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

import liftgpu
from liftgpu import parallel_loop

Board = NDArray[np.uint8]


@parallel_loop("y")
def sow(board: Board, density: float, seed: int) -> None:
    """A cell's fate depends on its place alone, so every device sows the same soup."""
    for y, x in np.ndindex(board.shape):
        board[y, x] = liftgpu.random.uniform(seed, y, draw=x) < density


@parallel_loop("y")
def evolve(board: Board, generations: int) -> tuple[Board, NDArray[np.int64]]:
    """The last board, and the generation in which each cell last changed."""
    height, width = board.shape
    old = np.pad(board, 1)
    new = np.zeros_like(old)
    changed = np.zeros(old.shape, np.int64)
    for generation in range(1, generations + 1):
        for y in range(1, height + 1):
            for x in range(1, width + 1):
                neighbours = np.sum(old[y - 1 : y + 2, x - 1 : x + 2]) - old[y, x]
                new[y, x] = neighbours == 3 or (neighbours == 2 and old[y, x] == 1)
                if new[y, x] != old[y, x]:
                    changed[y, x] = generation
        old, new = new, old
    return old[1:-1, 1:-1], changed[1:-1, 1:-1]


def main(argv: Sequence[str] | None = None) -> Board:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=300, help="cells along each side")
    parser.add_argument("--generations", type=int, default=1000)
    parser.add_argument("--density", type=float, default=0.35, help="of the soup")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("-o", "--output", default="life.png")
    args = parser.parse_args(argv)

    soup = np.zeros((args.size, args.size), np.uint8)
    sow(soup, args.density, args.seed)
    board, changed = evolve(soup, args.generations)
    print(sow.last_report, evolve.last_report, sep="\n")

    figure = Figure(figsize=(8, 7), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(changed, cmap="magma", vmax=1.3 * args.generations)
    axes.imshow(np.ma.masked_equal(board, 0), cmap="gray", vmin=0, vmax=1)
    axes.set(title=f"{board.sum()} cells alive, in white", xticks=[], yticks=[])
    figure.colorbar(image, label="Generation of the last change").ax.set_ylim(0, args.generations)
    figure.savefig(args.output, dpi=150)
    return board


if __name__ == "__main__":
    main()
