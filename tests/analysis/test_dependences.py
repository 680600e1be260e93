"""A mark is checked: what cannot be proved independent runs in order, with its reason."""

import numpy as np
import pytest

from liftgpu import LiftError, LiftWarning, parallel_loop
from tests.support.harness import compare, define, in_order, in_parallel, integers, reals


def loop(body, span="n"):
    return define(f"def f(a, m, p, n, w):\n for i in range({span}):\n  {body}")


def arguments():
    return reals(1000), reals((40, 40)), np.random.default_rng(0).permutation(1000), 40, 12


@pytest.mark.parametrize(
    "body",
    [
        "a[2 * i] = a[2 * i + 1]",
        "a[2 * i] = a[2 * i + 7]",
        "a[i] = a[i + n]",
        "a[n - 1 - i] += 1",
        "a[-1 - i] += 1",
        "for j in range(w): a[i * w + j] += 1",
        "for j in range(w): m[j, i] += m[j - 1, i]",
        "for j in range(i): m[i, j] = m[i, i]",
        "for j in range(3): a[(i * w + 4) * 2 + j] = i",
        "m[i][p[i] % n] = 1",
        "a[i] = a[999]",
        "for j in range(i * w, min((i + 1) * w, 333)): a[j] *= 2",
        "if i == 0: a[0] = 1\n  elif i == n - 1: a[n - 1] = 2\n  else: a[i] = 3",
        "for j in range(n):\n   if i != w: m[i, j] -= m[w, j]",
        "if w < 0: a[0] += 1\n  else: a[i] = 2",
        "for j in range(w): a[j * n + i] *= 2",
        "for j in range(1, w): a[j * (n + 2) + i + 1] *= a[(j - 1) * (n + 2) + i + 1]",
        "for j in range(2):\n   for k in range(w): a[(j * n + i) * w + k] *= 2",
        "for j in range(5): a[64 * j + i] *= 2",
        "a[i * w] = a[i * w + 1]",
        "m[i // w, i % w] *= 2",
        "m[i & 7, i >> 3] *= 2",
        "a[(i + w) % n] *= 2",
        "a[i - 20] *= 2",
        "for j in range(i, n): m[j, i] = m[i, j]",
        "if i < n - 1: m[i, i + 1] = m[i + 1, i]",
    ],
)
def test_independence_is_proved(body):
    f = loop(body)
    in_parallel(f, arguments)
    assert "lg_claim" not in parallel_loop("i")(f).kernel_source("cpu", *arguments())


@pytest.mark.parametrize(
    "body",
    [
        "a[i + 1] = a[i]",
        "a[i] = a[i + 25]",
        "a[0] += a[i]",
        "a[i] = a[i - 1] + 1",
        "if 1 < i < n - 2: a[i] = a[i - 1] + 1",
        "a[0] = a[0] / 2 + i",
        "a[i] = a[3] + 1",
        "a[i] = a[n - 1 - i]",
        "a[2 * i] = a[i] + 1",
        "if i < 2: a[0] *= 2",
        "if i != w: a[i] += a[w + 1]",
        "if w > 0: a[0] *= 2",
        "if a[500] > 0: a[i + 1] = a[i]",
        "for j in range(i * w, i * w + w + 1): a[j] *= 2",
        "for j in range(w + 1): a[i * w + j] *= 2",
        "for j in range(n): m[i, j] = m[j, i] + 1",
    ],
)
def test_a_conflict_is_found_and_never_assumed_away(body):
    in_order(loop(body), arguments, "Iteration i ", assume_independent=True)


CHECKED = [
    "a[p[i]] = i",
    "a[p[i]] = a[p[i]] / 2 + a[p[n]]",
    "a[i * i % 997] = 1",
    "a[p[i]], a[p[i + n]] = a[p[i + n]], a[p[i]]",
    "a[p[i]] = 1; m[p[i] % n, p[i] // n] = 2",
    "for j in range(i + 1): a[i * (i + 1) // 2 + j] *= 2",
    "if i % 2: a[i] = a[i + 1]",
]


@pytest.mark.parametrize("body", CHECKED)
def test_what_cannot_be_decided_is_checked_as_the_loop_runs(body, device):
    in_parallel(loop(body), arguments, device=device)


def test_what_cannot_be_decided_may_be_assumed():
    lifted = parallel_loop("i", assume_independent=True)(loop("a[p[i]] = i"))
    assert "lg_claim" not in lifted.kernel_source("cpu", *arguments())
    in_parallel(lifted.__wrapped__, arguments, assume_independent=True)


@pytest.mark.parametrize(
    "body",
    [
        "a[i - 20] = i + a[i - 20] / 2",
        "a[i // 2] *= i",
        "a[np.uint8(i) * 16] *= 2",
        "a[(i + 3) % 30] *= i",
        "for j in range(2): a[(j * (n - 1) + i) // 3] *= i",
    ],
)
def test_subscripts_that_wrap_or_fold(body, device):
    f = loop(body)
    f.__globals__["np"] = np
    given = (reals(1000 if "uint8" in body else 30), None, None, 40, 0)
    in_order(f, given, "they meet in the same element", device=device)


