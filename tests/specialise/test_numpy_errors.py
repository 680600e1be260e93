"""Where a warnings filter or `np.errstate` makes an error of NumPy's raise, so does a loop."""

import contextlib
import copy
import itertools
import math
import sys
import warnings

import numpy as np
import pytest

from liftgpu import parallel_loop, random
from liftgpu.ir.interpreter import Fault, interpret
from liftgpu.passes.cleanup import clean
from liftgpu.specialise.core import errstate
from liftgpu.specialise.core.inputs import Inputs
from liftgpu.specialise.driver import specialise
from tests.conformance.casebook import Outcome, mismatch
from tests.specialise.test_scalars import Lowered, samples
from tests.support.harness import define, job_of, python, reals

N, AT = 600, 400
LARGEST = np.finfo(float).max


@contextlib.contextmanager
def filtered(*filters):
    """The last is tried first. liftgpu's own warnings raise too, where these make them."""
    with warnings.catch_warnings():
        warnings.resetwarnings()
        for action, options in (("ignore", {}), *filters):
            warnings.filterwarnings(action, **options)
        yield


def fatal():
    return filtered(("error", {}))


def outcome(function, arguments):
    try:
        return Outcome(function(*arguments), None, arguments)
    except Exception as error:
        return Outcome(None, (type(error), str(error)), arguments)


def check(lifted, *arguments, raises, rtol=0.0):
    """Assert CPython's behaviour in the present state, and return the report on loop `i`."""
    expected = outcome(lifted.__wrapped__, copy.deepcopy(arguments))
    actual = outcome(lifted, copy.deepcopy(arguments))
    assert mismatch(expected, actual, rtol) is None
    assert bool(expected.error) == raises
    return next(loop for loop in lifted.last_report.loops if loop.variable == "i")


def loop(body, device="cpu", start="0", **options):
    source = f"def f(a, out):\n s = {start}\n for i in range(len(a)):\n  {body}\n return s"
    return parallel_loop("i", device=device, **options)(define(source, np=np))


def spoilt(array, value, at=AT):
    array = array.copy()
    array[at] = value
    return array


def ran(report):
    return report.device, report.parallel, report.replays


@pytest.mark.parametrize(
    ("filters", "trapped"),
    [
        ([], ""),
        ([("error", {"category": UserWarning})], ""),
        ([("error", {"category": RuntimeWarning})], "divide over invalid"),
        ([("error", {"message": "divide by zero", "category": RuntimeWarning})], "divide"),
        (
            [("error", {"message": ".*scalar add", "category": RuntimeWarning})],
            "divide over invalid",
        ),
        ([("error", {"module": "mine", "category": RuntimeWarning})], "divide over invalid"),
        ([("error", {}), ("ignore", {"category": RuntimeWarning})], "deprecated"),
        ([("error", {}), ("always", {"message": "invalid"})], "divide over deprecated"),
        ([("error", {}), ("ignore", {"module": "other"})], "divide over invalid deprecated"),
    ],
)
def test_which_errors_the_filters_trap(filters, trapped):
    with filtered(*filters):
        assert errstate.trapped() == trapped
        with np.errstate(all="ignore", under="call"):
            assert errstate.trapped().removesuffix(" deprecated") == "under"


@pytest.mark.parametrize("error", ["divide", "over", "under", "invalid"])
@pytest.mark.parametrize(
    "expression",
    [
        *(f"a {symbol} b" for symbol in ("+", "-", "*", "/", "//", "%")),
        *(f"np.{name}(a, b)" for name in ("power", "fmod", "hypot", "logaddexp", "floor_divide")),
        *(f"np.{name}(a)" for name in ("sqrt", "log", "exp", "arcsin", "float32")),
        "-a",
        "abs(a)",
    ],
)
def test_no_operation_misses_an_error(expression, error):
    lowered = Lowered(expression, np=np)
    for kind in (np.int8, np.uint64, np.int64, np.float32, np.float64):
        rows = list(itertools.product(samples(kind), repeat=1 + expression.endswith((" b", " b)"))))
        with filtered(), np.errstate(all="ignore", **{error: "raise"}):
            inputs = Inputs(lowered.frame(rows[0]))
            kernel = clean(specialise(lowered.lifted, inputs, lowered.context))
            for values in rows:
                if outcome(lowered.python, values).error:
                    with pytest.raises(Fault):
                        scalars = inputs.signature.bind(lowered.frame(values)).scalars
                        interpret(kernel, scalars, {}, 1)
                        pytest.fail(f"NumPy signals for {values}")


