"""Reductions, extremes, updates of arrays and scans, with CPython's classes, ties and NaNs."""

import math
import textwrap

import numpy as np
import pytest

from liftgpu import LiftError, parallel_loop
from liftgpu.runtime.launch import chunks
from tests.support.harness import compare, define, in_order, in_parallel, integers, reals

N = 3000


def loop(body, result="s, w"):
    lines = textwrap.indent(body, "  ")
    source = f"def f(a, out, s, w):\n for i in range(len(a)):\n{lines}\n return {result}"
    return define(source, np=np, math=math, larger=lambda a, b: b if b > a else a)


def given(a, s, w=-1):
    return a, np.zeros(len(a)), s, w


def ties(dtype=float):
    """Few values, among them both zeros, and NaNs if the type has them."""
    values = integers(-3, 1, N).astype(dtype)
    if values.dtype.kind == "f":
        values[values == -3] = -0.0
    return values


def with_nans(*places):
    values = ties()
    values[list(places)] = np.nan
    return values


@pytest.fixture
def short_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_WORK", {True: 1, False: 1})
    monkeypatch.setattr(chunks, "_CHUNK_ITEMS", {True: 700, False: 700})


@pytest.mark.parametrize(
    ("body", "a", "start"),
    [
        ("s *= a[i] | 1", integers(-9, 9, N), 3),
        ("s *= a[i] | 1", integers(0, 200, N, np.uint8), 1),
        ("if i % 300 == 0: s = int(a[i]) * s", integers(1, 9, N), 10**30),
        ("s *= 2.0 if a[i] else 0.5", integers(0, 2, 300), 3),
        ("s *= a[i]", np.array([2.0, 0.0, -4.0] * 99), 1.0),
        ("s ^= a[i]; w &= ~int(a[i])", integers(0, 1 << 40, N), 0),
        ("s |= a[i]; w = a[i] & w", integers(-99, 0, N, np.int16), 0),
        ("s &= a[i] < 9", reals(N), True),
        ("s |= int(a[i]) == 4; w ^= i > 7", reals(N), False),
    ],
)
def test_folds(body, a, start, device):
    in_parallel(loop(body), given(a, start), device=device)


@pytest.mark.parametrize(
    ("body", "a", "start"),
    [
        ("s *= a[i]", np.array([1e200, 1e200, 1e-200, 1e-200] * 300), 1.0),
        ("s *= a[i]", np.full(N, 0.25), 1.0),
        ("s *= a[i]", np.full(200, 2, np.float32), 1.0),
        ("s *= a[i]", np.r_[[1e-3] * 60, [1] * 200_000, [1e-2] * 75, [1e2] * 75], 1.0),
        ("s *= a[i]", np.r_[[2] * 2000, [0.5] * 2000], 1.0),
        ("s *= a[i]", np.r_[1, 1e10, 1e-10], 1e300),
        ("s *= int(a[i]); out[i] += 1", integers(2, 9, 300), 1),
    ],
)
def test_a_product_that_leaves_its_range_is_cpythons(body, a, start, device):
    f = loop(body)
    lifted = parallel_loop("i", device=device)(f)
    warned = compare(f, lifted, given(a, start))
    assert lifted.last_report.loops[0].launches
    assert all("The product `s`" in warning for warning in warned)


SELECT_REDUCTIONS = [
    "if a[i] > s: s = a[i]; w = i",
    "if a[i] >= s: s = a[i]; w = i",
    "if -s > -a[i] and i % 3: s, w = a[i], (i, a[i])",
    "if a[i] <= s: continue\ns = a[i]; w = i",
    "if not a[i] < s: s = float(a[i]); w = i",
    "if a[i] > s: s = a[i]; w = i\nif a[i - 1] >= s: s = a[i - 1]; w = -i",
    "if a[i] > a[w]: w = i",
    "if abs(a[i]) <= abs(a[w]): w = i",
    "s = a[i] if a[i] > s else s",
    "s = max(s, a[i]); w = min(w, -a[i], i / 4)",
    "s = max(a[i], s); w = min(-a[i], 5, w)",
    "s = np.maximum(s, a[i]); w = np.fmin(-a[i], w)",
    "for j in range(3):\n if a[i - j] > s: s = a[i - j]; w = i, j",
    "if w < 0 and a[i] == 0 and i > 900: w = i; s = a[i]",
    "w = w and a[i] + 2",
    "w = a[i] + 2 and w; s = a[i] if i % 7 == 2 else s",
    "if w < 0 or a[i] > a[w]: w = i",
]


