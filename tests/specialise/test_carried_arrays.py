"""Loops that replace a small array in each iteration, and so reuse the first one's memory."""

import random

import numpy as np
import pytest

from liftgpu import parallel_loop
from tests.support.harness import compare, define, reals
from tests.support.interpreted import interpreting

NEW = "x, y = np.ones(3), np.zeros(3)"


def run(body, before=NEW, header="for i in range(len(a))", after="x, y"):
    """Assert CPython's behaviour, and return the loop's report."""
    lines = "".join(f"\n  {line}" for line in body.split("\n"))
    source = f"def f(a, given, out, res):\n {before}\n {header}:{lines}\n return {after}"
    function = define(source, np=np)
    lifted = parallel_loop(device="cpu")(function)
    compare(function, lifted, (reals((12, 3)) / 9, reals(3), np.zeros((12, 3)), []), 1e-12)
    return lifted.last_report.loops[0]


def is_compiled(loop):
    return (loop.device, loop.parallel) == ("cpu", False) and "region" not in loop.reason


@pytest.mark.parametrize(
    "body",
    [
        "x = x[::-1] * a[i]; out[i] = x",
        "x, y = y + a[i], x",
        "new = x * a[i]; res.append((new - x).max()); x = new",
        "x += 1; y = y + x; x = x / 2; x[0] = y[1]",
        "if a[i, 0] > 0.5: x = x + a[i]\nif i == 4: continue\ny = y - x",
        "x = x + a[i]\nif i == 7: break\nx = x * 2",
        "x = x + a[i]; out[i] = 1 // (9 - i); res.append(x.copy())",
    ],
)
def test_it_is_compiled_to_run_in_order(body):
    with interpreting():
        loop = run(body)
    assert is_compiled(loop), loop.reason
    assert "that the one before left in" in loop.reason


@pytest.mark.slow
def test_a_filter_runs_as_one_kernel():
    body = (
        "gain = y @ np.linalg.inv(y + np.eye(3))\n"
        "x = x + gain @ (a[i] - x)\n"
        "y = (np.eye(3) - gain) @ y + 0.1"
    )
    loop = run(body, "x, y = np.zeros(3), np.eye(3)")
    assert is_compiled(loop), loop.reason
    assert loop.replays == 0


@pytest.mark.bytecode  # since it rests on counts of references
@pytest.mark.parametrize(
    "before",
    [
        "x = y = np.ones(3)",
        "x, y = given, 0",
        "x, y = out[0], 0",
        "x = np.ones(3); y = x[1:]",
        "x = np.ones(3); y = [x]",
        "x, y = np.arange(3), 0",
    ],
)
def test_cpython_first_replaces_an_array_that_is_shared_or_of_another_type(before):
    with interpreting():
        assert is_compiled(run("x = x + a[i]; out[i - 1] = x", before))


def test_a_while_loop_may_have_one():
    with interpreting():
        assert is_compiled(run("x = x * a[0]", header="while x.sum() > 1e-3"))


def test_a_variable_that_outlives_the_loop_gets_the_last_array():
    with interpreting():
        run("old = x; x = x + a[i]; y = x", after="x, y, old, x is y")


def test_it_may_be_none_in_between():
    with interpreting():
        run("if i == 3: x = None\nelse: x = a[i] * (2 if x is None else x[0])")


def test_another_shape_is_a_fault():
    with interpreting():
        assert run("x = np.ones(3 + i // 9) * x[0] * 2").replays


@pytest.mark.parametrize(
    "body",
    [
        "x = x + a[i]; res.append(x)",
        "res.append(y[0]); y = y + a[i]",
        "x = (x + a[i])[::-1]",
        "out[i] = x; x = a[i]",
        "y = (y + a[i]).T",
    ],
)
def test_an_array_that_is_seen_elsewhere_is_not_reused(body):
    with interpreting():
        assert run(body, "x, y = np.ones(3), np.eye(3)").device == "python"


VALUES = [
    "{x} + a[i]",
    "{x} * {y}",
    "{x}[::-1] - 1",
    "{x}.copy()",
    "{x}",
    "{x}[:]",
    "a[i]",
    "out[0]",
]
STATEMENTS = [
    *["{x} = {value}"] * 4, "{x}, {y} = {value}, {x}", "t = {value}; {x} = t", "{x} += 0.5",
    "{x}[i % 3] = i", "out[i] = {value}", "res.append({value})", "z = {value}",
    "out[i, 0] = 1 // (i - 8)", "if i == 9: break", "if i % 4 == 1: continue",
]  # fmt: skip
STARTS = [NEW, NEW, "x = y = np.ones(3)", "x, y = given, np.arange(3)", "x, y = out[0], given * 2"]


def statement(rng):
    x, y = rng.sample("xy", 2)
    value = rng.choices(VALUES, [6, 6, 6, 2, 1, 1, 1, 1])[0].format(x=rng.choice("xy"), y=y)
    text = rng.choice(STATEMENTS).format(x=x, y=y, value=value)
    return f"if a[i, 0] > 0.5: {text}" if rng.random() < 0.2 and "if" not in text else text


@pytest.mark.slow
def test_generated_loops_behave_as_in_cpython(pytestconfig):
    count, compiled = pytestconfig.getoption("programs") or 24, 0
    for seed in range(count):
        rng = random.Random(pytestconfig.getoption("seed") * count + seed)
        body = "\n".join(statement(rng) for _ in range(rng.randint(2, 4)))
        after = rng.choice(["x, y", "x, y, z, x is z, y is z, x is y, x is given"])
        with interpreting():
            compiled += is_compiled(run(body, f"z = None; {rng.choice(STARTS)}", after=after))
    assert compiled > count / 4
