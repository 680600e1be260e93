"""What `liftgpu run` says when the script ends, and what a progress bar shows meanwhile."""

import os
import pty
import re
import subprocess
import sys

import pytest

from liftgpu.monitor.left_behind import LeftBehind
from liftgpu.scripts.summary import summary
from tests.scripts.test_run import NEST, TOTAL, folder  # noqa: F401 (a fixture)
from tests.support.harness import python
from tests.support.scripts import write

WORDS = """
import time
counts, end = {}, time.process_time() + 0.3
while time.process_time() < end:
    counts[repr(len(counts) % 7)] = 1
"""


def on_a_terminal(*options):
    """What is written to stderr."""
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "liftgpu", "run", *options, "script.py"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run(command, stderr=theirs, env=environment, check=True, timeout=60)
    os.write(theirs, b"\n")
    with open(ours, "rb", buffering=0) as terminal, open(theirs, "wb"):
        text = b""
        while not text.endswith(b"\n"):
            text += terminal.read(1 << 16)
        return text.decode().strip().splitlines()


def test_a_terminal_gets_the_time_gained_and_the_loops_left_behind():
    write(NEST + WORDS)
    gained, left, *reason, _ = on_a_terminal()
    assert re.match(r"liftgpu: Compiling \d loops? saved about", gained)
    assert left.startswith("  Loop `while` (<module>, line 9) took")
    assert "`repr`" in "".join(reason)


def test_quiet_stops_that():
    write("print(1)")
    assert on_a_terminal() == ["liftgpu: No loop was compiled."]
    assert on_a_terminal("--quiet") == []


def test_a_report_named_by_a_dash_follows_the_output():
    write(NEST + "print(total)")
    done = python("-m", "liftgpu", "run", "--report", "-", "script.py")
    assert done.stdout.startswith(f"{TOTAL}\n")
    assert "ran in parallel on cpu" in done.stdout
    assert (done.stderr, os.listdir()) == ("", ["script.py"])


def test_a_summary_is_short_and_owns_up_to_a_loss():
    left = [LeftBehind("f", n, "i", n / 10, "Why. " * 200, True) for n in range(9)]
    lines = summary(2, -0.5, left).splitlines()
    assert lines[0] == "liftgpu: Compiling 2 loops cost 500 ms more than it saved."
    assert [line[:21] for line in lines if "Loop" in line] == [
        f"  Loop `i` (f, line {n}" for n in (8, 7, 6)
    ]
    assert len(lines) == 14


@pytest.mark.parametrize("device", ["auto", "cpu"])
def test_a_bar_moves_and_ctrl_c_keeps_the_items_that_it_has_shown(device):
    write("""
        import io, signal, tqdm

        class Bar(tqdm.tqdm):
            steps = 0

            def update(self, n=1):
                super().update(n)
                self.steps += n > 0
                if n > 0 and self.steps == 5:
                    self.shown = self.n
                    signal.raise_signal(signal.SIGINT)

        def work(i):
            x = i
            for _ in range(300_000):
                x = (5 * x + 1) % 1024
            return x

        results, bar = [], Bar(range(100_000), file=io.StringIO(), mininterval=1e9)
        try:
            for i in bar:
                results.append(work(i))
        except KeyboardInterrupt:
            print(bar.steps >= 5, 5 <= bar.shown <= len(results) < 100_000)
            print(results[-1] == work(len(results) - 1))
    """)
    done = python(
        "-m", "liftgpu", "run", "--device", device, "--report", "-", "script.py", timeout=60
    )
    assert done.stdout.startswith("True True\nTrue\n")
    assert "loop `i` (line 22) ran in parallel on cpu" in done.stdout
