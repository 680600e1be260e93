"""Instants and durations of NumPy, `datetime` and pandas."""

import datetime as dt
import itertools
import random
import warnings
import zoneinfo

import numpy as np
import pytest

from tests.support.interpreted import interpreting
from tests.support.tables import compiled, function, left_to_cpython, same, slow

pd = pytest.importorskip("pandas")

NAT, LARGEST = -(2**63), 2**63 - 1
TICKS = [0, 1, -1, 7, 86_400, -86_401, 1_600_000_000, 10**12 + 1, -(10**15) - 3, 2**53 + 1]
EAST = dt.timezone(dt.timedelta(hours=5, minutes=30))
PARIS = zoneinfo.ZoneInfo("Europe/Paris")


def loop(body):
    return function(f"def f(a, b, res):\n for i in range(len(a)): {body}")


def stamps(unit, zone=None):
    ticks = [x for x in TICKS if unit in ("us", "ns") or abs(x) < 10**10]
    naive = [pd.Timestamp(np.datetime64(x, unit)) for x in ticks]
    return [x.tz_localize("UTC").tz_convert(zone) for x in naive] if zone else naive


VALUES = {
    **{
        dtype: lambda dtype=dtype: list(np.array([*TICKS, NAT, LARGEST]).view(dtype))
        for dtype in ("M8[D]", "M8[s]", "M8[ns]", "M8[M]", "m8[h]", "m8[us]", "m8[Y]")
    },
    "datetime": lambda: [dt.datetime.min, *(x.to_pydatetime() for x in stamps("us"))],
    "date": lambda: [dt.date.max, *(x.date() for x in stamps("s"))],
    "time": lambda: [dt.time.max, *(x.time() for x in stamps("us"))],
    "timedelta": lambda: [dt.timedelta(days=-3), *(dt.timedelta(microseconds=x) for x in TICKS)],
    "Timestamp[s]": lambda: stamps("s"),
    "Timestamp[ns]": lambda: [pd.Timestamp.max, *stamps("ns")],
    "Timestamp[east]": lambda: stamps("us", EAST),
    "Timestamp[Paris]": lambda: stamps("ms", PARIS),
    "Timedelta[s]": lambda: [pd.Timedelta(np.timedelta64(x, "s")) for x in TICKS],
    "Timedelta[ns]": lambda: [pd.Timedelta.min, *map(pd.Timedelta, TICKS)],
    "int": lambda: [0, 2, -3, 2**40, NAT],
}
OPERATIONS = ["x + y", "x - y", "x * y", "x / y", "x // y", "x % y", "x < y", "x == y", "x != y"]
GUARDED = """
def f(a, b, res):
    for i in range(len(a)):
        x, y = a[i], b[i]
        try:
            res.append({})
        except (ArithmeticError, TypeError, ValueError, AttributeError) as error:
            res.append(type(error))
"""


def check_pair(first, second, operation):
    """Return whether a kernel has run."""
    pairs = list(itertools.product(VALUES[first](), VALUES[second]()))
    random.Random(0).shuffle(pairs)
    a, b = map(list, zip(*pairs[:48], strict=True))
    return same(function(GUARDED.format(operation)), lambda: (a, b, [])).launches > 0


def is_defined(first, second, operation):
    operands = {"x": VALUES[first]()[3], "y": VALUES[second]()[3]}
    try:
        with warnings.catch_warnings(action="ignore"):
            eval(operation, operands)
    except (ArithmeticError, TypeError, ValueError):
        return False
    return True


def generated(count, seed):
    """Most operations are not defined for their classes, and only a few of those are taken."""
    cases = list(itertools.product(VALUES, VALUES, OPERATIONS))
    chance = random.Random(seed)
    chance.shuffle(cases)
    taken = (case for case in cases if is_defined(*case) or chance.random() < 0.1)
    return list(itertools.islice(taken, count))


@pytest.mark.parametrize("count", [10, *slow(100)])
def test_generated_pairs_of_classes_behave_as_in_cpython(count, pytestconfig):
    cases = generated(pytestconfig.getoption("programs") or count, pytestconfig.getoption("seed"))
    ran = 0
    with interpreting():
        for case in cases:
            try:
                ran += check_pair(*case)
            except AssertionError as error:
                raise AssertionError(f"{case}: {error}") from None
    assert ran >= len(cases) // 5


def shipments():
    sent = np.datetime64("2021-03-01T00:00") + np.arange(0, 9000, 37).astype("m8[m]")
    arrived = (sent + np.arange(len(sent)).astype("m8[h]")).astype("M8[s]")
    arrived[::17] = "NaT"
    return sent, arrived, []


def test_two_units_are_subtracted_and_nat_is_noticed(device):
    body = "res.append((np.isnat(b[i]), (b[i] - a[i]) / np.timedelta64(1, 'h'), b[i] >= a[i]))"
    compiled(loop(body), shipments, device)


