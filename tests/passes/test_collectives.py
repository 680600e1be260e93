"""Sums, extremes and running values over `items` are taken by all of a group's threads."""

import math

import numpy as np
import pytest

from liftgpu import groups, items, parallel_loop
from liftgpu.runtime.devices import nvrtc, registry
from tests.passes.test_groups import as_groups, program, source_of
from tests.support.emulated import Emulated
from tests.support.harness import compare, job_of, reals


def in_groups(before, span, body, after):
    lines = [before, f"for t in items({span}):", *(f" {x}" for x in body.split("\n")), after]
    return "for g in groups(5):\n" + "".join(f" {line}\n" for line in lines)


BY_DATA = "order[g], 320"
REDUCED = {
    "sum": ("s = 0.0", "m", "s += a[g * m + t]", "out[g] = s"),
    "sum that items read": (
        "s, row = 0.0, np.empty(37)",
        "37",
        "row[t] = a[g + t] * 2; s -= row[t]",
        "for x in items(37): out[g * m + x] = row[x] / s",
    ),
    "sum from an int": ("s = 0", "m", "s += np.float32(a[t + g])", "out[g] = s"),
    "some terms, from an int": ("s = 0", "m", "if a[t] > 70 + g: s += a[t]", "out[g] = s"),
    "maximum from an int": ("s = 0", "m", "s = max(s, a[t] - 70 - g)", "out[g] = s + 2**53 + 1"),
    "sum of many": ("s = 1.0", BY_DATA, "for k in range(keys[t]): s += a[k]", "out[g] = s"),
    "count and bits": (
        "n, bits, some = 0, np.uint8(0), False",
        BY_DATA,
        "if a[t] > 40: n += 1\nbits ^= np.uint8(keys[t]); some |= bool(a[t] == 72)",
        "out[g] = n * 1000 + int(bits) * 2 + some",
    ),
    "extremes": (
        "low, high = a[0], -np.inf",
        "319, order[g], -1",
        "low = min(low, a[t])\nif a[t] > high: high = a[t]",
        "out[g] = high * 100 + low",
    ),
    "last hit": ("at = -1", BY_DATA, "if keys[t] == g and a[t] > 60: at = t", "counts[g] = at"),
    "steps of a while loop": (
        "n = 0.0",
        "m",
        "k, x = order[t + g], 0.0\nwhile k > 1: k //= 2; x += 1\nn += x",
        "out[g] = n",
    ),
}
SCANNED = {
    "running sum": ("s = 0.0", "m", "s += a[g * m + t]; out[g * m + t] = s", "a[g * m] = s"),
    "exclusive sum of ints": ("n = g", "m", "out[g * m + t] = n; n += int(keys[t])", "pass"),
    "long running sum": ("s = 0.0", BY_DATA, "s += a[t]\nif t == 300: out[g] = s", "out[g] += s"),
    "running maximum": ("s = a[g]", "m - 1", "s = max(a[t], s); out[g * m + t] = s", "pass"),
    "first best": (
        "best, at = keys[0], 0",
        BY_DATA,
        "if keys[t] > best: best, at = keys[t], t",
        "counts[g] = best + 10 * at",
    ),
    "best from an int": (
        "best, at = -1, -1",
        "m",
        "if a[t] - 70 - g > best: best, at = a[t] - 70 - g, t",
        "out[g] = best + 10 * at",
    ),
    "last least": (
        "best, at = 99.0, (0, 0)",
        "m",
        "if a[g + t] // 9 <= best: best, at = a[g + t] // 9, (g, t)",
        "out[g] = best + 10 * at[1]",
    ),
    "of a shared array": (
        "row, s = a[g : g + m] * 2, 0.0",
        "m",
        "s += row[t]; row[t] = s",
        "out[g * m : (g + 1) * m] = row[::-1]",
    ),
    "compaction": (
        "n = 0",
        "m",
        "if a[g * m + t] > 40: out[g * m + n] = a[g * m + t]; n += 1",
        "counts[g] = n",
    ),
}
PROGRAMS = {name: in_groups(*parts) for name, parts in (REDUCED | SCANNED).items()}
PROGRAMS["two axes"] = """
    for g in groups(5):
        s, top = 0.0, -1.0
        for y in items(7):
            if y != g:
                for x in items(9): s += a[y * 9 + x]; top = max(top, a[g + x * y])
        out[g] = s * top
"""


QUICK = "sum that items read", "extremes", "long running sum", "first best", "compaction"


@pytest.mark.parametrize(
    "name", [x if x in QUICK else pytest.param(x, marks=pytest.mark.slow) for x in PROGRAMS]
)
def test_programs(name, where):
    assert as_groups(*program(PROGRAMS[name]), where).replays == 0


