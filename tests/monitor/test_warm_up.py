"""A bare decorator: when its loops are compiled, when they are left, and what the user is told."""

import itertools
import sys
import textwrap
import threading
import time
import warnings

import numpy as np
import pytest

from liftgpu import LiftWarning, parallel_loop
from liftgpu.decorated import watch
from liftgpu.decorated.function import decorated
from liftgpu.monitor.hot_loops import HotLoopDetector, _is_steady, _Sighting
from liftgpu.monitor.outline import Outline
from liftgpu.monitor.sampler import Sample
from liftgpu.monitor.traps import Tracing
from liftgpu.monitor.watcher import watcher
from liftgpu.runtime.devices.cpu import Cpu
from tests.support.harness import define, instrumented, python

pytestmark = pytest.mark.bytecode

NEST = """
    def f(n, m):
        total = 0
        for i in range(n):
            for j in range(m):
                total += i + j
        return total
"""


def total(n, m):
    return m * sum(range(n)) + n * sum(range(m))


def devices(lifted):
    """Which loop of a nest is taken depends on whose kernel is ready first."""
    return {loop.device for loop in lifted.last_report.loops} - {"python"}


def hooks(lifted):
    return instrumented(lifted).hook_set().active


def test_a_short_call_loads_no_compiler_and_has_a_reason():
    source = f"""
        import sys, liftgpu
        exec({textwrap.dedent(NEST)!r})
        f = liftgpu.parallel_loop(f)
        print(f(30, 30), f.last_report.loops[0].reason)
        print({{"bytecode", "numpy"}} & sys.modules.keys())
    """
    reason = "It has not run for long enough to repay compiling it."
    assert python("-c", textwrap.dedent(source)).stdout == f"{total(30, 30)} {reason}\nset()\n"


def test_a_long_loop_is_taken_over_as_it_runs_and_then_has_a_hook():
    lifted = parallel_loop(define(NEST))
    assert lifted(20_000, 20_000) == total(20_000, 20_000)
    assert devices(lifted) == {"cpu"}
    # A much shorter call would need another kernel, and CPython might finish before the compiler.
    assert lifted(20_001, 20_000) == total(20_001, 20_000)
    assert devices(lifted) == {"cpu"}
    assert 0 in hooks(lifted)


def test_a_time_loop_of_array_statements_gets_a_hook_too():
    def f(u, steps):
        for _ in range(steps):
            u = u * u / 3 + (u / 7 - u * u / 9) + 0.1
        return u

    lifted = parallel_loop(f)
    lifted(np.zeros(100_000), 20_000)
    assert devices(lifted) == {"cpu"}
    assert 0 in hooks(lifted)


def test_a_hook_that_stops_paying_is_taken_out_and_can_be_earned_again():
    lifted = parallel_loop(define(NEST))
    lifted(20_000, 20_000)
    assert hooks(lifted)
    for _ in range(2_000_000):
        assert lifted(2, 2) == 4
        if not hooks(lifted):
            break
    assert not hooks(lifted)
    assert lifted(20_000, 20_000) == total(20_000, 20_000)
    assert devices(lifted) == {"cpu"}


def test_a_report_has_a_loop_whose_hook_came_after_the_call_began():
    def f(outer, inner):
        for _ in range(outer):
            for j in range(inner):
                pass
        hook_set.add(1)

    lifted = parallel_loop("j")(f)
    hook_set = instrumented(lifted).hook_set()
    hook_set.remove(1)
    instrumented(lifted).sites[0].account.add(60.0)  # or a slow turn would cost it its hook
    lifted(1, 1)
    assert hooks(lifted) == {0, 1}
    assert [(x.variable, x.device) for x in lifted.last_report.loops] == [("j", "python")]


def test_a_loop_in_another_thread_is_compiled_too():
    lifted, found = parallel_loop(define(NEST)), []

    def work():
        found.extend([lifted(20_000, 20_000), devices(lifted)])

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert found == [total(20_000, 20_000), {"cpu"}]


def test_cpython_goes_on_while_the_kernel_is_compiled(monkeypatch):
    done, advanced, programs = np.zeros(20_000, int), [], Cpu.programs

    def slowly(*arguments):
        if threading.current_thread().name == "liftgpu-build":
            before = np.count_nonzero(done)
            while np.count_nonzero(done) < before + 3:
                time.sleep(0.001)
            advanced.append(True)
        return programs(*arguments)

    def f(done):
        for i in range(len(done)):
            count = 1
            for j in range(20_000):
                count += j & 1
            done[i] = count

    monkeypatch.setattr(Cpu, "programs", slowly)
    monkeypatch.setattr(Cpu, "has_program", lambda *_: bool(advanced))
    lifted = parallel_loop(f)
    lifted(done)
    assert advanced
    assert set(done) == {10_001}
    assert devices(lifted) == {"cpu"}


