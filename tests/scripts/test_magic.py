"""The cell magic, in an IPython of its own process."""

import json
import re

import pytest

from tests.scripts.test_run import NEST, TOTAL
from tests.support.harness import python

pytest.importorskip("IPython")

SHELL = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance(colors="nocolor")
shell.run_cell("%load_ext liftgpu")
for cell in json.loads(sys.argv[1]):
    print("success:", shell.run_cell(cell, store_history=True).success)
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*cells):
        done = python("-c", SHELL, json.dumps(cells), IPYTHONDIR=tmp_path, timeout=60)
        return done.stdout + done.stderr

    return run


def placed(name):
    with open(name) as file:
        return [(x["function"], x["variable"], x["device"]) for x in json.load(file)["loops"]]


def test_a_hot_cell_shares_its_namespace_and_shows_its_value(run):
    output = run("base = 1", f"%%liftgpu --report hot.json\n{NEST}total + base", "i, _")
    assert re.findall(r"Out\[(\d)\]: (.*)", output) == [
        ("2", f"{TOTAL + 1}"),
        ("3", f"(999, {TOTAL + 1})"),
    ]
    assert ("<module>", "i", "cpu") in placed("hot.json")


def test_errors_and_silence_are_as_in_a_plain_cell(run):
    cells = [
        "def f(n):\n  s = 0\n  for i in range(n):\n    s += 9 // (50 - i)\n  return s\nf(10);",
        "s = 0\nfor i in range(99):\n  s += 9 // (50 - i)",
        "import asyncio\nawait asyncio.sleep(0, (s, i))",
        "for i in",
    ]
    marked = [f"%%liftgpu --device cpu --report {n}.json\n{x}" for n, x in enumerate(cells)]
    outputs = run(*marked), run(*(f"#\n{cell}" for cell in cells))
    ours, theirs = (re.sub(r"(?m)^ +1 .*\n", "", output) for output in outputs)
    assert ours == theirs
    assert "ZeroDivisionError" in ours
    assert placed("0.json") == [("f", "i", "cpu")]
    assert placed("1.json") == [("<module>", "i", "cpu")]


def test_bad_options_stop_the_cell_and_a_program_can_call_the_magic(run):
    output = run(
        "%%liftgpu --device tpu\nprint('started')",
        "%%liftgpu --fast\nprint('started')",
        "%reload_ext liftgpu",
        "get_ipython().run_cell_magic('liftgpu', '--report direct.json', 'print(6 * 7)')",
    )
    assert output.count("UsageError: %%liftgpu: ") == output.count("success: False") == 2
    assert "started" not in output
    assert output.count("42") == 1
    assert placed("direct.json") == []


def test_a_cell_covers_the_functions_of_earlier_cells_while_it_runs(run):
    output = run(
        "def f(n):\n  s = 0\n  for i in range(n):\n    s += i & 1\n  return s",
        "%%liftgpu --report 1.json\nf(10**9)",
        "%%liftgpu --report 2.json\nf(2 * 10**9)",
    )
    assert re.findall(r"Out\[\d\]: (.*)", output) == ["500000000", "1000000000"]
    assert placed("1.json") == placed("2.json") == [("f", "i", "cpu")]
