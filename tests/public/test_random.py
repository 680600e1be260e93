"""`liftgpu.random`: its streams, their statistics, and the same bits in every kernel."""

import math
import statistics

import numpy as np
import pytest

import liftgpu
from liftgpu.random import _log, _philox, _sin, integers, normal, uniform
from liftgpu.runtime.devices import nvrtc
from tests.support.harness import in_parallel, python

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

COUNT = 200_000
EDGES = [0, 1, -1, 2**31, 2**32 - 1, 2**32, 2**63 - 1, -(2**63)]
BOUNDS = [(0, 1), (-3, 4), (0, 2**32), (5, 2**32 + 6), (-1, 2**63 - 1), (-(2**63), 2**63 - 1)]


def draw_all(reals, bells, whole, seed, first=0, draw=0):
    for i in range(len(reals)):
        reals[i] = uniform(seed, first + i, draw=draw)
        bells[i] = normal(seed, first + i, draw=draw)
        whole[i] = integers(seed, first + i, 0, 1000, draw=draw)


def outputs(count=300):
    return np.zeros(count), np.zeros(count), np.zeros(count, np.int64)


def sample(*arguments):
    """From a kernel, which other tests show to agree with CPython."""
    arrays = outputs(COUNT)
    liftgpu.parallel_loop("i", device="cpu")(draw_all)(*arrays, *arguments)
    return arrays


# The streams


@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [  # from the file `kat_vectors` of Random123
        ("0 0 0 0", "0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        ("ffffffff " * 4, "ffffffff " * 2, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        (
            "243f6a88 85a308d3 13198a2e 03707344",
            "a4093822 299f31d0",
            "d16cfe09 94fdcceb 5001e420 24126ea1",
        ),
    ],
)
def test_the_known_answers_of_philox(counter, key, expected):
    def pairs(text):
        words = [int(word, 16) for word in text.split()]
        return tuple(high << 32 | low for low, high in zip(words[::2], words[1::2]))

    assert _philox(*pairs(key), *pairs(counter)) == pairs(expected)


def test_the_streams_never_change():
    assert uniform(0, 0) == (0xE169C58D_6627E8D5 >> 11) / 2**53
    assert [(uniform(42, i), normal(42, i), integers(42, i, 0, 10**6)) for i in range(3)] == [
        (0.4685865183391049, -2.1259173571086363, 175105),
        (0.32706338120338474, 0.2853266772495133, 297867),
        (0.6583155272123093, -0.7895426708481186, 915782),
    ]
    assert uniform(-7, 2**40, draw=2**35) == 0.7882675997565678
    assert normal(-7, 2**40, draw=2**35) == 0.33027393720779347
    assert integers(-7, 2**40, 0, 10**6, draw=2**35) == 849458


def test_seeds_and_indices_are_taken_modulo_2_to_the_64():
    assert uniform(-1, -2) == uniform(2**64 - 1, 2**64 - 2)
    assert len({uniform(seed, index) for seed in EDGES for index in EDGES}) == len(EDGES) ** 2


@pytest.mark.parametrize("kind", [np.int8, np.uint8, np.int32, np.int64, np.uint64])
def test_numpys_numbers_give_pythons(kind):
    three, four, low, high = kind(3), kind(4), np.float32(0.5), kind(100)
    results = [f(three, four, low, high, draw=four) for f in (uniform, normal)]
    results.append(integers(three, four, three, high, draw=four))
    assert [type(x) for x in results] == [float, float, int]
    assert results[:2] == [f(3, 4, 0.5, 100, draw=4) for f in (uniform, normal)]
    assert results[2] == integers(3, 4, 3, 100, draw=4)


def test_the_upper_end_is_left_out():
    assert {uniform(0, i, 1.0, math.nextafter(1.0, 2.0)) for i in range(50)} == {1.0}
    assert {integers(0, i, -2, 2) for i in range(100)} == {-2, -1, 0, 1}
    assert uniform(0, 0, 2.5, 2.5) == normal(0, 0, 2.5, 0.0) == 2.5


def test_its_own_logarithm_and_sine_are_accurate():
    fractions = np.linspace(0.5, 1.0, 101).tolist()
    for x in [f * 2.0**-k for k in range(53) for f in fractions] + [1.0 - 2.0**-53]:
        assert abs(_log(x) - math.log(x)) <= 3 * math.ulp(math.log(x))
    for x in np.linspace(-math.pi / 2, math.pi / 2, 2001).tolist():
        assert abs(_sin(x) - math.sin(x)) <= 3 * math.ulp(math.sin(x))


