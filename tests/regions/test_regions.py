"""Time loops whose data stays on the device."""

import gc
import itertools
import math
import signal
import textwrap
import threading
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from liftgpu import parallel_loop, to_device
from liftgpu.errors import DeviceError
from liftgpu.runtime.devices import registry
from liftgpu.runtime.launch import chains
from tests.support.harness import compare, define, reals

N = 400
GRID = 8 * N
STEP = "for i in range(1, len(u) - 1): v[i] = (u[i - 1] + u[i + 1]) / 2"


class Settings:
    def __init__(self):
        self.dt = 0.5


def stepper(body, head="for t in range(steps):", result="u, v, t, s", **namespace):
    lines = textwrap.indent(body.replace("STEP", STEP), "  ")
    source = f"def f(u, v, steps):\n t = s = 0\n {head}\n{lines}\n return {result}"
    return define(source, np=np, math=math, **namespace)


def run(f, device, steps=100, marks=("i",), arguments=None):
    """Assert CPython's behaviour. Return the report of loop `i`, and how many grids moved."""
    lifted = parallel_loop(*marks, device=device)(f)
    assert not compare(f, lifted, arguments or (reals(N), reals(N, 1), steps), rerun=False)
    loops = lifted.last_report.loops
    inner = [loop for loop in loops if loop.variable == "i"]
    assert {(loop.device, loop.parallel) for loop in inner} == {(device, True)}, lifted.last_report
    return inner[0], sum(x.bytes_to_device + x.bytes_from_device for x in loops) / GRID


def counting(device, monkeypatch):
    """The number of launches in each wait for the device."""
    found, waits = registry.find(device), []
    original = found.run
    monkeypatch.setattr(found, "run", lambda batch: waits.append(len(batch)) or original(batch))
    return waits


@pytest.mark.bytecode
@pytest.mark.parametrize(
    "body",
    [
        "STEP\nu, v = v, u",
        "STEP\nu[:] = v",
        "STEP\nu[1:-1] = v[1:-1]; u[0] = t; v[...] = 0.5",
        "v = u.copy()\nSTEP\nu = v",
        "v = np.zeros_like(u)\nSTEP\nu = v",
        "v = np.ones(len(u), dtype=u.dtype)\nSTEP\nu, s = v, u",
        "STEP\nif t % 3: u, v = v, u\nelse: u.fill(math.sqrt(t)); s += 1",
        "STEP\nfor i in range(len(u)): u[i] = v[i] * (1 + t % 2) + s\ns = half(s + 1)",
        "STEP\nfor edge in range(2): v[edge * (len(v) - 1)] = u[5]\nu, v = v, u",
        "for _ in range(3):\n STEP\n u, v = v, u",
        "for i in range(50): v[i + t] = u[i - t + 40] + np.float32(t / 3)\nu, v = v, u",
        "STEP\nnp.copyto(u, v); v[:] = u[3:4]; s = np.array(u); u[0] = c.dt + d['dt'] + half()",
        "STEP\nw = v[::-1]\nfor i in range(len(u)): u[i] = w[i]",
        "s = table[t % 3]\nfor i, x in enumerate(u): v[i] = x / 2 + s\nu, v = v, u",
        "for _ in range(t % 40):\n STEP\n u, v = v, u",
    ],
)
def test_a_time_loop_waits_once(body, device, monkeypatch):
    waits = counting(device, monkeypatch)
    report, grids = run(
        stepper(body, half=lambda x=1: x / 2, c=Settings(), d={"dt": 2}, table=[0.5, 1.5, 2.5]),
        device,
    )
    assert len(waits) == 1
    assert report.launches >= 100
    assert grids <= 4.01


def test_only_marked_loops_are_reported(device):
    f = stepper("STEP\nu, v = v, u")
    for marks, expected in [(("i",), ["i"]), ((), ["t", "i"])]:
        lifted = parallel_loop(*marks, device=device)(f)
        lifted(reals(N), reals(N), 9)
        loops = lifted.last_report.loops
        assert [(x.variable, x.device) for x in loops] == [(name, device) for name in expected]
        assert [x.parallel for x in loops] == [name == "i" for name in expected]


CHANGE = (
    "s = 0.0\nfor i in range(1, len(u) - 1):\n v[i] = u[i] / 2 + 1; s = max(s, abs(v[i] - u[i]))"
)


