"""`np.arange` of floats within an iteration."""

import numpy as np
import pytest

from tests.support.harness import declined, define, in_parallel, reals
from tests.support.interpreted import interpreting


def of(call):
    source = f"""
    def f(a, out):
        for i in range(len(a)):
            for k, t in enumerate({call}):
                out[i, k] = t
            out[i, -1] = len({call})
    """
    return define(source, np=np)


@pytest.mark.parametrize(
    "call",
    [
        "np.arange(a[i])",
        "np.arange(-0.0, i)",
        "np.arange(a[i], 9, 0.7)",
        "np.arange(9, float(a[i]), -0.3)",
        "np.arange(1, 1.3, 0.1)",
        "np.arange(i, 2, dtype=float)",
        "(np.arange(0, i, 0.9) ** 2)[::2]",
    ],
)
def test_the_length_and_the_bits_are_numpys(call):
    with interpreting():
        in_parallel(of(call), (reals(20), np.zeros((20, 40))))


@pytest.mark.parametrize("step", ["(i - 7) * 0.5", "np.nan if i == 7 else 0.5"])
def test_a_step_that_gives_no_length_raises(step):
    in_parallel(of(f"np.arange(0, a[i], {step})"), (reals(20), np.zeros((20, 40))), replays=1)


def test_other_dtypes_are_declined():
    declined(
        of("np.arange(a[i], dtype=np.float32)"), (reals(20), np.zeros((20, 40))), "`np.arange`"
    )