# Statistics. Each bound is one that a true random sample passes but for once in thousands.


def test_the_distributions():
    reals, bells, whole = sample(1)
    ranks = (np.arange(COUNT) + 0.5) / COUNT
    for levels in (reals, list(map(statistics.NormalDist().cdf, bells))):
        assert np.abs(np.sort(levels) - ranks).max() < 2.2 / math.sqrt(COUNT)
    assert abs(np.mean(bells**2) - 1) < 4 * math.sqrt(2 / COUNT)
    assert abs(np.mean(bells**4) - 3) < 4 * math.sqrt(96 / COUNT)
    assert abs(np.sum(np.abs(bells) > 3) - 0.0027 * COUNT) < 4 * math.sqrt(0.0027 * COUNT)
    chi_squared = np.var(np.bincount(whole, minlength=1000)) * 1000 / (COUNT / 1000)
    assert abs(chi_squared - 999) < 4 * math.sqrt(2 * 999)


@pytest.mark.slow
def test_functions_seeds_indices_and_draws_are_uncorrelated():
    samples = [sample(*x) for x in ((1, 0, 0), (2, 0, 0), (1, 1, 0), (1, 0, 1), (1, 2**32, 0))]
    rows = [row for reals, bells, whole in samples for row in (reals, bells, bells**2, whole)]
    assert np.abs(np.corrcoef(rows) - np.eye(len(rows))).max() < 5 / math.sqrt(COUNT)


def test_a_wide_range_has_no_bias():
    """From 64 bits, a remainder would favour the first third, and scaling one residue."""
    offsets = [integers(1, i, -(2**63), 2**62) + 2**63 for i in range(6000)]
    for thirds in ([x >> 62 for x in offsets], [x % 3 for x in offsets]):
        assert np.abs(np.bincount(thirds) - 2000).max() < 150


# Errors


BAD = [
    (uniform, (1.0, 0, 0, 1, 0), TypeError, "seed must be an integer, not 'float'"),
    (uniform, (1e19, 0, 0, 1, 0), TypeError, "seed must be an integer, not 'float'"),
    (normal, (0, np.float32(2), 0, 1, 0), TypeError, "index must be an integer, not 'float32'"),
    (normal, (0, 0, 0, 1, 0.5), TypeError, "draw must be an integer"),
    (normal, (0, 0, 0, 1, -1), ValueError, "draw must be from 0 to"),
    (normal, (0, 0, 0, 1, 2**56), ValueError, "draw must be from 0 to"),
    (normal, (0, 0, math.nan, 1, 0), ValueError, "mean must be finite, not nan"),
    (normal, (0, 0, 0, -1, 0), ValueError, "sd must be zero or more"),
    (uniform, (0, 0, 0, math.inf, 0), ValueError, "high must be finite"),
    (uniform, (0, 0, 2, 1, 0), ValueError, "high - low must be zero or more"),
    (uniform, (0, 0, -1e308, 1e308, 0), ValueError, "high - low must be finite"),
    (integers, (0, 0, 3, 3, 0), ValueError, "needs low < high"),
    (integers, (0, 0, 0, 2**63 + 1, 0), ValueError, "high <= 2"),
    (integers, (0, 0, 0.0, 6, 0), TypeError, "low must be an integer"),
    (integers, (0, 0, 0, 6.0, 0), TypeError, "high must be an integer"),
]
BEYOND_KERNELS = [
    (uniform, (2**64, 0, 0, 1, 0), ValueError, "seed must fit in 64 bits"),
    (uniform, (0, -(2**63) - 1, 0, 1, 0), ValueError, "index must fit in 64 bits"),
    (uniform, (None, 0, 0, 1, 0), TypeError, "seed must be an integer"),
    (uniform, (0, (1, 2), 0, 1, 0), TypeError, "index must be an integer, not 'tuple'"),
    (uniform, (0, 0, "0", 1, 0), TypeError, "must be real number"),
]


@pytest.mark.parametrize(("function", "arguments", "error", "message"), BAD + BEYOND_KERNELS)
def test_bad_arguments(function, arguments, error, message):
    with pytest.raises(error, match=message):
        function(*arguments[:4], draw=arguments[4])