def count_words(seconds):
    counts, end = {}, time.process_time() + seconds
    for _ in range(3):
        pass
    while time.process_time() < end:
        counts[repr(len(counts) % 7)] = 1


@pytest.mark.parametrize("action", ["always", "error"])
def test_time_in_cpython_gives_one_warning_and_never_an_exception(action, monkeypatch):
    monkeypatch.setattr(watch, "_WORTH_A_WARNING", 0.15)
    lifted = parallel_loop(count_words)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter(action)
        lifted(0.01)
        assert not caught
        lifted(0.6)
    (warning,) = caught
    line = count_words.__code__.co_firstlineno + 4
    assert (warning.category, warning.lineno) == (LiftWarning, line)
    assert f"count_words (test_warm_up.py:{line})" in str(warning.message)
    assert "`repr`" in str(warning.message)


def test_the_sampler_ends_when_there_is_nothing_to_watch():
    source = f"""
        import sys, time, liftgpu
        exec({textwrap.dedent(NEST)!r})
        f, usual = liftgpu.parallel_loop(f), sys.getswitchinterval()
        for _ in range(2):
            f(3, 3)
            print(sys.getswitchinterval() < usual)
            time.sleep(0.1)
            while len(sys._current_frames()) > 1:
                time.sleep(0.01)
            print(abs(sys.getswitchinterval() - usual) < 1e-5)
    """
    assert python("-c", textwrap.dedent(source), timeout=60).stdout.split() == ["True"] * 4


@pytest.mark.parametrize(("name", "is_short"), [("liftgpu-build", True), ("worker", False)])
def test_only_the_programs_own_threads_restore_the_switch_interval(name, is_short):
    """Or else a loop that prints would keep the GIL from the thread that compiles its kernel."""
    source = f"""
        import sys, threading, time, liftgpu
        usual = sys.getswitchinterval()

        def spin():
            while True:
                pass

        @liftgpu.parallel_loop
        def f():
            end = time.process_time() + 0.4
            while time.process_time() < end:
                for k in range(10_000):
                    seen = {{k: k}}
            return sys.getswitchinterval() < usual / 2

        threading.Thread(target=spin, name={name!r}, daemon=True).start()
        print(f())
    """
    assert python("-c", textwrap.dedent(source), timeout=60).stdout.strip() == str(is_short)


def test_a_switch_interval_that_the_program_has_set_stays():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(0.002)
    try:
        parallel_loop(count_words)(0.05)
        assert watcher._sampler._running.locked()
        assert sys.getswitchinterval() == pytest.approx(0.002, rel=0.01)
    finally:
        sys.setswitchinterval(usual)


@pytest.mark.skipif(hasattr(sys, "monitoring"), reason="Only CPython 3.11 is traced.")
def test_a_loop_that_is_not_watched_ends_the_tracing():
    Tracing()._begin(100)
    for _ in range(1000):
        pass
    assert sys.gettrace() is None


@pytest.mark.parametrize(
    ("left", "is_steady"),
    [((900, 890, 880, 870), True), ((900, 900, 899, 899), False), ((900, 898, 894, 850), False)],
)
def test_only_a_steady_pace_promises_time(left, is_steady):
    assert _is_steady([_Sighting(0, x, 0.01 * k) for k, x in enumerate(left)]) == is_steady


def test_a_clock_that_nears_its_end_promises_time(monkeypatch):
    def f(t, end):
        while t < end:
            t += 0.01

    clock = itertools.count()
    monkeypatch.setattr("liftgpu.monitor.hot_loops.thread_time", lambda: next(clock))
    detector = HotLoopDetector(outline := Outline(f.__code__))
    head = min(outline.loops)
    names = ({"t": np.float64(k / 100), "end": 1} for k in range(4))
    futures = [detector._future(sys._getframe(), head, x) for x in names]
    assert futures == [None, None, None, pytest.approx(97)]


@pytest.mark.parametrize("may_expire", [False, True])
def test_a_loop_whose_traps_all_expire_is_out_of_reach(may_expire, monkeypatch):
    state = decorated(parallel_loop(define(NEST)))
    unit = state._watch._unit(state._code, 1.0)
    monkeypatch.setattr(unit._traps, "may_expire", may_expire)
    monkeypatch.setattr(unit._traps, "set", lambda *_: None)
    sample = Sample(threading.get_ident(), 5.0, False, False)
    unit.sample(min(Outline(state._code).loops), sample, blocked=False)
    assert state._watch.is_unreachable == may_expire


def test_a_hot_loop_that_no_trap_has_reached_gets_a_hook_for_the_next_call():
    lifted = parallel_loop(define(NEST))
    state = decorated(lifted)
    state.instrument(is_speculative=True)
    state._latest_seconds = 1.0
    state._watch._unit(state._code, 1.0)._detector.heat.update(
        dict.fromkeys(Outline(state._code).loops, 1.0)
    )
    assert lifted(2, 2) == total(2, 2)
    assert instrumented(lifted).sites[0].is_checked
