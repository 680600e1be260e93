"""Random time loops, with inner loops, array statements, scalar code, branches and errors."""

import random

import numpy as np

_LOOPS = (
    "for i in range(1, n - 1): v[i] = (u[i - 1] + u[i + 1]) * 0.5 + {real} * 1e-3",
    "for i in range(n): u[i] = u[i] * 0.5 + w[(i + {whole}) % n]",
    "for i in range(n): table[t % 8, i] = u[i] - {real}",
    "for i in range(4): history[t, i] = u[i] * t",
    "for i in range(n): table[(t + 1) % 2, i] = table[t % 2, n - 1 - i] * 0.5 + w[i]",
    "for i in range({whole} % 3, n): v[i] = 1.0 / (1.5 + u[i] * u[i])",
    "x = 0.0\nfor i in range(n): x += abs(u[i] - v[i])",
    "y = 0\nfor i in range(n): y += u[i] * 0.01",
    "for i in range(n): k += counts[i] % 3",
    "for i in range(n):\n if u[i] > {real}: m += 1",
    "for i in range(n):\n if counts[i] == t: k = i",
    "x = 0.0\nfor i in range(n): x = max(x, abs(u[i] - v[i]))",
    "for i in range(n): counts[i] = (counts[i] * 5 + t) % 101",
    "for i in range(n): v[i] = i / (t - {late})",
    "for i in range(n): v[i] = w[i + t // {late}]",
    "for i in range(n): counts[i] = 100 // (1 + abs(int(counts[i]) - t)) + t % 7",
)
_STATEMENTS = (
    "u, v = v, u",
    "u, v, w = v, w, u",
    "v[1:-1] = 0.25 * (u[2:] + u[:-2]) + {real} * 1e-3",
    "u = 0.5 * (u + v)",
    "w = np.where(u > {real}, v, w * 0.9)",
    "u[{whole} % n] = math.sin({real})",
    "u[0], u[-1] = u[1], {real} * 1e-3",
    "x = np.abs(u - v).max()",
    "y = np.sum(u * v) * 1e-3",
    "x = u[{whole} % n] * 0.5",
    "y = math.cos({real}) + y * 0.5",
    "k = (k * 3 + {whole}) % 1009",
    "k = k * 2 + 1",
    "x = 1.0 / (t - {late})",
    "state.time += 0.25",
    "state.field = 0.5 * (state.field + u)",
    "if t > {late}: z = z * 0.5 + 1j",
    "single = single * np.float32(0.5) + np.float32(1)",
    "table[t % 8] = u * 0.5",
    "if t % 16 == 0: kept.append(u + 1.0)",
    "kept.append({real})",
    "if t % 3: kept.append(k)",
    "y = u.mean() + np.dot(v, w) * 1e-3",
    "k = int(np.argmax(v))",
    "if not (u > {real}).any(): m += 1",
    "if t == {late}: break",
    "if t % 5 == 1: continue",
    "if t == {late}: x = 1",
)
_TESTS = "t % 2", "t % 7 < 3", "t > {late}", "x > y", "u[3] > v[3]", "k % 2 == 0"
_REALS = "x", "y", "0.5", "(t * 0.01)", "state.time", "u[2]", "single"
_WHOLES = "t", "k % 50", "3", "m % 5"

STEPS = 150


class State:
    def __init__(self, field):
        self.time, self.field = 0.0, field


def source(seed):
    """`f` takes what `arguments` returns. Each of its inner loops is over `i`."""
    choose = random.Random(seed)

    def filled(text):
        return text.format(
            real=choose.choice(_REALS), whole=choose.choice(_WHOLES), late=choose.randint(60, 200)
        )

    def statement(choices):
        lines = filled(choose.choice(choices)).split("\n")
        heading = choose.choice(
            [None] * 6 + [f"if {filled(choose.choice(_TESTS))}:"] * 2 + ["for _ in range(2):"]
        )
        return [heading, *(f" {line}" for line in lines)] if heading else lines

    body = [statement(_STATEMENTS + _LOOPS) for _ in range(choose.randint(1, 4))]
    body.insert(choose.randint(0, len(body)), [filled(_LOOPS[0])])
    heading = choose.choice(
        [["for t in range(steps):"]] * 3 + [["while t < steps - 1:", " t += 1"]]
    )
    return "\n".join(
        [
            "def f(u, v, w, counts, table, history, steps):",
            " n, state, kept = len(u), State(u * 2), []",
            " t, k, m, x, y, z, single = 0, 1, 0, 0.5, 0.25, 0.0, np.float32(1)",
            *(f" {line}" for line in heading),
            *(f"  {line}" for lines in body for line in lines),
            " return u, v, w, t, k, m, x, y, z, single, state.time, state.field, kept",
        ]
    )


def arguments(length=40):
    draw = np.random.default_rng(0)
    counts = draw.integers(0, 100, length)
    return (
        *(draw.random(length) for _ in range(3)),
        counts,
        np.zeros((8, length)),
        np.zeros((STEPS, 4)),
        STEPS,
    )