@pytest.mark.parametrize("state", [fatal, lambda: np.errstate(all="raise")])
def test_it_raises_after_the_same_writes(state, device):
    lifted, a = loop("out[i] = 1.0; out[i] = 1.0 / a[i]", device), reals(N)
    passing = spoilt(spoilt(a, math.nan, 7), math.inf, 9)
    with state():
        assert ran(check(lifted, passing, np.zeros(N), raises=False)) == (device, True, 0)
        assert ran(check(lifted, spoilt(a, 0), np.zeros(N), raises=True)) == (device, True, 1)


def test_a_kernel_has_no_checks_unless_they_are_asked_for():
    lifted, arguments = loop("out[i] = 1.0 / a[i]"), (reals(N), np.zeros(N))
    for state, checked in [(filtered, False), (fatal, True), (filtered, False)]:
        with state():
            assert job_of(lifted, *arguments).plan.can_fault == checked


def test_a_rerun_heeds_a_new_filter():
    lifted, arguments = loop("out[i] = 1.0 / a[i]"), (spoilt(reals(N), 0), np.zeros(N))
    for _ in range(2):
        with filtered():
            for _ in range(3):
                assert ran(check(lifted, *arguments, raises=False)) == ("cpu", True, 0)
            warnings.simplefilter("error", RuntimeWarning)
            for _ in range(3):
                check(lifted, reals(N), np.zeros(N), raises=False)
            check(lifted, *arguments, raises=True)


def test_a_callback_is_called_for_each_error():
    lifted, calls = loop("out[i] = 1.0 / a[i]"), []
    with np.errstate(divide="call", call=lambda *error: calls.append(error)):
        lifted(spoilt(reals(N), 0, [5, AT]), np.zeros(N))
    assert (len(calls), ran(lifted.last_report.loops[0])) == (2, ("cpu", True, 2))


@pytest.mark.parametrize(
    ("body", "dtype", "bad"),
    [
        ("s += a[i]", np.int64, [2**62, 2**62]),
        ("s += a[i]", np.int32, [2**31 - 9, 0]),
        ("s += a[i]", np.float64, [LARGEST, LARGEST]),
        ("s -= a[i]", np.float32, [math.inf, -math.inf]),
        ("s += a[i]; out[i] = s", np.int64, [2**62, 2**62]),
        ("s += a[i]; out[i] = s", np.float64, [LARGEST, LARGEST]),
        ("out[i % 2] += a[i]", np.int64, [2**62, 2**62]),
        ("out[i % 2] += a[i]", np.float64, [LARGEST, LARGEST]),
        ("s = max(s, a[i] * a[i])", np.float64, [1e200, 0]),
    ],
)
def test_a_reduction_stays_parallel_and_overflows_where_it_does_in_order(body, dtype, bad, device):
    lifted = loop(body, device, f"np.{dtype.__name__}(0)")
    a, out = (np.arange(N) % 7).astype(dtype), np.zeros(N, dtype)
    with fatal():
        assert ran(check(lifted, a, out, raises=False)) == (device, True, 0)
        # The terms that follow would bring a sum in another order back into range.
        a[[AT, AT + 2, AT + 4, AT + 6]] = [*bad, *(-x for x in bad)]
        assert check(lifted, a, out, raises=True).device == device


@pytest.mark.parametrize("body", ["s += a[i]", "out[i % 2] += a[i]"])
def test_a_sum_that_starts_near_its_limit(body):
    lifted = loop(body, start="np.int64(2**63 - 100)")
    with fatal():
        check(lifted, np.ones(N, np.int64), np.full(2, 2**63 - 100), raises=True)


