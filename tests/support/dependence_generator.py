"""Random loops whose statements depend on each other, in ways that may or may not have a remedy.

Their sums are of whole numbers, so every order gives CPython's bits.
"""

import math
import random
from dataclasses import dataclass

import numpy as np

from tests.support.harness import define

NEIGHBOURS = ["i", "i", "i", "i - 1", "i + 1", "i + 2", "i - 2", "n - i"]
FIXED = ["0", "n + 2", "n + 3", "-1", "w", "1"]
COLLIDING = ["p[i]", "p[i]", "i // 2", "i % w", "i + 1", "p[i] // 2", "(i * i) % n", "w"]
CONDITIONS = ["x[i] > 4", "i % 3", "i != w", "i > w", "{read} > 3", "p[i] < w"]
TERMS = [
    *("x[i]", "i", "{read}", "{read}", "{read} + {read}", "{read} - x[i + 1]", "max({read}, i)"),
    *("int(math.sqrt(x[i] + 2) * 9)", "100 // (i - stop)", "x[p[i]]", "rounds(x[i] + 1)"),
]
REDUCTIONS = [
    "{target}[{fixed}] += {term}",
    "{target}[{fixed}] -= {target}[{near}] * x[i]",
    "{target}[-1] = max({target}[-1], {target}[{near}] + i)",
    "m[w, n] += m[w, i] * m[{fixed}, i]",
    "for j in range(w): m[w, {fixed}] += m[j, i]",
    "m[i, w] = m[i, {fixed}] + 1",
]
SCATTERS = [
    "out[{colliding}] = {term}",
    "out[{colliding}] = {term}",
    "out[i], out[{colliding}] = {term}, -i",
    "for j in range(int(x[i]) % 4): out[{colliding} + j] = {term} + j",
    "for j in range(w): grid[{colliding}, j] = {term} - j",
    "grid[{colliding}, p[i] % 3] = {term}",
]
NEIGHBOURLY = [
    "{target}[{near}] = {term}",
    "{target}[{near}] = {term}",
    "{target}[i] += {term}",
    "t = {term}",
    "{target}[i] = t + {term}",
    "total += {term}",
    "last = {term}",
    "for j in range(w): m[i, j] = m[{near}, j + 1] + {term}",
    "for j in range(i): m[j, w] += x[j] + {term}",
    "m[i, w] = m[i, w] * 2 + {term}",
    "row = [x[i], {term}]; {target}[i] = row[i % 2]",
]
RECURRENCES = [
    "s = (s * 3 + {term}) % 101; {target}[i] = s",
    "s = (s * 3 + t) % 101",
    "{target}[i] = ({target}[i - 1] * 3 + {term}) % 101",
]
EXITS = ["if i == stop: break", "if {read} > 7: continue", "if {term} == stop: raise KeyError(i)"]
FAMILIES = [
    REDUCTIONS + NEIGHBOURLY[:1],
    SCATTERS * 2 + NEIGHBOURLY[:7] + EXITS,
    NEIGHBOURLY * 2 + EXITS,
    NEIGHBOURLY + RECURRENCES * 2 + SCATTERS[:2] + EXITS,
    REDUCTIONS + SCATTERS + NEIGHBOURLY + RECURRENCES + EXITS,
]


def rounds(k):
    count = 0
    while k > 1:
        k, count = k // 2 if k % 2 == 0 else 3 * k + 1, count + 1
    return count


@dataclass(frozen=True)
class DependentLoop:
    seed: int

    @property
    def source(self):
        pick = random.Random(self.seed).choice

        def fill(text):
            while "{" in text:
                before, _, rest = text.partition("{")
                name, _, after = rest.partition("}")
                text = before + pick(options[name]) + after
            return text

        options = {
            "near": NEIGHBOURS,
            "fixed": FIXED,
            "colliding": COLLIDING,
            "term": TERMS,
            "read": ["a[{near}]", "b[{near}]", "c[{near}]", "x[{near}]"],
            "target": [pick("abc")],
        }
        lines = [fill(pick(["t = x[i]", "t = {term}"]))]
        for _ in range(pick([1, 2, 2, 3, 4])):
            options["target"] = [pick("abc")]
            statement, other = (fill(pick(FAMILIES[self.seed % len(FAMILIES)])) for _ in "12")
            branch = [f"if {fill(pick(CONDITIONS))}:", f" {statement}"]
            lines += pick([[statement]] * 4 + [branch, [*branch, "else:", f" {other}"]])
        return "\n".join(
            [
                "def f(a, b, c, x, p, out, m, grid, n, w, stop):",
                " total, s, last = 0, x[0], None",
                f" for i in range({pick(['2, n', '2, n', 'n, 1, -1', '2, n, 2'])}):",
                *(f"  {line}" for line in lines),
                " return total, s, last, i",
            ]
        )

    def function(self):
        return define(self.source, math=math, rounds=rounds)

    def arguments(self, sizes=(5, 12, 40)):
        pick, draw = random.Random(-self.seed).choice, np.random.default_rng(self.seed)
        n, w = pick(sizes), pick([2, 3, 4])
        length, dtype = n + 8, pick(["i8", "i8", "f8"])
        a, b, c, out = draw.integers(0, 9, (4, length)).astype(dtype)
        x, p = draw.integers(0, 9, length), draw.integers(-3, n, length)
        if self.seed % 7 == 0:
            p[n // 2] = 3 * length
        m, grid = draw.integers(0, 9, (2, length, length)).astype(dtype)
        if self.seed % 11 == 0:
            b = a[::-1]
        return a, b, c, x, p, out, m, grid, n, w, pick([-7, -7, n // 2, n - 1])
