"""Loops that are split between their statements, by the cycles of their dependences."""

import math
from collections import Counter

import pytest

from bench.loops import polybench
from liftgpu import parallel_loop
from liftgpu.compiler import distribution, planning
from liftgpu.dispatch import levels
from liftgpu.runtime.launch import chunks
from tests.support.dependence_generator import DependentLoop, rounds
from tests.support.harness import compare, define, in_order, in_parallel, integers, job_of, reals
from tests.support.interpreted import interpreting

N = 2000
HEAVY = "math.sqrt(math.sqrt(a[i]) / 3 + 1 / (a[i] + 1)) / (a[i] + 2) / 7"
SHARED = f"t = {HEAVY}; b[i] = t; c[i] = b[i - 1] + t"


def loop(body, span="1, len(a) - 1"):
    source = f"def f(a, b, c, stop=-1):\n s = 0.0\n for i in range({span}):\n  {body}\n return s"
    return define(source, math=math, rounds=rounds)


def arrays(n=N):
    return reals(n), reals(n, 1), reals(n, 2)


def parallel_stages(f, *arguments):
    return [bool(x.loops) for x in job_of(parallel_loop(f), *arguments).plan.stages]


@pytest.fixture
def any_work(monkeypatch):
    monkeypatch.setattr(distribution, "LEAST_WORK", 0)


@pytest.mark.parametrize(
    ("body", "count"),
    [
        ("a[i] = c[i] * c[i]; b[i] = a[i - 1] + c[i]", 2),
        ("a[i] = b[i - 1] * c[i]; b[i] = c[i + 1] - c[i]", 2),
        ("a[i] *= c[i]; b[i] += a[i + 1] * c[i]", 2),
        ("if b[i] < 5: c[i + 1] = a[i] * b[i]\n  else: a[i] = c[i] + b[i]", 2),
        ("c[i] = b[i - 1]; b[i] = a[i - 1]; a[i] = i; s += int(c[i])", 3),
    ],
)
def test_dependences_on_no_cycle_are_removed(body, count, where):
    report = in_parallel(loop(body), arrays(), device=where)
    assert f"distributed into {count} loops." in report.reason


@pytest.mark.parametrize(
    "body",
    [
        "a[i] = b[i - 1]; b[i] = a[i] + 1",
        "a[i] = b[i + 1]; b[i] = a[i + 1]",
        "t = a[i + 1]; a[i] = b[i]; b[i] = t + a[i]",
        "a[i] = b[i - 1]\n  if a[i] > 8.99: break\n  b[i] = c[i] + a[i - 1]",
    ],
)
def test_a_cycle_keeps_the_loop_whole(body):
    assert "distributed" not in in_order(loop(body), arrays(), "Iteration i").reason


@pytest.mark.parametrize(
    "body",
    [
        "a[i] = b[i - 1] + 1 // (i - stop); b[i] = c[i]",
        "a[i] = b[i - 1]; b[i] = c[i] + 1 // (i - stop)",
        "a[i] = b[i - 1] + 1 // (i - stop); b[i] = c[i] + 1 // (i - stop - 9)",
        "a[i] = b[i - 1]\n  if i == stop: break\n  b[i] = c[i]",
    ],
)
def test_a_part_that_runs_early_leaves_nothing_beyond_a_fault(body, device):
    in_parallel(loop(body), (*arrays(), 1500), device=device, replays=1)


def test_an_endless_loop_keeps_the_check_that_comes_before_it():
    f = loop("a[i] = b[i - 1] + 1 // (i - stop); b[i] = rounds_of(i - stop)")
    f.__globals__["rounds_of"] = define(
        "def f(k):\n k, n = k * k, 0\n while k != 1:\n  k, n = k // 2, n + 1\n return n"
    )
    lifted = parallel_loop("i", device="cpu")(f)
    assert not compare(f, lifted, (*arrays(40), 1))
    assert lifted.last_report.loops[0].replays == 1
    assert parallel_stages(f, *arrays(40), 1) == [True, True]


def test_statements_of_one_inner_loop_are_reordered(device):
    arguments = 2.0, 3.0, *integers(0, 9, (3, 30, 30)).astype(float)
    report = in_parallel(polybench.symm, arguments, device=device)
    assert "distributed into 2 loops." in report.reason


def test_no_unmarked_loop_is_distributed_into_atomic_sums():
    assert parallel_stages(polybench.symm, 2.0, 3.0, *reals((3, 90, 90))) == [False]


BESIDE_A_RECURRENCE = [
    f"s = s / 2 + {HEAVY}; b[i] = s",
    f"t = {HEAVY}; b[i] = t; s = s * 0.5 + t * b[i - 1]",
    f"if a[i] > 3: s = s * 0.5 + {HEAVY}",
    f"if {HEAVY} > 1: s = 1 - s * b[i]",
    "s = (s + rounds(i)) * 0.5",
    f"b[int(c[i])] = {HEAVY}; s = -s",
]


