"""Random loop nests of the kinds that tuning changes, with sizes that no tile divides.

They use exact operations alone, so every device must give CPython's bits.
"""

import math
import random
from dataclasses import dataclass

import numpy as np

from tests.support.harness import define

TERMS = [
    "a[i, k] * b[k, j]",
    "alpha * a[i, k] * a[j, k]",
    "(a[i, k] - b[j, k]) * (a[i, k] - b[j, k])",
    "b[k, i] * b[k, j] + v[k]",
    "a[i + k % 3, j + 1] * v[k]",
    "(a[i, k] if a[i, k] > b[k, j] else v[j])",
    "math.sqrt(a[i, k] + 1) * b[k, j]",
    "min(a[i, k] + b[k, j], v[i])",
    "a[i, k] * (j + k) - b[k, j] * i",
]
ROW_TERMS = [
    "a[i, k] * v[k]",
    "a[k, i] * v[k] + b[i, k]",
    "(v[k] - v[i]) / math.sqrt(abs(a[k, 0] - a[i, 0]) + 1)",
    "v[i + k] * b[0, k]",
    "math.sqrt(k + 0.5) / (k + 2.0) * v[i]",
    "(1 if v[k] < v[i] else 0)",
]
POINTS = [
    "a[i, j] + b[i, j]",
    "a[j, i]",
    "a[j, i] - b[j, i] * a[i, j]",
    "a[(i - 1) % n, j] + a[i, (j + 1) % m] + a[i - 1, j - 2]",
    "a[min(i + 1, n - 1), max(j - 2, 0)] - v[j]",
    "(a[i, j - 1] if j > 0 else v[i]) + (b[i + 1, j] if i < n - 1 else 0)",
    "a[i, 2 * j] + a[i, 2 * j + 1]",
    "math.sqrt(a[i, j])",
    "(i * 70001 + j) * (int(v[j] > 3) + 40503 + j) % 65521",
    "(a[i, j] if a[i, j] == 3 or (b[i, j] > 4 and v[j] < 5) else 1)",
    "c[i, j] * 2 + i",
]
COLUMNS = ["m", "m", "m", "1, m", "i + 1", "i", "i, n", "i + 1, n", "0, m, 2", "m - 1, -1, -1"]
DEPTHS = ["p", "p", "p", "1, p", "0, p, 2", "p - 1, -1, -1", "i % 4", "i, p", "3"]
ENDINGS = [
    "c[i, j] = s",
    "c[i, j] = s",
    "c[i, j] += s; total += 1",
    "c[j, i] = s",
    "c[i, j] = s; last = s",
    "if s > 9: c[i, j] = s",
    "if s > 9: total += i - j; mass += 0.5",
    "mass = max(mass, s)",
    "if s >= mass: mass, last = s, i * m + j",
    "if s > 9: c[i, j] = 1\n  else: c[i, j] = s",
]
NESTS = [
    """
for i in range(n):
 for j in range({columns}):
  s = 0.0
  for k in range({depth}):
   s += {term}
  {ending}""",
    """
for i in range(n):
 for j in range({columns}):
  for k in range({depth}):
   c[i, j] += {term}""",
    """
for i in range(n):
 for j in range({columns}):
  c[i, j] *= 2
 for k in range({depth}):
  for j in range({columns}):
   c[i, j] = c[i, j] - {term}""",
    """
for i in range(n):
 for j in range({columns}):
  s = t = c[i, j]
  for k in range({depth}):
   s, t = t + {term}, s
  for k in range({depth}):
   t -= {other}
  s = s + t
  {ending}""",
    """
for i in range(n):
 for j in range({columns}):
  s = {point}
  {ending}""",
    """
for i in range(n):
 for j in range({columns}):
  s = {point}
  c[i, j] = s""",
    """
for i in range(n):
 for j in range(m):
  s = 0.0
  for y in range(i - 1, i + 2):
   for x in range(j - 2, j + 2):
    if 0 <= y < n and 0 <= x < m:
     s += a[y, x] * b[y - i + 1, x - j + 2]
  {ending}""",
    """
for i in range(n):
 for k in range({depth}):
  c[i, 0] += {row_term}
  c[i, 1] -= {other_row_term}""",
    """
for i in range(n):
 s = 0.0
 for k in range(p):
  s += {row_term}
 c[i, 0] = s
 for k in range(p):
  c[i, 1] += {other_row_term}
 for k in range(p):
  c[i, k + 2] = s - c[i, k + 1]""",
    """
for i in range(n):
 best, where = math.inf, -1
 for j in range(m):
  s = 0.0
  for k in range({depth}):
   s += {term}
  if s < best:
   best, where = s, j
 c[i, 0] = where""",
    """
for i in range(n):
 for j in range(m):
  for k in range(p):
   cube[i, j, k] = cube[i, j, k] + {term} + a[j, k - 1]""",
    """
for i in range(n):
 for j in range(m):
  s = float(a[i, j])
  for k in range(p):
   if s > 50:
    break
   s += {term}
  {ending}""",
    """
for i in range({start}n * m):
 {flat}""",
    """
for i in range({start}n * m):
 {flat}
 {other_flat}""",
    """
for i in range(n):
 s = 0.0
 for k in range(ends[i], ends[i + 1]):
  s += line[k] * v[keys[k]]
 c[i, 0] = s""",
]
FLAT = [
    "out[i] = line[i] * 2 + line[i + 1]",
    "out[i] += line[i]",
    "out[i] = line[2 * i] - line[2 * i + 1]",
    "out[2 * i + 1] = line[i]; out[2 * i] = i",
    "out[i] = v[keys[i]]",
    "out[i] = math.sqrt(a[i % n, 1]) + line[i]",
    "bins[int(line[i])] += 1",
    "bins[keys[i] % 7] += 2",
    "mass += float(keys[i] * 2)",
    "if line[i] > 4: mass += float(keys[i])",
    "total += int(keys[i])",
    "last = line[i]",
    "if line[i] < 2: total += (i - 99) << 50",
    "if keys[i] > total: total, last = keys[i], i",
]


