"""A sum that is split among threads is finite where CPython's is, and a running one never falls."""

import math

import numpy as np
import pytest

from liftgpu import parallel_loop
from liftgpu.compiler import tuning
from tests.support.harness import compare, define, in_parallel

N = 400_000
HUGE = np.tile([-1e308, 1e308, 1e308, -1e308], N // 4)


def define_loop(before, body, after="s"):
    lines = "".join(f"\n  {line}" for line in body.split("; "))
    return define(f"def f(x, out):\n {before}\n for i in range(len(x)):{lines}\n return {after}")


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize(
    ("start", "body", "terms"),
    [
        ("s = 0.0", "s += x[i]", HUGE),
        ("s = 5e307", "s -= x[i]; out[i] = i", np.tile([1e308, -1e308], N // 2)),
        ("s = -1.5e308", "s += x[i]", np.r_[1.5e308, np.zeros(N - 2), 1.5e308]),
        ("s = 0j", "s += x[i]", HUGE + 1j * HUGE[::-1]),
        ("s = 0.0", "s += x[i]", np.r_[HUGE[4:], 0, 0, 0, -math.inf]),
    ],
)
def test_parts_that_overflow_leave_the_sum_as_it_is(start, body, terms, tuned, device, monkeypatch):
    monkeypatch.setattr(tuning, "LEAST_WORK", 0 if tuned else 1 << 60)
    f = define_loop(start, body)
    lifted = parallel_loop("i", device=device)(f)
    expected, got = f(terms, np.zeros(N)), lifted(terms, np.zeros(N))
    assert type(got) is type(expected)
    assert got == expected or abs(got - expected) < 1e308 * 1e-10
    assert (lifted.last_report.loops[0].device, lifted.last_report.loops[0].parallel) == (
        device,
        True,
    )


def test_the_least_terms_are_not_lost(device):
    in_parallel(define_loop("s = 0.0", "s += x[i]"), (np.full(N, 5e-324), None), device=device)


@pytest.mark.parametrize(("dtype", "size"), [(np.float64, 2.0**1023), (np.float32, 2.0**127)])
def test_sums_into_elements_do_not_overflow(dtype, size, device):
    def f(x, bins, out):
        for i in range(len(x)):
            out[bins[i]] += x[i]

    x = np.ones(N, dtype)
    x[[0, 1, N - 4, N - 3, N - 2, N - 1]] = 0, -size, size, size, -size, 0
    arguments = x, (x == 1).astype(int), np.zeros(2, dtype)
    in_parallel(f, arguments, device=device, replays=None)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_running_sum_does_not_overflow(dtype, device):
    x = (np.sign(HUGE) * 2.0 ** (np.finfo(dtype).maxexp - 1)).astype(dtype)
    f = define_loop("s = x[0] * 0", "s += x[i]; out[i] = s")
    in_parallel(f, (x, np.zeros(N)), device=device)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("body", "delay"),
    [
        ("s += x[i]; out[i] = s", 0),
        ("out[i] = s; s += x[i]", 1),
        ("if x[i] > 0: s += x[i]; out[i] = s", 0),
        ("s += x[i]; out[i] = s; s += x[i] * x[i]", None),
        ("for k in range(3): s += x[i] * k; out[i] = s", 0),
        ("out[i + 1] = out[i] + x[i]", 1),
    ],
)
def test_a_running_sum_of_non_negative_terms_never_falls(body, delay, dtype, device):
    draw = np.random.default_rng(1)
    x = (draw.random(N) * (draw.random(N) < 0.3) * 10.0 ** draw.integers(-16, 1, N)).astype(dtype)
    f = define_loop("s = x[0] * 0", body)
    lifted, (expected, out) = parallel_loop("i", device=device)(f), np.zeros((2, N + 1), dtype)
    f(x.astype(float), expected := expected.astype(float))
    total = lifted(x, out)
    loop, steps = lifted.last_report.loops[0], np.diff(out[:N])
    assert (loop.device, loop.parallel) == (device, True)
    assert (steps >= 0).all()
    zeros = (x[:-1] == 0) & (x[1:] == 0) if delay is None else x[1 - delay : N - delay] == 0
    assert not steps[zeros].any()
    assert total >= out[N - 1] or "s" not in body
    np.testing.assert_allclose(out, expected, rtol=2000 * np.finfo(dtype).eps)


def test_many_terms_near_the_limit_are_summed_in_order():
    def f(x, bins, out):
        for i in range(len(x)):
            out[bins[i]] += x[i]

    lifted = parallel_loop("i", device="cpu")(f)
    arguments = np.full(N, 2e30, np.float32), np.arange(N) % 16, np.zeros(16, np.float32)
    assert not compare(f, lifted, arguments)
    loop = lifted.last_report.loops[0]
    assert (loop.device, loop.parallel) == ("cpu", False)
    assert loop.replays < 12
