"""Stores that collide, in an array which the loop never reads: the last iteration wins."""

import math

import numpy as np
import pytest

from liftgpu import LiftError, parallel_loop
from tests.support.harness import compare, define, in_order, in_parallel, integers, reals

N = 3000


def loop(body, span="len(a)"):
    source = f"def f(a, p, out, grid):\n total = 0\n for i in range({span}):\n  {body}"
    return define(source + "\n return total", math=math)


def arguments(length=200, dtype="f8"):
    out, grid = np.zeros(length, dtype), np.zeros((length, 5), dtype, "F")
    return reals(N), integers(-length, length - 3, N), out, grid


def stamped(f, given, device, **options):
    report = in_parallel(f, given, device=device, strict=True, **options)
    assert "Its stores collide" in report.reason


@pytest.mark.parametrize(
    ("body", "length", "dtype"),
    [
        ("out[p[i]] = a[i]", 200, "f8"),
        ("out[p[i] // 9] = a[i]; total += i", 20_000, "u1"),
        ("out[i // 2] = a[i]", N, "c16"),
        ("if a[i] > 8: out[7] = i", 200, "i4"),
        ("out[p[i]] = i; out[p[i] + 1] = -i; out[p[i]] = a[i]; a[i] = 0", 200, "f4"),
        ("for j in range(int(a[i]) % 5): grid[p[i], j] = a[i] + j", 200, "f8"),
    ],
)
def test_the_last_iteration_wins(body, length, dtype, where):
    stamped(loop(body), arguments(length, dtype), where)


@pytest.mark.parametrize("span", ["len(a) - 1, 0, -1", "5, len(a), 3", "len(a) - 1, 0, -4"])
def test_last_is_in_the_order_of_the_range(span):
    stamped(loop("out[i % len(out)] = a[i]", span), arguments(), "cpu")


def test_it_is_tuned(tiler, tuned):
    stamped(loop("for j in range(5): grid[p[i], j] = a[i] * j"), arguments(), tiler)


@pytest.mark.parametrize("culprit", ["subscript", "value"])
def test_iterations_after_a_fault_do_not_win(culprit, where):
    a, p, *rest = arguments()
    if culprit == "subscript":
        p[2000] = 999
    else:
        a[2000] = -1
    stamped(loop("out[p[i]] = math.sqrt(a[i])"), (a, p, *rest), where, replays=1)


def test_a_list():
    a, p, out, grid = arguments()
    stamped(loop("out[p[i]] = i if a[i] > 4 else 0.5"), (a, p, out.tolist(), grid), "cpu")


def test_an_accelerator_runs_it_unasked(accelerator):
    report = in_parallel(loop("out[p[i]] = a[i]"), arguments(), device=accelerator)
    assert "Its stores collide" in report.reason


def test_cores_run_it_only_if_its_work_repays_the_stamps():
    in_order(loop("out[p[i]] = a[i]"), arguments(), "meet in the same element")
    heavy = loop("s = 0.0\n  for k in range(200): s = s / 2 + a[i]\n  out[p[i]] = s")
    assert "Its stores collide" in in_parallel(heavy, arguments()).reason


def test_distinct_subscripts_need_no_stamps():
    a, _, out, grid = arguments(N)
    order = np.random.default_rng(0).permutation(N)
    report = in_parallel(loop("out[p[i]] = a[i]"), (a, order, out, grid), strict=True)
    assert report.launches == 1


@pytest.mark.parametrize(
    "body",
    [
        "out[p[i]] = out[p[i]] / 2 + a[i]",
        "out[p[i]] = i; a[i] = out[0]",
        "p[i] //= 2; out[p[i]] = a[i]",
        "out[p[i]] = i; grid[p[i], 0] = grid[p[i], 0] / 2 + i",
    ],
)
def test_what_stamps_cannot_order_is_refused(body):
    with pytest.raises(LiftError, match="same element"):
        parallel_loop("i", device="cpu", strict=True)(loop(body))(*arguments())


def test_a_time_loop_that_only_stores_leaves_the_device_to_its_inner_loop(accelerator):
    def f(a, out):
        for t in range(1, 9):
            for i in range(len(a)):
                out[i + t] = a[i] * t

    lifted = parallel_loop(device=accelerator)(f)
    compare(f, lifted, (reals(), reals(510)))
    assert [x.variable for x in lifted.last_report.loops if x.parallel] == ["i"]


def test_no_accelerator_gets_the_uneven_iterations_of_a_sieve(accelerator):
    def f(flags):
        for p in range(2, 300):
            for j in range(p * p, len(flags), p):
                flags[j] = False

    lifted = parallel_loop(device=accelerator)(f)
    compare(f, lifted, (np.ones(100_000, bool),))
    assert not lifted.last_report.loops[0].parallel
