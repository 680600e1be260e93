"""Loops that run in order, compiled, and the choice of level in a nest."""

import numpy as np
import pytest

from liftgpu import LiftError, parallel_loop
from liftgpu.runtime.launch import chunks
from tests.support.harness import compare, define, in_order, in_parallel, integers, reals


def smooth(a, out):
    level, previous, start = 0, None, None
    for i in range(len(a)):
        level = level * 0.75 + a[i]
        if previous is not None:
            out[i] = 1 / float(level - previous) + i // (i - 2500)
        if start is None and i > 9999:
            start = i
        previous = level
    return level, previous, start, i


def entries(lifted):
    return [(x.variable, x.device, x.parallel) for x in lifted.last_report.loops]


@pytest.mark.parametrize("length", [2000, 3000])
def test_variables_pass_from_chunk_to_chunk(length, device, monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_WORK", {True: 5000, False: 5000})
    report = in_order(smooth, (reals(length), np.zeros(length)), "left in", device=device)
    assert report.launches > 5
    assert report.replays == (length > 2500)


def test_a_while_loop_that_cannot_be_counted():
    def f(n, trail):
        steps = 0
        while n != 1:
            trail[steps % 8] = n
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        return steps

    in_order(f, (837799, np.zeros(8)), "fixed step", "n")


def test_auto_compiles_a_long_while_loop_and_leaves_a_short_one():
    def f(x, limit):
        rounds = 0
        while x < limit:
            x += 1 / (1 + rounds % 3)
            rounds += 1
        return x, rounds

    for limit, device in [(20, "python"), (8e6, "cpu")]:
        lifted = parallel_loop(f)
        assert not compare(f, lifted, (0.0, limit))
        assert entries(lifted) == [("x", device, False)]


def test_views_that_overlap_with_other_types():
    def f(words, halves, limit):
        i = 1
        while i < limit[0]:
            words[i] = halves[2 * i - 1] + words[i - 1] + (1 << 32)
            i += 1
        return i

    def views():
        words = np.full(300, 290)
        return words, words.view(np.int32), words.view(np.uint8)[1600:]

    in_order(f, views, "array")


def test_overlapping_elements_and_a_fault():
    f = define("def f(a):\n for i in range(10):\n  for j in range(5): a[i, j] += 100 // (i - 7)")
    lifted = parallel_loop("i", device="cpu")(f)
    compare(f, lifted, lambda: (np.lib.stride_tricks.as_strided(np.arange(50), (10, 5), (8, 0)),))
    assert "two elements in one place" in lifted.last_report.loops[0].reason


def test_ints_beyond_64_bits_do_not_use_up_the_specialisations():
    f = define("def f(a, h):\n for i in range(len(a)): h = h * 3 + int(a[i])\n return h")
    lifted = parallel_loop("i", device="cpu")(f)
    for k in range(40):
        compare(f, lifted, (integers(0, 9, 5), 2**70 + k))
    compare(f, lifted, (integers(0, 9, 5, np.int8), 1))
    assert entries(lifted) == [("i", "cpu", False)]


def sweeps(u, steps):
    for t in range(steps):
        for y in range(1, u.shape[0]):
            for x in range(1, u.shape[1]):
                u[y, x] = (u[y - 1, x] + u[y, x - 1]) / 2


def rows(u):
    for y in range(1, u.shape[0]):
        for x in range(u.shape[1]):
            u[y, x] = u[y - 1, x] / 2 + u[y - 1, x - 1]


def test_a_nest_with_no_parallel_loop_is_one_kernel(device):
    lifted = parallel_loop(device=device)(sweeps)
    assert not compare(sweeps, lifted, (reals((30, 30)), 4))
    assert entries(lifted) == [("t", "cpu", False)]
    assert lifted.last_report.loops[0].launches == 1
    with pytest.raises(LiftError, match="loop `x` cannot run in parallel"):
        parallel_loop(device=device, strict=True)(sweeps)(reals((30, 30)), 4)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((9, 500), [("y", "cpu", False), ("x", "cpu", True)]),
        ((50_000, 3), [("y", "cpu", False)]),
    ],
)
def test_an_inner_loop_is_offloaded_unless_it_is_entered_too_often(shape, expected):
    lifted = parallel_loop(device="cpu")(rows)
    assert not compare(rows, lifted, (reals(shape) * 1e-300,))
    assert entries(lifted) == expected


def test_inner_loops_that_keep_the_order_of_a_sum_are_preferred(device):
    def f(m, x, y):
        for k in range(len(x)):
            for j in range(len(y)):
                y[j] += m[k, j] * x[k]

    lifted = parallel_loop(device=device)(f)
    assert not compare(f, lifted, (reals((20, 300)), reals(20), np.zeros(300)))
    assert entries(lifted) == [("k", device, False), ("j", device, True)]


def test_an_outer_loop_too_short_to_fill_a_device_gives_way():
    def f(m, first):
        for c in range(len(m)):
            first[c] = m[c, 0]
            for j in range(m.shape[1]):
                m[c, j] = m[c, j] // 3 + 1

    lifted, m = parallel_loop(device="cpu")(f), np.full((2, 1 << 20), 9)
    lifted(m, np.zeros(2))
    assert (m == 4).all()
    assert entries(lifted) == [("c", "cpu", False), ("j", "cpu", True)]


def nest(head):
    return define(f"""
        def f(s, m, stop):
            total = 0
            for i in range(1, len(m)):
                scale = s[-1] + i
                {head}
                for j in range(1, m.shape[1]):
                    m[i, j] = m[i, j - 1] / 2 + s[i - 1] + i // (i - stop)
                    total += j
            return total, i
        """)


@pytest.mark.parametrize("stop", [0, 70])
def test_distribution_frees_the_outer_loop(stop, device):
    arguments = reals(201), reals((200, 60)), stop
    report = in_parallel(nest("s[i] = scale"), arguments, device=device, replays=bool(stop))
    assert "distributed into 2 loops." in report.reason

    f = nest("s[i] = s[i - 1] / 2 + scale")
    assert not compare(f, lifted := parallel_loop(device=device)(f), arguments)
    assert entries(lifted)[0] == ("i", device, True)
    assert "1 must run in order" in lifted.last_report.loops[0].reason
    in_order(f, arguments, "s[i - 1]", device=device)


def test_a_later_stage_faults_before_an_endless_iteration_of_an_earlier(device):
    def f(a, b, c):
        for i in range(1, len(a)):
            x, steps = a[i], 0
            while x != 1:
                x, steps = x // 2 if x % 2 == 0 else 3 * x + 1, steps + 1
            b[i] = steps
            c[i] = b[i - 1] + 100 // (i - 5)

    arguments = np.array([6] * 8 + [0] * 3), np.zeros(11), np.zeros(11)
    in_parallel(f, arguments, device=device, replays=1)


def test_a_dependence_from_a_later_statement_prevents_distribution():
    in_order(nest("s[i] = m[i - 1, 9]"), (reals(201), reals((200, 60)), 0), "Iteration i")
