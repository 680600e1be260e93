"""The compiler's work grows in proportion to the code, and past its budget it stops."""

import numpy as np
import pytest

from liftgpu.compiler import code_cache, tuning
from liftgpu.ir import budget
from tests.support.harness import declined, define, in_parallel, job_of, reals
from tests.support.interpreted import interpreting

# The first statement, one that is repeated, and the last.
CHAINS = {
    "arrays": ("t = m[i] * 0.1", "t = t * (2 - m[i] * t)", "rows[i] = t"),
    "where": ("t = m[i] - 5", "t = np.where(t > 1, t, -t)", "rows[i] = t"),
    "floats": ("t = a[i] * 0.1", "t = t * (2 - a[i] * t)", "out[i] = t"),
    "squares": ("k = w", "k = k * k", "out[i] = a[k % 9]"),
    "polynomials": ("k = w", "k = k * k + w - 1", "out[i] = a[k % 9]"),
    "horner": ("k = i", "k = k * w + i", "out[i] = a[k % 9]"),
    "long sums": ("k = i", "k = k + (i * i + k) % 3", "out[i] = a[k % 9]"),
    "conditions": ("p = i > 3", "p = (p & (i < 30)) & (p & (i > w))", "if p: out[i] = 1"),
    "branches": ("t = a[i]", "if t > 2: t -= 0.5", "out[i] = t"),
}


def loop(*lines):
    body = "".join(f"  {line}\n" for line in lines)
    return define(f"def f(a, out, m, rows, w):\n for i in range(len(a)):\n{body}", np=np)


def chain(name, length):
    first, repeated, last = CHAINS[name]
    return loop(first, *[repeated] * length, last)


def arguments():
    return reals(40), np.zeros(40), reals((40, 3)), np.zeros((40, 3)), 1


@pytest.fixture
def spent(monkeypatch):
    """The steps of each typing and planning."""
    steps, attempt = [], code_cache.attempt

    def counted(step, own):
        before = own.left
        result = attempt(step, own)
        steps.append(before + own.extension * len(own.extended_for) - own.left)
        return result

    monkeypatch.setattr(code_cache, "attempt", counted)
    return steps


@pytest.mark.parametrize("name", CHAINS)
def test_work_and_size_are_linear(name, spent):
    def measure(length):
        spent.clear()
        job = job_of(chain(name, length), *arguments())
        assert job.plan.stages[0].loops
        return sum(spent), len(list(job.plan.stages[0].kernel.body.walk()))

    (steps, size), (more_steps, larger) = measure(20), measure(40)
    assert more_steps < 3 * steps
    assert larger < 3 * size


@pytest.mark.parametrize("name", ["arrays", "polynomials", "horner"])
def test_a_long_chain_gives_the_same_bits(name):
    in_parallel(chain(name, 24), arguments())


def test_a_large_expression_keeps_the_values_that_its_operands_had():
    lines = ["t = m[i] * 0.1", *["t = t * (2 - m[i] * t)"] * 5, "m[i] = 0", "rows[i] = t"]
    in_parallel(loop(*lines), arguments())


def test_debugging_costs_no_steps(spent, monkeypatch):
    job_of(chain("floats", 5), *arguments())
    monkeypatch.delenv("LIFTGPU_DEBUG")
    job_of(chain("floats", 5), *arguments())
    assert spent[:2] == spent[2:]


@pytest.mark.parametrize("doubling", ["t = (t, t)", "t = t + t"])
def test_what_doubles_stops_at_the_limit(doubling, spent, monkeypatch):
    monkeypatch.setattr(code_cache, "Budget", lambda steps: budget.Budget(min(steps, 20_000)))
    declined(loop("t = (a[i],)", *[doubling] * 15, "out[i] = len(t)"), arguments(), "more steps")
    assert sum(spent) < 40_000  # so it is not tried again, to run in order


REPLACED = {
    "nonlocal": """
        def g(n):
            best = [0] * n
            def update(k):
                nonlocal best
                if k % 2:
                    best = [k] * k
            for k in range(n):
                update(k)
            return -1 if n == 3 else sum(best)
    """,
    "attributes of two instances from one place": """
        class Body:
            def __init__(self, x):
                self.position = np.zeros(2) + x
        def g(n):
            a, b = map(Body, (1, 2))
            for k in range(n):
                a.position, b.position = b.position + k, a.position * 2
            if n == 3:
                return -1.0
            return a.position[0] * 100 + b.position[1]
    """,
}


@pytest.mark.parametrize("name", REPLACED)
def test_typing_ends_where_a_loop_replaces_what_a_new_object_holds(name):
    g = define(REPLACED[name], "g", np=np)
    f = define("def f(out):\n for i in range(6):\n  out.append(g(i))", g=g)
    with interpreting():
        in_parallel(f, ([],))


def test_only_a_few_calls_extend_the_budget():
    with budget.Budget(10) as own:
        for cause in [0, 0, *range(100)]:
            budget.extend(cause)
    assert own.left == 10 * (1 + budget.MAX_EXTENSIONS)


def test_tuning_that_runs_out_leaves_the_kernel_as_it_is(tuned, monkeypatch):
    monkeypatch.setattr(tuning, "Budget", lambda: budget.Budget(10))
    assert not job_of(chain("floats", 2), *arguments()).plan.stages[0].tuned
    in_parallel(chain("floats", 2), arguments())
