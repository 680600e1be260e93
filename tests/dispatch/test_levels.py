"""Whether a nest that must run in order is one kernel, or has its inner loops offloaded."""

import numpy as np
import pytest

from bench.loops import polybench
from liftgpu import parallel_loop
from liftgpu.dispatch import levels
from tests.support.harness import compare, integers, reals


def common_subsequence(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), np.int64)
    for i in range(len(a)):
        for j in range(len(b)):
            if a[i] == b[j]:
                table[i + 1, j + 1] = table[i, j] + 1
            else:
                table[i + 1, j + 1] = max(table[i, j + 1], table[i + 1, j])
    return table


def sieve(is_prime):
    p = 2
    while p * p < len(is_prime):
        if is_prime[p]:
            for j in range(p * p, len(is_prime), p):
                is_prime[j] = False
        p += 1


def smooth(u, v):
    for _ in range(400):
        for i in range(1, len(u) - 1):
            v[i] = (u[i - 1] + u[i + 1]) / 2.0
        for i in range(1, len(u) - 1):
            u[i] = v[i]


def subsequences():
    return common_subsequence, tuple(integers(0, 4, (2, 40)))


def primes():
    return sieve, ([True] * 300_000,)


def arrays():
    return smooth, (np.arange(500.0) ** 2, np.zeros(500))


def lists():
    return smooth, tuple(x.tolist() for x in arrays()[1])


@pytest.mark.parametrize(
    ("case", "descends_on_a_gpu"),
    [(subsequences, False), (primes, False), (arrays, True), (lists, True)],
)
def test_a_nest_of_many_short_entries(case, descends_on_a_gpu, monkeypatch):
    """It is one kernel on `cpu`. A GPU gets the inner loops that are parallel and stay packed."""
    on_a_gpu, descends = [], levels.descends

    def spy(job, variant, device, sites):
        on_a_gpu.append(descends(job, variant, "cuda", sites))
        return descends(job, variant, device, sites)

    monkeypatch.setattr(levels, "descends", spy)
    function, arguments = case()
    lifted = parallel_loop(device="cpu")(function)
    compare(function, lifted, arguments)
    (loop,) = lifted.last_report.loops
    assert (loop.device, loop.parallel) == ("cpu", False)
    assert loop.launches <= 4  # with an attempt in parallel, or as the budget of a `while` grows
    assert set(on_a_gpu) == {descends_on_a_gpu}


def test_a_few_entries_to_a_parallel_loop_use_the_named_device():
    def f(table):
        for row in range(1, len(table)):
            for i in range(table.shape[1]):
                table[row, i] += table[row - 1, i]

    lifted = parallel_loop(device="cpu")(f)
    compare(f, lifted, (integers(0, 9, (10, 50)),))
    assert [x.variable for x in lifted.last_report.loops if x.parallel] == ["i"]


def test_a_marked_inner_loop_keeps_its_chance():
    function, arguments = arrays()
    lifted = parallel_loop("i", device="cpu")(function)
    compare(function, lifted, arguments)
    assert [(x.variable, x.parallel) for x in lifted.last_report.loops] == [("i", True)] * 2


def factorisable(n):
    return reals((n, n)) + 9 * n * np.eye(n)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (polybench.cholesky, (factorisable(9),)),
        (polybench.trisolv, (factorisable(9), reals(9), reals(9))),
    ],
)
def test_short_sums_into_an_element_stay_in_one_kernel(function, arguments, device):
    lifted = parallel_loop(device=device)(function)
    compare(function, lifted, arguments)
    assert [(x.device, x.parallel, x.launches) for x in lifted.last_report.loops] == [
        ("cpu", False, 1)
    ]


def test_a_parallel_loop_is_offloaded_beside_one_that_runs_in_order(monkeypatch):
    """As at a size where an entry costs nothing, but CPython still could not run the other."""
    monkeypatch.setattr(levels, "ENTRY", 16)
    monkeypatch.setattr(levels, "_is_affordable", lambda *_: False)
    lifted = parallel_loop(device="cpu")(polybench.lu)
    compare(polybench.lu, lifted, (factorisable(30),))
    outer, *_, last = lifted.last_report.loops
    assert (outer.launches, last.variable, last.parallel, last.launches) == (0, "j", True, 30)
