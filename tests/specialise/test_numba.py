"""Helpers under Numba's `njit`, against calling their real dispatchers from CPython."""

import math

import numpy as np
import pytest

from liftgpu import parallel_loop
from tests.support import numba_generator
from tests.support.harness import compare, declined, define, in_parallel, observe, python, reals
from tests.support.interpreted import interpreting

numba = pytest.importorskip("numba")
NAMES = {"njit": numba.njit, "prange": numba.prange, "f4": numba.f4, "np": np, "math": math}


def loop(helpers, call="g(a[i], i)"):
    text = f"def f(a, out):\n for i in prange(len(a)):\n  out.append({call})"
    return define(f"{helpers}\n{text}", **NAMES)


def rows(dtype=np.float64):
    return (reals((6, 4)) - 3).astype(dtype), []


DISTANCE = """
LIMIT = 3
@njit
def square(x): return x ** 2
@njit(nogil=True, error_model="numpy")
def g(row, n):
    total = 0
    for k in prange(min(n, LIMIT)):
        total += square(row[k]) ** 3
    return total, -total, n > 2
"""


def test_results_have_numbas_types_and_pythons_classes():
    """With no term, the sum is a float to Numba alone, and its negation is a fault."""
    f = loop(DISTANCE)
    in_parallel(f, rows(), replays=1)
    assert str(f.__globals__["g"](np.ones(1), 0)) == "(0.0, -0.0, False)"

    f.__globals__["LIMIT"] = 2
    declined(f, rows(), "the global `LIMIT`, of which Numba has its own copy")


@pytest.mark.slow
def test_the_first_iterations_have_numba_compile_it_and_wrapping_is_left_to_numba():
    source = "@njit\ndef g(n): return g(n - 1) * 2 ** 9 if n > 0 else 1"
    lifted, found = parallel_loop("i", device="cpu")(loop(source, "g(i)")), []
    with interpreting():
        lifted(range(8), found)
    assert found == [*(512**k for k in range(7)), -(2**63)]
    assert (lifted.last_report.loops[0].device, lifted.last_report.loops[0].replays) == ("cpu", 1)


@pytest.mark.slow
def test_fastmath_is_declined():
    declined(loop("@njit(fastmath=True)\ndef g(x): return x", "g(i)"), rows(), "`fastmath`")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "dtype"),
    [
        ("return row[0] * 0.1 + row[1] * row[2] + row[3] ** 3", np.float32),
        ("return row[0] * row[1] * 100, row[2] // 2", np.int8),
        ("return row[0] - 200, row[1] < row[2]", np.uint8),
        ("return np.sqrt(np.sum((row - row[::-1] / 3) ** 2))", np.float64),
        ("return row[0] ** -n, max(n, row[1]), None if n == 2 else n", np.float64),
        ("z = complex(row[0], n); return z * z + 1, z.imag", np.float64),
        ("row[n % 4] = n / 3", np.int32),
        ("t = np.zeros(3); t[1] = n; return t[1] + len(row[1:]) + row.shape[0]", np.float64),
    ],
)
def test_what_is_inlined(body, dtype):
    with interpreting():
        in_parallel(loop(f"@njit\ndef g(row, n): {body}"), rows(dtype))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "dtype", "why"),
    [
        ("@njit\ndef g(row, n): return row[0] - row[1]", np.uint8, "`sub` of `uint8`"),
        ("@njit\ndef g(row, n): return (row[0] if n else 0.1) * row[1]", np.float32, "`float32`"),
        ("@njit\ndef g(row, n): return ~(n > 2)", np.float64, "`invert` of `bool`"),
        ("T = np.ones(9)\n@njit\ndef g(row, n): return T[n]", np.float64, "its own copy"),
        ("@njit\ndef g(row, n): return np.random.random() < 2", np.float64, "under Numba"),
        ("@njit(locals={'x': f4})\ndef g(row, n): return n", np.float64, "`locals`"),
    ],
)
def test_what_is_declined(source, dtype, why):
    declined(loop(source), rows(dtype), why)


@pytest.mark.slow
def test_an_explicit_signature_converts_and_may_refuse():
    source = "@njit('int32(float64[::1], float32)')\ndef g(row, x): return row[0] * x"
    with interpreting():
        in_parallel(loop(source, "g(a[i], i / 3)"), rows())
    strided = loop(source, "g(a[i, ::2], i)")
    assert observe(strided, rows())[0].error[0] is TypeError
    declined(strided, rows(), "may not fit its signature")


@pytest.mark.slow
def test_a_function_from_numbas_disk_cache_keeps_its_old_globals(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, numba, liftgpu\n"
        "STEP = int(sys.argv[1])\n"
        "@numba.njit(cache=True)\n"
        "def g(n): return n * STEP\n"
        "@liftgpu.parallel_loop(device='cpu')\n"
        "def f(): return [g(i) for i in range(4)]\n"
        "g(0)\n"
        "print(f(), f.last_report.loops[0].device, len(g.stats.cache_hits))\n"
    )
    printed = [python(script, step, NUMBA_CACHE_DIR=tmp_path).stdout for step in (2, 2, 5)]
    assert printed == [f"[0, 2, 4, 6] {x}\n" for x in ("cpu 0", "cpu 1", "python 1")]


@pytest.mark.slow
def test_generated_functions(request):
    first = 1000 * request.config.getoption("--seed")
    count, inlined = request.config.getoption("--programs") or 20, 0
    for seed in range(first, first + count):
        source, arguments = numba_generator.program(seed)
        f = define(source, **NAMES)
        lifted = parallel_loop("i", device="cpu")(f)
        with interpreting():
            compare(f, lifted, arguments, rerun=False)
        inlined += lifted.last_report.loops[0].parallel
    assert inlined >= 0.3 * count