@pytest.mark.parametrize("twins", [(0, 1), (3, 99_999), (99_998, 99_999)])
def test_one_pair_of_equal_indices_is_found(twins, device):
    def f(order, source, out):
        total = 0
        for i in range(len(order)):
            out[order[i]] = source[i] + out[order[i]] / 2
            total += i
        return total

    order = np.random.default_rng(0).permutation(100_000)
    in_parallel(f, (order, reals(100_000), reals(100_000)), device=device)
    order[twins[0]] = order[twins[1]] - 100_000
    given = (order, reals(100_000), out := reals(100_000))
    in_order(f, given, "out[order[i]]", device=device)
    with pytest.raises(LiftError, match="meet in the same element"):
        parallel_loop("i", device=device, strict=True)(f)(*given)
    assert (out == reals(100_000)).all()


def test_rows_of_a_sparse_matrix(device):
    def f(starts, data, scale):
        for i in range(len(scale)):
            for k in range(starts[i], starts[i + 1]):
                data[k] *= scale[i]

    starts = np.cumsum(integers(0, 9, 501))
    in_parallel(f, (starts, reals(starts[-1]), reals()), device=device)
    starts[300] = starts[280]
    in_order(f, (starts, reals(starts[-1]), reals()), "data[k]", device=device)


def test_the_verdict_follows_the_sizes():
    f = loop("a[i] = a[i + w] + 1")
    lifted = parallel_loop("i", device="cpu")(f)
    for w, parallel in [(40, True), (39, False), (0, True), (500, True), (1, False)]:
        compare(f, lifted, (reals(1000), None, None, 40, w))
        assert lifted.last_report.loops[0].parallel == parallel


def test_the_warning_names_both_accesses_and_comes_once():
    @parallel_loop("i", device="cpu")
    def smooth(u):
        for i in range(1, len(u)):
            u[i] = u[i - 1] / 2

    with pytest.warns(LiftWarning) as caught:
        smooth(reals())
        smooth(reals(90))
    line = smooth.last_report.loops[0].line
    assert [str(warning.message) for warning in caught] == [
        f"smooth (test_dependences.py:{line}): loop `i` runs in order.\n"
        f"  Iteration i writes u[i] (line {line + 1}) and iteration i + 1 reads it as"
        f" u[i - 1] (line {line + 1})."
    ]
    assert (caught[0].filename, caught[0].lineno) == (__file__, line)


def test_strict_raises_before_the_loop_starts():
    a = reals()
    with pytest.raises(LiftError, match="cannot run in parallel"):
        parallel_loop("i", strict=True)(loop("a[i + 1] = a[i]"))(a, None, None, 40, 0)
    assert (a == reals()).all()


@pytest.mark.parametrize(
    ("subscript", "expected"),
    [
        ("y - 1, x", [False, True]),
        ("y, x - 1", [True, False]),
        ("y, x - 2", [True, False]),
        ("y, x * x % 40", [True, False]),
    ],
)
def test_one_loop_of_a_nest_runs_in_parallel(subscript, expected):
    f = define(
        f"def f(m):\n for y in range(1, 30):\n  for x in range(1, 40): m[y, x] += m[{subscript}]"
    )
    lifted = parallel_loop("y", "x", device="cpu")(f)
    assert len(compare(f, lifted, (reals((30, 40)),))) == 1
    assert [loop.parallel for loop in lifted.last_report.loops] == expected


def test_a_load_before_the_inner_loop_keeps_the_nest_from_collapsing(device):
    def f(m):
        for y in range(m.shape[0]):
            first = m[y, 0]
            for x in range(m.shape[1]):
                m[y, x] /= first

    in_parallel(f, (reals((50, 300)),), "y x", device)


def test_shared_memory_counts_only_where_it_is_touched(device):
    def f(source, target, n):
        for i in range(n):
            target[i] = source[i] + 1

    def views(n):
        whole = reals()
        return whole, whole[200:], n

    in_parallel(f, lambda: views(200), device=device)
    in_order(f, lambda: views(201), "shares memory with `source`")


@pytest.mark.parametrize(
    "update",
    [
        "s += int(a[i]) * 2**58",
        "s -= a[i]",
        "s = i + s - a[i] * 1.0",
        "s += max(a[i], 0)",
        "s += a[i] > 0",
        "s += 0.5 if i % 2 else 1",
        "for _ in range(i % 3): s += np.int8(a[i])",
    ],
)
def test_sums_keep_their_value_and_class(update, device):
    f = define(f"def f(a, s):\n for i in range(len(a)):\n  {update}\n return s", np=np)
    in_parallel(f, (integers(-9, 20, 3000), 5), device=device)


@pytest.mark.parametrize(
    ("update", "why"),
    [
        ("s += np.uint8(i) if i < 90 else a[i]", "the order of its terms matters"),
        ("s += s % 7 + 1", "left in `s`"),
        ("s = max(s, i) + 1", "left in `s`"),
        ("s = i - s", "left in `s`"),
        ("s = 0 if i == 50 else s + i", "left in `s`"),
    ],
)
def test_updates_that_depend_on_order(update, why):
    f = define(f"def f(a, s):\n for i in range(len(a)):\n  {update}\n return s", np=np)
    in_order(f, (integers(0, 99, 100), 5), why)


def test_a_sum_beyond_64_bits_goes_on():
    def f(a, total):
        for i in range(len(a)):
            total += int(a[i])
        return total

    in_parallel(f, (np.full(500, 2**63 - 1), 10**30))
