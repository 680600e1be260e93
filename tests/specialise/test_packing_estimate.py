"""The guess at the time to pack, which is made before anything is read."""

import ast
import collections
import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from liftgpu.packing import estimate
from liftgpu.packing.estimate import packing_seconds

NUMBERS = [0.5] * 10_000


class Holder:
    def __init__(self, held):
        self.held = held


class Slotted:
    __slots__ = ("held",)

    def __init__(self, held):
        self.held = held


class Shared:
    TABLE = NUMBERS


@pytest.mark.parametrize(
    "value",
    [
        tuple(NUMBERS),
        [NUMBERS[:1000] for _ in range(10)],
        [Holder(NUMBERS[:1000]) for _ in range(10)],
        (1, "text", NUMBERS, NUMBERS),
        {"key": NUMBERS},
        Holder(NUMBERS),
        Holder(Holder(NUMBERS)),
        Slotted(NUMBERS),
        SimpleNamespace(held=NUMBERS),
        Shared,
        Shared(),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_list_counts_once_however_it_is_reached(value):
    assert packing_seconds([value, value]) == pytest.approx(packing_seconds([NUMBERS]), rel=0.1)


def test_what_is_not_packed_counts_nothing():
    values = [np.ones(100), 1, "text", packing_seconds, math, [], collections.deque(NUMBERS)]
    assert packing_seconds(values) == 0


@pytest.mark.parametrize("make", [set, frozenset, dict.fromkeys, collections.Counter])
def test_a_table_counts_by_its_keys(make):
    numbers, pairs = make(range(10_000)), make((k, k) for k in range(10_000))
    assert packing_seconds([NUMBERS]) < packing_seconds([numbers]) < packing_seconds([pairs])


def test_the_values_of_a_dict_count_too():
    assert packing_seconds([dict.fromkeys(range(100), NUMBERS)]) > 100 * packing_seconds([NUMBERS])


def test_cycles_end():
    ring = [0] * 10
    ring[:] = [ring] * 10
    holder = Holder(None)
    holder.held = holder
    assert packing_seconds([ring, holder]) < 1


def test_none_of_the_users_code_runs():
    def fail(*arguments):
        raise AssertionError

    hooks = dict.fromkeys(["__getattribute__", "__len__", "__hash__", "__eq__", "__iter__"], fail)
    meta = type("Meta", (type,), hooks)
    kinds = [type("A", (), hooks), type("B", (list,), hooks), meta("C", (), hooks)]
    values = [kind() for kind in kinds]
    packing_seconds([*kinds, *values, *([x] * 10 for x in values)])


def test_it_imports_nothing_heavy():
    source = ast.parse(Path(estimate.__file__).read_text())
    imports = [x for x in ast.walk(source) if isinstance(x, ast.Import | ast.ImportFrom)]
    assert not [x for x in map(ast.unparse, imports) if "liftgpu" in x or "numpy" in x]