@pytest.mark.parametrize("body", BESIDE_A_RECURRENCE)
@pytest.mark.parametrize("span", ["1, len(a)", "len(a) - 1, 0, -3"])
def test_a_heavy_part_runs_in_parallel_beside_a_recurrence(body, span, any_work):
    f = loop(body, span)
    lifted = parallel_loop("i", device="cpu")(f)
    (warning,) = compare(f, lifted, arrays())
    assert "runs in order" in warning
    assert "2 loops, of which 1 must run in order" in lifted.last_report.loops[0].reason


def test_a_large_one_is_tuned_and_stays_on_the_host(device):
    f = loop(BESIDE_A_RECURRENCE[0])
    report = in_order(f, arrays(120_000), "`s`", device=device)
    assert "distributed into 2 loops" in report.reason
    assert parallel_stages(f, *arrays()) == [False]


def test_temporaries_serve_every_chunk(any_work, where, monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_WORK", {True: 9000, False: 9000})
    monkeypatch.setattr(chunks, "_CHUNK_ITEMS", {True: 1, False: 1})
    report = in_parallel(loop(SHARED), arrays(), device=where)
    assert report.launches > 10


def test_an_exact_sum_of_heavy_terms(any_work):
    report = in_order(loop(f"s += {HEAVY}"), arrays(), "exact", floats="exact")
    assert "distributed into 2 loops" in report.reason


def test_a_fault_in_the_heavy_part_keeps_the_recurrence_so_far(any_work):
    a, b, c = arrays()
    a[1500] = -2
    report = in_order(loop(BESIDE_A_RECURRENCE[0]), (a, b, c), "`s`")
    assert ("distributed" in report.reason, report.replays) == (True, 1)


def test_arrays_that_overlap_are_not_distributed(any_work):
    def views():
        whole = reals(N + 1)
        return whole[:-1], whole[1:], reals(N)

    assert "distributed" not in in_order(loop(BESIDE_A_RECURRENCE[0]), views, "`s`").reason


@pytest.mark.parametrize(
    "body",
    [
        "s = s / 2 + a[i]; b[i] = c[i] + 1",
        f"s = math.sqrt(s) / 3 + {HEAVY.replace('a[i]', 's')}; b[i] = c[i]",
        f"s = s / 2 + {HEAVY}\n  if s > 99: break",
        f"a[i + 1] = {HEAVY}",
        f"for j in range(9):\n   t = j * {HEAVY}; b[i] += t * t * t * t; s = s * 0.5 + t",
    ],
)
def test_what_would_not_gain_stays_one_loop(body, any_work):
    assert parallel_stages(loop(body), *arrays()) == [False]


def test_a_heavy_value_of_two_parts_is_made_once(any_work):
    first, second = (x.kernel for x in job_of(loop(SHARED), *arrays()).plan.stages)
    assert (len(first.find("sqrt")), len(second.find("sqrt"))) == (2, 0)


@pytest.mark.parametrize("number", range(2))
@pytest.mark.slow
def test_generated_dependences(number, pytestconfig, monkeypatch, any_work):
    """Every remedy is taken wherever it is right, and parallel loops are interpreted backwards."""
    monkeypatch.setattr(distribution, "HEAVY", 3)
    monkeypatch.setattr(planning, "_IN_ORDER_SHARE", 1)
    monkeypatch.setattr(levels, "_LOCKED", 0)
    count, tally = (pytestconfig.getoption("programs") or 80) // 2, Counter()
    first = (pytestconfig.getoption("seed") * 2 + number) * count
    for program in map(DependentLoop, range(first, first + count)):
        function = program.function()
        lifted = parallel_loop(*["i"][:number], device="cpu")(function)
        with interpreting():
            compare(function, lifted, program.arguments)
        reason = lifted.last_report.loops[0].reason
        tally["split"] += "distributed" in reason or "collide" in reason
    assert tally["split"] >= count // 8


@pytest.mark.parametrize("place", ["i // 4", "min(i, 500)"])
def test_a_part_that_runs_beyond_anothers_fault_is_undone(place, where):
    """Only the check of `c[i]`, which another part has, keeps the loop from the later counts."""
    body = f"a[i] = b[i - 1] + c[i]; b[i] = 1.0; counts[{place}] += 1"
    f = define(f"def f(a, b, c, counts):\n for i in range(1, len(a)): {body}")
    lifted = parallel_loop("i", device=where)(f)
    assert not compare(f, lifted, (reals(N), reals(N, 1), reals(40), integers(0, 9, N)))
    assert "distributed into 2 loops." in lifted.last_report.loops[0].reason
