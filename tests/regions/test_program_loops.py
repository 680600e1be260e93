"""Host programs: time loops of array statements as kernels."""

import functools
import gc
import signal
import threading
import tracemalloc
import types
import weakref
from collections import namedtuple

import numpy as np
import pytest

from liftgpu import parallel_loop
from liftgpu.compiler import code_cache
from liftgpu.regions.device_machine import DeviceMachine
from liftgpu.regions.queue import Queue
from liftgpu.runtime.devices import registry
from tests.support.harness import compare, define, reals
from tests.support.interpreted import interpreting_programs
from tests.support.programs import fused, statements

pytestmark = pytest.mark.usefixtures("any_size")

GRID = 12, 10
Pair = namedtuple("Pair", "u v")


@pytest.mark.parametrize("plane", [":, :, {}", "{}"])
def test_the_steps_of_a_sweep_repeat_one_launch(device, plane, monkeypatch):
    here, before = plane.format("k"), plane.format("k - 1")
    source = f"""
        def f(a, b):
            for k in range(1, 40):
                a[{here}] = a[{before}] / 2 + b[{here}]
                a[0, 0, 0] = np.linalg.det(np.eye(2)) + 1 // (k - 37)
    """
    offers, offer = [], Queue.offer
    monkeypatch.setattr(Queue, "offer", lambda *x: offers.append(x[2].count) or offer(*x))
    f = define(source, np=np)
    lifted = parallel_loop(device=device)(f)
    assert not compare(f, lifted, (reals((40, 6, 40)), reals((40, 6, 40))))
    assert statements(lifted)[0].device == device
    assert 0 < sum(count > 1 for count in offers) < 20


def test_swapped_arrays_cross_once(accelerator):
    source = """
        def f(u, v, steps):
            for _ in range(steps):
                v[1:-1] = (u[:-2] + u[2:]) / 2
                u, v = v, u
            return u
    """
    entry = fused(source, (reals(), reals(500, 1), 51), accelerator)
    assert entry.launches == 51
    assert entry.bytes_to_device + entry.bytes_from_device <= 4 * 8 * 500


def test_attributes_are_rebound_and_lists_grow(device):
    source = """
        def f(state, history):
            while state.time < 20:
                state.u = state.u + np.roll(state.u, 1)
                state.time += 1
                if state.time % 3 == 0:
                    history.append((state.time, state.u))
    """
    fused(source, (types.SimpleNamespace(u=reals(), time=0), []), device)


@pytest.mark.parametrize("steps", [3, 70])
def test_a_fault_in_a_late_step_undoes_that_step_alone(steps, device):
    source = """
        def f(a, where, state, history):
            for _ in range(100):
                state.total = state.total + a
                history.append(a * 1)
                where += 1
                a[:] = a[where] / 2 + 1
    """
    state = types.SimpleNamespace(total=reals(100))
    fused(source, (reals(100), np.arange(100) % (100 - steps), state, []), device)


def test_what_is_not_supported_is_a_side_exit(capsys):
    source = """
        def f(a):
            for t in range(30):
                a = a * 0.5 + 1
                if t % 10 == 9:
                    print(f"{t}", end="")
            return a
    """
    assert fused(source, (reals(),)).launches >= 27
    assert capsys.readouterr().out == "91929" * 2


def test_a_helpers_parallel_loop_is_a_kernel_within_a_loop_in_order():
    source = """
        def f(x, v):
            for _ in range(5):
                v = v + pull(x)
                x = x + v
            return x

        def pull(x):
            out = np.empty(len(x))
            for i in range(len(x)):
                total = 0.0
                for j in range(len(x)):
                    total += x[j] - x[i]
                out[i] = total
            return out
    """
    assert "in `pull`" in fused(source, (reals(40), reals(40, 1))).reason


@pytest.mark.parametrize("step", ["a = a * 0.5 + (a + 1)[::-1]", "a = np.cumsum(a)[::-1] * 1e-9"])
def test_memory_does_not_grow_with_the_steps(step):
    lifted = parallel_loop(device="cpu")(
        define(f"def f(a, n):\n for _ in range(n): {step}\n return a", np=np)
    )
    lifted(a := reals(100_000), 3)
    tracemalloc.start()
    lifted(a, 200)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert statements(lifted)[0].launches >= 200
    assert peak < 10 * a.nbytes


@pytest.mark.parametrize("header", ["if True", "for _ in range(3)"])
def test_a_program_that_a_device_has_no_memory_for_moves(accelerator, header, monkeypatch):
    device = registry.find(accelerator)
    f = define(f"def f(a):\n    {header}:\n        a[1:] += np.sqrt(a[:-1] * a[:-1])", np=np)
    lifted = parallel_loop(device=accelerator)(f)
    monkeypatch.setattr(device.pool, "_allocate", lambda size: device.allocate(1 << 50))
    (warning,) = compare(f, lifted, [reals(1_234_567)], rerun=False)
    assert f"moves off the device `{accelerator}`" in warning
    assert [(x.device, x.parallel) for x in statements(lifted)] == [("cpu", True)]


