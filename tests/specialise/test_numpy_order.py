"""Within an iteration, arrays are summed, copied and laid out as NumPy does it."""

import array
import math

import numpy as np
import pytest

from liftgpu import parallel_loop
from liftgpu.runtime.devices import nvrtc
from tests.support.harness import define, in_parallel


def spread(shape, dtype=float, order="C"):
    """Of such different sizes that every order of a sum gives other bits."""
    draw = np.random.default_rng(0)
    values = draw.standard_normal(shape) * 10 ** draw.uniform(0, 1.5, shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * values[::-1]
    return np.asarray(values, dtype, order=order)


def collector(expression):
    source = f"def f(a):\n out = []\n for i in range(len(a)): out.append({expression})\n return out"
    return define(source, np=np)


def test_a_flat_image_stays_flat_under_a_box_blur(device):
    def blur(image, weights, out):
        for y in range(out.shape[0]):
            for x in range(out.shape[1]):
                out[y, x] = np.sum(image[y : y + 3, x : x + 3] * weights)

    image = np.repeat(np.arange(256, dtype=np.uint8), 32).reshape(-1, 8)
    arguments = image, np.ones((3, 3)) / 9, np.zeros((1022, 6), np.uint8)
    in_parallel(blur, arguments, "y", device, floats="exact")


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.complex128, np.int64])
def test_every_length_is_added_in_numpys_order(dtype, where):
    def f(a, lengths, out):
        for i in range(len(lengths)):
            out[i, 0] = a[: lengths[i]].sum()
            out[i, 1] = np.mean(a[: lengths[i]])

    lengths = np.array([*range(1, 20), 64, 65, 127, 128, 129, 257, 1000, 8192, 8193, 20_011])
    out = np.zeros((len(lengths), 2), complex)
    in_parallel(f, (spread(20_011, dtype), lengths, out), device=where, floats="exact")


@pytest.mark.parametrize(
    ("expression", "shape", "dtype", "order"),
    [
        ("a[i].sum()", (3, 130, 100), float, "F"),
        ("a[i, 1:, ::2].sum()", (3, 130, 300), float, "C"),
        ("a[i].sum(axis=0)", (3, 40, 12), np.float32, "C"),
        ("a[i].T.sum(axis=0)", (3, 12, 40), np.float32, "C"),
        ("a[i].sum(axis=(0, 2))", (3, 9, 3, 30), float, "C"),
        ("a[i].sum(axis=0)", (3, 40, 1), float, "C"),
        ("a[i].mean()", (3, 300), np.float16, "C"),
        ("(a[i].T * 1.1).var()", (3, 12, 40), np.float32, "C"),
        ("np.std(a[i], axis=1, ddof=1)", (3, 5, 130), float, "C"),
        ("np.linalg.norm(a[i], axis=1)", (3, 5, 130), np.float32, "C"),
        ("sum(a[i])", (3, 130), np.float32, "C"),
    ],
)
def test_layouts_and_axes_decide_the_order(expression, shape, dtype, order, where):
    data = spread(shape, dtype, order)
    in_parallel(collector(expression), lambda: (data,), device=where, floats="exact")


@pytest.mark.parametrize("expression", ["a[i].sum()", "a[i].std()"])
def test_a_long_sum_compiles_for_cuda_with_no_gpu(expression):
    """If the loops that halve it are unrolled, NVRTC does not come to an end."""
    pytest.importorskip("cuda.bindings.nvrtc")
    lifted = parallel_loop("i")(collector(expression))
    source = lifted.kernel_source("cuda", spread((3, 130, 300)))
    assert "LG_UNROLL_BY(1) for" in source
    assert nvrtc.build(source, nvrtc.options(90, "close"))


@pytest.mark.parametrize("expression", ["np.linalg.norm(a[i])", "np.dot(a[i], a[i])"])
def test_squares_of_float32_overflow_as_in_numpy(expression):
    with np.errstate(over="ignore"):
        lifted = parallel_loop("i", device="cpu")(collector(expression))
        assert lifted(np.full((50, 4), 1e20, np.float32)) == [np.inf] * 50
    assert lifted.last_report.loops[0].parallel


@pytest.mark.parametrize(
    "expression",
    [
        "a[i].T + 1",
        "a[i].T.copy()",
        "np.copy(a[i].T)",
        "np.zeros_like(a[i].T)",
        "a[i].T.astype(np.float32)",
        "(a[i] * 2).T",
        "(a[i] * 2)[::-1, 1:]",
    ],
)
def test_an_array_that_is_kept_has_numpys_strides(expression):
    function, data = collector(expression), spread((20, 2, 3))
    lifted = parallel_loop("i", device="cpu")(function)
    described = [[(x.strides, x.tobytes("A")) for x in f(data)] for f in (function, lifted)]
    assert described[0] == described[1]
    assert lifted.last_report.loops[0].parallel


def test_a_slice_of_length_one_is_stretched_without_a_fault(device):
    def f(a, lengths, out):
        for i in range(len(a)):
            out[i] = a[i] + a[i, : lengths[i]]

    in_parallel(f, (spread((50, 4)), np.tile([1, 4], 25), np.zeros((50, 4))), device=device)


def test_rows_appended_to_nested_lists():
    @parallel_loop(device="cpu")
    def group(rows):
        for _ in range(3):
            groups = [[] for _ in range(2)]
            for row in rows:
                groups[0].append(row)
        return len(groups[0])

    assert group(np.zeros((10, 2))) == 10


@pytest.mark.parametrize(
    "statement",
    [
        "out[i] = a[i]",
        "out[i] = math.nan if a[i] != a[i] else a[i] * 1",
        "out[i] = [1.0, a[i]][i % 2 == 1 or a[i] > 0]",
    ],
)
def test_a_nan_that_is_copied_is_the_same_object(statement):
    f = define(f"def f(a, out):\n for i in range(len(a)): {statement}", math=math)
    lifted, a, out = parallel_loop("i", device="cpu")(f), [2.0] * 500, [0.0] * 500
    a[77] = math.nan
    lifted(a, out)
    assert out == a
    assert lifted.last_report.loops[0].parallel


def test_a_nan_that_is_computed_or_kept_in_a_buffer_is_no_fault():
    def f(a, out, buffer):
        for i in range(len(a)):
            out[i], buffer[i] = a[i] * 2, a[i]

    lifted = parallel_loop("i", device="cpu")(f)
    lifted([math.nan] * 50, out := [0.0] * 50, array.array("d", out))
    assert all(map(math.isnan, out))
    assert (lifted.last_report.loops[0].parallel, lifted.last_report.loops[0].replays) == (True, 0)


def test_a_long_list_is_not_packed_again_for_every_such_nan():
    def f(a):
        return [x if x else math.nan for x in a]

    lifted = parallel_loop(device="cpu")(f)
    assert lifted([float(k % 1000) for k in range(300_000)]).count(math.nan) == 300
    assert 0 < lifted.last_report.loops[0].replays < 20
