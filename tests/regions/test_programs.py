"""Host programs: array statements, with or without a time loop, as kernels."""

import functools
import gc
import re
import signal
import threading
import tracemalloc
import types
import weakref
from collections import namedtuple

import numpy as np
import pytest

from liftgpu import LiftError, parallel_loop
from liftgpu.compiler import code_cache
from liftgpu.regions.device_machine import DeviceMachine
from liftgpu.regions.queue import Queue
from liftgpu.runtime.devices import registry
from tests.support.harness import compare, define, instrumented, reals
from tests.support.interpreted import interpreting_programs
from tests.support.programs import fused, left, statements

pytestmark = pytest.mark.usefixtures("any_size")

GRID = 12, 10
Pair = namedtuple("Pair", "u v")


# Runs of statements


def test_statements_and_helpers_are_fused_and_the_report_says_how(device):
    source = """
        def f(a, b):
            shifted = a - b[0]
            return np.where(shifted > 0, half(shifted), b)

        def half(x):
            return x / 2
    """
    entry = fused(source, (reals(GRID), reals(GRID, 1)), device)
    assert (entry.line, entry.launches) == (3, 1)
    assert "one kernel, of lines 3, 4 and line 7 in `half`" in entry.reason
    assert str(entry).startswith(f"array statements (line 3) ran in parallel on {device}.")
    assert entry.scaling is None


@pytest.mark.parametrize("target", ["cpu", "opencl", "cuda"])
@pytest.mark.parametrize(
    "body",
    ["a += 0.25 * b\n return a[::-1] * 0.75", "for _ in range(9): a, b = b * 0.25, a[::-1] * 0.75"],
)
def test_kernel_source_shows_each_kernel_of_a_program(body, target):
    lifted = parallel_loop(define(f"def f(a, b):\n {body}"))
    source = lifted.kernel_source(target, a := reals(), reals(seed=1))
    assert source.count("/* f, line") == 2
    assert source.index("0.25") < source.index("0.75")
    assert np.array_equal(a, reals())


