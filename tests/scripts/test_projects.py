"""`liftgpu run` on a program of several files, and with `-m`."""

import json
import os
import sys

import pytest

from tests.support.harness import python
from tests.support.scripts import alike, lifted, seen, write

pytestmark = pytest.mark.bytecode

TOTAL = """
    def total(n):
        s = 0
        for i in range(n):
            for j in range(n):
                s += i ^ j
        return s
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "my project").mkdir()
    monkeypatch.chdir(tmp_path / "my project")


def on_cpu(loops):
    return {x["function"] for x in loops if x["device"] == "cpu"}


def package(path):
    os.makedirs(path)
    write("", f"{path}/__init__.py")
    write(TOTAL, f"{path}/sums.py")
    source = """
        import sys
        from .sums import total
        s = 0
        for k in range(50):
            s += k
        print(s, total(30), __name__, __spec__.name, sys.argv, sys.path[0])
    """
    write(source, f"{path}/__main__.py")


def as_module(*arguments, **environment):
    options = "--report", "report.json", "--device", "cpu"
    done = python("-m", "liftgpu", "run", *options, "-m", *arguments, check=False, **environment)
    assert seen(done) == seen(python("-m", *arguments, check=False, **environment))
    with open("report.json") as file:
        return json.load(file)


def test_a_hot_loop_in_an_imported_module_is_taken_over():
    write(TOTAL, "sums.py")
    done, loops = lifted("import sums\nprint(sums.total(1 << 15))")
    assert int(done.stdout) == (1 << 29) * ((1 << 15) - 1)
    assert on_cpu(loops) == {"sums.py:total"}


def test_installed_code_is_left_alone():
    package("site-packages/theirs")
    source = """
        import statistics, sys
        sys.path.append("site-packages")
        from theirs.sums import total
        print(total(30), statistics.fmean(range(100)))
    """
    assert alike(source, device="cpu") == []


def test_a_module_is_run_as_python_runs_it():
    package("model")
    report = as_module("model", "--device", "-m", "x")
    assert report["function"] == "model"
    assert on_cpu(report["loops"]) == {"<module>", "sums.py:total"}


def test_the_package_that_is_run_is_watched_even_if_it_is_installed():
    package("site-packages/model")
    path = os.pathsep.join([os.path.abspath("site-packages"), *sys.path])
    assert on_cpu(as_module("model", PYTHONPATH=path)["loops"]) == {"<module>", "sums.py:total"}


def test_a_missing_module_gets_pythons_own_error():
    assert as_module("nowhere")["loops"] == []
