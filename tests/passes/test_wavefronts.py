"""Nests in which both loops carry dependences run as wavefronts, with CPython's bits."""

import random

import numpy as np
import pytest

from liftgpu import parallel_loop
from liftgpu.codegen.schedule import Wavefront
from liftgpu.compiler import wavefronts
from liftgpu.dispatch.placement import Placement
from tests.support.harness import compare, define, in_order, in_parallel, integers, job_of, reals

NEST = """
def f(a, b, H):
 s, at = 0, (0, 0)
 for i in range(3, 40):
  {}
  for j in range(3, 60):
   {}
 return s, at
"""


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(wavefronts, "LEAST_WORK", 0)
    monkeypatch.setattr(wavefronts, "LEAST_SIDE", 4)
    monkeypatch.setattr(wavefronts, "_OF_LIGHT_ITEMS", Wavefront(0, rows=8, steps=12, lanes=4))


def nest(body, head="pass"):
    return define(NEST.format(head, body.replace("\n", "\n   ")), np=np)


def tables(H=None):
    return integers(0, 4, 70), integers(0, 4, 71)[1:], integers(0, 99, (44, 70)) if H is None else H


@pytest.mark.parametrize(
    ("body", "lag"),
    [
        ("H[i, j] = min(H[i - 1, j] + 1, H[i, j - 1] + 1, H[i - 1, j - 1] + (a[i] != b[j]))", 1),
        ("if a[i] == b[j]: H[i, j] = H[i - 1, j - 1] + 1\nelse: H[i, j] = H[i, j - 1]", 1),
        ("H[i, j] = (H[i - 1, j + 1] + H[i, j - 1] + H[i + 1, j - 2]) % 101", 3),
        ("H[i, j] = (H[i - 2, j + 3] + H[i, j + 1]) % 101", 3),
        ("a[j] = (a[j - 1] + a[j + 1] + i) % 101", 2),
        ("H[i, 63 - j] = (H[i - 1, 61 - j] + H[i, 64 - j]) % 101", 3),
    ],
)
def test_the_lag_follows_from_the_distance_vectors(body, lag):
    report = in_parallel(f := nest(body), tables(), "i j")
    assert "wavefront" in report.reason
    assert job_of(f, *tables()).plan.wavefront.lag == lag


def test_local_alignment_finds_the_first_of_its_best_cells(tuned, monkeypatch):
    body = (
        "h = max(0, H[i - 1, j - 1] + (2 if x == b[j] else -1), H[i - 1, j] - 1, H[i, j - 1] - 1)\n"
        "H[i, j] = h\nif h > s: s, at = h, (i, j)"
    )
    f, arguments = nest(body, "x = a[i]; H[i, 2] = i % 3"), tables(np.zeros((44, 70), np.int32))
    in_parallel(f, arguments)
    monkeypatch.setattr(wavefronts, "LEAST_SIDE", 1000)
    in_order(f, arguments, "H[i - 1, j - 1]")


def test_lists_of_lists():
    body = "H[i][j] = max(H[i - 1][j] - 1, H[i][j - 1] + 1) % 50; s += H[i][j]"
    in_parallel(nest(body), tables(integers(0, 99, (44, 70)).tolist()))


def test_the_sweeps_of_a_time_loop_are_its_kernels(monkeypatch):
    def f(u):
        for _ in range(3):
            for i in range(1, len(u) - 1):
                for j in range(1, len(u) - 1):
                    u[i, j] = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) / 4

    monkeypatch.setattr("liftgpu.dispatch.levels.ENTRY", 1)
    lifted = parallel_loop(device="cpu")(f)
    assert not compare(f, lifted, (reals((50, 50)),))
    assert [(x.parallel, x.launches) for x in lifted.last_report.loops][1:] == [(True, 3)] * 2


def test_an_exception_comes_after_cpythons_writes():
    f = nest("H[i, j] = H[i - 1, j] + H[i, j - 1] % 7 + 5 // ((i - 21) ** 2 + (j - 33) ** 2)")
    in_parallel(f, tables(), replays=1)
    with pytest.raises(ZeroDivisionError):
        f(*tables())


@pytest.mark.parametrize(
    ("head", "body"),
    [
        ("pass", "H[i, j] = H[i - 1, 62 - j] + H[i, j - 1] % 7"),
        ("pass", "H[i, j] = H[i - 1, j + 9] + H[i, j - 1] % 7"),
        ("x = H[i - 1, 50]", "H[i, j] = x + H[i, j - 1] % 7"),
        ("H[i - 1, 50] = i", "H[i, j] = H[i - 1, j] + H[i, j - 1] % 7"),
    ],
)
def test_a_row_that_needs_all_of_the_one_above_runs_in_order(head, body):
    in_order(nest(body, head), tables(), "H[")


def test_an_accelerator_that_must_have_it_runs_it_in_order(accelerator, monkeypatch):
    f = nest("H[i, j] = (H[i - 1, j] + H[i, j - 1]) % 101; s += H[i, j]")
    monkeypatch.setattr(Placement, "_by_name", lambda *_: (accelerator, "Its arrays are there."))
    in_parallel(f, tables(), device=accelerator)


def test_it_goes_to_the_cpu_whichever_device_is_named():
    lifted = parallel_loop("i", device="opencl")(f := nest("H[i, j] += H[i - 1, j] ^ H[i, j - 1]"))
    assert not compare(f, lifted, tables())
    assert lifted.last_report.loops[0].reason.startswith("Only `cpu` runs a wavefront.")


@pytest.mark.slow
def test_generated_stencils(pytestconfig, tuned):
    rng, found = random.Random(pytestconfig.getoption("seed")), 0

    def element():
        i, j = (f"{x} + {rng.randint(-3, 3)}" for x in "ij")
        return rng.choice([f"H[{i}, {j}]"] * 4 + [f"a[{j}]", f"H[i, 63 - ({j})]", f"b[{i}]"])

    for _ in range(programs := pytestconfig.getoption("programs") or 12):
        store = f"{element()} = ({element()} * 3 + {element()} + j) % 101"
        extra = rng.choice(["pass", f"s += {element()}", f"s += 9 // ({element()} - 100)"])
        body = f"H[i, j] += H[i, j - 1] % 5\nif {element()} % 3: {store}\n{extra}"
        f = nest(
            body, rng.choice(["pass", f"H[i + {rng.randint(-1, 1)}, {rng.randint(2, 5)}] = i"])
        )
        lifted = parallel_loop(device="cpu")(f)
        compare(f, lifted, tables(), rerun=False)
        found += "wavefront" in str(lifted.last_report)
    assert found >= programs // 6
