"""Arrays that share memory although their addresses differ, because they map one file."""

import ctypes
import itertools
import mmap
import os
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest

from liftgpu import parallel_loop
from liftgpu.analysis.dependence import mappings
from tests.support.harness import compare, declined, in_parallel, launch_caches, reals

N = 4096
PAGE = mmap.ALLOCATIONGRANULARITY
WHY = "may map the same file"


def smooth(source, target):
    for i in range(1, len(target) - 1):
        target[i] = (source[i - 1] + source[i] + source[i + 1]) / 3


@pytest.fixture
def new_file(tmp_path):
    numbers = itertools.count()

    def make():
        path = tmp_path / str(next(numbers))
        reals(2 * N + PAGE).tofile(path)
        return path

    return make


def mapped(path, mode="r+", offset=0):
    return np.memmap(path, "f8", mode, offset, (N,))


def by_mmap(path):
    with open(path, "r+b") as file:
        return mmap.mmap(file.fileno(), 8 * N)


def linked(path):
    os.link(path, other := path.with_suffix(".link"))
    arrays = mapped(path), mapped(other)
    path.unlink()
    other.unlink()
    return arrays


OVERLAPPING = {
    "memmap": lambda path: (mapped(path, "r"), mapped(path)),
    "offset within a page": lambda path: (mapped(path), mapped(path, offset=24)),
    "offset of a page": lambda path: (mapped(path, offset=PAGE - 8), mapped(path, offset=PAGE)),
    "reversed": lambda path: (np.asarray(mapped(path))[::-1], mapped(path)),
    "copy-on-write reader": lambda path: (mapped(path, "c"), mapped(path)),
    "mmap": lambda path: [np.frombuffer(by_mmap(path)) for _ in range(2)],
    "ctypes": lambda path: [
        np.ctypeslib.as_array((ctypes.c_double * N).from_buffer(by_mmap(path))) for _ in range(2)
    ],
    "deleted links": linked,
}
APART = {
    "halves": lambda path: (mapped(path), mapped(path, offset=8 * N)),
    "interleaved": lambda path: (mapped(path)[::2], mapped(path)[1::2]),
    "copy-on-write writer": lambda path: (mapped(path), mapped(path, "c")),
}


@pytest.mark.parametrize("way", OVERLAPPING)
def test_two_mappings_of_one_file_overlap(way, new_file):
    declined(smooth, lambda: OVERLAPPING[way](new_file()), WHY)


@pytest.mark.parametrize("way", APART)
def test_separate_parts_of_a_file_do_not(way, new_file, device):
    in_parallel(smooth, lambda: APART[way](new_file()), device=device)


def test_shared_memory_that_is_attached_twice():
    blocks = []

    def attach_twice():
        first = SharedMemory(create=True, size=8 * N)
        blocks.extend([first, SharedMemory(first.name)])
        first.unlink()
        arrays = [np.ndarray(N, buffer=block.buf) for block in blocks[-2:]]
        arrays[0][:] = reals(N)
        return arrays

    declined(smooth, attach_twice, WHY)


def test_a_rerun_looks_again(new_file):
    lifted = parallel_loop("i", device="cpu")(smooth)
    for _ in range(3):
        lifted(mapped(new_file()), mapped(new_file()))
    assert launch_caches(lifted)
    compare(smooth, lifted, lambda: (mapped(path := new_file()), mapped(path)), rerun=False)
    assert lifted.last_report.loops[0].device == "python"


def test_kernels_of_one_time_loop_see_each_others_writes(new_file, device):
    def f(first, second, between):
        for _ in range(5):
            for i in range(N):
                between[i] = first[i] + 1
            for i in range(N):
                second[i] = 2 * between[i]

    in_parallel(f, lambda: (mapped(path := new_file()), mapped(path), np.zeros(N)), device=device)


def test_a_list_of_mappings(new_file):
    def f(rows):
        for i in range(len(rows)):
            rows[i][0] += 1

    def rows():
        path = new_file()
        return ([np.asarray(mapped(path)) for _ in range(9)],)

    declined(f, rows, "may share")


def test_where_the_system_cannot_tell_two_mappings_are_taken_to_overlap(new_file, monkeypatch):
    monkeypatch.setattr(mappings, "MAPS", "/no/such/file")
    declined(smooth, lambda: (mapped(new_file()), mapped(new_file())), WHY)


def test_ordinary_arrays_and_one_mapping_are_not_looked_up(new_file, monkeypatch):
    monkeypatch.setattr(mappings, "AddressSpace", None)
    in_parallel(smooth, lambda: (reals(2 * N)[N:], np.frombuffer(bytearray(8 * N))))
    in_parallel(smooth, lambda: (reals(N), mapped(new_file())))
