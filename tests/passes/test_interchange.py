"""A loop that must run in order goes inside the parallel loops of its body, with CPython's bits."""

import random

import numpy as np
import pytest

from liftgpu import parallel_loop
from liftgpu.compiler import interchange
from liftgpu.runtime.launch import chunks
from tests.support.harness import compare, define, in_order, integers, job_of, reals

INTERCHANGED = "each element of the loops inside it"


@pytest.fixture(autouse=True)
def any_loop(monkeypatch):
    monkeypatch.setattr(interchange, "LEAST_WORK", 0)
    monkeypatch.setattr(interchange, "LEAST_ITEMS", 1)
    monkeypatch.setattr(interchange, "LEAST_ITEMS_OF_SUMS", 1)


def loop(body, head="for k in range(1, 30)", result="None"):
    lines = body.replace("\n", "\n  ")
    return define(f"def f(a, b, c):\n s = j = 0\n {head}:\n  {lines}\n return {result}", np=np)


def planes():
    return reals((30, 40)), reals((40, 30), seed=1), reals((20, 18, 30), seed=2)


def run(f, arguments, device="cpu"):
    """Return the outer loop's report."""
    lifted = parallel_loop(device=device)(f)
    assert not compare(f, lifted, arguments)
    return lifted.last_report.loops[0]


SWEEPS = {
    "rows": "a[k] = 0.5 * a[k - 1] + a[k]",
    "columns": "b[:, k] -= b[:, k - 1] / a[k]",
    "a sum of rows": "a[0] += b[:, k] * k",
    "a temporary": "m = 1 / (9 + c[..., k - 1]); m += 1\nc[..., k] *= m\nc[..., 0] += m",
    "a triangle": "for j in range(40):\n for x in range(k, 30): a[k - 1, j] += a[x, j] * b[k, x]",
    "particles": "for j in range(40): a[0, j] += a[1, j] / k\na[1] -= a[0]",
    "shifted ranges": "for j in range(1, 40): a[k, j] += a[k - 1, j]\na[0, 1:] *= 0.9",
}


@pytest.mark.parametrize("body", SWEEPS.values(), ids=SWEEPS)
def test_a_sweep_is_one_launch(body, device, tuned):
    report = run(loop(body), planes(), device)
    assert (report.device, report.launches) == (device, 1)
    assert INTERCHANGED in report.reason


def test_neighbouring_elements_go_through_the_loop_together(tuned):
    (stage,) = job_of(parallel_loop(loop(SWEEPS["rows"])), *planes()).plan.stages
    assert [len(tile.lockstep.sweeps) for tile in stage.tiles.values()] == [1, 1]


@pytest.mark.parametrize("head", ["for k in range(28, 0, -1)", "for k in range(1, 29, 3)"])
def test_each_chunk_goes_on_from_the_one_before(head, monkeypatch):
    monkeypatch.setitem(chunks._CHUNK_WORK, False, 1000)
    report = run(loop("a[0] = a[0] * 0.9 + a[k]", head), planes())
    assert INTERCHANGED in report.reason
    assert report.launches > 2


def test_sums_and_last_values():
    body = "for j in range(40):\n a[k, j] += a[k - 1, j]\n s += int(a[k, j])\n x = a[k, j]"
    assert INTERCHANGED in run(loop(body, result="s, x, j, k"), planes()).reason


def test_an_exception_comes_after_cpythons_writes():
    f = loop("for j in range(40): a[k, j] = a[k - 1, j] + 5 // ((k - 21) ** 2 + (j - 33) ** 2)")
    report = run(f, planes())
    assert INTERCHANGED in report.reason
    assert report.replays
    with pytest.raises(ZeroDivisionError):
        f(*planes())


@pytest.mark.parametrize(
    "body",
    [
        "a[k, 1:] = a[k - 1, :-1]",
        "a[k] = a[k - 1, ::-1]",
        "a[k] = a[k - 1] / a[k - 1, 0]",
        "a[k] = a[k - 1] - a[k - 1].mean()",
        "t = a[k - 1].copy()\nt[1:] += 1\na[k] = t",
        "t = a[k - 1] + 1\nt += 1\na[k] = t[::-1]",
        "for j in range(40):\n a[k, j] += a[k - 1, j] - 5\n if a[k, j] < 3: s = k * j",
    ],
)
def test_elements_that_meet_keep_their_order(body):
    assert INTERCHANGED not in run(loop(body, result="s"), planes()).reason


def test_a_marked_loop_is_still_told_that_it_runs_in_order():
    in_order(loop("for j in range(40): a[k, j] += a[k - 1, j]"), planes(), "a[k - 1, j]", "k")


@pytest.mark.slow
def test_generated_sweeps(pytestconfig, tuned, device):
    rng, found = random.Random(pytestconfig.getoption("seed")), 0

    def row(span):
        k = rng.choice(["k", "k", "k - 1", "0", "29 - k"])
        span = span if rng.random() < 0.93 else rng.choice(["2:", "37::-1"])
        return rng.choice([f"a[{k}, {span}]", f"b[{span}, {k}]", f"t[{span}]"])

    def statement():
        if rng.random() < 0.3:
            j = rng.choice(["j"] * 8 + ["j - 1", "3"])
            store = f"{row('j').replace('2:', 'j').replace('37::-1', 'j')} += a[k - 1, {j}] % 7"
            extra = rng.choice(["pass", "s += a[k, j]", "s += 9 // int(b[j, k] - 100)"])
            return f"for j in range(1, 39):\n if b[j, k] % 3: {store}\n {extra}"
        x, y, z = (row("1:-1") for _ in range(3))
        return f"{x} {rng.choice(['=', '+=', '^='])} ({y} * 3 + {z} + k) % 101"

    tables = integers(0, 99, (30, 40)), integers(0, 99, (40, 30)), integers(0, 99, 40)
    for _ in range(programs := pytestconfig.getoption("programs") or 8):
        lines = ["a[k, 1:-1] += a[k - 1, 1:-1]", *(statement() for _ in range(rng.randint(1, 3)))]
        body = "\n".join(lines).replace("t[", "c[")
        if rng.random() < 0.5:
            body = "t = a[k, 1:-1] * 2\nt += k\n" + body.replace("c[1:-1]", "t[:]")
        found += INTERCHANGED in run(loop(body, result="s, j"), tables, device).reason
    assert found >= programs // 6
