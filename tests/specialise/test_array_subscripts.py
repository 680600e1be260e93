"""Index arrays, masks, the keywords and methods of ufuncs, and rearrangements, in an iteration."""

import numpy as np
import pytest

from liftgpu import parallel_loop
from tests.support.harness import compare, declined, define, in_parallel, integers, reals
from tests.support.interpreted import interpreting


def loop(statement):
    body = f"x, y, k = a[i], b[i], places[i]; {statement}"
    return define(f"def f(a, b, places):\n for i in range(len(a)):\n  {body}", np=np)


def arguments():
    return reals((3, 4, 4)), reals((3, 4, 4), 1).astype(np.float32), integers(-4, 4, (3, 4))


@pytest.fixture(autouse=True)
def interpreted():
    with interpreting():
        yield


@pytest.mark.parametrize(
    "statement",
    [
        "x[k] += y",
        "x[k, -1 - k] = y[0]",
        "x[0] = y[k, 1] + y[k[:, None], k].max()",
        "x[y > 5] = y[y > 5] * 2",
        "x[y > 5] = y[0, :1]",
        "x[y[0] > 5] = 0",
        "x[x[:, 0] > 5] = y[1]",
        "a[i : i + 1][y[:1] > 5] = 1, 2, 3, 4.5",
        "a[i : i + 1][y[:1] > 5] = y[0, :1]",
        "a[i : i + 1][y[:1] > 5] = i",
        "a[i : i + 1][y[:1] > 5] = y[:1][y[:1] > 5][:, None] * y[0]",
        "a[i : i + 1][y[:1] > 5, :] = a[i : i + 1][y[:1] > 5][:, ::-1]",
        "np.add.at(x, k, y)",
        "np.maximum.at(x[0], k, 5)",
        "np.multiply(x, x.T, out=y)",
        "np.negative(y, x, where=y > 5)",
        "x[:] = np.subtract.outer(y[0], k)",
        "x[0] = np.maximum.reduce(y) + np.add.accumulate(k)",
        "x[:] = np.roll(x, 1, 0) + np.roll(y, (k[0], -7), (0, 1))",
        "x[0] = np.roll(x[0], 1)",
        "x[:] = np.flip(x) + np.fliplr(y) + np.swapaxes(y, 0, 1) + y.transpose(1, 0)",
        "x[:] = np.rot90(y) + np.rot90(x, 2) - np.rot90(y, -1) + np.moveaxis(y, 0, -1)",
        "x[:] = y[:, k] + x[..., [0, 0, 3, -1]]",
        "x[1:, k] += y[k, 1:].T",
        "x[:, y[0] > 5] = y[:, :1]",
        "a[i : i + 1, k, ::-1] = y[0]",
        "x[:] = np.real(y * 1j + x).conj() + np.imag((y * 2j).conjugate()) + y.nbytes",
        "x[:] = np.triu(y, k[0]) - np.tril(x)",
    ],
)
def test_it_is_as_in_numpy(statement):
    in_parallel(loop(statement), arguments())


@pytest.mark.parametrize(
    "statement",
    [
        "x[k + 2 * i] = 0",
        "x[y > 4 * i] = y.flatten()",
        "x[y[0, i:] > 5] = 0",
        "x[y[0] > 99] = y[0, i:]",
        "x[:, k + 2 * i] = 0",
    ],
)
def test_an_error_is_numpys(statement):
    assert in_parallel(loop(statement), arguments(), replays=1).launches


def test_numpy_has_a_store_through_indices_that_go_backwards():
    f = loop("x[k[::-1], k[::-1]] = y[0, ::-1]")
    lifted = parallel_loop("i", device="cpu")(f)
    compare(f, lifted, arguments())
    assert lifted.last_report.loops[0].device == "python"


def test_an_array_that_shrinks_keeps_its_earlier_self():
    f = define("""
        def f(a, out):
            for i in range(len(a)):
                previous = x = a[i] * 2
                for _ in range(4):
                    previous = x
                    x = 0.5 * (x[1:] + x[:-1])
                out[i] = previous.sum()
    """)
    in_parallel(f, [reals((3, 12)), np.zeros(3)])


def test_a_view_of_a_whole_array_is_another_object():
    f = define("def f(a):\n b = a\n for i in range(3): a[i] += 1; b = b[:]\n return a is b")
    assert not parallel_loop(device="cpu")(f)(reals())


@pytest.mark.parametrize(
    ("statement", "why"),
    [
        ("x[k] = x[::-1]", "a view of the same array"),
        ("k[k[::-1]] = 0", "subscripts that are in the same array"),
        ("np.add.at(x, (k, True), 1)", "a bool as a subscript"),
        ("x[:] = np.transpose(y, 1, 0)", "with these arguments"),
    ],
)
def test_what_numpy_does_in_a_way_of_its_own_is_left_to_it(statement, why):
    declined(loop(statement), arguments(), why)
