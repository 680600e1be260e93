"""When `auto` compiles array statements, and when it gives them up."""

import numpy as np
import pytest

from liftgpu import account, parallel_loop
from liftgpu.regions.device_machine import DeviceMachine
from liftgpu.runtime.cost import pricing
from liftgpu.runtime.devices import registry
from tests.support.harness import define, reals
from tests.support.programs import statements

pytestmark = pytest.mark.usefixtures("any_size")


@pytest.fixture
def slow_numpy(uncalibrated, monkeypatch):
    """The model takes kernels on `cpu` to be far the quicker, until it has timed CPython."""
    monkeypatch.setattr(pricing, "_in_python", lambda *_: 0.004)
    monkeypatch.setattr(pricing, "kernel_seconds", lambda *_: (1e-6, 1e-6))
    monkeypatch.setattr(registry, "may_have_gpu", lambda: False)


def test_a_bare_decorator_compiles_statements_that_have_run_for_long(slow_numpy):
    lifted, a = parallel_loop(define("def f(a): return a * a / 3 - a / 7")), reals(2_000_000)
    account.process.balance = -0.05
    for _ in range(2000):
        lifted(a)
        if any(entry.launches for entry in statements(lifted)):
            break
    assert statements(lifted)[0].device == "cpu"


def test_numpy_is_timed_on_a_while_loop_that_it_is_expected_to_win(slow_numpy, monkeypatch):
    def f(a, error):
        while error > 0:
            a = np.sqrt(a * a + 1) / 3 + a * 0.5 - a / 7
            error -= 1.0
        return a

    monkeypatch.setattr(pricing, "_in_python", lambda *_: 1e-5)
    monkeypatch.delattr("liftgpu.dispatch.strategy.Strategy.choose")
    lifted, a = parallel_loop(f), reals(200_000)
    for _ in range(30):
        assert lifted(a, 500.0)[0] == f(a[:1], 500.0)[0]
        if any(entry.launches for entry in statements(lifted)):
            break
    assert statements(lifted)[0].device == "cpu"


def test_a_program_that_is_slower_than_numpy_is_given_up(slow_numpy, monkeypatch):
    def f(a, steps):
        for _ in range(steps):
            a = a * a * 0.01 + a * 0.5 + 1
        return a

    launch, launches = DeviceMachine.launch, []

    def slowly(*arguments):
        launches.append(sum(range(1_000_000)))
        return launch(*arguments)

    monkeypatch.setattr(DeviceMachine, "launch", slowly)
    lifted, a = parallel_loop(f), reals(200_000)
    for _ in range(30):
        assert lifted(a, 1000)[0] == f(a[:1], 1000)[0]
        if launches:
            break
    assert 0 < len(launches) < 200
