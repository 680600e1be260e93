"""Inner loops that end at different times, to which `cpu` gives a head start in vectors."""

import math
import re
import signal
import subprocess

import numpy as np
import pytest

from liftgpu import parallel_loop
from liftgpu.codegen.dialects import C
from liftgpu.runtime.devices import registry
from tests.support.divergent_generator import Divergent
from tests.support.harness import compare, define, in_parallel, job_of, reals

pytestmark = pytest.mark.usefixtures("tuned")

ITEMS = {
    "mandelbrot": """
        z = 0j
        for n in range(60):
            if abs(z) > 2: break
            z = z * z + complex(a[i] / 4 - 2, 0.4)
        out[i] = n""",
    "newton": """
        x = a[i]
        while abs(x * x - a[i]) > 1e-12:
            x = (x + a[i] / x) / 2
        out[i] = x""",
    "collatz": """
        n, steps = i + 1, 0
        while n != 1:
            n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
        out[i] = steps""",
    "euclid": """
        m, n = i * 7919, 104729 - i
        while n:
            m, n = n, m % n
        out[i] = m""",
    "rejection": """
        s, total = i + 1, 0.0
        for _ in range(20):
            while True:
                s = s * 16807 % 2147483647
                if s < 1e9: break
            total += s / 1e9
        out[i] = total""",
    "search": """
        for k in range(len(a) - 1, -1, -1):
            if a[k] < a[i] - 1: break
        out[i] = k""",
}


def over_items(item):
    return define(f"def f(a, out):\n for i in range(len(out)):{item}", math=math)


def is_masked(function, *arguments):
    tile = job_of(function, *arguments).plan.stages[0].tile(C)
    return bool(tile and tile.head_start)


def masked(function, arguments, **options):
    in_parallel(function, arguments, **options)
    assert is_masked(function, *(arguments() if callable(arguments) else arguments))


@pytest.mark.parametrize("name", ITEMS)
def test_each_kind_of_loop(name):
    masked(over_items(ITEMS[name]), (reals(1100), np.zeros(1100)))


@pytest.mark.parametrize("name", ITEMS)
@pytest.mark.parametrize("flags", [[], pytest.param(["-mno-avx512f"], marks=pytest.mark.slow)])
def test_gcc_reports_that_the_masked_loop_is_vectorised(name, flags, tmp_path):
    cpu = registry.find("cpu")
    command = [*cpu._compiler.command, *cpu.options("close")]
    macros = subprocess.check_output([*command, "-dM", "-E", "-xc", "/dev/null"], text=True)
    if "__clang__" in macros or "__AVX2__" not in macros:
        pytest.skip("The report is GCC's, for AVX2.")
    source = job_of(over_items(ITEMS[name]), reals(1100), np.zeros(1100)).plan.source(C)
    (code := tmp_path / "kernel.c").write_text(source)
    arguments = [*flags, "-fopt-info-vec-optimized", code, "-o", tmp_path / "kernel.so"]
    report = subprocess.run([*command, *arguments], capture_output=True, text=True, check=True)
    lines = enumerate(source.splitlines(), 1)
    (loop,) = (n for n, line in lines if "LG_APART" in line and "lg_span" in line)
    assert re.search(rf":{loop}:\d+: optimized: loop vec", report.stderr)


def test_the_model_prices_a_masked_loop_below_a_scalar_one(monkeypatch):
    def predicted():
        lifted = parallel_loop("i", device="cpu")(over_items(ITEMS["mandelbrot"]))
        lifted(reals(20_000), np.zeros(20_000))
        return lifted.last_report.loops[0].predicted_seconds["cpu"]

    in_lanes = predicted()
    monkeypatch.setattr("liftgpu.compiler.tuning.choose_masks", lambda *_: {})
    assert in_lanes < predicted()


@pytest.mark.slow
def test_generated_loops(pytestconfig):
    count, found = pytestconfig.getoption("programs") or 30, 0
    for turn in range(count):
        program = Divergent(pytestconfig.getoption("seed") * count + turn)
        lifted = parallel_loop("i", device="cpu")(function := program.function())
        print(program, program.source)
        with np.errstate(all="ignore"):
            warned = compare(function, lifted, program.arguments)
            found += not warned and is_masked(function, *program.arguments())
    assert found >= count // 3


@pytest.mark.parametrize(
    "test", ["abs(z) < r", "abs(z) <= r", "r < abs(z)", "abs(z) < abs(r * 1j)"]
)
def test_lengths_at_a_tie_or_beyond_the_range_of_squares(test):
    source = f"""
        def f(c, limits, out):
            for i in range(len(c)):
                z, r = complex(c[i]), float(limits[i])
                for n in range(20):
                    if not {test}: break
                    z = z.conjugate()
                out[i] = n
    """
    scales = np.repeat([1, 1e-170, 1e-155, 1e-30, 1e30, 1e170, 5e-324, 0], 100)
    c = (reals(800) + 1j * reals(800, 1)) * scales
    limits = np.abs(c) * (1 + np.tile([-2e-16, 0, 3e-16, -0.1, 0.1, -2, 1e9, math.nan], 100))
    masked(define(source), (c, limits, np.zeros(800)))


