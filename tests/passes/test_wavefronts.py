"""Nests in which both loops carry dependences run as wavefronts, with CPython's bits."""

import random
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from liftgpu import parallel_loop
from liftgpu.codegen.schedule import Wavefront
from liftgpu.compiler import wavefronts
from liftgpu.dispatch.placement import Placement
from liftgpu.runtime.devices import registry
from liftgpu.runtime.launch import chunks
from liftgpu.runtime.launch.execute import workspace
from liftgpu.runtime.launch.geometry import geometries
from liftgpu.runtime.launch.runner import Progress, Runner
from liftgpu.runtime.launch.safepoints import Preempted, Safepoints
from liftgpu.runtime.memory.traffic import Traffic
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
    on_gpu = Wavefront(0, rows=8, steps=12, threads=16)
    monkeypatch.setattr(wavefronts, "_OF_LIGHT_ITEMS_ON_GPU", on_gpu)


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
def test_the_lag_follows_from_the_distance_vectors(body, lag, where):
    report = in_parallel(f := nest(body), tables(), "i j", where)
    assert "wavefront" in report.reason
    assert job_of(f, *tables()).plan.wavefront.lag == lag


def test_local_alignment_finds_the_first_of_its_best_cells(where, tuned, monkeypatch):
    body = (
        "h = max(0, H[i - 1, j - 1] + (2 if x == b[j] else -1), H[i - 1, j] - 1, H[i, j - 1] - 1)\n"
        "H[i, j] = h\nif h > s: s, at = h, (i, j)"
    )
    f, arguments = nest(body, "x = a[i]; H[i, 2] = i % 3"), tables(np.zeros((44, 70), np.int32))
    in_parallel(f, arguments, device=where)
    monkeypatch.setattr(wavefronts, "LEAST_SIDE", 1000)
    in_order(f, arguments, "H[i - 1, j - 1]")


def test_lists_of_lists(where):
    body = "H[i][j] = max(H[i - 1][j] - 1, H[i][j - 1] + 1) % 50; s += H[i][j]"
    in_parallel(nest(body), tables(integers(0, 99, (44, 70)).tolist()), device=where)


def test_the_sweeps_of_a_time_loop_are_its_kernels(where, monkeypatch):
    def f(u):
        for _ in range(3):
            for i in range(1, len(u) - 1):
                for j in range(1, len(u) - 1):
                    u[i, j] = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) / 4

    monkeypatch.setattr("liftgpu.dispatch.levels.ENTRY", 1)
    lifted = parallel_loop(device=where)(f)
    assert not compare(f, lifted, (reals((50, 50)),))
    loops = lifted.last_report.loops[1:]
    assert [(x.device, x.parallel, x.launches) for x in loops] == [(where, True, 3)] * 2


def test_an_exception_comes_after_cpythons_writes(where):
    f = nest("H[i, j] = H[i - 1, j] + H[i, j - 1] % 7 + 5 // ((i - 21) ** 2 + (j - 33) ** 2)")
    in_parallel(f, tables(), device=where, replays=1)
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


@pytest.mark.parametrize(
    ("head", "body", "windows"),
    [
        ("H[i, 2] = i", "H[i, j] = H[i - 1, j] + H[i, j - 1] % 7 + a[i] * a[j + 1]", "H a a"),
        ("H[i, 61] = i", "H[i, j] = H[i - 1, j + 2] % 5 + H[i, j - 1] % 7", ""),
        ("pass", "H[i, j] = (H[i - 1, j] + H[i, j - 1] + H[0, j] + a[b[j]]) % 101", "H b"),
        ("pass", "H[i, j] = H[i, j - 1] % 7 + (H[i + 5, j] if i < 39 else 0)", "H"),
        ("pass", "a[j] = (a[j - 1] + a[j] + b[i + j // 9]) % 101", "a"),
    ],
)
def test_a_gpu_keeps_what_is_a_constant_distance_away_in_windows(head, body, windows, tiler):
    in_parallel(f := nest(body, head), tables(), device=tiler)
    found = job_of(f, *tables()).plan.stages[0].cooperative.wavefront.windows
    assert [window.array.name for window in found] == windows.split()


def test_a_table_that_is_filled_backwards_has_a_window(tiler):
    def f(a, b, L):
        for i in range(len(L) - 2, -1, -1):
            for j in range(L.shape[1] - 3, -1, -2):
                L[i, j] = L[i + 1, j + 2] + 1 if a[i] == b[j] else max(L[i + 1, j], L[i, j + 2])

    in_parallel(f, tables(), device=tiler)
    assert len(job_of(f, *tables()).plan.stages[0].cooperative.wavefront.windows) == 3


def test_a_table_with_one_axis_has_a_window_too(tiler):
    f = nest("k = i * 70 + j; H[k] = (H[k - 70] + H[k - 1] + H[k + 1] + H[k + 70]) / 4")
    in_parallel(f, arguments := tables(reals(44 * 70)), device=tiler)
    assert job_of(f, *arguments).plan.stages[0].cooperative.wavefront.windows


def test_heavy_items_with_arrays_of_their_own(where, monkeypatch):
    monkeypatch.setattr("liftgpu.runtime.launch.geometry._SLAB_BYTES", {True: 1, False: 1})
    body = "t = [x * H[i - 1, j + 1] % 11 for x in b]\nH[i, j] = t[H[i, j - 1] % 70] + sum(t) % 5"
    assert "wavefront" in in_parallel(nest(body), tables(), device=where).reason


def test_where_groups_cannot_wait_for_each_other(where, monkeypatch):
    if where == "cpu":
        pytest.skip("Its threads can.")
    device = registry.find(where)
    monkeypatch.setattr(device, "dialect", replace(device.dialect, coherent=False))
    f = nest("H[i, j] = (H[i - 1, j] + H[i, j - 1]) % 101; s += H[i, j]")
    lifted = parallel_loop("i", device=where)(f)
    assert not compare(f, lifted, tables())
    (loop,) = lifted.last_report.loops
    assert loop.device == "cpu" and "cannot wait for each other" in loop.reason

    monkeypatch.setattr(Placement, "_by_name", lambda *_: (where, "Its arrays are there."))
    in_parallel(f, tables(), device=where)
    assert [x.groups for x in geometries(job_of(f, *tables()), device, 0, 37)] == [1]


def test_a_long_one_stops_when_it_is_told_to(where, monkeypatch):
    monkeypatch.setattr(wavefronts, "_LONG_PATH", 0)
    monkeypatch.setattr(chunks, "_CHUNK_WORK", {True: 0, False: 0})
    f, (a, b, H) = nest("H[i, j] = (H[i - 1, j] + H[i, j - 1]) % 101"), tables()
    in_parallel(f, (a, b, H), device=where)

    class Impatient(Safepoints):
        def attend(self, launch, stop):
            stop()
            launch()
            raise Preempted(abandoned=True)

    job, device, before = job_of(f, a, b, H), registry.find(where), H.copy()
    with device.active(), closing(workspace(device, Traffic())) as memory:
        runner = Runner(job, device, job.programs(device), memory, Progress(Impatient()))
        with pytest.raises(Preempted):
            runner.attempt(0, job.count)
        runner.commit()
    np.testing.assert_array_equal(H, before)


@pytest.mark.slow
def test_generated_stencils(pytestconfig, where, tuned):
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
        lifted = parallel_loop(device=where)(f)
        compare(f, lifted, tables(), rerun=False)
        found += "wavefront" in str(lifted.last_report)
    assert found >= programs // 6
