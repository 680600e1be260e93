"""Random items whose inner loop ends at different times. Every device must give CPython's bits."""

import math
import random
import textwrap
from dataclasses import dataclass

import numpy as np

from tests.support.harness import define

NESTS = [
    "for i in range(n * m):\n p = i",
    "for i in range(n):\n for j in range(m):\n  p = i * m + j",
    "for i in range(m):\n for j in range(n - 1, -1, -1):\n  p = j * m + i",
]
STARTS = [
    "x, u, z = a[p], keys[p], c[p]",
    "x, u, z = float(a[p]), int(keys[p]), complex(c[p])",
    "x, u, z = p / 77, p + 1, complex(p / 300 - 1, 0.3)",
    "x, u, z = 0, 27, 0",
    "x, u, z = math.sqrt(a[p] + 1), int(keys[keys[p] % m]), c[p] / 2",
    "out[p] = 5\nx, u, z = float(a[p]), p % 50, 0j",
    "if a[p] > 1.5:\n continue\nx, u, z = a[p], p, c[p]",
]
# Each ends by itself. `k` counts its iterations.
HEADS = [
    "for k in range(limit):",
    "for k in range(len(table)):",
    "for k in range(len(table) - 1, 2, -3):",
    "for k in range(p % 7, p % 40, 2):",
    "for k in range(p % 30, -p % 9, 1 - p % 2 * 3):",
    "while k < limit and ({test}):\n k += 1",
    "while {test}:\n k += 1\n if k > 30: break",
    "while True:\n k += 1\n if k * k > p: break",
]
TESTS = [
    "abs(z) <= 2",
    "abs(z) < abs(c[p]) * 9",
    "not abs(z) > bound",
    "z.real * z.real + z.imag * z.imag < 4",
    "abs(x) < 50 or u % 3 == 0",
    "u != 1",
    "u & 1 or x > -1",
    "x < a[p] * 40",
    "table[k % 40] < x + 3",
    "not math.isnan(x) and u % 13",
    "not seen",
]
STEPS = [
    "z = z * z + c[p]",
    "z = z**2 + 0.3j",
    "z = z * z - 1 if x > 0.5 else z.conjugate() + 0.5",
    "z -= (z * z - 1) / (2 * z + 0.001)",
    "x = x * x - a[p]",
    "x = x**2 / 2 + 0.1",
    "x = (x + a[p] / (abs(x) + 1)) / 2",
    "x = math.sqrt(x + 1.9) - k / 40",
    "x += 1 / (k - rare[p])",
    "x = max(x, table[k]) * 1.1",
    "x += u / 1024",
    "u = u // 2 if u % 2 == 0 else 3 * u + 1",
    "u = (u * 1103515245 + 12345) % 2147483647",
    "u = (u - 20) // (k % 5 + 1) + u % 7",
    "u = u * 3 ^ k",
    "u += x > 1",
    "seen = seen or x > 1.9",
    "if {test}: x = -x; u += 1",
    "if not ({test}): continue",
    "if u % 16 == 5: out[p] += 1",
    "if u % 32 == 5: total += 1",
]
EXITS = [
    "if not ({test}): break",
    "if not ({test}): break",
    "if not ({test}): out[p] = k; break",
    "if k == rare[p]: raise KeyError(p)",
    "pass",
]
AROUND = [
    *[""] * 4,
    "for turn in range(p % 3, 14):\n k = 0\n{loop}\n x = x / 2 + turn",
    "turn = 0\nwhile turn < 3:\n turn += 1\n k = turn\n{loop}\n if u % 5 == 0: break",
]
ENDS = [
    "out[p] += x + z.real - z.imag + u % 1000 + k + seen",
    "out[p] += x + z.real - z.imag + u % 1000 + k + seen",
    "else:\n out[p] = -1\nout[p] += k + x",
    "total += k; last = x",
    "while k > 3: k //= 2\nout[p] = k + abs(z)",
]


@dataclass(frozen=True)
class Divergent:
    seed: int

    @property
    def source(self):
        draw = random.Random(self.seed)
        pick = draw.choice
        body = [*draw.sample(STEPS, draw.randint(1, 3)), pick(EXITS)]
        draw.shuffle(body)
        lines = [pick(HEADS), *(f" {x}" for x in body)]
        loop, end = "\n".join(line.format(test=pick(TESTS)) for line in lines), pick(ENDS)
        if around := pick(AROUND):
            loop = around.format(loop=textwrap.indent(loop, " "))
        item = "\n".join([pick(STARTS), "k, seen = 0, False", loop, end])
        nest = pick(NESTS)
        loops = f"{nest}\n{textwrap.indent(item, ' ' * nest.count('for'))}"
        whole = textwrap.indent(f"total, last = 0, None\n{loops}\nreturn total, last", " ")
        return f"def f(a, c, keys, rare, table, out, bound, limit, n, m):\n{whole}"

    def function(self):
        return define(self.source, math=math)

    def arguments(self):
        pick, draw = random.Random(-self.seed).choice, np.random.default_rng(self.seed)
        n, m = pick([(3, 200), (17, 33), (1, 700)])
        a = draw.uniform(0, 2, n * m).astype(pick(["f8", "f8", "f4", ">f8"]))
        c = (draw.uniform(-2, 1, n * m) + 1j * draw.uniform(-1, 1, n * m)).astype(pick("DDDF"))
        keys = draw.integers(1, 900, n * m, pick([np.int32, np.int64, np.int64, np.uint64]))
        rare = np.full(n * m, -99)
        if self.seed % 3 == 0:
            late = n * m * 2 // 3
            a[late + 9], c[late + 1 : late + 5] = math.nan, [-2, 2j, math.inf, 1e308 + 1e308j]
            rare[late + 20] = 6
        bound = pick([2, 2.5, 2.5, 1e-3, math.inf])
        return a, c, keys, rare, draw.uniform(0, 4, 40), np.zeros(n * m), bound, 35, n, m
