"""The array statements of a parallel iteration share one nest, which collapses into its loop."""

import numpy as np
import pytest

from liftgpu import parallel_loop
from tests.support.harness import compare, define, in_parallel, job_of, reals

pytestmark = pytest.mark.usefixtures("tuned")


def loop(body):
    lines = body.replace("\n", "\n  ")
    return define(f"def f(a, out):\n for i in range(40):\n  {lines}", np=np)


def arrays():
    return reals((50, 40)), np.zeros((40, 40))


@pytest.mark.parametrize(
    "body",
    [
        "t = a[i] * 2\nt += a[i + 1]\nout[i] = t * t",
        "t = np.zeros(40)\nfor j in range(40): t[j] = a[i, j] + j\nout[:, i] = t",
        "out[i] = a[:, i] @ a",
        "out[i:, i] = out[i, i:] = a[:, i] @ a[:, i:] / 49",
    ],
    ids=["in place", "a loop", "a product", "a triangle"],
)
def test_a_temporary_becomes_a_value(body, device):
    in_parallel(f := loop(body), arrays(), device=device, rtol=1e-14)
    (stage,) = job_of(f, *arrays()).plan.stages
    assert len(stage.loops) == 2
    assert not stage.kernel.find("allocate")


def test_a_few_iterations_leave_large_statements_to_kernels_of_their_own():
    def f(channels):
        for c in range(3):
            channels[..., c] = np.roll(channels[..., c], c, axis=0) * 2

    lifted = parallel_loop(device="cpu")(f)
    assert not compare(f, lifted, [reals((200, 300, 3))])
    assert [(x.variable, x.parallel) for x in lifted.last_report.loops] == [
        ("c", False),
        ("", True),
    ]


def test_iterations_that_pick_from_large_arrays_are_not_cut_short():
    def f(x, means):
        for k in range(len(means)):
            means[k] = x[x > k / 12].mean()

    lifted = parallel_loop(device="cpu")(f)
    assert not compare(f, lifted, [reals(200_000), np.zeros(100)], rtol=1e-12)
    assert [(x.device, x.replays) for x in lifted.last_report.loops] == [("cpu", 0)] * 2


def test_the_rows_of_a_triangle_share_their_loads():
    f = loop("out[i, i:] = a[:, i] @ a[:, i:]")
    in_parallel(f, arrays(), rtol=1e-14)
    (stage,) = job_of(f, *arrays()).plan.stages
    assert [min(tile.extents) > 1 for tile in stage.tiles.values()] == [True, True]


@pytest.mark.parametrize(
    "body",
    [
        "t = a[i] * 2\nt += 1\nout[i] = t[::-1]",
        "t = a[i] * 2\nt += 1\nout[i] = t / t[3]",
        "t = a[i] * 2\nt += 1\nout[i] = t / t.max()",
        "t = a[i] * 2\nt += 1\nout[i, 1:] = t[1:]",
        "t = a[i] * 2\nt += 1\nout[i] = t\nfor j in range(40): out[i, j] += out[i, 39 - j]",
    ],
)
def test_one_whose_elements_meet_is_kept(body):
    in_parallel(f := loop(body), arrays())
    assert job_of(f, *arrays()).plan.stages[0].kernel.find("allocate")
