"""Loops that call one numerical function in each iteration, and the data for them."""

import contextlib
import functools

import numpy as np
import pytest

from tests.support.harness import declined, define, in_parallel
from tests.support.interpreted import interpreting

ROWS = 4


@functools.cache
def _data(seed):
    rng = np.random.default_rng(seed)
    v, w = rng.normal(size=(2, ROWS, 9))
    gaps = np.where(rng.random((ROWS, 3, 9)) < 0.3, np.nan, rng.normal(size=(ROWS, 3, 9)))
    gaps[:, 0], gaps[:, :, 0], gaps[:, 1, 1], gaps[0] = w, v[:, :3], np.nan, 1.5
    a = rng.normal(size=(ROWS, 3, 3))
    return {
        "x": rng.uniform(0.05, 0.95, ROWS),
        "v": v,
        "w": w,
        "f": v.astype(np.float32),
        "k": rng.integers(0, 7, (ROWS, 9)),
        "u": rng.integers(1, 250, (ROWS, 9), np.uint8),
        "t": np.sort(rng.uniform(-1.5, 1.5, 9)),
        "a": a,
        "z": a + 1j * rng.normal(size=a.shape),
        "m": rng.normal(size=(ROWS, 9, 3)),
        "gaps": gaps,
        "long": rng.normal(size=(ROWS, 40)),
    }


def cases(quick, slow):
    return [*quick, *(pytest.param(x, marks=pytest.mark.slow) for x in slow)]


def loop_of(expression, seed=0, **names):
    """Return a function that lists the expression's value for each `i`, and its arguments.

    The list shows the classes of the results as well as their values.
    """
    named = {**_data(seed), **names}
    used = compile(expression, "", "eval").co_names
    given = {x: named[x] for x in used if isinstance(named.get(x), np.ndarray)}
    header = f"def loop(results, {', '.join(given)}):"
    source = f"{header}\n for i in range({ROWS}): results.append(({expression}))"
    return define(source, "loop", np=np, **names), ([], *given.values())


def agrees(expression, where="interpreter", *, rtol=0.0, replays=0, seed=0, floats=None, **names):
    """Assert CPython's results, from a kernel that leaves it so many iterations."""
    function, arguments = loop_of(expression, seed, **names)
    options = {"floats": floats} if floats else {}
    with interpreting() if where == "interpreter" else contextlib.nullcontext():
        device = "cpu" if where == "interpreter" else where
        return in_parallel(function, arguments, "i", device, rtol=rtol, replays=replays, **options)


def is_declined(expression, why, floats=None, **names):
    declined(*loop_of(expression, **names), why, **({"floats": floats} if floats else {}))
