"""Snippets of Python as people write it, and the data and classes that they use."""

import array
import ast
import functools
import itertools
import math
import operator
import textwrap
from collections import namedtuple
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

N = 24
Point = namedtuple("Point", "x y")


class Span(NamedTuple):
    low: float
    high: float = 9.0

    @property
    def width(self):
        return self.high - self.low

    def holds(self, x):
        return self.low <= x < self.high


@dataclass
class Ball:
    x: float
    v: float
    hits: int = 0
    spot: tuple = (0.0, 1.0)
    name: str = "a"
    trail: list = field(default_factory=list)
    GRAVITY = 9.5

    def move(self, dt=0.5):
        self.x += self.v * dt

    @property
    def energy(self):
        return self.v * self.v / 2 + self.GRAVITY * self.x

    @energy.setter
    def energy(self, value):
        self.v = value - self.x

    @staticmethod
    def half(x):
        return x / 2

    @classmethod
    def weight(cls, mass):
        return mass * cls.GRAVITY


class Heavy(Ball):
    GRAVITY = 20.0

    def move(self, dt=0.5):
        self.x -= dt


@dataclass(slots=True)
class Slotted:
    x: float
    n: int


@dataclass(frozen=True)
class Frozen:
    x: float
    y: float = 2.0


class Body:
    seen = 0

    def __init__(self, position, velocity, owner):
        self.position, self.velocity, self.owner = position, velocity, owner


class Vec:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __add__(self, other):
        return Vec(self.x + other.x, self.y + other.y)

    def __mul__(self, k):
        return Vec(self.x * k, self.y * k)

    __rmul__ = __mul__

    def __abs__(self):
        return math.sqrt(self.x * self.x + self.y * self.y)


class Ring:
    def __init__(self, cells):
        self.cells = cells

    def __len__(self):
        return len(self.cells)

    def __getitem__(self, k):
        return self.cells[k % len(self)]

    def __setitem__(self, k, value):
        self.cells[k % len(self)] = value

    def __call__(self, k):
        return self[k] * 2

    def __iter__(self):
        for x in self.cells:  # noqa: UP028
            yield x


class Doubling:
    def __init__(self):
        self.x = 1.0

    def __setattr__(self, name, value):
        object.__setattr__(self, name, value * 2)

    def __getattr__(self, name):
        if name == "spare":
            return 7
        raise AttributeError(name)


def neighbours(k, n):
    for step in (-1, 1):
        if 0 <= k + step < n:
            yield k + step
    yield k


def unit(v):
    size = np.abs(v).max()
    if size == 0:
        return v
    return v / size


def twice(f, x, /, *more, times=2):
    for _ in range(times):
        x = f(x, *more)
    return x


def scaler(k):
    return lambda x: k * x


RECORD = np.dtype(
    [("mass", "f8"), ("kind", "u1"), ("at", [("x", "f4"), ("y", "f8")]), ("v", "f8", 3)]
)


def _records(r):
    table = np.zeros(N, RECORD)
    table["mass"], table["kind"], table["v"] = r.reals(N), r.ints(N) % 3, r.reals((N, 3))
    table["at"]["x"], table["at"]["y"] = r.reals(N), r.reals(N)
    return table


def _balls(r, *classes):
    rows = zip(itertools.cycle(classes), r.reals((N, 4)).tolist(), itertools.cycle("abc"))
    return [kind(x, v, 0, (p, q), name) for kind, (x, v, p, q), name in rows]