@pytest.mark.parametrize("divisor", ["d[i]", "10", "2147483647"])
def test_quotients_of_any_size(divisor):
    source = f"""
        def f(a, d, out):
            for i in range(len(a)):
                n, total = a[i], 0
                while n > 1 or n < -1:
                    n, total = n // {divisor}, total ^ n % {divisor}
                out[i] = total
    """
    draw = np.random.default_rng(0)
    a, d = (draw.integers(-(2**63), 2**63, 3000) >> draw.integers(0, 62, 3000) for _ in "ad")
    d[abs(d) < 2] = 7
    a[::3] -= a[::3] % d[::3]
    masked(define(source), (a, d, np.zeros(3000, int)))


@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.uint64])
def test_quotients_of_other_widths(dtype):
    item = """
        n, total = a[i], a[0]
        while n > 0:
            n, total = n // a[1] if n % 2 else n // 4, total ^ n % a[2]
        out[i] = total % 100"""
    a = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, 1100, dtype)
    a[1:3] = 3, 11
    masked(over_items(item), (a, np.zeros(1100)))


def test_an_int_that_outgrows_64_bits_is_left_to_cpython():
    item = """
        n = i + 1 if i != 700 else 2**61 + 2**60 - 1
        while n != 1:
            n = 3 * n + 1 if n % 2 else n // 2
        out[i] = n"""
    masked(over_items(item), (reals(1), np.zeros(1100)), replays=1)


@pytest.mark.parametrize("fault", ["out[i] = 1 / float(a[i] - 3)", "a[int(x) * 2000]"])
def test_a_fault_after_the_loop_comes_before_lanes_that_never_end(fault, monkeypatch):
    monkeypatch.setattr("liftgpu.codegen.tiles.masks._MOST_WORK", 1 << 20)
    item = f"""
        x = a[i]
        while x > 0:
            x -= a[i] < 20
        if i == 5: x = 1
        {fault}"""
    a = np.r_[reals(5), 3, np.full(600, 30.0)]
    masked(over_items(item), (a, np.zeros(606)), replays=1)


def test_items_go_on_by_themselves_when_the_masked_loop_has_had_its_share(monkeypatch):
    monkeypatch.setattr("liftgpu.codegen.tiles.masks._MOST_WORK", 1 << 16)
    masked(over_items(ITEMS["collatz"]), (reals(1), np.zeros(1100)))


def test_lanes_that_never_end_stop_for_a_signal():
    def interrupt(*_):
        raise TimeoutError

    function = over_items(ITEMS["newton"])
    lifted, out = parallel_loop("i", device="cpu")(function), np.zeros(1100)
    lifted(reals(1100), out.copy())
    before = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(TimeoutError):
            lifted(-reals(1100), out)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert is_masked(function, -reals(1100), out)
    assert not out.any()


def test_a_load_that_is_not_sure_to_be_in_bounds_keeps_its_branch():
    item = """
        if i % 2:
            x = a[i // 2 * 2**(40 * (1 - i % 2))]
            while x > 1: x /= 1.5
            out[i] = x"""
    masked(over_items(item), (reals(550), np.zeros(1100)))


def test_tiles_that_rest_from_the_masked_loop_give_the_same_results():
    item = """
        x = a[i]
        while x > 8.5:
            x = math.sqrt(x / 1.1) / 3 + math.sqrt(x + 1) / (x + 2) + 7 / (x + 7) + x / 1.3
        out[i] = x"""
    masked(function := over_items(item), arguments := (reals(12_000), np.zeros(12_000)))
    assert "lg_rest_masks(&" in job_of(function, *arguments).plan.source(C)


@pytest.mark.parametrize(
    "loop",
    [
        "while x > 1: x /= 2; out[i] += 1",
        "while x > 1: x /= 1 + a[int(x)]",
        "while x > 1: x = math.log(x)",
        "for _ in range(30):\n   if x > 20: break\n   x += x**-1.5 + 2.0**-x if x < 1 else 1",
        "if i % 99 == 0:\n   x = math.atan(x) ** 1.5 + x**2.5\n   while x > 1: x /= 2",
        "while x > 1: x = math.fmod(x, 1.5) - 0.6",
    ],
)
def test_loops_that_stay_scalar(loop):
    function = over_items(f"\n  x = a[i]\n  {loop}\n  out[i] += x")
    in_parallel(function, arguments := (reals(1100), np.zeros(1100)))
    assert not is_masked(function, *arguments)
