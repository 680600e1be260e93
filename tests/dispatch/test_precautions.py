"""The accounts, and the checks that `auto` makes against them."""

import numpy as np
import pytest

from liftgpu import account, parallel_loop
from liftgpu.account import Account
from liftgpu.dispatch import precautions
from liftgpu.dispatch.precautions import Postponed, Precautions
from liftgpu.ir.budget import Budget, spend
from liftgpu.packing.column_store import ColumnStore
from liftgpu.runtime.cost import pricing
from liftgpu.runtime.devices import registry
from liftgpu.runtime.launch.pace import Pace
from liftgpu.runtime.launch.runner import Runner
from liftgpu.runtime.placement.selector import DeviceSelector
from tests.support.harness import define, python


def test_an_account_earns_a_share_and_passes_its_gains_up():
    outer = Account(1.0, 0.5)
    inner = Account(0.25, 0.25, parent=outer)
    inner.earn(1.0)
    inner.add(-0.75)
    assert (inner.balance, outer.balance, outer.gained) == (-0.25, 0.25, -0.75)
    assert inner.seconds_to_afford(0.0) == 1.0
    assert not inner.affords(0.25)
    assert inner.affords(0.25, promised=2.0)


def test_a_share_that_was_taken_in_advance_is_not_earned_again():
    own = Account(0.0, 0.5)
    own.advance(4.0)
    own.advance(4.0)
    own.earn(5.0)
    assert own.balance == 2.5


def test_old_gains_do_not_hide_a_loops_new_losses():
    own = account.for_loop()
    own.add(100.0)
    own.add(-0.3)
    with pytest.raises(Postponed, match="not saved as much"):
        Precautions(own, None).check_accounts()


def test_an_analysis_that_misses_its_deadline_waits_for_twice_the_time(monkeypatch):
    monkeypatch.setattr(precautions, "_LEAST_ANALYSIS", 0.0)
    budget = Account(0.01, 0.15)
    own = Precautions(account.for_loop(), budget)
    with pytest.raises(Postponed) as raised, own.analysing(), Budget(float("inf")):
        while True:
            spend(1)
    assert raised.value.seconds >= 0.02
    assert own.obstacle()
    budget.add(raised.value.seconds)
    assert not own.obstacle()


def test_a_loop_that_missed_its_deadline_is_still_compiled(monkeypatch):
    monkeypatch.setattr(precautions, "_LEAST_ANALYSIS", 0.0)
    offers = [0.0, 0.0]
    monkeypatch.setattr(Account, "available", property(lambda _: offers.pop() if offers else 9.0))
    body = "   t += (i + j) & 1\n" * 10
    lifted = parallel_loop(
        define(f"def f(n):\n t = 0\n for i in range(n):\n  for j in range(n):\n{body} return t")
    )
    assert lifted(6000) == 10 * 6000**2 // 2
    assert not offers
    assert "cpu" in {loop.device for loop in lifted.last_report.loops}


def test_a_short_loop_does_not_pack_its_long_tables(monkeypatch):
    def f(table, k):
        t = 0
        for i in range(4):
            t += table[k + i]
        return t

    lifted, table, packed = parallel_loop("i")(f), [0.5] * 200_000, []
    lifted(table, 0)  # which checks the mark
    child = ColumnStore.child
    monkeypatch.setattr(ColumnStore, "child", lambda *x: packed.append(1) or child(*x))
    assert {lifted(table, k) for k in range(2000)} == {2.0}
    assert not packed


def test_a_kernel_that_is_slower_than_cpython_is_dropped(monkeypatch):
    """Here it seems to take a second for each iteration."""
    attempt, counts, fell_behind, losses = Runner.attempt, [], Precautions.fell_behind, []

    def slowed(runner, first, count):
        counts.append(count)
        runner.progress.kernel_seconds += count
        return attempt(runner, first, count)

    def f(n):
        t = 0
        for i in range(n):
            t += i % 3
        return t

    lifted, n = parallel_loop(f), 12_000_000
    parallel_loop(device="cpu")(f)(n)  # so that the kernel is cached
    monkeypatch.setattr(Runner, "attempt", slowed)
    monkeypatch.setattr(Precautions, "fell_behind", lambda *x: losses.append(x) or fell_behind(*x))
    for _ in range(20):
        assert lifted(n) == n
        if losses:
            break
    assert losses
    assert counts[-1] < n / 2


def test_a_loop_of_masked_arrays_is_held_to_cpythons_measured_pace(uncalibrated, monkeypatch):
    """Nothing else would notice, since the model cannot know how long such a kernel should take."""

    def f(data, out):
        for i in range(len(out)):
            out[i] = data[data < i % 3 + 1].sum()

    rivals, race = [], Pace.race
    monkeypatch.setattr(Pace, "race", lambda *x: rivals.append(x[1]) or race(*x))
    monkeypatch.setattr(DeviceSelector, "_setup", lambda *_: 0.0)
    monkeypatch.setattr(pricing, "_in_python", lambda *_: 1e3)
    monkeypatch.setattr("liftgpu.dispatch.levels.prefers_program", lambda *_: False)
    lifted, data = parallel_loop(f), np.arange(2e5)
    for _ in range(30):
        lifted(data, out := np.zeros(5000))
        if rivals:
            break
    assert out[:3].tolist() == [0, 1, 3]
    assert min(rivals) < 0.1


@pytest.mark.skipif(registry.may_have_gpu(), reason="There may be a GPU.")
def test_no_driver_is_started_on_the_guess_that_there_is_a_gpu():
    source = (
        "import sys, liftgpu\n"
        "def g(n):\n t = 0\n for i in range(n):\n  for j in range(n): t += i ^ j\n return t\n"
        "g = liftgpu.parallel_loop('i')(g)\n"
        "g(50_000)\n"
        "print(g.last_report.loops[0].device, 'pyopencl' in sys.modules)"
    )
    assert python("-c", source).stdout == "cpu False\n"
