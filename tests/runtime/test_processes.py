"""Threads, forks, signals and long lives."""

import contextlib
import gc
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from liftgpu import parallel_loop
from liftgpu.runtime.devices import registry
from liftgpu.runtime.memory.copies import Copies
from liftgpu.runtime.memory.in_place import InPlace
from tests.support.harness import ROOT, define, job_of, python

PRELUDE = """
import multiprocessing, os, sys, threading, numpy as np
import liftgpu

def fill(a):
    for i in range(len(a)):
        a[i] = i * 2

def use(device):
    lifted = liftgpu.parallel_loop("i", device=device)(fill)
    lifted(a := np.zeros(300_000))
    assert a[-1] == 599_998
    return lifted.last_report.loops[0].device
"""


def test_many_threads_each_get_their_own_result_and_report(device):
    @parallel_loop("i", device=device)
    def f(a, k):
        total = 0
        for i in range(len(a)):
            try:
                a[i] += 100_000 // (i - 9000 * k)
                total += k
            except ZeroDivisionError:
                pass
        return total

    def work(k):
        expected = np.ones(n := 20_000 + k)
        result = f.__wrapped__(expected, k)
        for _ in range(10):
            assert f(a := np.ones(n), k) == result
            assert (a == expected).all()
        return f.last_report.loops[0].device, f.last_report.loops[0].replays

    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(work, range(1, 7))) == [(device, int(k < 3)) for k in range(1, 7)]
    assert f.last_report is None


def test_other_threads_run_during_a_kernel():
    @parallel_loop("i", device="cpu")
    def f(out):
        for i in range(len(out)):
            x = 0.0
            for _ in range(5000):
                x = (x * 0.5 + 1) % 7  # which is not vectorised, and lasts long enough to be seen
            out[i] = x

    def work():
        f(out)
        return f.last_report.loops[0].launches

    f(np.zeros(1))
    out, seen = np.zeros(2000), set()
    with ThreadPoolExecutor(1) as threads:
        launches = threads.submit(work)
        while not launches.done():
            seen.add(sum(x != 0 for x in out[::100].tolist()))
    assert launches.result() == 1
    assert seen - {0, 20}  # a state from within that one launch


def test_a_forked_child_keeps_cpu_and_drops_the_drivers(accelerator):
    script = f"""{PRELUDE}
use("cpu"), use({accelerator!r})
if not os.fork():
    print(use("cpu"), [d.name for d in liftgpu.devices() if d.name.startswith({accelerator!r})])
    try:
        use({accelerator!r})
    except liftgpu.DeviceError as error:
        print("spawn" in str(error))
    sys.exit()
print(os.wait()[1], use({accelerator!r}))
"""
    done = python("-W", "ignore::DeprecationWarning", "-c", script)
    assert (done.stdout, done.stderr) == (f"cpu []\nTrue\n0 {accelerator}\n", "")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_pools_of_processes(method, tmp_path):
    (tmp_path / "main.py").write_text(f"""{PRELUDE}
@liftgpu.parallel_loop("i", device="cpu")
def total(n):
    result = 0
    for i in range(n):
        result += i % 7
    return result

if __name__ == "__main__":
    total(10**6)
    with multiprocessing.get_context({method!r}).Pool(2) as pool:
        print(pool.map(total, [7 * 10**5, 7]), pool.map(use, ["cpu"]))
""")
    assert python(tmp_path / "main.py").stdout == "[2100000, 21] ['cpu']\n"


def test_a_function_that_is_sent_by_value_has_its_latest_defaults():
    script = """
import cloudpickle, liftgpu
@liftgpu.parallel_loop("i", device="cpu")
def total(n=3, *, k=1):
    result = 0
    for i in range(n):
        result += k * i
    return result

before = cloudpickle.dumps(total)
total.__defaults__, total.__kwdefaults__ = (5,), {"k": 2}
print(cloudpickle.loads(before)(), cloudpickle.loads(cloudpickle.dumps(total))(), total())
"""
    assert python("-c", script).stdout == "3 20 20\n"


def test_a_clean_exit_after_use_in_threads(device):
    script = f"""{PRELUDE}
thread = threading.Thread(target=lambda: print(use({device!r})))
thread.start()
thread.join()
"""
    done = python("-c", script)
    assert (done.stdout, done.stderr) == (f"{device}\n", "")


LONG = """
import signal, sys, numpy as np
from liftgpu import parallel_loop

signal.signal(signal.SIGINT, signal.default_int_handler)

@parallel_loop("i", device=sys.argv[1])
def f(a, b, steps, passes):
    count = 0
    try:
        for _ in range(passes):
            for i in range(len(a)):
                a[i] += 1
                x = 0.5
                {}
                    x = x * 0.999 + 0.001 * i
                b[i] += 1 + (x < 0)
                count += 1
    except KeyboardInterrupt:
        return count

f(np.zeros(4), np.zeros(4), 0, 1)
a, b = np.zeros((2, 1 << 23))
print(flush=True)
count = f(a, b, {}, 10**9)
in_order = (np.diff(a) <= 0).all()
print(count == a.sum() == b.sum() and in_order, f.last_report.loops[0].launches > 0)
"""
INNER_LOOPS = {
    "many short iterations": ("for k in range(steps):", 150_000),
    "long iterations": ("for k in range(steps):", 10**9),
    "no end": ("while steps > 0 and x >= 0:", 1),
}


