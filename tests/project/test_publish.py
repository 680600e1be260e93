"""The published figures are those of the files in `bench/results`."""

import json
import re
import subprocess
import sys

import pytest

from bench.publish import (
    comparisons,
    detection,
    groups,
    idioms,
    model,
    movement,
    npbench,
    overhead,
    page,
    reductions,
    scaling,
    suite,
    wording,
)
from bench.publish.comparisons import Comparison
from bench.publish.entries import placed
from bench.publish.results import RESULTS, ROOT, ResultError, host, load
from bench.publish.table import Table, bold


@pytest.mark.parametrize(
    ("value", "text"),
    [(0, "0"), (0.03749, "0.0375"), (2.8, "2.80"), (9.996, "10.0"), (4360380, "4,360,000")],
)
def test_three_figures(value, text):
    assert wording.figures(value) == text


@pytest.mark.parametrize(
    ("value", "text"), [(0.0042, "0.0042"), (0.26, "0.26"), (9.999, "10.0"), (1772, "1,770")]
)
def test_a_ratio(value, text):
    assert wording.ratio(value) == text


def test_a_list():
    assert [wording.listed(x) for x in ("", "a", "abc")] == ["none", "a", "a, b and c"]


def test_a_table_as_markdown():
    table = Table(["", "ms"], [["a", bold("1")], ["b", bold("")]])
    assert str(table) == "| | ms |\n| --- | ---: |\n| a | **1** |\n| b | |"


def test_a_host_is_named_by_its_file():
    devices = {"cpu": "Intel(R) Xeon(R) Processor, 16 threads, gcc"}
    results = {"hardware": {"cores": 16, "devices": devices}}
    assert host(results) == "16 Intel Xeon cores with no GPU"
    devices["cuda"] = "NVIDIA H200, 140 GiB"
    assert host(results) == "NVIDIA H200 with 16 Intel Xeon cores"


def test_a_missing_or_old_file_is_named(tmp_path):
    with pytest.raises(ResultError, match=r"gpu\.json cannot be read"):
        load(tmp_path, "gpu")
    (tmp_path / "gpu.json").write_text(json.dumps({"version": 1}))
    with pytest.raises(ResultError, match="version 1, not 2"):
        load(tmp_path, "gpu", version=2)


@pytest.mark.parametrize(
    "subject", [detection, groups, idioms, model, movement, npbench, overhead, reductions, scaling]
)
def test_the_kept_results_fill_every_slot(subject):
    assert "" not in subject.slots(RESULTS).values()


def test_losses_are_on_the_wrong_side_of_one_and_the_worst_come_first():
    values = {"a": 0.9, "b": 3.0, "tie": 0.999, "c": 0.5, "other tie": 1.001, "d": 1.1}
    assert list(Comparison("", values).losses) == ["c", "a"]
    assert list(Comparison("", values, is_speed_up=False).losses) == ["b", "d"]


def test_a_template_loses_its_comments_and_is_wrapped():
    template = "<!-- $x -->\n# T\n\n<!-- y -->\n\n- $long\n- one\n  line\n\n$table\n"
    text = page.render(template, {"long": "word " * 21, "table": Table(["a"], [])})
    bullets = f"-{' word' * 19}\n  word word\n- one line"
    assert text.split("\n\n")[1:] == ["# T", bullets, "| a |\n| --- |\n"]


def test_a_paragraph_about_what_was_not_measured_is_left_out():
    text = page.render("$a and $b.\n\n$a.\n", {"a": "Kept", "b": None})
    assert text.split("\n\n")[1:] == ["Kept.\n"]


@pytest.mark.parametrize("has_expert", [True, False])
def test_the_expert_is_compared_only_where_it_ran(has_expert, tmp_path):
    results = load(RESULTS, "gpu", version=2)
    for row in results["workloads"].values():
        row["contenders"] |= {
            "liftgpu auto": {"seconds": 4e-6},
            "liftgpu cuda": {"seconds": 4e-6, "kernel_seconds": 3e-6},
            "expert CUDA C": {"seconds": 2e-6, "kernel_seconds": 1e-6},
        }
        if not has_expert:
            del row["contenders"]["expert CUDA C"]
    for name in ("gpu", "cpu"):
        (tmp_path / f"{name}.json").write_text(json.dumps(results))
    slots = comparisons.slots(tmp_path)
    means = slots["mean_best_peer"], slots["mean_expert_kernel"]
    assert means == (("0.50", "3.00") if has_expert else (None, None))
    assert ("Life (3.00)" in str(slots["losses"])) == has_expert


def test_a_cell_says_how_a_loop_ran_if_that_is_not_as_asked():
    ways = [("cuda", True), ("cpu", True), ("cpu", False), ("python", False)]
    rows = [{"contenders": {"liftgpu cuda": {"device": x, "parallel": y}}} for x, y in ways]
    cells = [placed(row, "liftgpu cuda", "1") for row in rows]
    assert cells == ["1", "1 (`cpu`)", "1 (`cpu` in order)", "1 (`python`)"]
    assert (placed(rows[0], "liftgpu cuda", ""), placed(rows[0], "absent", "")) == ("failed", "")


def test_npbench_is_set_beside_the_best_port_that_ran(tmp_path):
    results = load(RESULTS, "npbench")
    times = {"numpy": {"seconds": 8}, "auto": {"seconds": 2, "first_calls": [2] * 3}}
    results["programs"] = {
        "ahead": times | {"cupy": {"seconds": 80}, "jax": {"error": "It hung."}},
        "behind": times | {"cupy": {"seconds": 4}, "jax": {"seconds": 1}},
    }
    (tmp_path / "npbench.json").write_text(json.dumps(results))
    slots = npbench.slots(tmp_path)
    assert "is 1.41, and liftgpu is behind on 1 of 2" in slots["npbench_ports"]
    assert slots["npbench_cpu"] is None
    assert "`cpu`" not in slots["npbench"].header


def test_the_page_is_what_the_results_give():
    expected = page.render(page.TEMPLATE.read_text("utf-8"), page.slots(RESULTS))
    assert (ROOT / "docs" / "performance.md").read_text("utf-8") == expected, "run `make paper`"


def test_a_contender_that_failed_is_shown(tmp_path):
    for name in ("gpu", "cpu"):
        results = load(RESULTS, name, version=2)
        results["workloads"]["fourier"]["contenders"]["numba prange"] = {}
        (tmp_path / f"{name}.json").write_text(json.dumps(results))
    assert "| failed |" in str(suite.slots(tmp_path)["end_to_end"])


def test_the_page_explains_every_loop_that_is_missed():
    missed = {
        x["program"] for s in load(RESULTS, "detection")["suites"].values() for x in s["missed"]
    }
    assert missed <= set(re.findall(r"`(\w+)`", page.TEMPLATE.read_text("utf-8")))


def test_the_page_needs_no_compiler_peer_or_typesetter():
    script = "import sys, bench.publish.page; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    assert not {"liftgpu", "numba", "matplotlib", "typst"} & set(loaded)