@pytest.mark.parametrize(
    ("head", "body", "most"),
    [
        ("while t == 0 or s > 1e-13:", f"{CHANGE}\nu, v = v, u; t += 1", 4),
        ("for t in range(steps):", f"{CHANGE}\nu, v = v, u\nif s < 1e-13: break", 7),
        ("for t in range(steps):", "i = 0\nwhile i < len(u):\n u[i] += 1; i += 1\nv[0] = i", 5),
        ("for t in range(steps):", "STEP\nv[7] += u[9]; u, v = v, u", 5),
    ],
)
def test_values_that_the_host_needs(head, body, most, device):
    assert run(stepper(body, head), device)[1] <= most


@pytest.mark.parametrize("body", ["STEP", CHANGE])
def test_a_side_exit_sees_and_changes_the_arrays(body, device):
    def show(u):
        seen.append(u.copy())
        u[3] += len(seen) % 2

    seen = []
    f = stepper(f"{body}\nu, v = v, u\nif t % 50 == 49: show(u)", show=show)
    assert run(f, device)[1] <= 16
    assert np.array_equal(seen[:2], seen[2:])


@pytest.mark.parametrize(
    "fault",
    [
        "for i in range(len(u)): u[i] = v[i] + 7 // (t * 1000 + i - 150_333)",
        "for i in range(len(u)): u[i] = v[i] + 1; s += 7 // (t * 1000 + i - 150_333)",
        "u, v = v, u; u[0] = t; s = 1 / (t - 150)",
        "u, v = v, u; s = u[N + 149 - t if t > 149 else 0]; u[t * 8 // 3] = 1",
    ],
)
def test_a_fault_leaves_cpythons_state(fault, device):
    f = stepper(f"STEP\n{fault}", N=N)
    assert run(f, device, 200)[1] <= 14
    with pytest.raises((ZeroDivisionError, IndexError)):
        f(reals(N), reals(N), 200)


def test_code_that_is_always_opaque_leaves_each_step_to_cpython(device, monkeypatch):
    waits = counting(device, monkeypatch)
    report, _ = run(stepper("STEP\nu, v = v, u; s += len(repr(t))"), device, 20)
    assert ("since CPython has to run line 5" in report.reason) == (device != "cpu")
    assert report.launches == 20
    assert set(waits) == {1}


def test_marked_loops_share_a_region_with_array_statements_and_appends(accelerator, any_size):
    body = "STEP\nu = v * 0.5 + u\ns.append(u.max())"
    f = stepper(body, head="s = seen\n for t in range(steps):", seen=[], result="u, s[-steps:]")
    assert run(f, accelerator)[1] <= 4.5


@pytest.mark.parametrize(
    "body",
    [
        "c.dt += 1\nfor i in range(len(u)): u[i] += c.dt",
        "seen.append(t)\nfor i in range(len(u)): u[i] += len(seen) + seen[-1]",
        "for i in range(len(table)): table[i] += u[i]\nu[0] = table[t % 3]",
        "w = u * 2\nfor i in range(len(u)): u[i] += 1\nv[:] = w",
        "w = u.reshape(2, -1)\nfor i in range(len(u)): u[i] += 1\nv[:5] = w[1, :5]",
        "w = u + 1\nfor i in range(len(u)): w[i] *= 2\nu = w - u",
        "s = u[3]\nfor i in range(len(u)): u[i] += 1\ns += u[3]; v[0] += s",
        "for i in range(len(u)): s += np.int64(i)\ns = float(s)",
        "for i, _ in zip(range(len(u)), v[t:], strict=True): u[i] += 1",
    ],
)
def test_a_loop_and_the_statements_around_it_see_each_others_changes(body, any_size):
    lines = textwrap.indent(body, "  ")
    source = f"def f(u, v, c, seen, table):\n s = 0.0\n for t in range(6):\n{lines}\n return u, s"
    arguments = reals(N), reals(N, 1), SimpleNamespace(dt=0.5), [], [0.5, 1.5, 2.5]
    run(define(source, np=np), "cpu", arguments=arguments)


def test_a_helper_sees_the_present_step_through_its_cell(device):
    def f(u, v, steps):
        def heat(x):
            return x + t

        for t in range(steps):
            for i in range(len(u)):
                u[i] = heat(u[i])

    run(f, device, 5)


