"""What each tuning pass does to a kernel, and where it must hold back."""

import math

import numpy as np
import pytest

from liftgpu import parallel_loop
from liftgpu.compiler import tuning
from liftgpu.ir.types import Type
from tests.support.harness import compare, define, in_parallel, integers, job_of, reals
from tests.support.interpreted import interpreting
from tests.support.nests import NESTS, Nest

pytestmark = pytest.mark.usefixtures("tuned")


def stage_of(source, *arguments):
    """Of a function that is also shown to behave as in CPython."""
    function = define(source, math=math)
    with interpreting():
        in_parallel(function, arguments, replays=None)
    (stage,) = job_of(function, *arguments).plan.stages
    return stage


def inner_loops(stage):
    return [op for op in stage.kernel.find("for") if op.attribute not in stage.loops]


def kinds(loop):
    return [op.kind for op in loop.body.walk()]


def squares(count):
    return [reals((14, 14), seed) for seed in range(count)]


@pytest.mark.parametrize("seed", range(100, 100 + len(NESTS)))
def test_the_interpreter_agrees_on_generated_nests(seed):
    nest = Nest(seed, sizes=(3, 13, 17))
    lifted = parallel_loop("i", device="cpu")(function := nest.function())
    with interpreting():
        compare(function, lifted, nest.arguments)
    assert lifted.last_report.loops[0].device == "cpu"


def test_only_a_large_job_is_tuned(monkeypatch):
    monkeypatch.undo()

    def double(a):
        for i in range(len(a)):
            a[i] *= 2

    assert not job_of(double, np.ones(1000)).plan.tuned
    assert job_of(double, np.ones(tuning.LEAST_WORK)).plan.tuned


@pytest.mark.parametrize(("columns", "ragged"), [("14", False), ("i + 1", True), ("i, 14", True)])
def test_loops_are_interchanged_and_fused_until_they_collapse(columns, ragged):
    source = f"""
        def f(a, b, c):
            for i in range(14):
                for j in range({columns}):
                    c[i, j] *= 0.5
                for k in range(14):
                    for j in range({columns}):
                        c[i, j] += a[i, k] * b[k, j]
    """
    stage = stage_of(source, *squares(3))
    (sweep,) = inner_loops(stage)
    assert (len(stage.loops), stage.ragged) == (2, ragged)
    assert len(sweep.carried) == 1
    assert "store" not in kinds(sweep)


@pytest.mark.parametrize(
    "statement",
    ["c[i, j] += c[i, j - 1]", "c[i, j] += c[i, k]", "c[i, (j + k) % 14] *= a[k, j]"],
)
def test_loops_whose_iterations_meet_keep_their_order(statement):
    source = f"""
        def f(a, c):
            for i in range(14):
                for k in range(14):
                    for j in range(1, 14):
                        {statement}
    """
    stage = stage_of(source, *squares(2))
    assert len(stage.loops) == 1
    assert [loop.body.params[0].name for loop in inner_loops(stage)] == ["k", "j"]


@pytest.mark.parametrize(
    ("between", "term", "loops"),
    [
        ("pass", "a[i, k]", 1),
        ("c[i, 0] = s", "a[i, k]", 1),
        ("pass", "s", 2),
        ("c[i, 3] = s", "c[i, k]", 2),
        ("t = s", "a[i, k]", 2),
    ],
)
def test_sums_share_a_loop_unless_one_needs_the_other(between, term, loops):
    source = f"""
        def f(a, c):
            for i in range(14):
                s = t = 0.0
                for k in range(14):
                    s += a[i, k]
                {between}
                for k in range(14):
                    t += {term} * k
                c[i, 1] = s - t
    """
    stage = stage_of(source, *squares(2))
    assert len(inner_loops(stage)) == loops


@pytest.mark.parametrize(("shift", "loops"), [(0, 1), (1, 2)])
def test_a_loop_is_not_fused_with_one_that_reads_ahead_of_it(shift, loops):
    source = f"""
        def f(a, c):
            for i in range(14):
                for k in range(13):
                    c[i, k] = a[i, k] * 2
                for k in range(13):
                    a[i, k] = c[i, k + {shift}]
    """
    assert len(stage_of(source, *squares(2)).kernel.find("for")) == 1 + loops


