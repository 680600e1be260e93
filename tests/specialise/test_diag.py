"""`np.diag` of a matrix is a read-only view, so a kernel's copy serves only while it is read."""

import numpy as np
import pytest

from liftgpu import parallel_loop
from tests.support.harness import compare, declined, define, in_parallel, reals


def loop(body):
    return define(f"def f(a, b, res):\n for i in range(len(a)): {body}", np=np)


def arguments(shape=(3, 4), dtype=float):
    return reals((20, *shape)).astype(dtype), np.zeros(20), []


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((3, 3), float), ((2, 5), np.uint8), ((5, 2), complex), ((0, 3), float), ((3, 3), bool)],
)
def test_it_has_numpys_values_and_dtype(shape, dtype):
    in_parallel(loop("res.append(np.diag(a[i]).copy())"), arguments(shape, dtype))


@pytest.mark.parametrize("matrix", ["a[i]", "a[i].T[::-1, 1:]", "a[i] * 2", "[[i, 1], [2, 0.1]]"])
def test_it_is_summed_as_in_numpy(matrix):
    in_parallel(loop(f"b[i] = np.diag({matrix}).sum()"), arguments((40, 40)))


def test_of_a_vector_it_makes_a_matrix_of_its_own():
    body = "v = a[i, 0] * 2; m = np.diag(v); v[0] = m[0, 1] = 1; res.append(m @ np.eye(4, 2))"
    in_parallel(loop(body), arguments(dtype=int))


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("d = np.diag(a[i]); a[i, 0, 0] = 0; b[i] = d[0]", "that it may write"),
        ("m = a[i] * 2; d = np.diag(m); m[0, 0] = 0; b[i] = d[0]", "also kept elsewhere"),
        ("d = np.diag(a[i]); d[0] = 0", "also kept elsewhere"),
        ("res.append(np.diag(a[i]))", "kept in several places"),
        ("b[i] = np.diag(a).sum()", "anything but a matrix"),
        ("b[i] = np.diag(a[i], 1).sum()", "with these arguments"),
    ],
)
def test_other_uses_are_left_to_cpython(body, why):
    declined(loop(body), arguments(), why)


def test_a_write_through_another_view_is_seen():
    def shared():
        a = reals((20, 3, 3))
        return a, a[:, 0, 0], []

    function = loop("d = np.diag(a[i]); b[i] = 0; res.append(d[0])")
    lifted = parallel_loop("i", device="cpu")(function)
    compare(function, lifted, shared)
    assert "that it may write" in lifted.last_report.loops[0].reason
