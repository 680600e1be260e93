"""A device that fails at any moment: the next one takes over, and no data is lost."""

import itertools

import numpy as np
import pytest

import liftgpu
from liftgpu import DeviceError, parallel_loop
from liftgpu.runtime.devices import registry, transfer
from liftgpu.runtime.launch import pipelining
from liftgpu.runtime.memory import staging
from tests.support.harness import compare, in_parallel, reals

pytestmark = pytest.mark.filterwarnings("ignore::liftgpu.LiftWarning")

N = 3000


def update(a, b, gaps, out):
    total = 0
    for i in range(len(a)):
        a[i] += b[i]
        b[i] *= 2
        if i % 3:
            gaps[i] = i
        out[i] = a[i]
        total += i
    return total


def steps(a, b, gaps, out):
    for _ in range(3):
        fresh = np.empty(N)
        for i in range(len(a)):
            fresh[i] = a[i] + b[i]
            b[i] += 1
            a[i] *= 2
        out = fresh
    return out


def increment(a):
    for i in range(len(a)):
        a[i] += 1


def arrays():
    return [reals(N, seed) for seed in range(4)]


@pytest.fixture(autouse=True)
def small_buffers(monkeypatch):
    """So that each array takes several downloads, and not all fit in pinned memory."""
    monkeypatch.setattr(transfer, "CHUNK_BYTES", 4 * N)
    monkeypatch.setattr(staging, "PINNED_BYTES", 3 << 17)


def sweep(function, make, device, accelerator, lasting=True):
    """Fail at each download in turn, until the loop ends first. Return how many it has."""
    found = registry.find(accelerator)
    lifted = parallel_loop("i", device=device)(function)
    for downloads in itertools.count():
        expected, actual, calls = arrays(), make(), itertools.count(-downloads)

        def download(host, *place, original=found.download, calls=calls):
            if (late := next(calls)) == 0 or (late > 0 and lasting):
                host[:] = 255
                raise DeviceError("It fell off the bus.")
            original(host, *place)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(found, "download", download)
            result = lifted(*actual)
        np.testing.assert_equal(result, function(*expected))
        np.testing.assert_equal([x.copy() for x in actual], expected)
        (report,) = lifted.last_report.loops
        if next(calls) <= 0:
            assert report.device == device
            return downloads
        assert report.device != "python"
    raise AssertionError


@pytest.mark.parametrize("function", [update, steps])
@pytest.mark.parametrize("partner", ["", "+cpu"])
def test_while_results_are_copied_back(function, partner, accelerator, shared_out):
    assert sweep(function, arrays, accelerator + partner, accelerator) >= 3


@pytest.mark.parametrize("lasting", [False, True])
def test_while_chunks_are_in_flight(lasting, accelerator, monkeypatch):
    monkeypatch.setattr(pipelining, "LEAST_BYTES", 1000)
    monkeypatch.setattr(pipelining, "_CHUNK_BYTES", (6 * N, 6 * N))
    monkeypatch.setattr(transfer, "thread_count", lambda: 3)
    assert sweep(update, arrays, accelerator, accelerator, lasting) > 20


@pytest.mark.parametrize("function", [update, steps])
def test_a_managed_array_that_the_host_had_goes_back_to_that(function, accelerator):
    def make():
        a, *others = arrays()
        return [liftgpu.to_device(a, accelerator), *others]

    assert sweep(function, make, accelerator, accelerator) >= 3


@pytest.mark.parametrize("function", [update, steps])
def test_one_that_only_the_device_has_is_not_updated_twice(function, accelerator):
    @parallel_loop("i", device=accelerator)
    def assign(target, source):
        for i in range(len(target)):
            target[i] = source[i]

    def make():
        a, *others = arrays()
        assign(managed := liftgpu.empty(N, device=accelerator), a)
        return [managed, *others]

    assert sweep(function, make, accelerator, accelerator, lasting=False) >= 3


def test_a_kernel_that_fails_after_it_has_written_a_managed_array(monkeypatch):
    def run(batch):
        monkeypatch.undo()
        found.run(batch)
        raise DeviceError("It stalled.")

    lifted, found = parallel_loop("i", device="opencl")(increment), registry.find("opencl")
    lifted(managed := liftgpu.zeros(N, device="opencl"))
    monkeypatch.setattr(found, "run", run)
    lifted(managed)
    assert lifted.last_report.loops[0].device != "opencl"
    assert managed.tolist() == [2] * N


def test_a_managed_array_gives_no_stale_values_while_its_device_fails(accelerator, monkeypatch):
    def fail(host, *_):
        host[:] = 255
        raise DeviceError("It fell off the bus.")

    parallel_loop("i", device=accelerator)(increment)(m := liftgpu.zeros(N, device=accelerator))
    with monkeypatch.context() as patch:
        patch.setattr(registry.find(accelerator), "download", fail)
        for _ in range(2):
            with pytest.raises(DeviceError, match="fell off"):
                m.sum()
    assert m.tolist() == [1] * N


@pytest.mark.parametrize(
    "layout",
    [lambda a: a[:, ::2], lambda a: a.astype(">f8"), lambda a: a.reshape(2, -1)[:, 1:], np.ravel],
)
def test_results_of_any_layout_are_staged_in_chunks(layout, accelerator):
    def f(a):
        for i in range(len(a)):
            a[i] += i

    in_parallel(f, lambda: (layout(reals((N, 6))),), device=accelerator)


def test_a_host_with_no_room_for_the_results(accelerator, monkeypatch):
    monkeypatch.setattr(staging, "PINNED_BYTES", 0)
    monkeypatch.setattr(staging, "_ordinary", lambda _, real=staging._ordinary: real(1 << 62))
    lifted = parallel_loop("i", device=accelerator)(increment)
    assert "no memory" in compare(increment, lifted, (reals(N),))[0]