# Floats are multiples of an eighth, so that their sums are exact in any order.
DATA = {
    "n": lambda r: N,
    "a": lambda r: r.reals(N),
    "b": lambda r: r.reals(N + 3),
    "f32": lambda r: r.reals((N, 5)).astype(np.float32),
    "u8": lambda r: (r.ints((N, 5)) * 13).astype(np.uint8),
    "ks": lambda r: r.ints(N) % 5,
    "X": lambda r: r.reals((N, 5)),
    "P": lambda r: r.reals((N, 3)),
    "M": lambda r: r.reals((3, 3)),
    "Z": lambda r: r.reals((N, 3)) + 1j * r.reals((N, 3)),
    "column": lambda r: r.reals((3, 1)),
    "cube": lambda r: r.reals((N, 4, 3)),
    "holes": lambda r: np.where(r.ints((N, 5)) % 7, r.reals((N, 5)), np.nan),
    "out": lambda r: np.zeros(N),
    "out3": lambda r: np.zeros((N, 3)),
    "out5": lambda r: np.zeros((N, 5)),
    "total3": lambda r: np.zeros(3),
    "xs": lambda r: r.reals(N).tolist(),
    "rough": lambda r: (r.reals((N, 9)) * 10.0 ** r.ints((N, 9)) / 3).tolist(),
    "js": lambda r: r.ints(N).tolist(),
    "mixed": lambda r: [[1, 2.5, True, np.float32(0.5), np.int16(3)][k % 5] for k in range(N)],
    "gaps": lambda r: [None if k % 3 else k / 2 for k in range(N)],
    "long": lambda r: tuple(r.reals(100).tolist()),
    "rows": lambda r: r.reals((N, 5)).tolist(),
    "ragged": lambda r: [r.ints(k % 6).tolist() for k in range(N)],
    "pairs": lambda r: [tuple(x) for x in r.reals((N, 2)).tolist()],
    "vectors": lambda r: [x.copy() for x in r.reals((N, 3))],
    "signals": lambda r: [r.reals(k % 5) for k in range(N)],
    "halve": lambda r: functools.partial(twice, lambda x: x / 2, times=1),
    "res": lambda r: [],
    "more": lambda r: [1.5],
    "blank": lambda r: [None] * N,
    "zeros": lambda r: [0] * N,
    "grid": lambda r: [[0] * 5 for _ in range(N)],
    "buckets": lambda r: [[] for _ in range(5)],
    "found": lambda r: {},
    "options": lambda r: {"gain": 1.5, "taps": r.reals(3), 7: 2, "inner": {"k": 3}},
    "people": lambda r: [{"age": k, "pay": k / 4} for k in range(N)],
    "doubles": lambda r: array.array("d", r.reals(N)),
    "singles": lambda r: array.array("f", r.reals(N)),
    "shorts": lambda r: array.array("h", r.ints(N).tolist()),
    "text": lambda r: bytes(range(65, 65 + N)),
    "octets": lambda r: bytearray(N),
    "table": _records,
    "frame": lambda r: _records(r).view(np.recarray),
    "balls": lambda r: _balls(r, Ball),
    "kinds": lambda r: _balls(r, Ball, Heavy),
    "slotted": lambda r: [Slotted(x, 1) for x in r.reals(N).tolist()],
    "frozen": lambda r: [Frozen(x) for x in r.reals(N).tolist()],
    "points": lambda r: [Point(*x) for x in r.reals((N, 2)).tolist()],
    "span": lambda r: Span(-1.0),
    "bodies": lambda r: [Body(r.reals(3), r.reals(3), x) for x in [Frozen(2.0)] * N],
    "vecs": lambda r: [Vec(*x) for x in r.reals((N, 2)).tolist()],
    "hooked": lambda r: [Doubling() for _ in range(N)],
    "ring": lambda r: Ring(r.reals(N)),
    "state": lambda r: SimpleNamespace(u=r.reals(N), dt=0.25, n=N, total=0.0, inner=Frozen(3.0)),
}


class Source:
    def __init__(self, seed):
        self._random = np.random.default_rng(seed)

    def ints(self, shape):
        return self._random.integers(0, 20, shape)

    def reals(self, shape):
        return self._random.integers(-40, 41, shape) / 8


NAMESPACE = {"np": np, "math": math, "operator": operator, "itertools": itertools} | {
    x.__name__: x for x in (Point, Span, Ball, Frozen, Vec, neighbours, unit, twice, scaler)
}


def program(source, seed=0):
    """A function of the data that the source names, and a maker of those arguments."""
    source = textwrap.dedent(source).strip("\n")
    used = {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}
    names = [name for name in DATA if name in used]
    exec(f"def f({', '.join(names)}):\n{textwrap.indent(source, '    ')}", scope := dict(NAMESPACE))

    def arguments():
        random = Source(seed)
        return tuple(DATA[name](random) for name in names)

    return scope["f"], arguments
