"""`explain` leaves alone what other processes and files can see."""

import ctypes
import mmap
import multiprocessing
from multiprocessing import shared_memory
from types import SimpleNamespace

import numpy as np
import pytest

import liftgpu
from liftgpu import LiftError, parallel_loop
from tests.support.harness import define

pytestmark = pytest.mark.usefixtures("no_calibration")

SOURCE = """
    import numpy as np

    class Settings:
        pass

    def f(holder):
        a = np.frombuffer(PLACE, count=8)
        for i in range(len(a)):
            a[i] += 1
"""


@pytest.fixture
def no_calibration(monkeypatch):
    monkeypatch.setattr("liftgpu.explanation.calibrate_briefly", lambda _: None)


@pytest.fixture
def segment():
    memory = shared_memory.SharedMemory(create=True, size=64)
    yield memory
    memory.unlink()


@pytest.fixture
def mapped(tmp_path):
    return np.memmap(tmp_path / "data", float, "w+", shape=8)


def refuses(place, holder, **attributes):
    f = define(SOURCE.replace("PLACE", place))
    for name, value in attributes.items():
        setattr(f.__globals__["Settings"], name, value)
    with pytest.raises(LiftError, match="shared memory or a mapped file"):
        liftgpu.explain(f, holder)


def test_the_holders_of_shared_memory_are_refused(segment):
    refuses("holder.buf", segment)
    refuses("holder.inner[0].buf", SimpleNamespace(inner=[segment]))
    refuses("holder", segment.buf)
    assert not any(segment.buf)
    refuses("holder", mmap.mmap(-1, 64))
    refuses("holder.get_obj()", multiprocessing.Array("d", 8))


def test_a_mapped_array_that_cannot_be_swapped_for_a_copy_is_refused(mapped):
    refuses("Settings.data", None, data=mapped)
    refuses("Settings.data", None, data=np.asarray(mapped)[:])
    assert not mapped.any()


def test_a_managers_list_is_refused():
    with multiprocessing.get_context("spawn").Manager() as manager:
        refuses("holder", manager.list())


def test_arrays_on_such_memory_are_copied(mapped, segment):
    @parallel_loop("i", device="cpu")
    def f(a, b):
        for i in range(len(a)):
            a[i] = b[i] = 1
        a.flush()

    assert liftgpu.explain(f, mapped, np.frombuffer(segment.buf)).loops[0].device == "cpu"
    assert not mapped.any() and not any(segment.buf)


def test_a_read_only_mapping_is_shared():
    @parallel_loop("i", device="cpu")
    def f(mapping):
        a, total = np.frombuffer(mapping), 0.0
        for i in range(len(a)):
            total += a[i]
        return total

    report = liftgpu.explain(f, mmap.mmap(-1, 64, access=mmap.ACCESS_READ))
    assert report.loops[0].device == "cpu"


def test_a_ctypes_array_behind_a_class_is_put_back():
    f = define(SOURCE.replace("PLACE", "Settings.data"))
    f.__globals__["Settings"].data = data = (ctypes.c_double * 8)()
    liftgpu.explain(f, None)
    assert not any(data)
