"""Seeded programs that draw random numbers, within branches and loops that may depend on them.

Their arithmetic is exact in any order, so every run has to give CPython's bits. Some fault, raise
or leave their loop midway.
"""

import random

import numpy as np

from tests.support.streams import drawing

# X is a real number, K a small int that is not negative, and B a truth. G is one of NumPy's
# generators, and R one of the standard library's.
FORMS = {
    "X": [
        "{R}.random()", "{R}.uniform({X}, 2)", "{R}.gauss({X}, 1)", "{R}.expovariate(1 + {K})",
        "{R}.normalvariate(0, 1)", "{R}.choice(items)", "{R}.choices(items, weights)[0]",
        "{R}.sample(items, 3)[1]", "{G}.random()", "{G}.normal()", "{G}.normal({X}, {K})",
        "{G}.exponential()", "{G}.uniform(-1, {K})", "{G}.gamma(0.5 + {K})", "{G}.choice(a)",
        "{G}.standard_normal(20).max()", "{G}.random({K} + 1)[-1]", "{G}.permutation(a[:4])[0]",
        "max({R}.random() for _ in range({K} + 1))", "({X} + {X})", "({X} if {B} else {X})",
        "np.random.default_rng(i).random()", "abs({X})",
    ],
    "K": [
        "{R}.randrange(5)", "{R}.randint(0, {K})", "{R}.getrandbits(2)", "np.random.randint(3)",
        "int(rng.integers({K} + 1))", "min({G}.poisson(2), 9)", "{G}.binomial({K}, 0.4)",
        "{G}.choice(3, p=[0.25, 0.25, 0.5])", "int({B})",
    ],
    "B": ["({X} < 0.5)", "({K} == 1)", "({B} and {B})", "({B} or {B})"],
}  # fmt: skip
ATOMS = {
    "X": ["x", "a[i]", "0.5", "{R}.random()", "np.random.randn()"],
    "K": ["2", "(i % 3)", "k"],
    "B": ["(i % 2 == 0)", "(a[i] > 0)", "(x > 0)"],
    "R": ["random", "random", "own"],
    "G": ["np.random", "np.random", "rng", "rng", "twister", "legacy"],
}
EFFECTS = [
    "x = {X}", "x += {X}", "k = {K}", "out[i] += {X}", "out[i] = {X}", "count += {K}",
    "found.append({X})", "bins[{K} % 4] += 1", "best = max(best, {X})", "{X}",
]  # fmt: skip
HAZARDS = [
    "out[i - 1] = {X}", "if {B} and i > 50: break", "if {B}: continue", "count += 1 // (i - 70)",
    "count += ({K} + (i == 40) * 2**62) * 4 % 7", "{R}.shuffle(items)", "{G}.shuffle(a)",
    "np.random.seed({K})", "own.seed(i)", "{G}.normal(0, 60 - i)", "x = float(count % 3)",
    "if {X} > best: best, where = x, i", "if a[i] > best: best, where = a[i], {K}",
]  # fmt: skip
HEADS = ["if {B}:", "for j in range(3):", "for j in range(steps):", "for j in range({K}):",
         "for j in range(9, 0, -4):", "while random.random() < 0.4:"]  # fmt: skip


class Program:
    def __init__(self, seed):
        self._choices = random.Random(seed)
        lines = [" " + x for _ in range(self._choices.randint(1, 3)) for x in self._statement(2)]
        start = ["count, best, where, found = 0, -9.0, -1, []", "for i in range(len(out)):"]
        end = "return count, best, where, found"
        self.source = "\n".join([*start, " x, k = 0.25, 1", *lines, end])
        self.function = drawing(self.source, "out, a, bins, items, weights, steps")

    @staticmethod
    def arguments():
        a = np.random.default_rng(0).normal(size=90)
        return np.zeros(90), a, np.zeros(4, int), [0.5, 1.5, 2.5, 3.5], [1, 2, 3, 4], 11

    def _statement(self, depth):
        pick, chance = self._choices.choice, self._choices.random()
        if depth and chance < 0.35:
            inner = (self._statement(depth - 1) for _ in range(self._choices.randint(1, 2)))
            return [self._filled(pick(HEADS), 1), *(" " + x for lines in inner for x in lines)]
        return [self._filled(pick(HAZARDS if chance > 0.85 else EFFECTS), 2)]

    def _filled(self, form, depth):
        first, *holes = form.split("{")
        for hole in holes:
            sort, rest = hole.split("}", 1)
            options = FORMS[sort] if depth > 0 and sort in FORMS else ATOMS[sort]
            first += self._filled(self._choices.choice(options), depth - 1) + rest
        return first