@pytest.mark.bytecode
@pytest.mark.parametrize(
    ("extra", "returned"),
    [
        ("pass", 1),
        ("held.append(v)", 2),
        ("held.append(v[1:])", 2),
        ("w = v; held = w", 2),
        ("held = 'v * 2'", 2),
    ],
)
def test_an_array_that_nothing_can_read_does_not_come_back(extra, returned, accelerator):
    f = define(f"""
        def f(u, held, steps):
            v = u.copy()
            {extra}
            for t in range(steps):
                for i in range(len(u)): v[i] = u[i - 1] / 2 + t
                u, v = v, u
            return u, held
        """)
    report, _ = run(f, accelerator, arguments=(reals(N), [], 10))
    assert (report.bytes_to_device, report.bytes_from_device) == (GRID, returned * GRID)


def test_an_element_that_is_written_through_borrowed_memory(device):
    f = stepper("for i in range(N): v[i] += 1\ns += u[3]", N=N)
    run(f, device, arguments=lambda: (u := reals(N), np.asarray(memoryview(u)), 9))


def test_arrays_that_cannot_be_reused_do_not_pile_up(device, request):
    gc.disable()  # so that it shows if a cycle holds them
    request.addfinalizer(gc.enable)
    f = stepper("v = np.zeros(len(u) - 1)\nfor i in range(len(v)): v[i] = u[i] + u[i + 1]\nu = v")
    run(f, device, 5)
    tracemalloc.start()
    parallel_loop("i", device=device)(f)(np.zeros(20_000), None, 1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150 * 8 * 20_000


def test_slices_are_new_objects_and_a_lack_of_memory_is_cpythons(device):
    run(stepper("STEP\nu[:] = v; s = t; t = u[1:]", result="s is t"), device, 9)
    run(stepper("STEP\nu, v = v, u; s = np.zeros(10**15 if t == 7 else 1)"), device, 9)


def test_auto_makes_no_region_of_short_steps_that_keep_waiting():
    f = stepper("STEP\nv[-1] = v[-2]; u, v = v, u", head="for t in steps:")  # and so no driver
    lifted = parallel_loop("i")(f)
    for _ in range(3):
        lifted(reals(30), reals(30), (0,) * 4000)
    assert "stays there" not in lifted.last_report.loops[0].reason


@pytest.mark.parametrize(
    ("rest", "steps", "length", "is_region"),
    [
        ("u, v = v, u", 5, N, False),
        ("u, v = v, u", 64, N, True),  # whose kernels may be tuned for so many steps
        ("u, v = v, u", 5, 1 << 17, True),  # and so fused
        ("for k in range(len(u)): u[k] = v[k]", 5, N, True),  # which CPython would have to run
    ],
)
def test_a_few_steps_on_cpu_are_a_region_only_if_that_gains(
    rest, steps, length, is_region, eager_regions, uncalibrated, monkeypatch
):
    eager_regions()
    monkeypatch.setattr(chains, "CACHE_BYTES", (1 << 18) // registry.find("cpu").threads)
    arguments = reals(length), reals(length, 1), steps
    loop, _ = run(stepper(f"STEP\n{rest}"), "cpu", arguments=arguments)
    assert ("stays there" in loop.reason) == is_region


def test_a_sum_has_the_same_bits_with_and_without_a_region(eager_regions, uncalibrated):
    f = stepper("STEP\ns = 0.0\nfor i in range(len(u)): s += v[i] / 3\nu, v = v, u")

    def outcome():
        lifted = parallel_loop("i", device="cpu")(f)
        totals = {lifted(reals(40_000), reals(40_000, 1), 3)[-1] for _ in range(3)}
        return totals, "stays there" in lifted.last_report.loops[0].reason

    totals, is_region = outcome()
    assert is_region
    assert len(totals) == 1
    eager_regions()
    assert outcome()[0] == totals


@pytest.mark.parametrize(
    ("statement", "is_region"),
    [("s = u.copy(); u, v = v, u", True), ("s = np.asarray(u)", False)],
)
def test_what_is_made_of_a_managed_array_is_a_plain_one(statement, is_region, device):
    lifted = parallel_loop("i", device=device)(stepper(f"STEP\n{statement}"))
    u, v = (to_device(reals(N, seed), device) for seed in range(2))
    assert type(lifted(u, v, 5)[-1]) is np.ndarray
    assert ("stays there" in lifted.last_report.loops[0].reason) == is_region


def test_views_that_overlap_share_their_memory(device):
    def arguments():
        both = reals(2 * N)
        return both[:N], both[N:], both

    f = define(f"""
        def f(u, v, both):
            for t in range(9):
                {STEP}
                for i in range(len(both)): both[i] += t
                u, v = v, u
        """)
    assert run(f, device, arguments=arguments)[1] <= 4


def test_another_threads_writes_are_kept(accelerator, monkeypatch):
    found = registry.find(accelerator)
    u, v, original, done = np.ones(N), np.ones(N), found.run, threading.Event()
    lifted = parallel_loop("i", device=accelerator)(
        stepper("for i in range(0, N, 2): u[i] += 1", N=N)
    )
    monkeypatch.setattr(found, "run", lambda batch: u.__setitem__(1, -5) or original(batch))
    threading.Thread(target=done.wait).start()
    lifted(u, v, 10)
    done.set()
    assert u[:4].tolist() == [11, -5, 11, 1]
    assert "stays there" in lifted.last_report.loops[0].reason


def test_a_device_that_fails_in_a_region_loses_nothing(accelerator, monkeypatch):
    def fail(batch):
        raise DeviceError("It fell off the bus.")

    monkeypatch.setattr(registry.find(accelerator), "run", fail)
    f = stepper("STEP\nu, v = v, u")
    lifted = parallel_loop("i", device=accelerator)(f)
    (warning,) = compare(f, lifted, (reals(N), reals(N, 1), 9))
    assert "fell off the bus" in warning


def test_an_interrupt_leaves_whole_steps(device, monkeypatch):
    found, u, waits = registry.find(device), np.zeros(N), itertools.count()
    original = found.run

    def run_and_interrupt(batch):
        seconds = original(batch)
        if next(waits) == 100:  # which is after a checkpoint
            signal.raise_signal(signal.SIGINT)
        return seconds

    monkeypatch.setattr(found, "run", run_and_interrupt)
    body = "for i in range(N): u[i] += 1; s += 1\nfor i in range(N): u[i] += 1"
    f = stepper(body, head="for t in steps:", N=N)  # a driver would run no batches
    with pytest.raises(KeyboardInterrupt):
        parallel_loop("i", device=device)(f)(u, u, np.zeros(10**6))
    assert u[0] > 0
    assert (u == u[0]).all()
    assert u[0] % 2 == 0


STATEMENTS = [
    "for i in range(1, n - 1): {a}[i] = ({b}[i - 1] + {b}[i + 1]) // 2 + t",
    "for i in range(t % 5, n // 2): {a}[i] += 1 + 5 // (t * 100 + i - {k}03)",
    "for i in range(n): {a}[i] //= 2; s += int({b}[i]) % 3",
    "for j in range(3): {a}[j] = {a}[j + 1] + 1",
    "{a}, {b} = {b}, {a}",
    "{a} = {b}.copy()",
    "{a} = np.zeros_like({b})",
    "{a} = {b}[::-1]",
    "{a}[:] = {b}",
    "{a}[2:9] = {b}[1:8]",
    "{a}[t % n] = {b}[3] + s",
    "{a}[::3] = t",
    "if t % 17 == 16: seen.append({a}.copy()); {a}[0] += 1",
    "if t % 3 == 1: continue",
    "if t == {k} and {a}[5] % 2: break",
    "s += 100 // (t - {k})",
]


@pytest.mark.parametrize("number", range(2))
@pytest.mark.slow
def test_generated_time_loops(number, device, pytestconfig):
    random, regions = np.random.default_rng([pytestconfig.getoption("seed"), number]), 0
    programs = (pytestconfig.getoption("programs") or 24) // 2
    for _ in range(programs):
        forms = [STATEMENTS[0], *random.choice(STATEMENTS, 4)]
        names = ([*random.permutation([*"uvw"])[:2], random.integers(30, 90)] for _ in forms)
        body = "\n  ".join(x.format(a=a, b=b, k=k) for x, (a, b, k) in zip(forms, names))
        source = f"def f(u, v, w, seen, n):\n s = 0\n for t in range(60):\n  {body}\n"
        f = define(source + " return u, v, s, t, u is v, np.shares_memory(v, w)", np=np)
        lifted = parallel_loop("i", device=device)(f)
        compare(f, lifted, (*(np.arange(40) * k for k in (1, 3, 7)), [], 40))
        regions += "stays there" in str(lifted.last_report)
    assert regions > programs / 2
