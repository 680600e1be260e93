"""Terms that a loop combines into one element of an array which it also uses elsewhere."""

import numpy as np
import pytest

from liftgpu import parallel_loop
from tests.support.harness import compare, define, in_order, in_parallel, integers, reals


def loop(body, span="n"):
    return define(f"def f(m, r, n):\n for i in range({span}):\n  {body}")


def table(dtype=np.int64, columns=3000):
    return integers(1, 9, (7, columns)).astype(dtype)


@pytest.mark.parametrize(
    ("body", "dtype"),
    [
        ("m[r, n] -= m[r, i] * m[r - 1, i]", "f8"),
        ("m[r, n] += m[r, i]", "f4"),
        ("m[r, n] += m[r, i]; m[r, n + 1] += m[0, i] * 2", "u1"),
        ("m[r, -1] = max(m[r, -1], m[r, i] + m[2, i + 1] * i)", "i8"),
        ("m[r, n] += m[r, i]; m[r, i] *= 2", "i2"),
        ("if i != 5: m[r, 5] ^= m[r, i]", "i4"),
        ("for j in range(r): m[r, 0] += m[j, i]", "i8"),
    ],
)
def test_it_is_a_reduction(body, dtype, where):
    in_parallel(loop(body), (table(dtype), 3, 2900), device=where)


@pytest.mark.parametrize(
    "body",
    [
        "m[r, n - 1] += m[r, i]",
        "m[r, n] += m[r, i] + m[r, n]",
        "m[r, n] += m[r, i]; m[0, i] = m[r, n]",
        "m[r, n] += m[r, i]; m[r, i + 1] = m[r, i] + 1",
        "m[r, n] += m[r, i]; m[r, n] ^= i",
        "m[r, n] += m[r, m[0, i] * 5]",
    ],
)
def test_another_access_that_may_touch_the_element_keeps_the_order(body):
    in_order(loop(body), (table(columns=50), 3, 40), "teration")


def test_an_access_in_the_same_iteration_alone_counts_too():
    body = "if i == 5:\n   m[r, 0] += 1; m[0, 0] = m[r, 0]\n  if i < 5: m[r, 0] += 2"
    in_order(loop(body), (table(), 3, 40), "teration")


def test_exact_floats_keep_their_order():
    f = loop("m[r, n] += m[r, i]")
    in_order(f, (reals((7, 50)), 3, 40), "m[r, n]", floats="exact")
    in_parallel(f, (table(), 3, 40), floats="exact")


def test_a_fault_leaves_the_sum_so_far(where):
    f = loop("m[r, n] += m[r, i] * (1000 // (i - 2000))")
    in_parallel(f, (table(), 3, 2900), device=where, replays=1)


def test_the_verdict_follows_the_element():
    f = loop("m[1, r] += m[1, i]")
    lifted = parallel_loop("i", device="cpu")(f)
    for r, parallel in [(40, True), (39, False), (-1, True), (-2961, False), (2000, True)]:
        compare(f, lifted, (table(), r, 40))
        assert lifted.last_report.loops[0].parallel == parallel


def test_it_is_tuned(tiler, tuned):
    f = loop("m[r, n] -= m[r, i] * m[r - 1, i]")
    in_parallel(f, (table("f8"), 3, 2900), device=tiler)


def test_rows_of_a_list():
    f = loop("m[r][n] -= m[r][i] * m[r - 1][i]")
    in_parallel(f, (table("f8").tolist(), 3, 2900))