@pytest.mark.parametrize(
    ("body", "a", "bad"),
    [
        ("s *= a[i]", np.ones(N, np.int64), 2**40),
        ("out[i % 2] += a[i]", np.zeros(N, np.uint8), 200),
        ("s += a[i]", np.resize([2**61, -(2**61)], 5000), 2**63 - 1),
    ],
)
def test_what_cannot_be_checked_in_parallel_runs_in_order_with_no_warning(body, a, bad):
    lifted = loop(body, start="np.int64(1)")
    with fatal():
        report = check(lifted, a, a.copy(), raises=False)
        assert (report.device, report.parallel) == ("cpu", False)
        assert "order of the terms" in report.reason
        check(lifted, spoilt(a, bad, [AT, AT + 2]), a.copy(), raises=True)


@pytest.mark.parametrize("bad", [[1e200, 1e200], [0, math.inf]])
def test_a_product_of_floats(bad):
    lifted, a = loop("s *= a[i]", start="1.0"), np.resize([0.5, 2.0], N)
    with fatal():
        assert ran(check(lifted, a, a, raises=False)) == ("cpu", True, 0)
        check(lifted, spoilt(a, bad, [5, AT]), a, raises=True)


@pytest.mark.parametrize(
    "body",
    [
        "1.0 / a[i]",
        "out[i] = (1.0 / a[i])[0]",
        "out[i] = np.any(np.log(a[i]) > -1)",
        "out[i] = np.where(a[i] > 0, 2 / a[i] + 1, 0.0).max()",
        "a[i] /= a[i]",
    ],
)
def test_an_element_that_is_never_read_raises_too(body):
    lifted, a = loop(body), reals((N, 4))
    with fatal():
        assert ran(check(lifted, a, np.zeros(N), raises=False)) == ("cpu", True, 0)
        check(lifted, spoilt(a, 0, (AT, 3)), np.zeros(N), raises=True)


def test_what_wraps_in_silence_is_no_fault():
    def f(a, out):
        for i in range(len(a)):
            out[i] = (a[i] * a[i])[0] + random.integers(5, i, 0, 9) * random.normal(5, i)

    with fatal():
        lifted = parallel_loop("i", device="cpu")(f)
        report = check(lifted, np.full((N, 2), 2**40), np.zeros(N), raises=False, rtol=1e-12)
    assert ran(report) == ("cpu", True, 0)


def test_a_store_that_overflows():
    lifted = loop("out[i] = float(a[i])")
    with fatal():
        report = check(lifted, spoilt(reals(N), 1e100), np.zeros(N, np.float32), raises=True)
    assert ran(report) == ("cpu", True, 1)


def test_a_deprecated_operator():
    lifted = loop("out[i] = ~(i > 9) if a[i] == 0 else 1")
    arguments = spoilt(reals(N), 0), np.zeros(N)
    with filtered():
        assert ran(check(lifted, *arguments, raises=False)) == ("cpu", True, 0)
    with fatal():
        check(lifted, *arguments, raises=sys.version_info >= (3, 12))


@pytest.mark.parametrize("state", [fatal, lambda: np.errstate(all="raise")])
@pytest.mark.parametrize(("inside", "between"), [(1.0, 1.0), (1e20, 1.0), (1.0, 1e20)])
def test_a_region_raises_in_its_kernels_and_between_them(state, inside, between, device):
    def f(u, v, inside, between):
        for t in range(40):
            for i in range(len(u)):
                v[i] = u[i] * inside
            between = between * between
            u, v = v, u

    lifted, raises = parallel_loop("i", device=device)(f), inside * between > 1
    with state():
        report = check(lifted, reals(N), np.zeros(N), inside, np.float64(between), raises=raises)
    assert report.device == device
    assert "throughout loop `t`" in report.reason


def test_a_script_under_an_error_filter(tmp_path):
    (script := tmp_path / "divide.py").write_text(
        "import numpy as np\n"
        "a, out = np.ones(6_000_000), np.zeros(6_000_000)\n"
        "a[5_900_000] = 0\n"
        "try:\n"
        "    for i in range(len(a)):\n"
        "        out[i] = np.sqrt(1.0 / a[i])\n"
        "except RuntimeWarning as error:\n"
        "    print(error, i, out.sum())\n"
    )
    report = tmp_path / "report.txt"
    done = python(
        "-W", "error", "-m", "liftgpu", "run", "--device", "cpu", "--report", report, script
    )
    assert "divide by zero encountered in scalar divide 5900000 5900000.0" in done.stdout
    assert "cpu" in report.read_text()