@pytest.mark.parametrize(
    ("steps", "statement", "carried"),
    [
        ("14", "c[i, 0] += a[i, k]; c[i, 1] -= a[k, i]", 2),
        ("i % 3 * 7", "c[i, 0] += a[i, k]", 1),
        ("14", "c[i, 0] += c[i, k]", 0),
        ("14", "c[i, 0] += a[i, k]; c[i, i % 2] *= 2", 0),
    ],
)
def test_an_element_accumulates_in_a_variable_unless_it_has_an_alias(steps, statement, carried):
    source = f"""
        def f(a, c):
            for i in range(14):
                for k in range({steps}):
                    {statement}
    """
    (loop,) = inner_loops(stage_of(source, *squares(2)))
    assert len(loop.carried) == carried
    assert ("store" in kinds(loop)) == (not carried)


def test_a_short_loop_unrolls_for_each_length_that_it_has():
    def filtered(signal, taps, out):
        for i in range(len(out)):
            total = 0.0
            for k in range(len(taps)):
                total += signal[i + k] * taps[k]
            out[i] = total

    lifted = parallel_loop("i", device="cpu")(filtered)
    for length, loops in [(3, 0), (0, 0), (5, 0), (3, 0), (13, 1)]:
        arguments = reals(60), reals(length), np.zeros(40)
        compare(filtered, lifted, arguments)
        assert lifted.last_report.loops[0].parallel
        assert len(inner_loops(job_of(lifted, *arguments).plan.stages[0])) == loops


@pytest.mark.parametrize(
    ("statement", "branches"),
    [
        ("out[i] = a[i] if a[i] > 4 and b[i] < 5 else b[i]", False),
        ("if a[i] > 4: out[i] = 1\n  else: out[i] = b[i]", False),
        ("out[i] = math.sqrt(a[i] - 4) if a[i] > 4 else 0", False),
        ("out[i] = 900 // (i - 3) if i > 3 else 0", False),
        ("if a[i] > 4: out[i] = 1", True),
        ("out[i] = b[i + 100] if i < 400 else 0", True),
        ("out[i] = int(a[i] * 1e300 * 1e300) if a[i] < 0 else 0", True),
    ],
)
def test_a_branch_becomes_a_select_if_its_other_side_is_harmless(statement, branches):
    source = f"def f(a, b, out):\n for i in range(len(out)):\n  {statement}"
    arguments = reals(), reals(seed=1), np.zeros(500)
    assert bool(stage_of(source, *arguments).kernel.find("if")) == branches
    in_parallel(define(source, math=math), arguments)


def test_unrolling_has_one_budget_for_a_kernel():
    loops = "".join(
        f"\n  for y in range(7):\n   for x in range(7): out[i] += a[i + y, x + {k}] * a[y, x]"
        for k in range(8)
    )
    function = define(f"def f(a, out):\n for i in range(len(out)):{loops}")
    (stage,) = job_of(function, reals((40, 20)), reals(30)).plan.stages
    assert 200 < len(list(stage.kernel.body.walk())) < 1200


def test_a_test_that_changes_with_each_step_needs_no_new_kernel():
    def step(a, t):
        for i in range(len(a)):
            a[i] = a[i] + 1 if t % 2 else a[i] * 2

    lifted = parallel_loop("i", device="cpu")(step)
    assert len({job_of(lifted, reals(), t).plan for t in range(2, 6)}) == 1


@pytest.mark.parametrize("offset", [0, 2**31 - 500, 2**31 - 499, -(2**31), -(2**31) - 1, 2**40])
def test_integers_are_narrow_only_while_they_fit(offset, tiler):
    def squared(out, offset):
        for i in range(len(out)):
            n = i + offset
            out[i] = n * (i - 7) + (n >> 33) + -n // 3 + (n << 3)

    arguments = np.zeros(500, int), offset
    in_parallel(squared, arguments, device=tiler)
    (stage,) = job_of(squared, *arguments).plan.stages
    assert ("n" in {x.name for x in stage.narrow}) == (-(2**31) <= offset <= 2**31 - 500)


@pytest.mark.parametrize("divisor", [3, 7, 65521, 65537, 2**30 + 1, 2**31 - 1])
def test_a_wide_remainder_takes_short_products(divisor):
    bits = 29 + divisor.bit_length()
    source = f"""
        def f(a, out):
            for i in range(len(a)):
                out[i] = (int(a[i]) & {2**bits - 1}) % {divisor}
    """
    multiples = (2**bits - 1) // divisor * divisor + np.arange(-3, 3) * divisor
    edges = [0, 2**bits - 1, *multiples, *(multiples - 1), *(multiples + 1)]
    arguments = np.r_[edges, integers(0, 2**bits, 20_000)], np.zeros(20_020, int)
    in_parallel(define(source), arguments)
    (stage,) = job_of(define(source), *arguments).plan.stages
    assert bool(stage.kernel.find("mod")) == (bits <= 31)


