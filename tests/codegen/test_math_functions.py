"""Equal arguments give equal results throughout a call, and CPython's exact results are kept."""

import math

import numpy as np
import pytest

from liftgpu import parallel_loop
from liftgpu.compiler import tuning
from liftgpu.ir.operators import MATH
from tests.support.harness import define, in_parallel

APPROXIMATE = [row for row in MATH if row.approximate]


@pytest.fixture(autouse=True)
def tuned(monkeypatch):
    monkeypatch.setattr(tuning, "LEAST_WORK", 100_000)


def mapper(expressions, **names):
    body = "".join(f"\n  out[{k}, i] = {text}" for k, text in enumerate(expressions))
    return define(f"def f(x, y, out):\n for i in range(len(x)):{body}", math=math, np=np, **names)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_every_lane_and_every_tail_agrees(dtype, device):
    """Rows of 23 leave a narrower vector and single numbers after the whole vectors."""
    rows = [row for row in APPROXIMATE if row.numpy or dtype is np.float64]
    names = {row.name: row.numpy or row.python for row in rows}
    calls = [f"{row.name}({', '.join(['x[i]', 'y[j]'][: row.arity])})" for row in rows]
    body = "".join(f"\n   out[{k}, i, j] = {call}" for k, call in enumerate(calls))
    body = body.replace("x[i]", "x[i, j]")
    f = define(f"def f(x, y, out):\n for i in range(len(x)):\n  for j in range(23):{body}", **names)
    x = np.repeat(np.random.default_rng(0).uniform(0.01, 1.5, (1000, 1)), 23, axis=1).astype(dtype)
    lifted, out = parallel_loop("i", "j", device=device)(f), np.zeros((len(rows), *x.shape), dtype)
    lifted(x, np.full(23, 1.7, dtype), out)
    assert lifted.last_report.loops[0].device == device
    agree = [np.array_equal(z, z[:, [0] * 23], equal_nan=True) for z in out]
    assert [row.name for row, holds in zip(rows, agree, strict=True) if not holds] == []


def two_loops(a, b, first, second):
    for i in range(len(a)):
        first[i] = math.exp(a[i]) + math.sin(a[i]) * math.cos(a[i])
    for j in range(len(b)):
        second[j] = math.exp(b[j]) + math.sin(b[j]) * math.cos(b[j])


def test_a_short_loop_and_a_long_one_agree_in_either_order(device):
    lifted = parallel_loop("i", "j", device=device)(two_loops)
    x = np.random.default_rng(0).uniform(0, 3, 50_000)
    for m, n in [(300, 300), (50_000, 300), (300, 50_000), (50_000, 50_000)] * 2:
        lifted(x[:m], x[:n], first := np.zeros(m), second := np.zeros(n))
        assert np.array_equal(first[:300], second[:300]), (m, n)
        assert [loop.device for loop in lifted.last_report.loops] == [device] * 2


def test_a_short_job_on_cpu_has_cpythons_bits():
    x = np.random.default_rng(0).uniform(0, 3, 300)
    in_parallel(two_loops, (x, x, x * 0, x * 0), "i j")


def test_a_literal_gives_what_a_variable_does(device):
    values = np.random.default_rng(0).uniform(0.1, 3, 6).tolist()
    pairs = [
        (f"math.{name}({x})", f"math.{name}(x[{k}])")
        for k, x in enumerate(values)
        for name in ("sin", "exp", "log")
    ]
    pairs.append(("y[i] ** 2", "y[i] ** x[6]"))
    f = mapper(f"{literal} - {variable}" for literal, variable in pairs)
    lifted, x = parallel_loop("i", device=device)(f), np.resize([*values, 2.0], 20_000)
    lifted(x, np.linspace(1, 2, 20_000), out := np.ones((len(pairs), 20_000)))
    assert lifted.last_report.loops[0].device == device
    assert not out.any()


WHOLE = np.arange(1.0, 3000)
POWERS = np.array([(b, n) for b in range(2, 40) for n in range(53) if b**n <= 2**53], float).T
# Each with arguments, among which count those that give CPython a whole number or a power of two.
EXACT = {
    "math.cbrt(x[i])": (WHOLE**3, 0),
    "math.log2(x[i])": (2.0 ** np.arange(-1000, 1000), 0),
    "math.log10(x[i])": (np.array([float(10**n) for n in range(23)]), 0),
    "math.exp2(x[i])": (np.arange(-1000.0, 1000), 0),
    "x[i] ** y[i]": tuple(POWERS),
    "2.0 ** x[i]": (np.arange(-1000.0, 1000), 0),
    "x[i] ** 0.5": (WHOLE**2, 0),
    "x[i] ** 1.5": (WHOLE**2, 0),
    "x[i] ** -2": (2.0 ** np.arange(-100, 100), 0),
    "math.log(x[i], y[i])": (POWERS[0] ** POWERS[1], POWERS[0]),
    "math.hypot(x[i], y[i])": (WHOLE**2 - 1, 2 * WHOLE),
    "math.gamma(x[i])": (WHOLE[:23], 0),
    "math.exp(x[i]) + math.cos(x[i]) + math.cosh(x[i]) + math.log(x[i] + 1)": (np.zeros(1), 0),
    "np.power(np.float32(x[i]), np.float32(y[i]))": tuple(
        POWERS[:, POWERS[0] ** POWERS[1] < 2**24]
    ),
    "np.log10(np.float32(x[i]))": (10.0 ** np.arange(11), 0),
    "np.cbrt(np.float32(x[i]))": (WHOLE[:255] ** 3, 0),
}


@pytest.mark.parametrize("expression", EXACT)
def test_an_exact_result_stays_exact(expression, device):
    x, y = (np.resize(np.asarray(z, float), 20_000) for z in EXACT[expression])
    f, (expected, got) = mapper([expression]), np.zeros((2, 1, 20_000))
    lifted = parallel_loop("i", device=device)(f)
    f(x, y, expected)
    lifted(x, y, got)
    is_exact = (expected == np.rint(expected)) | (np.frexp(expected)[0] == 0.5)
    assert is_exact.mean() > 0.3
    np.testing.assert_array_equal(got[is_exact], expected[is_exact])
    assert (lifted.last_report.loops[0].device, lifted.last_report.loops[0].replays) == (device, 0)
