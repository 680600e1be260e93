"""A list of devices leaves out the members that would not help."""

from dataclasses import replace

import numpy as np
import pytest

from liftgpu import DeviceError, LiftWarning, parallel_loop
from liftgpu.runtime.cost import profile
from liftgpu.runtime.cost.workload import Repetition
from liftgpu.runtime.devices import registry
from liftgpu.runtime.launch.chunks import longest_chunk
from liftgpu.runtime.placement import places
from liftgpu.runtime.placement.selector import DeviceSelector
from tests.support.emulated import Emulated
from tests.support.harness import compare, define, job_of, reals
from tests.support.splittable import scale

ORBITS = """
def f(a, steps):
    total = 0.0
    for i in range(len(a)):
        x = a[i]
        for _ in range(steps): x = 3.9 * x * (1.0 - x) / (1.0 + 0.01 * x)
        {}
    return total
"""


@pytest.fixture(autouse=True)
def cards(monkeypatch):
    """Two GPUs, and a host of 16 threads."""
    found = [Emulated(), Emulated()]
    found[1].name = "cuda:1"
    monkeypatch.setitem(registry._found, "cuda", found)
    for device in (*found, registry.find("cpu")):
        monkeypatch.setitem(profile._known, device, replace(profile.guess(device), threads=16))
    return found


def orbits(count, steps=100_000, result="a[i] = x"):
    return job_of(define(ORBITS.format(result)), np.zeros(count), steps)


def test_a_short_job_goes_to_one_member_and_its_report_says_so(frozen):
    lifted = parallel_loop("i", device=["cuda", "cpu"])(scale)
    assert not compare(scale, lifted, (reals(), reals()))
    (loop,) = lifted.last_report.loops
    assert (loop.device, loop.parallel, loop.shares) == ("cpu", True, {})
    assert "`cuda+cpu` was asked for" in loop.reason and "without `cuda`" in loop.reason
    assert loop.predicted_seconds["cpu"] < loop.predicted_seconds["cuda+cpu"]


@pytest.mark.parametrize(
    ("count", "wanted", "chosen"),
    [
        (1 << 16, "cuda+cpu", "cuda"),  # which a smaller share would not make any quicker
        (1 << 12, "cuda+cuda:1", "cuda"),
        (1 << 22, "cuda+cuda:1", "cuda+cuda:1"),
        (1 << 22, "cuda:1+cpu+cuda", "cuda:1+cuda"),
    ],
)
def test_a_member_has_to_promise_a_gain(count, wanted, chosen):
    assert DeviceSelector(None).decide(orbits(count), wanted, ()).name == chosen


def choices(job, slowness):
    """The ways of successive calls, each of which takes so many times as long as its model."""
    selector = DeviceSelector(None)
    for _ in range(8):
        decision = selector.decide(job, "cuda+cuda:1", ())
        modelled, factor = decision.case.records[decision.way].modelled, slowness[decision.way]
        decision.observe(factor * modelled.total, factor * modelled.kernel)
        yield decision.way


def test_a_list_that_proves_slower_than_a_member_gives_way_to_it():
    slowness = {"cuda+cuda:1": 4, "cuda": 1.5, "cuda:1": 1}
    first, *_, last = choices(orbits(1 << 22), slowness)
    assert (first, last) == ("cuda+cuda:1", "cuda:1")
    assert set(choices(orbits(1 << 22), dict.fromkeys(slowness, 1))) == {"cuda+cuda:1"}


def test_no_clock_decides_where_a_float_sum_is_cut():
    job = orbits(1 << 22, result="total += x")
    assert set(choices(job, {"cuda+cuda:1": 4})) == {"cuda+cuda:1"}


def test_a_time_loop_keeps_the_members_that_it_needs_for_their_memory(monkeypatch):
    job, steps = orbits(1 << 18, 1), Repetition(100, 1, 0, 1.0)
    assert DeviceSelector(None).decide(job, "cuda+cuda:1", (), steps).name == "cuda"
    monkeypatch.setenv("LIFTGPU_MEMORY_LIMIT", "4M")
    assert DeviceSelector(None).decide(job, "cuda+cuda:1", (), steps).name == "cuda+cuda:1"


def test_the_chunks_of_the_cpu_do_not_cut_up_the_share_of_a_gpu(cards, monkeypatch):
    monkeypatch.setattr("liftgpu.compiler.tuning.LEAST_WORK", 1 << 62)  # as tiles lengthen them
    job, group = orbits(1 << 22), places.find("cuda+cpu")
    on_gpu, on_cpu = group.weights(job)
    share = group.longest_chunk(job) * on_gpu / (on_gpu + on_cpu)
    assert share + 1 >= longest_chunk(job, cards[0])


def test_the_next_device_takes_over_from_a_member_that_fails_alone(cards, monkeypatch):
    def fail(_):
        raise DeviceError("It fell off the bus.")

    monkeypatch.setattr(cards[1], "run", fail)
    a, lifted = reals(), parallel_loop("i", device="cuda:1+cuda")(scale)
    with pytest.warns(LiftWarning, match="fell off the bus"):
        lifted(a, a)
    np.testing.assert_array_equal(a, 3 * reals() + 1)
    assert lifted.last_report.loops[0].device == "cpu"
