"""The option `tile` shapes a block of threads, and changes no result."""

import numpy as np
import pytest

from liftgpu import LiftError, parallel_loop
from liftgpu.runtime.devices import registry
from tests.support.harness import compare, in_parallel, integers


def stencil(a, out, counts):
    total = 0
    for y in range(1, len(a)):
        for x in range(a.shape[1]):
            out[y, x] = a[y - 1, x] * 2 - a[y, x]
            counts[a[y, x] % 5] += 1
            total += a[y, x]
    return total, y, x


@pytest.mark.parametrize("tile", [(16, 16), (3, 7), (1, 1), 40, [32, 32]], ids=str)
def test_a_tile(tile, where, request):
    if tile == (3, 7):
        request.getfixturevalue("tuned")
    arguments = integers(0, 99, (37, 45)), np.zeros((37, 45)), np.zeros(5, int)
    in_parallel(stencil, arguments, "y x", where, tile=tile)
    text = parallel_loop("y", "x", tile=tile)(stencil).kernel_source("cuda", *arguments)
    assert f"LG_KERNEL_FOR({np.prod(tile)})" in text


def test_a_tile_takes_in_the_loops_that_it_needs():
    arguments = integers(0, 99, (37, 45)), np.zeros((37, 45)), np.zeros(5, int)
    text = parallel_loop("y", tile=(4, 8))(stencil).kernel_source("cuda", *arguments)
    assert "LG_KERNEL_FOR(32)" in text
    lifted = parallel_loop("y", "x", tile=(2, 2, 2), device="cpu")(stencil)
    (warning,) = compare(stencil, lifted, arguments)
    assert "does not get its `tile`" in warning and "3 parallel loops" in warning


def test_the_tile_of_an_inner_mark_counts():
    arguments = integers(0, 99, (37, 45)), np.zeros((37, 45)), np.zeros(5, int)
    lifted = parallel_loop("y")(parallel_loop("x", tile=8)(stencil))
    assert "LG_KERNEL_FOR(8)" in lifted.kernel_source("cuda", *arguments)


def test_a_fault_in_a_tiled_nest():
    arguments = integers(0, 99, (37, 45)), np.zeros((30, 45)), np.zeros(5, int)
    in_parallel(stencil, arguments, "y x", tile=(4, 8), strict=True, replays=1)


def test_a_tile_beyond_the_limit(accelerator):
    arguments = integers(0, 99, (37, 45)), np.zeros((37, 45)), np.zeros(5, int)
    with pytest.raises(LiftError, match=f"is {registry.find(accelerator).most_items}"):
        parallel_loop("y", "x", tile=(256, 256), device=accelerator, strict=True)(stencil)(
            *arguments
        )


@pytest.mark.parametrize("tile", [(), (0, 4), (1, 2, 3, 4), -1, (1.5, 2), "16"], ids=str)
def test_a_bad_tile(tile):
    with pytest.raises((TypeError, ValueError), match="one to three positive ints"):
        parallel_loop("i", tile=tile)
