"""Programs that go through generators and `itertools`, in a loop or by a call such as `sum`."""

import itertools
import math
import operator
import random
import textwrap

import numpy as np

# {I} is an iterable of numbers, {P} one of pairs, {S} a sequence, {K} a small number, and {E} an
# expression of `x`.
SEQUENCES = ["a", "b", "b[:{K}]", "range({K}, n)", "range(n, 0, -{K})", "tuple(b[:9])", "range(0)"]
ITERABLES = [
    "{S}", "({E} for x in {I})", "({E} for x in {I} if {E})",
    "({E} for y in {S} for x in range({K}))", "map(lambda x: {E}, {I})",
    "map(operator.sub, {S}, {S})", "filter(lambda x: {E}, {I})", "chain({S}, {I})",
    "chain.from_iterable([b[: k % 3] for k in range(n)])", "repeat({K}, n)", "generate({S})",
    "generate({S})", "generate({S})", "(x - y for x, y in {P})", "starmap(operator.mul, {P})",
    "np.arange(0.5, n, 0.7)",
]  # fmt: skip
PAIRS = [
    "combinations(b[:9], 2)", "permutations(range({K} + 3), 2)", "pairwise({S})", "enumerate({I})",
    "combinations_with_replacement(a[:6], 2)", "zip({S}, repeat({K}))",
    "product(b[:5], range({K}))",
]  # fmt: skip
EXPRESSIONS = [
    "x", "x % {K}", "x * {K} - 9", "x / 4", "x > {K}", "(x if x % 2 else 0.5)", "seen(x)",
    "seen(x)", "64 // (x - 17)", "(math.nan if x == 23 else x)", "(2 ** 70 if x == 29 else {K})",
]  # fmt: skip
CALLS = [
    "sum({E} for x in {I})", "sum({I}, 0.5)", "max({I}, default=None)", "min({P}, key=sum)",
    "min({I}, key=lambda x: {E})", "max(({E}, -x) for x in {I})", "any({E} > 40 for x in {I})",
    "all({E} < 30 for x in {I})", "list({I})", "sorted({I}, key=lambda x: {E})",
    "np.fromiter(({E} for x in {I}), float)", "np.vectorize(lambda x: {E})(a)",
]  # fmt: skip
USES = [
    "result = {C}",
    "result = {C}",
    "result = []\nfor i in range(2):\n    result.append({C})",
    "result = 0\nfor x in {I}:\n    result += {E}",
    "result = 1\nfor x in {I}:\n    result = result % 7 * 3 + ({E})",
    "result = []\nfor x, y in {P}:\n    if {E}:\n        result.append(y)",
    "rest = iter({I})\nfor x in rest:\n    if seen(x) > 20:\n        break\nresult = list(rest)",
    "rest = ({E} for x in {S})\nresult = any(x > 20 for x in rest), list(rest)",
]
# The statements of a generator's loop, where {B} is a block of them.
STATEMENTS = [
    "yield {E}", "yield {E}", "yield {E}", "x = x + {K}", "if x % 3:\n{B}",
    "if x == 31:\n    break", "if x % 5 == 0:\n    continue", "for x in range({K}):\n{B}",
    "if x == 37:\n    yield 1\n    return", "yield from range({K})",
    "kept = kept % 5 + x", "yield kept",
]  # fmt: skip
FORMS = {"S": SEQUENCES, "I": ITERABLES, "P": PAIRS, "E": EXPRESSIONS, "C": CALLS}
NAMES = {**vars(itertools), "np": np, "math": math, "operator": operator, "__name__": "generated"}


def source(seed):
    chance = random.Random(seed)

    def fill(form, depth):
        class Parts(dict):
            def __missing__(self, sort):
                if sort == "K":
                    return chance.randint(1, 4)
                if sort == "B":
                    forms = [chance.choice(STATEMENTS if depth else STATEMENTS[:4]) for _ in "ab"]
                    lines = (fill(x, max(depth - 1, 0)) for x in forms[: chance.randint(1, 2)])
                    return textwrap.indent("\n".join(lines), "    ")
                forms = SEQUENCES if sort == "I" and not depth else FORMS[sort]
                return fill(chance.choice(forms), max(depth - 1, 0))

        return form.format_map(Parts())

    first, last = (chance.choice(["pass", "pass", "yield 2"]) for _ in "ab")
    header = chance.choice(
        ["for x in items:"] * 3 + ["while turns < n:\n    x = turns = turns + 1"]
    )
    body = fill("{B}", 2)
    generator = f"kept = turns = 0\n{first}\n{header}\n{body}\n{last}\nif n < 0:\n    yield 0"
    lines = [
        "def seen(x):\n    calls[int(x) % len(calls)] += 1\n    return x",
        f"def generate(items):\n{textwrap.indent(generator, '    ')}",
        fill(chance.choice(USES), 3),
        "return result",
    ]
    return "def f(a, b, n, calls):\n" + textwrap.indent("\n".join(lines), "    ")


def arguments(seed):
    """Its numbers are sums of few powers of two, so that no sum depends on its order."""
    chance = np.random.default_rng(seed)
    n, top = chance.choice([5, 40, 300]).item(), chance.choice([16, 45])
    return (
        chance.integers(0, 2 * top, n) / 2,
        chance.integers(0, top, n).tolist(),
        n,
        np.zeros(7, int),
    )