def test_a_loop_that_cpython_has_finished_is_not_remembered_as_empty():
    helper = define("def f(a):\n    return a + len(repr(a * 2)) if len(a) else a")
    f = define("def f(a):\n    for _ in range(3):\n        a = helper(a * 2)", helper=helper)
    lifted = parallel_loop(device="cpu")(f)
    for _ in range(2):
        lifted(reals(GRID))
        assert "`repr`" in lifted.last_report.loops[0].reason


def test_memory_does_not_grow_with_arrays_of_ever_new_sizes():
    f = define("def f(a, n):\n for _ in range(n): a = a[1:] * 0.5 + 1\n return a")
    lifted = parallel_loop(device="cpu")(f)
    lifted(a := reals(100_000), 3)
    tracemalloc.start()
    lifted(a, 100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert statements(lifted)[0].launches == 100
    assert peak < 10 * a.nbytes


def test_no_array_waits_for_the_collector():
    source = "def f(a):\n for _ in range(3): a = a * 2\n a.resize(10)\n return a + 1"
    gc.disable()
    try:
        lifted = parallel_loop(device="cpu")(define(source))
        result = weakref.ref(lifted(reals()))
        assert result() is None
    finally:
        gc.enable()
    assert statements(lifted)[0].launches == 3


@pytest.mark.parametrize("value", ["t", "a * 2", "a.max()"])
def test_a_variable_that_only_some_steps_assign_keeps_its_value(value):
    body = f"for t in range(9):\n  if t == 3: b = {value}\n  a[1:] = a[:-1] + t"
    fused(f"def f(a):\n b = 0\n {body}\n return b", (reals(),))


def test_arrays_in_named_tuples_are_not_reused(device):
    source = """
        def f(pair, history):
            for t in range(6):
                pair = Pair(pair.u[::-1] / 2 + pair.v, pair.v + t)
                history.append(Pair(pair.u * 2, t))
            return pair
    """
    fused(source, (Pair(reals(), reals(500, 1)), []), device, Pair=Pair)


@pytest.mark.parametrize("step", ["history.append(a); a = a / 2", "a = a / 2; history.append(a)"])
def test_an_array_that_an_inner_loop_both_appends_and_carries(step):
    body = f"for _ in range(2):\n  for j in range(3): {step}\n  a += 1"
    fused(f"def f(a, history):\n {body}\n return a is history[-1]", (reals(), []))


def test_results_that_are_parts_of_one_array(accelerator):
    source = (
        "def f(a):\n i, j = np.nonzero(a * 2 > 9)\n j += 1\n x = i * 2\n return x, np.sort(x), j"
    )
    fused(source, (reals(GRID),), accelerator)


def test_an_attribute_that_no_step_assigns_is_not_stored(monkeypatch):
    def f(a, state):
        for _ in range(5):
            a = a + 1
            if a[0] < 0:
                state.count = 5
        return a

    state, load = types.SimpleNamespace(count=0), DeviceMachine.load
    monkeypatch.setattr(DeviceMachine, "load", lambda *x: setattr(state, "count", 7) or load(*x))
    parallel_loop(device="cpu")(f)(reals(), state)
    assert state.count == 7


def test_a_wrapper_of_a_function_of_numpys_is_not_taken_for_it():
    calls = []
    norm = functools.wraps(np.linalg.norm)(lambda x: calls.append(x.shape) or 1.0)
    parallel_loop(device="cpu")(define("def f(a): return a / norm(a)", norm=norm))(reals())
    assert calls == [(500,)]


def test_an_interruption_leaves_whole_steps():
    def f(a, b):
        for _ in range(10**9):
            a += 1
            b[:] = a * 2

    lifted, a, b = parallel_loop(device="cpu")(f), np.zeros(1 << 20), np.zeros(1 << 20)

    def interrupt():
        while not a[-1]:
            pass
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    (thread := threading.Thread(target=interrupt)).start()
    with pytest.raises(KeyboardInterrupt):
        lifted(a, b)
    thread.join()
    assert (set(a), set(b)) == ({a[0]}, {2 * a[0]})
    assert statements(lifted)[0].device == "cpu"


@pytest.mark.slow
def test_typing_takes_steps_in_proportion_to_the_statements(monkeypatch):
    spent, attempt = [], code_cache.attempt

    def counted(step, budget):
        before = budget.left
        result = attempt(step, budget)
        spent.append(before - budget.left)
        return result

    monkeypatch.setattr(code_cache, "attempt", counted)
    totals = []
    for count in (10, 30):
        body = " t = a * 2\n a[1:] = t[:-1] + t[1:]\n" * count
        with interpreting_programs():
            assert fused(f"def f(a):\n{body}", (reals(5),)).launches == 2 * count
        totals.append(sum(spent))
        spent.clear()
    assert totals[1] < 4 * totals[0]
