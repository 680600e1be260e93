"""The overhead model's choices, given profiles. Nothing here depends on a clock."""

import dataclasses
import math

import numpy as np
import pytest
from liftgpu.runtime.calibrate import calibrate

from liftgpu import parallel_loop
from liftgpu.runtime import model, profile, registry
from liftgpu.runtime.profile import Profile
from tests.support import reals

CPU = Profile(0.1, 2e-5, 1e10, 1e9, 2e10)
GPU = Profile(0.1, 1e-4, 1e13, 3e8, 1e12, 1e-5, 5e9, 5e9)


@pytest.fixture(autouse=True)
def machine(monkeypatch, tmp_path):
    """A CPU, and OpenCL with the profile of a GPU."""
    devices = {name: registry.find(name) for name in ("cpu", "opencl")}
    monkeypatch.setenv("LIFTGPU_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(registry, "candidates", lambda: devices)
    monkeypatch.setattr(profile, "_measured", {devices["cpu"]: CPU, devices["opencl"]: GPU})
    monkeypatch.setattr(model, "python_rate", lambda: 2e7)
    monkeypatch.setattr(model, "_MEASURABLE", math.inf)
    for device in devices.values():
        monkeypatch.setattr(device, "_programs", {})


def iterate(a, rounds):
    for i in range(len(a)):
        x = a[i]
        for _ in range(rounds):
            x = x * 0.5 + 1.0
        a[i] = x


def device_for(lifted, *arguments):
    lifted(*arguments)
    return lifted.last_report.loops[0].device


def test_it_chooses_by_work_and_by_bytes():
    lifted = parallel_loop("i")(iterate)
    assert device_for(lifted, reals(3), 1) == "python"
    assert device_for(lifted, reals(2_000_000), 1) == "cpu"
    chosen = [device_for(lifted, reals(20_000), 5000) for _ in range(8)]
    assert (chosen[0], chosen[-1]) == ("cpu", "opencl")
    predicted = lifted.last_report.loops[0].predicted_seconds
    assert predicted["opencl"] < predicted["cpu"] < predicted["python"]
    assert device_for(lifted, reals(2_000_000), 1) == "cpu"
    for _ in range(3):
        assert device_for(lifted, reals(3), 1) == "python"
        assert lifted.last_report.loops[0].predicted_seconds.keys() == predicted.keys()


def test_a_short_loop_is_compiled_once_its_calls_have_added_up():
    lifted = parallel_loop("i")(iterate)
    lifted(reals(20_000), 1)
    (loop,) = lifted.last_report.loops
    assert "too short to repay" in loop.reason
    calls = math.ceil(
        CPU.compile_seconds / (loop.predicted_seconds["python"] - loop.predicted_seconds["cpu"])
    )
    assert [device_for(lifted, reals(20_000), 1) for _ in range(calls)] == ["python"] * (
        calls - 2
    ) + ["cpu"] * 2


def test_inner_loops_stay_with_an_outer_one_that_is_left_to_cpython():
    @parallel_loop("y", "x")
    def f(m):
        for y in range(4):
            for x in range(4):
                m[y, x] = 1

    f(np.zeros((4, 4)))
    outer, inner = f.last_report.loops
    assert (inner.device, inner.reason) == ("python", outer.reason)
    assert outer.measured_seconds >= inner.measured_seconds > 0


@pytest.mark.bytecode
def test_every_entry_to_an_inner_loop_is_timed(monkeypatch):
    @parallel_loop("y", "x", device="python")
    def f(clock):
        for y in range(4):
            for x in range(5):
                clock[0] += 1
        clock[0] += 100

    clock = [0]
    monkeypatch.setattr("liftgpu.guard.perf_counter", lambda: clock[0])
    f(clock)
    assert [loop.measured_seconds for loop in f.last_report.loops] == [20, 20]


def test_a_loop_that_outruns_its_prediction_leaves_cpython(monkeypatch):
    @parallel_loop("i")
    def f(steps, out):
        for i in range(len(steps)):
            for _ in range(steps[i]):
                out[i] += 1

    monkeypatch.setattr(model, "_MEASURABLE", 0)
    f(np.full(200, 100_000), out := np.zeros(200))
    assert (out == 100_000).all()
    assert f.last_report.loops[0].device != "python"


def test_a_brief_inner_loop_is_not_decided_on_every_entry(monkeypatch):
    @parallel_loop("i")
    def f(a, lengths):
        for n in lengths:
            i = 0
            while i < n:
                a[i] += 1
                i += 1

    decisions, choose = [], model.Forecaster.choose
    monkeypatch.setattr(model.Forecaster, "choose", lambda *x: decisions.append(1) or choose(*x))
    f(a := np.zeros(1_000_000), [3] * 2000 + [len(a)])
    assert a[:4].tolist() == [2001, 2001, 2001, 1]
    assert a.sum() == 1_006_000
    assert len(decisions) < 500
    assert f.last_report.loops[0].device == "cpu"


def test_one_slow_run_does_not_send_a_large_job_to_cpython(monkeypatch):
    lifted, cpu = parallel_loop("i")(iterate), registry.find("cpu")
    launch = cpu.launch
    monkeypatch.setattr(model, "_MEASURABLE", 0)
    monkeypatch.setattr(cpu, "launch", lambda *arguments: launch(*arguments) + 1000)
    for _ in range(2):
        assert device_for(lifted, reals(2_000_000), 1) != "python"


def test_calibration_measures_and_is_stored(device, monkeypatch):
    found = registry.find(device)
    measured = calibrate(found)
    assert all(
        value > 0 for name, value in dataclasses.asdict(measured).items() if name.endswith("rate")
    )
    assert math.isfinite(measured.upload_rate) == (device != "cpu")
    profile.keep(found, measured)
    monkeypatch.setattr(profile, "_measured", {})
    assert profile.measured(found) == measured
