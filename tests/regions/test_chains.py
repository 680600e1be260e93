"""Launches that `cpu` fuses across loops and across steps."""

import random

import numpy as np
import pytest

from liftgpu import parallel_loop
from liftgpu.runtime.devices import registry
from liftgpu.runtime.launch import chains
from tests.support.harness import compare, define, reals

pytestmark = pytest.mark.usefixtures("any_size")

ROWS, COLUMNS, STEPS = 150, 12, 12
SMOOTH = "v[1:-1] = (u[:-2] + u[2:]) / 2"


@pytest.fixture
def lengths(monkeypatch):
    """Shrink the caches to suit the arrays. Return a list of the launches in each fused chain."""
    found, launches = [], chains._Chain.launches

    def noted(chain):
        result, originals = launches(chain), [launch for _, launch, _ in chain._launches]
        found.extend([len(originals)] * (result != originals))
        return result

    monkeypatch.setattr(chains, "CACHE_BYTES", 4 << 10)
    monkeypatch.setattr("liftgpu.runtime.launch.batch.overflows_caches", lambda *_: True)
    monkeypatch.setattr(chains.Trial, "fuses", True)
    monkeypatch.setattr(chains._Chain, "launches", noted)
    monkeypatch.setattr(registry.find("cpu"), "threads", 3)
    return found


def check(*lines, arrays=None, marked=False):
    body = "".join(f"\n  {x}" for line in lines for x in line.split("\n"))
    source = f"def f(u, v, w):\n n, m = u.shape\n for t in range({STEPS}):{body}\n return u, v, w"
    f = define(source, np=np)
    arrays = arrays or [reals(ROWS * COLUMNS, seed=k).reshape(ROWS, -1).copy() for k in range(3)]
    lifted = parallel_loop(*["i"] * marked, device="cpu", floats="exact")(f)
    assert not compare(f, lifted, tuple(arrays), rerun=False), source


@pytest.mark.parametrize(
    "rest",
    [
        "u, v = v, u",
        "u[:-3] = v[3:] * 0.5",
        "v[0] = t; v[:, 0] = v[:, 1]; u, v = v, u",
        "v[-1] = v[-2]; u, v = v, u",
        "u = u + 0.1 * v",
    ],
    ids=["swap", "shift", "first row and column", "last row", "rebinding"],
)
def test_several_steps_are_fused(rest, lengths):
    check(SMOOTH, rest)
    assert max(lengths) >= 6


@pytest.mark.parametrize(
    "rest", ["u[::-1] = v", "u[:] = v - v[70]", "u[:75] = v[::2]"], ids=["mirror", "row", "stride"]
)
def test_a_chain_ends_where_rows_depend_on_far_ones(rest, lengths):
    check(SMOOTH, "w[1:] = v[1:] - v[:-1]", rest)
    assert 2 <= max(lengths) <= 3


def test_a_fault_in_a_chain_leaves_what_cpython_leaves(lengths):
    inner = "for i in range(1, n - 1):\n for j in range(m): v[i, j] = u[i + 1, j] + {}"
    check(inner.format("1 / (t * n + i - 1300)"), "u, v = v, u", marked=True)
    assert max(lengths) >= 4


def test_memory_that_may_be_mapped_twice_is_not_fused(lengths, tmp_path):
    def mapped():
        return np.memmap(tmp_path / "u", float, "r+", shape=(ROWS, COLUMNS)).view(np.ndarray)

    reals(ROWS * COLUMNS).tofile(tmp_path / "u")
    f = define(
        """def f(u, v, w):
        for t in range(12):
            for i in range(1, 149): v[i] = (u[i - 1] + u[i + 1]) / 2
            for i in range(150): w[i] = v[i]"""
    )
    expected = np.array(mapped())
    f(expected, np.zeros_like(expected), expected)
    parallel_loop("i", device="cpu")(f)(mapped(), np.zeros_like(expected), result := mapped())
    assert np.array_equal(result, expected)
    assert not lengths


@pytest.mark.parametrize("is_quicker", [True, False])
def test_batches_are_fused_if_that_has_been_quicker(is_quicker):
    trial, choices = chains.Trial(), []
    for _ in range(6):
        choices.append(trial.fuses)
        trial.note(trial.fuses, 1.0 if trial.fuses == is_quicker else 2.0)
    assert choices == [True, False, True, False, is_quicker, is_quicker]


def statement(rng):
    target, *sources = rng.sample("uvw", 3)
    margin, kind = rng.randint(0, 4), rng.random()

    def rows():
        start = rng.randint(0, margin)
        return f"{start}:n - {margin - start}"

    if kind < 0.5:
        return f"{target}[{rows()}] = ({sources[0]}[{rows()}] + {sources[1]}[{rows()}]) / 2"
    if kind < 0.65:
        row = rng.choice([0, 1, 40, 74, 75, 148, 149])
        near = min(max(row + rng.randint(-3, 3), 0), ROWS - 1)
        return f"{target}[{row}] = {rng.choice('uvw')}[{near}] + t"
    if kind < 0.75:
        return f"{target}[{rows()}, {rng.randrange(COLUMNS)}] -= {sources[0]}[{rows()}, 0] / 4"
    if kind < 0.85:
        return f"{target}, {sources[0]} = {sources[0]}, {target}"
    if kind < 0.9:
        return f"{target}[t] *= 0.5"
    read = f"{sources[0]}[i + {rng.randint(-margin, margin)}, j]"
    heading = f"for i in range({margin}, n - {margin}):\n for j in range(m):"
    return f"{heading} {target}[i, j] = {target}[i, j] / 2 + {read} / 3"


@pytest.mark.slow
def test_generated_stencils(lengths, pytestconfig, monkeypatch):
    count, first = pytestconfig.getoption("programs") or 8, pytestconfig.getoption("seed") * 100_000
    fused = 0
    for seed in range(first, first + count):
        rng = random.Random(seed)
        monkeypatch.setattr(registry.find("cpu"), "threads", rng.randint(1, 6))
        lengths.clear()
        check(SMOOTH, *(statement(rng) for _ in range(rng.randint(1, 5))))
        fused += max(lengths, default=0) >= 4
    assert fused >= count / 2