@dataclass(frozen=True)
class Nest:
    seed: int
    sizes: tuple[int, ...] = (3, 17, 19, 33, 37, 64, 70)

    @property
    def source(self):
        pick = random.Random(self.seed).choice
        body = NESTS[self.seed % len(NESTS)].format(
            columns=pick(COLUMNS),
            depth=pick(DEPTHS),
            term=pick(TERMS),
            other=pick(TERMS),
            row_term=pick(ROW_TERMS),
            other_row_term=pick(ROW_TERMS),
            point=pick(POINTS),
            ending=pick(ENDINGS),
            start=pick(["", "", "1, "]),
            flat=pick(FLAT),
            other_flat=pick(FLAT),
        )
        lines = ["total, mass, last = 0, 0, None", *body.splitlines(), "return total, mass, last"]
        return "\n ".join(
            ["def f(a, b, v, c, cube, line, keys, ends, out, bins, alpha, n, m, p):", *lines]
        )

    def function(self):
        return define(self.source, math=math)

    def arguments(self):
        pick, draw = random.Random(-self.seed).choice, np.random.default_rng(self.seed)
        n, m, p = pick(self.sizes[1:]), pick(self.sizes), pick(self.sizes[:5])
        side, dtype = 2 * max(n, m, p) + pick([3, 4]), pick(["f8", "f8", "f4", "f4", "i4", "u1"])

        def array(*shape, dtype=dtype):
            values = draw.uniform(0, 9, shape).astype(dtype)
            return pick([values] * 5 + [np.asfortranarray(values), values[::-1]])

        a, b, v = array(side, side), array(side, side), array(side)
        if dtype[0] == "f" and self.seed % 5 == 0:
            a[n * 2 // 3, 1] = -7  # of which there is no square root
        results = "f4" if dtype == "f4" else "f8"
        cube = array(n, m, p, dtype=results)
        length = 2 * n * m + 3
        keys = draw.integers(-side, side, length, pick([np.int32, np.int64]))
        ends = np.sort(draw.integers(0, length, n + 1))
        if self.seed % 4 == 0:
            keys[length // 3], ends[n // 4] = side, -3
        flat = array(length), keys, ends, array(length, dtype=results), np.zeros(9, int)
        return a, b, v, array(side, side, dtype=results), cube, *flat, 1.5, n, m, p