@pytest.mark.parametrize("body", SELECT_REDUCTIONS)
def test_select_reductions_keep_cpythons_winner(body, device, short_chunks):
    f = loop(body)
    lifted = parallel_loop("i", device=device)(f)
    inputs = [(ties(), -9.0), (ties(), 0.0), (with_nans(0, 1500, N - 9), -9.0), (ties(), math.nan)]
    for a, start in inputs:
        assert not compare(f, lifted, given(a, start))
        report = lifted.last_report.loops[0]
        assert (report.device, report.parallel) == (device, True)


@pytest.mark.parametrize("dtype", [np.int8, np.uint64, np.float32, np.float16, bool])
@pytest.mark.parametrize("start", [-math.inf, 0, 0.1])
def test_the_winner_keeps_its_class(dtype, start):
    in_parallel(loop("if a[i] > s: s = a[i]; w = i"), given(ties(dtype), start))


@pytest.mark.parametrize(
    ("body", "start", "replays"),
    [
        ("s = s or a[i] > 8.9", False, 0),
        ("s = s or int(a[i]) // 9", 0, 0),
        ("s = s and a[i] < 9", True, 0),
        ("if not s and a[i] > 8.9: s = True; w = i", False, 0),
        ("if s is None and a[i] > 8.9: s = i", None, 0),
        ("if s is None or a[i] < s: s = a[i]; w = i", None, 0),
        ("if i == 0 or a[i] < s: s = a[i]; w = i", 0.0, 1),
    ],
)
def test_latches_and_first_winners(body, start, replays, device):
    in_parallel(loop(body), given(reals(N), start), device=device, replays=replays)


@pytest.mark.parametrize(
    "body",
    [
        "if a[i] > s: s = a[i] + 1",
        "if a[i] > s: s = a[i]; w += 1",
        "if a[i] > s: s = a[i]\nelif a[i] < w: w = a[i]",
        "if a[i] > s:\n s = a[i]\n if i % 2: w = i",
        "if a[i] > s: s = a[i]\nif a[i - 1] < s: s = a[i - 1]",
        "old = s\nif a[i] > s: s = a[i]\nif a[i - 1] > old: s = a[i - 1]",
        "a[i] = 9 - a[i]\nif a[i] > a[w]: w = i",
        "if a[i] > s: w = s; s = a[i]",
        "if a[i] > s + i: s = a[i] - i",
        "s = max(s, a[i] if i % 2 else np.float32(a[i]))",
        "s = math.hypot(s, 0) + a[i]",
        "s = max(a[i] if i else math.nan, s); s = max(s, a[i] + 1)",
    ],
)
def test_what_only_looks_like_a_select_reduction(body):
    f = loop(body)
    compare(f, lifted := parallel_loop("i", device="cpu")(f), given(reals(N), np.float64(0)))
    report = lifted.last_report.loops[0]
    assert report.device == "cpu"
    assert not report.parallel or "lg_scan" in lifted.kernel_source(
        "cpu", *given(reals(N), np.float64(0))
    )


def test_a_select_reduction_over_a_collapsed_nest(device):
    def f(m):
        best, where = -1, None
        for y in range(m.shape[0]):
            for x in range(m.shape[1]):
                if m[y, x] > best:
                    best, where = m[y, x], (y, x)
        return best, where

    in_parallel(f, (np.asfortranarray(integers(0, 50, (70, 90))),), "y x", device)


def scatter(update):
    return define(f"def f(k, v, h):\n for i in range(len(k)):\n  {update}")


