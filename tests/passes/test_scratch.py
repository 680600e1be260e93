"""Lists and arrays that are private to an iteration."""

import textwrap

import numpy as np
import pytest

from tests.support.harness import declined, define, in_order, in_parallel, reals


def loop(body):
    lines = textwrap.indent(body, "  ")
    return define(f"def f(m, t, out, n):\n for i in range(len(m)):\n{lines}", np=np)


def arguments(n=5):
    return reals((700, n)), np.ones(n + 2), np.zeros(700), n


@pytest.mark.parametrize("n", [5, 300])
@pytest.mark.parametrize(
    "body",
    [
        "for j in range(n): t[j] = m[i, j] * 2\nfor j in range(n): out[i] += t[n - 1 - j] * j",
        "t[0] = m[i, 0]; t[1] = t[0] + 1; out[i] = t[0] * t[1] // (i - 600)",
        "s = [0] * n\nfor j in range(n): s[int(m[i, j]) % n] += j\nout[i] = s[1] - s[-1]",
        "s = [0, 1.5, i]; s[i % 3] += m[i, 0]; out[i] = s[0] / 4 + s[len(s) - 1] // 2",
        "s = np.zeros((2, n))\nfor j in range(n): s[j % 2, j] += m[i, j]\nout[i] = s[i % 2][2]",
        "s = np.ones(i % 4 + 1, dtype=np.uint8); s[-1] += 255; out[i] = s[0]",
    ],
)
def test_private_memory(body, n, device):
    in_parallel(loop(body), arguments(n), device=device, replays=None)


def test_an_array_whose_size_is_read_from_the_data(device):
    given = m, *_ = arguments()
    m[500, 0] = 5000
    f = loop("s = np.ones(int(m[i, 0])); out[i] = s[-1] + len(s)")
    in_parallel(f, given, device=device, replays=1)


def test_a_scratch_array_that_grows_keeps_its_last_values(device):
    f = loop("for j in range(i + 1): t[j] = m[i, j]\nfor j in range(i + 1): out[i] += t[i - j] * j")
    in_parallel(f, (reals((90, 90)), np.ones(99), np.zeros(90), 0), device=device)


def test_a_scratch_array_in_a_collapsed_nest(device):
    def f(m, t):
        for y in range(m.shape[0]):
            for x in range(m.shape[1]):
                t[0] = m[y, x]
                t[1] = y - x
                m[y, x] = t[0] * t[1]

    in_parallel(f, (np.asfortranarray(reals((40, 50))), np.zeros(3)), "y x", device)


@pytest.mark.parametrize(
    "body",
    [
        "out[i] = t[0]; t[0] = m[i, 0]",
        "for j in range(n): t[j] = m[i, j]\nout[i] = t[n] + t[0]; t[n] = i",
        "if m[i, 0] > 5: t[0] = i\nout[i] = t[0]",
        "if m[i, 0] > 5: t[0] = i; out[i] = t[0]",
        "for j in range(5 - i): t[j] = i",
    ],
)
def test_what_is_not_overwritten_first_is_shared(body):
    in_order(loop(body), arguments(), " t[")


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("p = [0]\nfor j in range(n): q = p = [j]\np[0] = 5; out[i] = q[0]", "kept elsewhere"),
        ("p = q = [1, 2]; p *= 2; out[i] = len(q)", "arithmetic on a list"),
        ("p = [[0]] * 2; p[0][0] = 1; out[i] = p[1][0]", "a list of lists"),
        ("if i == 999: p = [0] * (n << 22); out[i] = p[i]", "of over"),
    ],
)
def test_lists_that_a_kernel_cannot_hold(body, why):
    declined(loop(body), arguments(), why)