@pytest.mark.parametrize("inner", INNER_LOOPS)
def test_ctrl_c_leaves_whole_iterations(inner, device):
    command = [sys.executable, "-c", LONG.format(*INNER_LOOPS[inner]), device]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as process:
        try:
            process.stdout.readline()
            time.sleep(3)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=20)[0] == "True True\n"
        finally:
            process.kill()
    assert process.returncode == 0


@pytest.mark.parametrize("step", ["run", "commit"])
def test_a_signal_between_two_steps_loses_nothing(step, device, monkeypatch):
    def f(a, b):
        total = 0
        try:
            for i in range(len(a)):
                a[i] += 1
                b[i] += 1
                total += 1
        except KeyboardInterrupt:
            return total

    owner = registry.find(device) if step == "run" else InPlace if device == "cpu" else Copies
    original = getattr(owner, step)

    def interrupted(*arguments):
        result = original(*arguments)
        signal.raise_signal(signal.SIGINT)
        return result

    monkeypatch.setattr(owner, step, interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    total = parallel_loop("i", device=device)(f)(a := np.zeros(500), b := np.zeros(500))
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert total == a.sum() == b.sum() == 500


@pytest.mark.parametrize("body", ["a[i, 0] += 1", "if i % 2: a[i, 0] = 1 / (i - 301)"])
def test_what_another_thread_writes_to_other_elements_is_kept(body, device, monkeypatch):
    f = define(f"def f(a):\n for i in range(len(a)):\n  {body}")
    found = registry.find(device)
    launch, a, launches = found.run, np.zeros((500, 2)), []

    def write_and_launch(*arguments):
        launches.append(other.submit(np.add, a[:, 1], 1, out=a[:, 1]).result())
        return launch(*arguments)

    monkeypatch.setattr(found, "run", write_and_launch)
    with ThreadPoolExecutor(1) as other, contextlib.suppress(ZeroDivisionError):
        other.submit(int).result()
        parallel_loop("i", device=device)(f)(a)
    with contextlib.suppress(ZeroDivisionError):
        f(expected := np.zeros((500, 2)))
    assert (a[:, 0] == expected[:, 0]).all()
    assert launches
    assert (a[:, 1] == len(launches)).all()


def test_ctrl_c_can_stop_a_collapsed_nest_with_long_rows():
    f = define("def f(m):\n s = 0\n for i in range(2):\n  for j in range(m): s += j & i\n return s")
    lifted = parallel_loop("i", "j")(f)
    assert "lg_poll" in lifted.kernel_source("cpu", 10**10)
    assert job_of(lifted, 10**9).plan.polls  # once for each tile
    assert "if (LG_LOAD(lg_status) <=" in lifted.kernel_source("cpu", 10**9)
    assert "lg_poll" not in lifted.kernel_source("cpu", 10**3)


def test_an_exception_from_a_signal_handler_is_not_taken_for_a_bug(monkeypatch):
    def on_alarm(number, frame):
        raise TimeoutError

    @parallel_loop("i", device="cpu")
    def f(out):
        for i in range(len(out)):
            x = 0.0
            while x < 1 or out[i] == 0:
                x = x * 0.5 + 1

    f(np.ones(4))
    monkeypatch.delenv("LIFTGPU_DEBUG")
    before = signal.signal(signal.SIGALRM, on_alarm)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        with pytest.raises(TimeoutError):
            f(np.zeros(4))
    finally:
        signal.signal(signal.SIGALRM, before)
    assert f.last_report.loops[0].launches > 0


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * 4096


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_memory_does_not_grow_over_100_000_calls(device, monkeypatch):
    # Cached launches pass this cache by, so it would still be filling after the first calls.
    monkeypatch.setattr("liftgpu.compiler.code_cache._REMEMBERED_ARGUMENTS", 4)

    @parallel_loop("i", device=device)
    def f(a, k):
        total = 0.0
        for i in range(len(a)):
            a[i] = i + k
            total += a[i]
        return total

    def measure(calls):
        for k in range(calls):
            f(np.empty(16 + k % 300), k)
        gc.collect()
        return resident_bytes(), sys.getallocatedblocks(), registry.find(device).pool._held

    before, after = measure(2000), measure(100_000)
    assert f.last_report.loops[0].device == device
    assert after[0] - before[0] < 2 << 20
    assert after[1] - before[1] < 1000
    assert after[2] - before[2] < 1 << 20  # cached launches come and go
