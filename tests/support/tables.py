"""Comparing loops over times and pandas' objects with CPython, down to the class of each item."""

import datetime
import functools
import sys
import warnings
import zoneinfo

import numpy as np
import pytest

from liftgpu import LiftWarning, parallel_loop
from tests.support.harness import define


def slow(*cases):
    """Put these cases of a parametrised test in the slow tier."""
    return [pytest.param(*x if type(x) is tuple else [x], marks=pytest.mark.slow) for x in cases]


def snapshot(value):
    """Nested lists that are equal only for objects that no program could tell apart."""
    kind, pd = type(value), sys.modules.get("pandas")
    if pd and isinstance(value, pd.DataFrame):
        columns = ([name, str(x.dtype), snapshot(list(x))] for name, x in value.items())
        return [kind, snapshot(value.index), *columns]
    if pd and isinstance(value, pd.Series):
        return [kind, value.name, str(value.dtype), snapshot(value.index), snapshot(list(value))]
    if pd and isinstance(value, pd.Index):
        return [kind, value.name, str(value.dtype), snapshot(list(value))]
    if isinstance(value, np.ndarray):
        return [kind, str(value.dtype), value.shape, snapshot(list(value.flat))]
    if isinstance(value, list | tuple):
        return [kind.__name__, *map(snapshot, value)]
    if isinstance(value, dict):
        return [kind, snapshot(list(value.items()))]
    if pd and kind in (pd.Timestamp, pd.Timedelta):
        return [kind, repr(value.asm8), repr(getattr(value, "tz", None))]
    return [kind, repr(value)]


def outcome(function, arguments):
    """What a caller can see afterwards, with the classes of the warnings that are not ours."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = function(*arguments)
        except Exception as error:
            result = f"{type(error).__name__}: {error}"
    others = {
        x.category for x in caught if not issubclass(x.category, LiftWarning | RuntimeWarning)
    }
    return snapshot([result, arguments]), others


def first_difference(expected, actual):
    if type(expected) is type(actual) is list and len(expected) == len(actual) > 3:
        pairs = zip(expected, actual, strict=True)
        return next(first_difference(a, b) for a, b in pairs if a != b)
    return f"{str(actual)[:300]}, CPython has {str(expected)[:300]}"


def function(source, **namespace):
    """`source` defines `f`, and may use `np`, `dt` and, once that is imported, `pd`."""
    return define(source, np=np, dt=datetime, pd=sys.modules.get("pandas"), **namespace)


def same(f, make, device="cpu", marks=()):
    """Assert CPython's behaviour on what `make` gives, and return the report of the first loop."""
    lifted = parallel_loop(*marks, device=device)(f)
    (expected, warned), (actual, also_warned) = outcome(f, make()), outcome(lifted, make())
    assert expected == actual, first_difference(["", "", *expected], ["", "", *actual])
    assert warned == also_warned
    return lifted.last_report.loops[0]


def compiled(f, make, device="cpu", *, parallel=True, replays=0):
    """Assert that too, from a kernel. CPython may run so many of its iterations."""
    loop = same(f, make, device)
    assert (loop.device, loop.parallel) == (device, parallel), loop.reason
    assert loop.launches > 0
    assert loop.replays <= replays, loop.replays
    return loop


def left_to_cpython(f, make, why):
    loop = same(f, make)
    assert loop.device == "python"
    assert why in loop.reason, loop.reason


ROWS = 30


def sample_index(name):
    pd, order = sys.modules["pandas"], np.random.default_rng(1).permutation(ROWS)
    return {
        "plain": lambda: pd.RangeIndex(ROWS),
        "offset": lambda: pd.RangeIndex(-3, ROWS - 3),
        "falling": lambda: pd.RangeIndex(2 * ROWS, 0, -2),
        "shuffled": lambda: pd.Index(order),
        "sparse": lambda: pd.Index(order**3 - 9),
        "floats": lambda: pd.Index(order / 2),
        "text": lambda: pd.Index([f"row {k}" for k in order]),
        "days": lambda: pd.date_range("2020-02-20", periods=ROWS)[order],
        "zoned": lambda: pd.date_range(
            "2020-03-20", periods=ROWS, tz=zoneinfo.ZoneInfo("Europe/Paris")
        ),
        "repeated": lambda: pd.Index(order // 2),
        "compound": lambda: pd.MultiIndex.from_arrays([order // 5, order % 5]),
        "periods": lambda: pd.period_range("2020-01", periods=ROWS, freq="M"),
    }[name]()


def sample_frame(index="plain"):
    return _columns().set_axis(sample_index(index)).copy()


@functools.cache
def _columns():
    """Its floats are multiples of an eighth, so every order of a sum gives the same bits."""
    pd, rng = sys.modules["pandas"], np.random.default_rng(0)
    a, b, f32 = rng.integers(1, 72, (3, ROWS)) / 8
    k, s = rng.integers(0, 9, ROWS), rng.choice(["x", "yy", "zé"], ROWS).tolist()
    ts = np.datetime64("2021-12-25", "s") + np.cumsum(rng.integers(1, 10**5, ROWS)).astype("m8[s]")
    frame = pd.DataFrame({"a": a, "b": b, "k": k, "flag": a > b, "f32": f32.astype("f4"), "s": s})
    return frame.assign(
        ts=ts,
        gap=pd.Series(ts).diff(),
        h=frame.a.where(a > 3),
        text=frame.s.where(k > 2),
        kind=pd.Categorical(frame.s.where(b > 1)),
        n=frame.k.astype("Int64").where(a > 2),
    )
