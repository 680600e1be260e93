"""Programs with dicts and sets: a frame for a given loop, and a seeded generator of loops.

A program returns the `repr` of all that it could change, which shows orders and classes too.
"""

import collections
import random
import textwrap

import numpy as np

from tests.support.harness import define

Point = collections.namedtuple("Point", "x y")


class Part:
    def __init__(self, mass):
        self.mass = mass

    def __repr__(self):
        return f"Part({self.mass})"


def data():
    """Return fresh variables for a program. Sequences have 60 items."""
    draw = random.Random(1)
    ks = [draw.randrange(-3, 40) for _ in range(60)]
    names = [
        "",
        "a",
        "ab",
        "ba",
        "naïve",
        "日本",
        "eight_ch",
        "longer than eight",
        "longer than eighs",
    ]
    return {
        "ks": ks,
        "codes": np.array(ks[::-1]),
        "xs": [k / 4 for k in ks],
        "mixed": [draw.choice([1, 1.0, True, np.int64(1), 0, -0.0, 2.5, None]) for _ in ks],
        "words": [draw.choice(names) for _ in ks],
        "rows": [[draw.randrange(9) for _ in range(k % 7)] for k in ks],
        "prices": {k: k / 8 for k in range(0, 40, 3)},
        "ranks": {name: k for k, name in enumerate(names[:-3:-1] + names[:5])},
        "cells": {(k % 5, k % 3): k for k in range(12)},
        "odd": {1.0: "one", None: "none", 2.5: 7, (1, "a"): 8, "ab": 9, np.int8(3): 2, 1e18: 0.5},
        "graph": {k: [(k * 3 + 1) % 40, (k * 7) % 40][: k % 3 + 1] for k in range(-3, 40)},
        "weights": {k: {j: k - j for j in range(k % 6)} for k in range(-3, 40)},
        "parts": {k: Part(k / 2) for k in range(-3, 40)},
        "primes": {2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37},
        "tally": dict.fromkeys(range(-3, 40), 0),
        "table": {5: 1},
        "counts": collections.Counter(),
        "sums": collections.defaultdict(int),
        "groups": collections.defaultdict(list),
        "chain": collections.defaultdict(collections.Counter),
        "links": collections.defaultdict(set),
        "nest": collections.defaultdict(lambda: collections.defaultdict(float)),
        "seen": {8, 16},
        "out": [],
    }


def program(loop, before=""):
    """Return a function without parameters that runs the loop, which may use all of `data`."""
    names = ", ".join(data())
    body = [f"{names} = data().values()", "n, total = 60, 0", before, loop]
    body.append(f"nest = dict(nest); return repr(({names}, total))")
    source = "def f():\n" + textwrap.indent("\n".join(map(textwrap.dedent, body)), " ")
    return define(source, **vars(collections), np=np, data=data, Point=Point, Part=Part)


def over_i(body, before=""):
    return program("for i in range(n):\n" + textwrap.indent(textwrap.dedent(body), " "), before)


_KEYS = [
    "ks[i]", "i % 7", "codes[i]", "xs[i]", "mixed[i]", "words[i]", "words[i][:1]", "'ab'", "5",
    "(i % 5, ks[i] % 3)", "(mixed[i], words[i])", "Point(i % 2, 1.0)", "ks[i] > 9",
]  # fmt: skip
_NUMBERS = [
    "1", "xs[i]", "ks[i]", "prices.get({K}, 0)", "cells.get({K}, -1)", "ranks.get({K}, 0.5)",
    "({K} in odd)", "({K} in primes)", "len(graph[ks[i]])", "weights[ks[i]].get({K}, 2)",
    "len({D})", "len({S})", "{D}.get({K}, 3)", "({K} in {D})", "({K} in {S})", "{D}.pop({K}, 0)",
    "{D}.setdefault({K}, 2)", "sum({D}.values())", "counts[{K}]", "sums[{K}]",
]  # fmt: skip
_STATEMENTS = [
    "out.append({N})", "total += {N}", "{D}[{K}] = {N}", "{D}[{K}] = {D}.get({K}, 0) + {N}",
    "counts[{K}] += {N}", "sums[{K}] += {N}", "{S}.add({K})", "{S}.discard({K})",
    "if {K} in {D}: del {D}[{K}]", "if i == 41: total += {D}[{K}]", "groups[{K}].append({N})",
    "for j in rows[i]: {D}[j] = {D}.get(j, 0) + 1", "for j in rows[i]: {S}.add(j)",
    "for key, value in own.items(): out.append((key, value))", "del counts[{K}]",
]  # fmt: skip


def generated(seed):
    """Return the body of a loop over `i`. A statement has one key, one dict and one set."""
    draw = random.Random(seed)
    lines = ["own, mine = {}, set()"]
    for _ in range(draw.randint(2, 4)):
        names = {
            "K": f"({draw.choice(_KEYS)})",
            "D": draw.choice(["own", "own", "table", "sums", "counts", "chain[i % 3]"]),
            "S": draw.choice(["mine", "seen", "links[i % 4]"]),
        }
        number = draw.choice(_NUMBERS).format(**{**names, "K": f"({draw.choice(_KEYS)})"})
        lines.append(draw.choice(_STATEMENTS).format(**names, N=number))
    return "\n".join([*lines, "out.append((len(mine), list(own.items())))"])