@pytest.mark.parametrize(("function", "arguments"), [case[:2] for case in BAD])
def test_a_kernel_leaves_bad_arguments_to_cpython(function, arguments):
    def f(out, seed, index, a, b, draw):
        for i in range(len(out)):
            out[i] = function(seed, index, a, b, draw=draw) if i == 70 else i

    in_parallel(f, (np.zeros(100), *arguments), replays=1)


@pytest.mark.parametrize("tuning", [False, True])
def test_a_bad_argument_among_good_ones(device, tuning, request):
    def f(out, sd):
        for i in range(len(out)):
            out[i] = normal(1, i, sd=sd[i])

    if tuning:
        request.getfixturevalue("tuned")
    in_parallel(f, (np.zeros(300), 200.0 - np.arange(300)), device=device, replays=1)


# In kernels


@pytest.mark.bytecode
@pytest.mark.parametrize("floats", ["close", "exact"])
def test_the_same_bits_on_a_device(device, floats):
    in_parallel(draw_all, (*outputs(5000), 42, -100, 2**40), device=device, floats=floats)


def test_the_same_bits_when_tuned(tiler, tuned):
    in_parallel(draw_all, (*outputs(3000), 42), device=tiler)


def test_the_cuda_source_compiles():
    pytest.importorskip("cuda.bindings.nvrtc")
    source = liftgpu.parallel_loop("i")(draw_all).kernel_source("cuda", *outputs(COUNT), 42)
    assert nvrtc.build(source, nvrtc.options(90, "close")).startswith(b"\x7fELF")


@pytest.mark.parametrize("seed", [-1, 2**64 - 1, np.uint64(2**63), np.int8(-5)], ids=repr)
def test_seeds_of_every_class(device, seed):
    in_parallel(draw_all, (*outputs(), seed), device=device)


@pytest.mark.parametrize("dtype", [np.int64, np.uint64, np.int32])
def test_arguments_from_arrays(device, dtype):
    def f(out, words, scales):
        for i in range(len(words)):
            for j in range(len(words)):
                out[i, j, 0] = uniform(words[i], words[j], -scales[i], scales[j])
                out[i, j, 1] = normal(words[i], words[j], scales[i], scales[j], draw=j)

    n = len(EDGES)
    arguments = np.zeros((n, n, 2)), np.array(EDGES).astype(dtype), np.arange(n, dtype=np.float32)
    in_parallel(f, arguments, device=device)


def test_integers_in_ranges_of_every_width(device):
    def f(out, bounds):
        for i in range(len(out)):
            for k in range(len(bounds)):
                out[i, k] = integers(5, i, bounds[k, 0], bounds[k, 1])
            out[i, -2] = integers(5, i, 0, 2**63)
            out[i, -1] = integers(5, i, -(2**63), 2**63)

    in_parallel(f, (np.zeros((500, len(BOUNDS) + 2), np.int64), np.array(BOUNDS)), device=device)


def test_a_walk_that_ends_when_its_draws_say(device):
    def f(times):
        for walker in range(len(times)):
            x, step = 0.0, 0
            while abs(x) < 3.0:
                x += normal(9, walker, draw=step)
                step += 1
            times[walker] = step

    in_parallel(f, (np.zeros(300, np.int64),), "walker", device=device, floats="exact")


def test_it_needs_no_import_of_its_own_and_keeps_liftgpu_light():
    script = """if True:
        import sys, liftgpu
        assert liftgpu.random.__all__ == ["integers", "normal", "uniform"]
        assert "numpy" not in sys.modules
        import numpy as np
        @liftgpu.parallel_loop("i", device="cpu", strict=True)
        def f(out):
            for i in range(len(out)):
                out[i] = liftgpu.random.uniform(3, i)
        f(out := np.zeros(100))
        (loop,) = f.last_report.loops
        assert (loop.device, loop.parallel, loop.replays) == ("cpu", True, 0)
        assert out.tolist() == [liftgpu.random.uniform(3, i) for i in range(100)]
    """
    python("-c", script)


def test_explain_calls_it_too(uncalibrated):
    lifted = liftgpu.parallel_loop("i", device="cpu")(draw_all)
    (loop,) = liftgpu.explain(lifted, *outputs(), 1).loops
    assert (loop.device, loop.parallel) == ("cpu", True)
