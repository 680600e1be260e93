"""The harness for NPBench, on a suite of one program in the same format."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from bench.npbench.__main__ import main
from bench.npbench.suite import agree
from bench.npbench.timing import is_settled
from liftgpu.dispatch.precautions import COMPILING

INFO = {
    "relative_path": "own/ramp",
    "module_name": "ramp",
    "func_name": "kernel",
    "parameters": {"S": {"N": 100_000}},
    "init": {"func_name": "initialize", "input_args": ["N"], "output_args": ["a"]},
    "input_args": ["a"],
    "output_args": ["a"],
}
FILES = {
    "ramp": "import numpy as np\ndef initialize(n): return np.arange(n) / n",
    "ramp_numpy": "def kernel(a): a[:] = a * a + a / 3",
}


def test_a_program_is_timed_and_checked(tmp_path):
    folder = tmp_path / "npbench" / "benchmarks" / "own" / "ramp"
    for path in (folder, tmp_path / "bench_info"):
        path.mkdir(parents=True)
    for name, source in FILES.items():
        (folder / f"{name}.py").write_text(source)
    (tmp_path / "bench_info" / "ramp.json").write_text(json.dumps({"benchmark": INFO}))
    output = tmp_path / "out.json"
    assert not main([str(tmp_path), "--size", "S", "--contenders", "cpu", "--output", str(output)])
    row = json.loads(output.read_text())["programs"]["ramp"]
    assert (list(row), row["cpu"]["device"]) == (["numpy", "cpu"], "cpu")


def test_a_folder_that_is_no_checkout_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main([str(tmp_path)])
    assert "no checkout of NPBench" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("other", "is_right"),
    [([1 + 1e-9, np.nan], True), ([1.001, np.nan], False), ([1.0, 0.0], False), ([1.0], False)],
)
def test_results_agree_within_the_suites_tolerance(other, is_right):
    assert agree([np.array([1.0, np.nan])], [np.array(other)]) == is_right


def test_auto_has_settled_once_its_long_loops_run_where_it_wants_them():
    def loop(device, seconds=1.0, reason="", **predicted):
        return SimpleNamespace(
            device=device, measured_seconds=seconds, reason=reason, predicted_seconds=predicted
        )

    assert is_settled([]) and is_settled([loop("python")])
    assert is_settled([loop("cuda", cpu=2, cuda=1), loop("cpu", 0.01, cpu=2, cuda=1)])
    assert not is_settled([loop("python"), loop("cpu", cpu=2, cuda=1)])
    assert not is_settled([loop("python", reason=COMPILING)])