def sparse_product(starts, columns, values, x, out):
    for i in range(len(out)):
        total = 0.0
        for k in range(starts[i], starts[i + 1]):
            total += values[k] * x[columns[k]]
        out[i] = total


@pytest.mark.parametrize(
    ("starts", "column", "replays"),
    [
        ([0, 1, 5, 5, 14, 4500, 9000], 0, 0),
        ([-9, -2, 7, 3, 14, 20, 27], -50, 0),
        ([0, 8, 16, 24, 8990, 9001, 9001], 0, 1),
        ([0, 8, 16, 24, 30, 31, 32], 50, 1),
    ],
)
def test_rows_of_any_length_and_sign_are_gathered(starts, column, replays, tiler):
    columns = integers(0, 50, 9000)
    columns[18] = column
    arguments = np.array(starts), columns, reals(9000), reals(50), np.zeros(6)
    in_parallel(sparse_product, arguments, device=tiler, replays=replays)
    quick, rest, general = inner_loops(job_of(sparse_product, *arguments).plan.stages[0])
    assert [kinds(x).count("load") for x in (quick, rest, general)] == [12, 3, 3]
    assert ["poll" in kinds(x) for x in (quick, rest, general)] == [False, False, True]


@pytest.mark.parametrize(("term", "small"), [(1, True), (2**24, False), (-1, False)])
def test_counters_are_short_only_if_their_total_is(term, small, tiler):
    source = f"""
        def f(keys, counts):
            for i in range(len(keys)):
                counts[keys[i]] += {term}
    """
    arguments = integers(0, 2, 900), np.full(2, 2**40)
    in_parallel(define(source), arguments, device=tiler)
    assert bool(job_of(define(source), *arguments).plan.stages[0].counters) == small


@pytest.mark.parametrize(
    ("statement", "odd", "replays"),
    [
        *(("out[int(x[i])] += 1", x, 0) for x in (-9.99, -0.5, 8.99)),
        *(("out[int(x[i])] += 1", x, 1) for x in (-10.0, 9.0, 2.0**32, 1e300, math.nan)),
        ("out[keys[i]] += 2", -9, 0),
        *(("out[keys[i]] += 2", x, 1) for x in (-10, 9, 2**32, -(2**63))),
        *(("x[i] = out[keys[i]] + math.sqrt(x[i])", x, x > 0) for x in (-9, 9, 2**32 + 1)),
    ],
)
def test_a_subscript_from_data_needs_no_branch(statement, odd, replays, tiler):
    function = define(f"def f(x, keys, out):\n for i in range(len(x)): {statement}", math=math)
    x, keys = reals() - 1, integers(-9, 9)
    (x if type(odd) is float else keys)[300] = odd
    in_parallel(function, (x, keys, np.arange(9)), device=tiler, replays=replays)
    (stage,) = job_of(function, x, keys, np.arange(9)).plan.stages
    assert not stage.kernel.find("check")
    assert len(stage.tiles) == 2


def test_a_subscript_that_has_other_uses_keeps_its_checks(tiler):
    def f(keys, a, out):
        for i in range(len(keys)):
            following = keys[i] + np.int32(1)
            out[i] = a[keys[i]] + a[following - 1]

    keys = integers(-9, 9, dtype=np.int32)
    keys[300] = 2**30
    arguments = keys, reals(9), np.zeros(500)
    in_parallel(f, arguments, device=tiler, replays=1)
    assert job_of(f, *arguments).plan.stages[0].kernel.find("check")


def test_bytes_are_compared_as_bytes():
    source = """
        def f(a, out):
            for i in range(len(a)):
                out[i] = 1 if a[i] == 3 or int(a[i]) < -1 or int(a[i]) > 200 else 0
    """
    stage = stage_of(source, integers(0, 256, dtype=np.uint8), np.zeros(500, np.uint8))
    assert {op.operands[0].type for op in stage.kernel.find("eq", "lt")} == {Type.U8}


def test_a_whole_number_from_a_negative_fraction_has_no_sign(tiler):
    def truncated(a, out):
        for i in range(len(a)):
            out[i] = math.copysign(1.0, float(int(a[i])))

    in_parallel(truncated, (np.full(100, -0.5), np.zeros(100)), device=tiler)