@pytest.mark.parametrize("name", ["long running sum", "first best"])
def test_without_shuffles(name, monkeypatch):
    monkeypatch.setitem(registry._found, "cuda", [Emulated(shuffles=False)])
    as_groups(*program(PROGRAMS[name]), "cuda")


@pytest.mark.parametrize("name", ["count and bits", "last least"])
def test_cuda_shuffles(name):
    pytest.importorskip("cuda.bindings.nvrtc")
    function, arguments = program(PROGRAMS[name])
    text = parallel_loop(function).kernel_source("cuda", *arguments)
    assert b"shfl.sync" in nvrtc.build(text, ["--gpu-architecture=compute_80"])


def test_a_reduction_is_one_loop_and_the_cpu_takes_it_in_order():
    assert source_of(PROGRAMS["sum"]).count("a_[") == 1
    assert "lg_scan_of" not in source_of(PROGRAMS["sum"], "cpu")


def with_data(body, values, device, replays=0):
    function, (a, *others) = program(body)
    a[:] = np.resize(values, len(a))
    assert as_groups(function, (a, *others), device).replays == replays


@pytest.mark.parametrize("span", ["m", "order[g] % 2, 320"])
def test_the_first_of_equal_extremes_stays_and_nans_are_passed_over(span, where):
    body = in_groups("s = -9.0 if g else a[0]", span, "s = max(s, a[t])", "out[g] = s")
    with_data(body, [math.nan, -1.0, -0.0, *[0.0] * 300], where)


def test_a_sum_is_finite_whenever_cpythons_is(where):
    body = in_groups("s = 0.0", "order[g] % 2 * 2, 320", "s += a[t]", "out[g] = s")
    with_data(body, [-(2.0**1023), 2.0**1023, 2.0**1023, -(2.0**1023)], where)
    with_data(body, [1.0, math.inf, 2.0], where)


def test_a_running_sum_never_falls(where):
    body = in_groups("s = 0.0", "m", "s += a[g * m + t]; out[g * m + t] = s", "pass")
    function, (a, keys, order, out, counts, m) = program(body)
    a[:] = 10.0 ** np.random.default_rng(0).uniform(-18, 0, 320) * (keys > 1)
    parallel_loop(device=where, strict=True)(function)(a, keys, order, out, counts, m)
    steps = np.diff(out.reshape(5, m))
    assert (steps >= 0).all() and not steps[a.reshape(5, m)[:, 1:] == 0].any()
    np.testing.assert_allclose(out.reshape(5, m), a.reshape(5, m).cumsum(1), rtol=1e-14)


def test_a_python_int_that_overflows_is_left_to_cpython(where):
    body = in_groups("n = 0", "m", "n += int(keys[t]) << (59 if g == 3 else 2)", "out[g] = n")
    assert as_groups(*program(body), where).replays == 1


def test_items_after_one_that_faults_stay_within_their_arrays(where):
    body = "out[g * m + t] = a[n]; n += int(keys[t]) % 4 << 40 * (g == 3); assert 0 <= n < 320"
    body = in_groups("n = 0", "m", body, "counts[g] = keys[n]")
    assert as_groups(*program(body), where).replays == 1


@pytest.mark.parametrize(
    ("body", "options", "why"),
    [
        ("s += a[t]", {"floats": "exact"}, "the float sum `s` must be taken in order"),
        ("s += a[t]\nif s > 99: out[g * m + t] = 1", {}, "hand `s` on"),
        ("s *= a[t] / 40", {}, "hand `s` on"),
    ],
)
def test_what_stays_in_order(body, options, why):
    function, arguments = program(in_groups("s = 1.0", "m", body, "out[g * m] = s"))
    (warning,) = compare(function, parallel_loop(device="cpu", **options)(function), arguments)
    assert "loop `t` runs in order" in warning and why in warning


def test_a_count_may_be_bounded_by_the_subscript_that_it_is(where):
    def f(a, out):
        for g in groups(len(a)):
            n = 0
            for t in items(a.shape[1]):
                if a[g, t] > 5:
                    out[g, n] = a[g, t]
                    n += 1

    as_groups(f, (reals((4, 100)), np.zeros((4, 100))), where)


def test_a_device_has_all_that_a_head_may_read_beyond_a_fault():
    def f(a, short, out):
        for g in groups(len(out)):
            s = 0.0
            for t in items(64):
                x = short[g * 64 + t]
                s += a[(g * 64 + t) // 2]
                out[g, t] = s * x

    job = job_of(parallel_loop(f), reals(640), reals(100), np.zeros((20, 64)))
    (part,) = (x for x in job.whole if x.array.name == "a")
    assert part.touched == slice(0, 640)