def test_the_kernels_of_a_program_are_compiled_side_by_side(monkeypatch, tmp_path):
    cpu, meeting, threads = registry.find("cpu"), threading.Barrier(2, timeout=60), []
    compile = cpu.compile

    def compile_in_pairs(source, floats):
        threads.append(threading.get_ident())
        if len(threads) > 1:
            meeting.wait()
        return compile(source, floats)

    monkeypatch.setenv("LIFTGPU_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cpu, "compilers", 2)
    monkeypatch.setattr(cpu.alone, "compilers", 2)
    monkeypatch.setitem(vars(cpu), "compile", compile_in_pairs)
    source = "def f(a, b):\n a += b * 0.731\n b[1:] -= a[:-1] * 0.732\n a[1:] *= b[:-1] + 0.733"
    assert fused(source, (reals(), reals(seed=1))).launches == 3
    assert (len(threads), len(set(threads))) == (3, 2)


def test_a_costly_expression_that_is_read_twice_is_computed_once():
    source = "def f(a):\n e = np.exp(a)\n return e + 1, e * 2"
    assert fused(source, (reals(),), rtol=1e-14).launches == 1
    kernel = parallel_loop(define(source, np=np)).kernel_source("c", reals())
    body = kernel[kernel.index("/* line 2 */") :]
    assert (len(re.findall(r"exp\w*\(", body)), body.count("e_[")) == (1, 0)


@pytest.mark.parametrize(
    ("statements", "launches"),
    [
        ("a[1:] = b[:-1] + 1; c[1:] = a[1:] * b[1:]", 1),
        ("a[0] = b[0] + 1; a[-1] = a[0] * 2", 1),
        ("a[1:] = b[:-1] + 1; c[1:] = a[:-1] * 2", 2),
        ("c[1:] = a[:-1] * 2; a[1:] = b[:-1] + 1", 2),
        ("a[0, :10] = b[0] + 1; a[:10, 1] = b[0] * 2", 2),
        ("a += b; c[:] = b * a[3, 4]", 2),
        ("a += b; c[:] = a[::-1] + b", 2),
    ],
)
def test_neighbouring_statements_share_a_kernel_where_no_iterations_meet(statements, launches):
    arguments = [reals(GRID, seed) for seed in range(3)]
    assert fused(f"def f(a, b, c):\n {statements}", arguments).launches == launches


@pytest.mark.parametrize(
    "heading",
    ["for k in range(4):", "k = 0\n while (k := k + 1) < 5:", "k = 0\n while True:\n  k += 1"],
)
def test_a_call_in_every_step_costs_only_itself(device, heading, capsys):
    source = (
        f"def f(a, b):\n {heading}\n  a[1:] += b[:-1] * k\n  b = b - a / 9\n"
        "  print(f'{k}', b[3])\n  a = a * 0.5 + b\n  if k > 3: break\n return a, b, k"
    )
    f = define(source)
    lifted = parallel_loop(device=device)(f)
    assert not compare(f, lifted, (reals(), reals(seed=1)), rerun=False)
    printed = capsys.readouterr().out.splitlines()
    assert printed[:4] == printed[4:]
    assert [(x.device, x.launches) for x in statements(lifted)] == [(device, 8), (device, 4)]


@pytest.mark.parametrize(
    ("body", "launches"),
    [
        ("repr(a[0]); return a", [3, 3]),
        ("return a + 0 * np.random.rand()", [3, 3]),
        ("assert a.ndim == 1, repr(a); return Pair(a * 2, a).u", [3]),
    ],
)
def test_a_helper_that_is_never_supported_costs_only_itself(body, launches):
    helper = define(f"def f(a):\n {body}", np=np, Pair=Pair)
    source = "def f(a):\n for _ in range(3):\n  a = a * a\n  b = helper(a)\n  a = a / b\n return a"
    lifted = parallel_loop(device="cpu")(f := define(source, helper=helper))
    assert not compare(f, lifted, (reals(),), rerun=False)
    assert [x.launches for x in statements(lifted)] == launches


def test_results_are_the_objects_that_numpy_would_make():
    source = """
        def f(a):
            b = a * 2
            c, row, turned, whole = b, b[1], b.T, a[:]
            c += 1
            return a, b, c, row, turned, whole, b.T.ravel()
    """
    arguments = (np.asfortranarray(reals(GRID)),)
    fused(source.replace("b.T.ravel()", "b.strides, row.base is b"), arguments)
    lifted = parallel_loop(device="cpu")(define(source.replace("c += 1", "pass")))
    a, b, c, row, turned, whole, flat = lifted(*arguments)
    assert statements(lifted)[0].launches == 1
    assert (a is arguments[0], b is c, b.flags.f_contiguous, b.flags.owndata) == (True,) * 4
    assert (row.base is b, turned.base is b, whole.base is a, flat.base is b) == (True,) * 4


@pytest.mark.bytecode
@pytest.mark.parametrize(
    "body",
    [
        "if k: return a + 1\nreturn a * 2",
        "try:\n a += k\n a[k * 999] = 0\nexcept IndexError:\n return a.sum()\nreturn -a",
        "with np.errstate(over='ignore'):\n b = a * k\nreturn b if k else None",
        "for _ in range(k): pass\nb = a - k\nwhile k: k -= 1\nreturn b",
        "global g\ng = a * a\nreturn [g.max() for _ in range(2)]",
    ],
)
def test_a_run_may_stand_anywhere(body):
    f = define("def f(a, k):\n " + body.replace("\n", "\n "), np=np)
    lifted = parallel_loop(device="cpu", floats="exact")(f)
    for k in (1, 0):
        assert not compare(f, lifted, (reals(), k))
    assert any(entry.device == "cpu" for entry in statements(lifted))


def test_a_call_that_is_not_understood_costs_only_itself(capsys):
    f = define("def f(a):\n b = a + 1\n print(b[0])\n return b * b")
    lifted = parallel_loop(device="cpu")(f)
    assert lifted(np.ones(50))[0] == 4
    assert capsys.readouterr().out == "2.0\n"
    assert [(x.line, x.device) for x in statements(lifted)] == [(2, "cpu"), (4, "cpu")]


@pytest.mark.parametrize("heading", ["if True:", "for _ in range(3):"])
def test_a_statement_that_only_typing_finds_unsupported_then_costs_only_itself(heading):
    source = f"""
        def f(a, callback):
            {heading}
                b = a * a + 1
                callback(b[0])
                a = b / 3 + a
            return a
    """
    a = reals(50)
    lifted = parallel_loop(device="cpu")(f := define(source))
    for _ in range(2):
        assert (lifted(a, {}.get) == f(a, {}.get)).all()
    assert [(x.line, x.device) for x in statements(lifted)] == [(4, "cpu"), (6, "cpu")]


def test_statements_on_numbers_lose_their_hook_and_are_not_reported():
    lifted = parallel_loop(device="cpu")(define("def f(x):\n y = x / 2\n return y * y"))
    assert lifted(3) == 2.25
    assert (lifted.last_report.loops, instrumented(lifted).hook_set().active) == ([], set())


@pytest.mark.parametrize(
    ("heading", "statement"),
    [
        ("for x in b[0]", "a = a * x + np.sort(a)"),
        ("for x in reversed(b[1].tolist())", "a = a[::-1] - x"),
        ("for k, (x, y) in enumerate(zip(b, b[::-1]), 3)", "a = np.sort(a + x) * k - y"),
        ("for x in a[0]", "a += np.sort(a)[::-1] / x"),
        ("for x in [b, b.T.T, 2, None, 3]", "a = np.sort(a) + (1 if x is None else x)"),
    ],
)
def test_a_time_loop_may_go_through_an_array_or_a_list(device, heading, statement):
    source = f"def f(a, b):\n {heading}:\n  {statement}\n return a, x"
    assert fused(source, (reals(GRID), reals(GRID, 1)), device).launches >= 3


@pytest.mark.parametrize("k", [0, 2])
@pytest.mark.parametrize(
    "body",
    [
        "for _ in range(3):\n  a = b + (a if k > 1 else np.max([x * 2 for x in (a, b)], 0))",
        "for _ in range(3):\n  a[:] = a / 2 + (b if k > 1 else sum([a * 2, b * 3, a - b]))",
        "return either(a, b, k) + 1",
        "for _ in range(3):\n  a = either(a, b, k)\n return a",
    ],
)
def test_a_list_of_arrays_may_end_with_the_branch_that_made_it(body, k):
    either = """
def either(a, b, k):
 terms = [a * 2, b * 3]
 if k > 1:
  return terms[0] + 1
 return terms[1] - terms[0]
"""
    fused(f"def f(a, b, k):\n {body}\n{either}", (reals(GRID), reals(GRID, 1), k))


@pytest.mark.parametrize("k", [0, 2])
def test_a_list_of_arrays_that_outlives_its_branches_keeps_its_items(k):
    source = """
def f(a, b, k):
 terms = both(a, b, k)
 terms[0] += 1
 return terms[0] * terms[1]
def both(a, b, k):
 terms = [a * 2, b * 3]
 if k > 1:
  return terms
 terms[1] = terms[0]
 return terms
"""
    f = define(source, np=np)
    assert not compare(f, parallel_loop(device="cpu")(f), (reals(GRID), reals(GRID, 1), k))


def test_a_wide_slice_that_is_broadcast_after_all_is_left_to_numpy():
    left("def f(a, b):\n return a[1:-1] * b[1:]", (reals(3), reals(9)), "raises")


def test_a_time_loop_of_large_arrays_is_not_analysed_as_a_kernel(monkeypatch):
    monkeypatch.setattr(code_cache.CodeCache, "job", None)
    source = "def f(a):\n for _ in range(3):\n  a[1:] = a[:-1] / 2 + a[1:] / 3"
    assert fused(source, (reals(1 << 18),)).launches == 6


def test_an_unsupported_statement_that_a_dry_run_misses_costs_only_itself():
    def f(x, n):
        labels = np.sqrt(x * 2).argmax(axis=1)
        means = np.array([x[labels == k].mean(axis=0) for k in range(n)])
        return labels, means

    lifted, arguments = parallel_loop(device="cpu")(f), (reals((200, 3)), 3)
    for _ in range(2):
        compare(f, lifted, arguments)
    assert "cpu" in {x.device for x in statements(lifted)}


def test_a_step_whose_helper_runs_in_order_is_typed_once(monkeypatch):
    monkeypatch.delattr("liftgpu.dispatch.strategy.Strategy.choose")
    helper = define("def f(p):\n for _ in range(200): p[1:] = p[:-1] / 2 + 1")
    f = define("def f(p):\n for _ in range(2):\n  relax(p)\n  p *= 0.5", relax=helper)
    lifted = parallel_loop(device="cpu")(f)
    assert not compare(f, lifted, (reals(1 << 15),))
    assert [(x.device, x.launches) for x in statements(lifted)] == [("cpu", 4)]


def test_what_numpy_does_itself_lies_between_kernels(device):
    source = """
        def f(a, b):
            x, y = np.mgrid[0 : len(a), 0:3]
            z = np.linalg.solve(a @ a.T + 1, b * 2) + np.append(b[1:], b[:1])
            return np.sort(z[z > 0] - 1), x * y
    """
    assert fused(source, (reals((9, 9)), reals(9)), device).launches == 5


def test_numpy_cannot_write_through_out_behind_the_programs_back():
    source = "def f(a, b):\n a += 1\n np.cumsum(a, 0, None, b)\n return b + 1"
    left(source, (reals(), reals()), "`cumsum` with these arguments")


def test_an_error_comes_after_numpys_own_writes():
    left("def f(a, b):\n a *= 2\n a += b\n a[:] = 0", (reals(9), reals(8)), "raises")


def test_arguments_that_overlap_are_left_to_numpy():
    def arguments():
        return (both := reals())[1:], both[:-1]

    left("def f(a, b):\n a[:] = b * 2", arguments, "overlaps another")


def test_strict_raises_for_statements_that_cannot_be_compiled():
    lifted = parallel_loop(strict=True)(define("def f(a): return (a + 1).tobytes()"))
    with pytest.raises(LiftError, match=r"array statements cannot run in parallel\.\n.*`tobytes`"):
        lifted(reals())


@pytest.mark.parametrize("dtype", [np.float32, np.int16, bool])
@pytest.mark.parametrize("shape", [1000, (30, 40)])
def test_reductions_to_one_number(dtype, shape):
    source = "def f(a):\n b = a * a\n return b.sum(), b.mean(), b.max(), b.any(), b.argmin()"
    fused(source, ((reals(shape) - 2).astype(dtype),), rtol=1e-6)


# Time loops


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
