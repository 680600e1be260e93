"""Seeded programs of one nest, with awkward trip counts, containers, bodies and callers."""

from __future__ import annotations

import math
import random
import textwrap
import time
from collections.abc import Callable
from typing import Any, NamedTuple

_TINY = 12  # steps of a short call
_MOST_STEPS = 4_000_000
_SKEW = 500  # of a skewed nest's rows, one in so many is that long, and the others have 0 or 1

# From the steps of one call to its outer and inner trip counts.
_TRIPS: dict[str, Callable[[int], tuple[int, int]]] = {
    "inner 0": lambda steps: (steps, 0),
    "inner 1": lambda steps: (steps, 1),
    "inner 3": lambda steps: (steps // 3, 3),
    "outer 1": lambda steps: (1, steps),
    "outer 3": lambda steps: (3, steps // 3),
    "square": lambda steps: (math.isqrt(steps), math.isqrt(steps)),
    "skewed": lambda steps: (steps // 2, min(_SKEW, steps)),
}
# How to make the data from a list of `values`, how to read them, and how to make the output.
_CONTAINERS = {
    "list": ("values", "data[k]", "[0.0] * rows"),
    "nested lists": (
        "[values[k : k + 10] for k in range(0, len(values), 10)]",
        "data[k // 10][k % 10]",
        "[0.0] * rows",
    ),
    "tuple": ("tuple(values)", "data[k]", "[0.0] * rows"),
    "dict": ("dict(enumerate(values))", "data[k]", "dict.fromkeys(range(rows), 0.0)"),
    "array": ("np.array(values)", "data[k]", "np.zeros(rows)"),
    "attributes": ("[Cell(x) for x in values]", "data[k].value", "[0.0] * rows"),
    "deque": ("collections.deque(values)", "data[k]", "[0.0] * rows"),
    "array.array": (
        "array.array('d' if kind is float else 'q', values)",
        "data[k]",
        "array.array('d', [0.0]) * rows",
    ),
}
_BODIES = {
    "parallel": "row += x * (j % 5)",
    "carried": "state = (state * 31 + x) % 1009",
    "early exit": "if x > 90:\n    break\nrow += x",
    "unsupported call": "row += len(str(x))",
    "rare unsupported call": "row += len(str(j)) if x == 7 else x",
}
_EACH_CALL = "return sum(itertools.starmap(nest, calls))"
# The body of `work`, and the share of all steps and the class of the data in each call of a round.
# A share of zero makes a tiny call.
_CALLERS: dict[str, tuple[str, list[tuple[float, str]]]] = {
    "one long call": (_EACH_CALL, [(1, "int")]),
    "many tiny calls": (_EACH_CALL, [(0, "int")]),
    "alternating sizes": (_EACH_CALL, [(1 / 40, "float"), (0, "float"), (1 / 400, "float")]),
    "changing types": (_EACH_CALL, [(1 / 60, "int"), (1 / 60, "float")]),
    "an unliftable caller": (
        "totals = {}\n"
        "for number, arguments in enumerate(calls):\n"
        "    totals[f'call {number % 10}'] = nest(*arguments)\n"
        "return totals",
        [(1 / 3000, "float")],
    ),
}
_PROGRAM = '''\
"""{title}."""

import array
import collections
import itertools

import numpy as np


class Cell:
    def __init__(self, value):
        self.value = value


def nest(data, out, outer, inner):
    state = 0
    for i in range(outer):
        row = 0.0
        for j in range({inner}):
            k = (i + j) % {length}
            x = {read}
{body}
        out[i] = row
    return float(state + out[outer - 1])


def work(calls):
{caller}


def arguments_for(kind, rows, inner):
    values = [kind(k * 37 % 100) for k in range({length})]
    return {data}, {out}, rows, inner


def setup():
    return ([{calls}] * {rounds},)
'''


class Nest(NamedTuple):
    trips: str
    container: str
    length: int  # of the data
    body: str
    caller: str

    @staticmethod
    def drawn(generator: random.Random) -> Nest:
        trips, container, body, caller = (
            generator.choice(list(table)) for table in (_TRIPS, _CONTAINERS, _BODIES, _CALLERS)
        )
        return Nest(trips, container, generator.choice([10, 1000, 100_000]), body, caller)

    @property
    def title(self) -> str:
        return f"{self.trips}, {self.container} of {self.length}, {self.body}, {self.caller}"

    def source(self, steps: int, times: int = 1) -> str:
        """Return a program that takes about this many steps in all its calls, so many times."""
        (data, read, out), (caller, shares) = _CONTAINERS[self.container], _CALLERS[self.caller]
        calls = [(kind, max(round(share * steps), _TINY)) for share, kind in shares]
        made = ("arguments_for({}, {}, {})".format(k, *_TRIPS[self.trips](n)) for k, n in calls)
        return _PROGRAM.format(
            title=self.title,
            inner=f"inner if i % {_SKEW} == 0 else i % 2" if self.trips == "skewed" else "inner",
            length=self.length,
            read=read,
            body=textwrap.indent(_BODIES[self.body], " " * 12),
            caller=textwrap.indent(caller, " " * 4),
            data=data,
            out=out,
            calls=", ".join(made),
            rounds=times * max(steps // sum(n for _, n in calls), 1),
        )

    def sized(self, seconds: float) -> str:
        """Return a program that takes CPython about so long.

        Exits may keep calls short however many steps they are given, and then they are repeated.
        """
        steps, times = 30_000, 1
        for share in (0.1, 1.0):
            growth = share * seconds / _seconds(self.source(steps))
            steps = min(max(round(steps * growth), _TINY), _MOST_STEPS)
        while steps == _MOST_STEPS and (taken := _seconds(self.source(steps, times))) < seconds / 2:
            times = math.ceil(times * min(seconds / taken, 100))
        return self.source(steps, times)


def generate(count: int, seed: int) -> list[Nest]:
    generator = random.Random(seed)
    return [Nest.drawn(generator) for _ in range(count)]


def _seconds(source: str) -> float:
    program: dict[str, Any] = {}
    exec(source, program)
    arguments = program["setup"]()
    start = time.perf_counter()
    program["work"](*arguments)
    return time.perf_counter() - start