@pytest.mark.parametrize("bins", [7, 40_000])
@pytest.mark.parametrize(
    ("update", "dtype"),
    [
        ("h[k[i]] += 1", np.int64),
        ("h[k[i]] += v[i] << 30; h[k[i] // 2] -= 3", np.int64),
        ("h[k[i]] += 200", np.uint8),
        ("h[k[i]] -= 1 if v[i] > 0 else 2", np.int16),
        ("h[k[i]] += v[i]", np.float64),
        ("h[k[i]] += int(v[i]) / 4", np.float32),
        ("h[k[i]] ^= i", np.uint32),
        ("h[k[i]] |= v[i] > 7", bool),
        ("h[k[i]] = max(h[k[i]], v[i])", np.int64),
        ("h[k[i]] = min(h[k[i]], v[i] / 4)", np.float64),
    ],
)
def test_updates_of_arrays(update, dtype, bins, device):
    arguments = integers(-bins, bins, 60_000), integers(-9, 9, 60_000), np.ones(bins, dtype)
    in_parallel(scatter(update), arguments, device=device)


def test_a_fault_in_a_histogram_leaves_the_earlier_counts(device):
    keys = integers(0, 6, 60_000)
    keys[45_678] = 6
    arguments = keys, None, np.zeros((12, 5), np.int32, order="F")[::2, 1:]
    in_parallel(scatter("h[k[i], i % 4] += 1"), arguments, device=device, replays=1)


@pytest.mark.parametrize(
    "update",
    [
        "h[k[i]] += 1; v[i] = h[k[i]]",
        "h[k[i]] += 1; h[k[i - 1]] *= 3",
        "h[k[i]] = v[i] - h[k[i]]",
        "t = h[k[i]]; h[k[i - 1]] += 1; h[k[i]] = t + 1",
        "h[k[i]] += h[0]",
    ],
)
def test_what_only_looks_like_an_update(update):
    in_order(scatter(update), (integers(0, 7), integers(0, 9), np.ones(7, int)), "h[k[i")


def test_a_double_is_not_rounded_before_it_is_added_to_a_single():
    arguments = np.arange(9), np.full(9, -1.00000001), np.ones(9, np.float32)
    in_parallel(scatter("h[k[i]] += v[i]"), arguments)


@pytest.mark.parametrize(
    ("body", "start"),
    [
        ("s = a[i] + s", 0j),
        ("s = complex(i, 1) + s", np.float64(0)),
        ("s += 1j if i == 9 else a[i]", 0),
        ("x = float(a[i]) if i == 3 else a[i]\nif x >= s: s = x; w = i", np.float32(0.1)),
        ("if w == -1 or a[i] >= s: s = a[i]; w = i % 9 - 1", 0.0),
    ],
)
def test_classes_that_depend_on_the_order(body, start):
    f = loop(body)
    compare(f, lifted := parallel_loop("i", device="cpu")(f), given(np.full(N, 0.1), start))
    assert lifted.last_report.loops[0].device == "cpu"


def test_a_long_product_that_stays_in_range(device):
    a = np.exp(np.random.default_rng(0).normal(0, 0.05, 400_000))
    in_parallel(loop("s *= a[i]"), given(a, 2.0), device=device, rtol=1e-10)


def test_a_scan_beside_scratch_and_claims(device):
    f = loop("s += a[i]; w[0] = s; out[i * i % 3001] = w[0]")
    in_parallel(f, (integers(0, 9, 1400), np.zeros(3001), 0, np.zeros(2)), device=device)
    f = define("def f(o, p):\n for i in range(1, len(p)): o[i] = o[i - 1] + o[p[i]]")
    in_parallel(f, (integers(0, 9, 1000), integers(500, 1000)), device=device)


def test_exact_floats_are_not_updated_out_of_order():
    arguments = integers(0, 7), reals(), np.zeros(7)
    in_order(scatter("h[k[i]] += v[i]"), arguments, "h[k[i]]", floats="exact")


