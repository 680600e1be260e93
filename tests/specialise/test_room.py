"""Local lists and arrays whose length the data decide."""

import tracemalloc

import numpy as np
import pytest

from liftgpu import parallel_loop
from liftgpu.analysis.ranges.preconditions import ROOMS, Preconditions
from tests.support.harness import define

LIST = "t = []\n        while len(t) < sizes[i]: t.append(len(t))"
ARRAY = "t = np.arange(sizes[i]); t[0] = 0"


def lifted(making, last="sum(t)"):
    body = f"        {making}\n        out[i] = {last}"
    source = f"def f(sizes, out):\n    for i in range(len(out)):\n{body}"
    return parallel_loop("i", device="cpu")(define(source, np=np))


@pytest.mark.parametrize(("making", "size"), [(LIST, 100_000), (ARRAY, 5000)])
def test_a_loop_whose_iterations_run_out_of_room_gets_more(making, size):
    f, sizes, out = lifted(making), np.full(30, size), np.zeros(30, int)
    for most_faults in (4, 0):
        f(sizes, out)
        (loop,) = f.last_report.loops
        assert (loop.device, loop.parallel) == ("cpu", True)
        assert loop.replays <= most_faults
        assert set(out) == {size * (size - 1) // 2}


def test_so_does_one_in_which_only_a_few_iterations_do():
    f, sizes, out = lifted(LIST), np.full(100_000, 3), np.zeros(100_000, int)
    sizes[::2000] = 5000
    f(sizes, out)
    assert f.last_report.loops[0].replays <= 16
    assert out.tolist() == (sizes * (sizes - 1) // 2).tolist()


def test_faults_of_another_cause_leave_it_with_the_least_room(monkeypatch):
    rooms, guess = [], Preconditions.guess_room
    monkeypatch.setattr(Preconditions, "guess_room", lambda x: rooms.append(guess(x)) or rooms[-1])
    f, out = lifted(LIST, "(len(t) << 70) % 7"), np.zeros(100, int)
    f(np.full(100, 3), out)
    assert set(out) == {(3 << 70) % 7}
    assert rooms == list(ROOMS)


def test_a_while_loop_that_appends_gets_rows_only_for_the_iterations_that_it_may_run():
    @parallel_loop(device="cpu")
    def f(x):
        path = []
        while x > 1:
            x *= 0.99
            path.append(x)
        return path

    expected = f(1e6)
    tracemalloc.start()
    try:
        assert f(1e6) == expected == f.__wrapped__(1e6)
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()
    assert [loop.device for loop in f.last_report.loops] == ["cpu"]