@pytest.mark.parametrize(
    "body",
    [
        "res.append((b[i] - a[i], a[i] + np.timedelta64(i, 'ms'), -(a[i] - a[0]) * 2))",
        "res.append((abs(a[0] - b[i]), max(a[i], b[-1]), a[i] < np.datetime64('2021-03-04')))",
        "res.append((b[i].astype('M8[D]'), (b[i] - a[i]).astype('m8[h]').astype(int), a.shape))",
        "a[i] = b[i]",
        "b[i : i + 1] = a[i]",
        "res.append(len([x for x in a[i : i + 9] if x > b[i]]))",
    ],
)
def test_arrays_of_times(body):
    with interpreting():
        compiled(loop(body), shipments)


def test_a_field_of_times_is_read_at_its_record():
    def records():
        sent, arrived, res = shipments()
        return np.rec.fromarrays([sent, arrived], names="sent,arrived"), None, res

    with interpreting():
        compiled(loop("res.append((a[i].arrived - a['sent'][i], a.sent[i]))"), records)


def test_a_time_passes_from_one_iteration_to_the_next():
    f = function("""
        def f(a, b, res):
            last = None
            for now in a:
                if last is None or now - last > np.timedelta64(2, "h"):
                    last = now
                    res.append(now)
            return last, now
    """)
    compiled(f, shipments, parallel=False)


def days(box):
    """Every sort of day in the calendar, at varying times."""
    first = dt.datetime(1895, 12, 20, 3, 4, 5, 6)
    return [
        box(first + k * dt.timedelta(days=331, seconds=4001, microseconds=77)) for k in range(230)
    ]


FIELDS = "x.year, x.month, x.day, x.weekday(), x.isoweekday()"
CLOCK = f"{FIELDS}, x.hour, x.minute, x.second, x.microsecond, x.date(), x.time()"
CLOCK += ", x.time() > dt.time(9, 30)"
SPAN = "x.days, x.seconds, x.microseconds, x.total_seconds(), bool(x)"
STAMP = (
    f"{CLOCK}, x.quarter, x.day_of_week, x.day_of_year, x.normalize(), x.floor('15min'), x.value"
)


@pytest.mark.parametrize(
    ("box", "fields"),
    [
        (lambda x: x, CLOCK),
        *slow(
            (dt.datetime.date, FIELDS),
            (lambda x: pd.Timestamp(x).as_unit("s"), STAMP),
            (lambda x: pd.Timestamp(x, tz=EAST).as_unit("ns"), STAMP),
        ),
        (lambda x: x - dt.datetime(2000, 1, 1), SPAN),
        (
            lambda x: pd.Timedelta(x - dt.datetime(2000, 1, 1)) + pd.Timedelta(x.day),
            f"{SPAN}, x.floor('h')",
        ),
    ],
)
def test_fields(box, fields):
    with interpreting():
        compiled(loop(f"x = a[i]; res.append(({fields}))"), lambda: (days(box), None, []))


def test_durations_are_made_of_counts_and_constants():
    made = "dt.timedelta(i), dt.timedelta(weeks=-i, seconds=7), pd.Timedelta(hours=i, minutes=1)"
    folded = "pd.Timedelta('90s'), pd.Timestamp('2020-02-29 12:00'), dt.date(2020, 1, 2)"
    with interpreting():
        compiled(loop(f"res.append(({made}, {folded}))"), shipments)


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("res.append(b[i].hour)", "the zone `Europe/Paris`"),
        ("res.append(a[i] < np.datetime64('now'))", "does not start with its year"),
        ("res.append(b[i] < pd.Timestamp('today', tz='UTC'))", "does not start with its year"),
        ("res.append((a[i] - a[0]) * 1.5)", "arithmetic on a time and a number"),
        ("res.append(a[i] < dt.datetime(2021, 1, 1))", "with an object of type `datetime`"),
        ("res.append(a[[0, i]][1])", "an array of indices"),
    ],
)
def test_what_is_left_to_cpython(body, why):
    left_to_cpython(loop(body), lambda: (shipments()[0][:5], stamps("s", PARIS), []), why)


@pytest.mark.parametrize(
    ("key", "known"), [("x.date()", dt.date(1970, 1, 1)), *slow(("x.floor('D')", pd.Timestamp(0)))]
)
def test_times_are_keys_and_values(key, known):
    f = loop(f"x = a[i]; res.append(b.get({key}, x) - x); b[{key}] = x")
    times = [pd.Timestamp(k * 7 * 3600 * 10**9) for k in range(-20, 20)]
    with interpreting():
        compiled(f, lambda: (times, {known: times[0], 0: times[1]}, []), parallel=False)


def test_keys_that_may_be_equal_across_units_are_left_to_cpython():
    f = loop("res.append(b.get(a[i]))")
    left_to_cpython(f, lambda: (stamps("s"), dict.fromkeys(stamps("ms"), 1), []), "several classes")
