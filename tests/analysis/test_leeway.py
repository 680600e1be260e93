"""How far a scalar may move while the answers to the preconditions stand."""

import pytest

from liftgpu.analysis.ranges.leeway import ANY, Leeway
from liftgpu.analysis.ranges.preconditions import Preconditions
from liftgpu.analysis.ranges.symbolic import Poly, floor_divide
from liftgpu.ir.core import Value
from liftgpu.ir.types import Type

SCALARS = 21, 50


def leeway_of_the_first(ask):
    preconditions = Preconditions([Value(Type.I64, x) for x in "tn"], SCALARS)
    for question in ask(*map(Poly.of, preconditions.symbols.values())):
        preconditions.holds(question)
    return Leeway(preconditions, (), [0]).of(0, SCALARS)


def remainder(t, divisor):
    return t - floor_divide(t, Poly.of(divisor)) * divisor


@pytest.mark.parametrize(
    ("ask", "expected"),
    [
        (lambda t, n: [n], ANY),
        (lambda t, n: [t, n - t - 1], range(50)),
        (lambda t, n: [t - 3, t * 2 - n], range(3, 25)),
        (lambda t, n: [t, n - t, remainder(t, 2) - 1], range(1, 51, 2)),
        (lambda t, n: [t * t - n], None),
    ],
    ids=["unasked", "bounds", "a no", "parity", "a square"],
)
def test_the_answers_stand_throughout(ask, expected):
    assert leeway_of_the_first(ask) == expected