@pytest.mark.parametrize(
    ("body", "start"),
    [
        ("s += a[i]; out[i] = s", 0),
        ("out[i] = s; s -= a[i] / 4", 0.0),
        ("s += int(a[i]); a[i] = s", 7),
        ("if a[i] > 0: out[s] = a[i]; s += 1", 0),
        ("for j in range(a[i] % 3): s += 1; out[i] += s", 0),
        ("s ^= a[i]; w += a[i] > 0; out[i] = s * w", np.int64(5)),
        ("s = max(s, a[i] + i // 100); out[i] = s", -99),
        ("if a[i] - i / 64 < s: s = a[i] - i / 64\nout[i] = s", math.inf),
        ("s = max(a[i] * i / 2 + 0.25, s); w = max(w, s - a[i])", np.float64(1)),
        ("s = larger(s, a[i] * i)", np.int64(0)),
        ("out[i] = s; s += a[i]\nif i > 2000 and s % 2: break", np.int64(0)),
    ],
)
def test_scans(body, start, device, short_chunks):
    in_parallel(loop(body), given(integers(-9, 10, N), start), device=device, replays=None)


@pytest.mark.parametrize("length", [1, 255, 257, 300_001])
def test_a_scan_of_any_length(length, device):
    in_parallel(
        loop("s += a[i]; a[i] = s"), given(integers(0, 9, length), np.int64(0)), device=device
    )


def test_a_running_maximum_keeps_the_first_zero_and_skips_nans(device):
    f = loop("s = max(s, a[i]); out[i] = s")
    for sign in (1, -1):
        a = np.where(np.arange(70_000) % 7 == 3, np.nan, -1.0)
        a[20_300:] = sign * 0.0
        a[20_301:] *= -1
        in_parallel(f, given(a, np.float64(-2)), device=device)


@pytest.mark.parametrize(
    "update", ["out[i] = out[i - 1] + a[i]", "a[i] += a[i - 1]", "a[i] = max(a[i - 1], a[i] * i)"]
)
def test_scans_through_an_array(update, device, short_chunks):
    f = define(f"def f(a, out):\n for i in range(1, len(a)):\n  {update}")
    in_parallel(f, (integers(-9, 10, N), np.ones(N)), device=device)


def test_a_scan_that_runs_past_its_array_writes_nothing_beyond(device):
    f = define("def f(a, b, whole):\n for i in range(1, 12): a[i] = a[i - 1] + b[i]")
    in_parallel(
        f, lambda: ((x := np.zeros(16, int))[:8], np.ones(8, int), x), device=device, replays=1
    )


@pytest.mark.parametrize(
    ("body", "options"),
    [
        ("s += 0.1; out[i] = s", {}),
        ("s += a[i]; out[i] = int(s)", {}),
        ("s += a[i]\nif s > 999: w = i", {}),
        ("s += a[i]; out[i] = s", {"floats": "exact"}),
        ("s += a[i]; out[i] = 1 / float(s - 9)", {}),
        ("a[i] *= 2; s += a[i]; out[i] = s", {}),
    ],
)
def test_float_sums_whose_last_bits_matter_stay_in_order(body, options):
    in_order(loop(body), given(reals(N), np.float64(0)), "`s`", **options)


def test_a_running_int_that_outgrows_64_bits(device):
    f = loop("s += int(a[i]); out[i] = s")
    compare(f, lifted := parallel_loop("i", device=device)(f), given(np.full(N, 2**52), 0))
    assert lifted.last_report.loops[0].parallel


def test_strict_raises_before_a_recurrence_changes_its_class():
    arguments = given(reals(), 0.0)
    with pytest.raises(LiftError, match="left in `s`"):
        parallel_loop("i", strict=True)(loop("s = s / 2 + a[i]; out[i] = s"))(*arguments)
    assert not arguments[1].any()


@pytest.mark.parametrize("hit", [1, 70_001, 99_999])
def test_a_search_stops_at_the_first_hit(hit, device):
    a = np.zeros(100_000)
    a[hit::3] = 1
    report = in_parallel(loop("if a[i]: return i"), given(a, 0), device=device, replays=1)
    assert report.launches == 1
