"""`apply` and `map` of a Python function, whose results have to get pandas' own dtype."""

import pytest

from liftgpu import parallel_loop
from tests.support.interpreted import interpreting
from tests.support.tables import (
    compiled,
    function,
    left_to_cpython,
    outcome,
    same,
    sample_frame,
    slow,
)

pd = pytest.importorskip("pandas")


def call(expression):
    return function(f"def f(df):\n return {expression}")


def frame():
    return (sample_frame("shuffled"),)


def test_a_function_of_rows_runs_in_parallel(device):
    compiled(call("df[['a', 'k']].apply(lambda r: r['a'] * r.k + r.name, axis=1)"), frame, device)


@pytest.mark.parametrize(
    "result",
    [
        "x > 4",
        "int(x)",
        "x if x > 4 else 0",
        "x if x > 4 else None",
        "np.float64(x) if x > 4 else 'low'",
        *slow("x if x > 4 else np.nan", "x if x > 4 else True", "x if x > 4 else 2**62 + 1"),
        *slow("np.float32(x)", "(x, 1)", "pd.Timedelta(days=int(x))"),
    ],
)
@pytest.mark.parametrize(
    "form",
    [
        "df.a.apply(lambda x: {})",
        *slow(
            "df.apply(lambda r: (lambda x: {})(r.a), axis=1)",
            "df.ts.map(lambda t: (lambda x: {})(t.hour / 3))",
            "df.s.apply(lambda s: (lambda x: {})(len(s) * 2.5))",
        ),
    ],
)
def test_the_dtype_is_inferred_as_in_pandas(form, result):
    with interpreting():
        compiled(call(form.format(result)), frame)


@pytest.mark.parametrize(
    "expression",
    [
        "df.apply(lambda r: (r.a, r.k, r.flag, r.f32, r.s, r.ts, r.n, r.gap, r.name), axis=1)",
        "df[['k', 'f32']].apply(lambda r: (r.k, r.iloc[1]), 'columns', result_type='expand')",
        "df[['s']].apply(lambda r: (r.s, r.name), axis=1)",
        "df.apply(lambda r, u, v: r.a * u + v, axis=1, args=(2,), v=3)",
        "df.k.apply(lambda x, u, v: (x, u, v), args=(2,), v=3)",
        "df.text.map(lambda x: 0 if pd.isna(x) else len(x))",
        "df.s.apply(lambda x: x.upper())",
        "df.gap.apply(lambda x: x.total_seconds())",
        "df.k.apply(lambda k: df.a.iloc[k])",
    ],
)
def test_items_have_the_classes_that_pandas_passes(expression):
    with interpreting():
        compiled(call(expression), frame)


@pytest.mark.parametrize("form", ["df.k.map(lambda k: {})", "df.apply(lambda r: {}, axis=1)"])
@pytest.mark.parametrize("result", ["(k - 3) * 2**61", "1 / (k - 3)"])
def test_cpython_runs_the_items_that_fault(form, result):
    with interpreting():
        loop = same(
            call(form.format(result.replace("k", "r.k") if "r:" in form else result)), frame
        )
    assert loop.launches and loop.replays


def test_names_attributes_and_flags_are_handed_on():
    f = function("""
        def f(df):
            df.attrs["unit"] = "km"
            df = df.set_flags(allows_duplicate_labels=False)
            made = df.a.map(lambda x: -x), df.s.apply(lambda s: s), df.apply(lambda r: r.a, axis=1)
            return [(x, x.attrs, x.flags.allows_duplicate_labels) for x in made]
    """)
    with interpreting():
        compiled(f, frame)


def test_rows_keep_their_values_while_the_function_assigns_to_the_frame():
    f = function("""
        def f(df):
            def g(row):
                df.at[(row.name + 1) % len(df), "a"] = row.a + 1
                return row.a
            return df.apply(g, axis=1)
    """)
    with interpreting():
        assert same(f, lambda: (sample_frame(),)).launches


def test_a_function_that_changes_its_row_is_left_to_pandas():
    f = function("""
        def f(df):
            def g(row):
                row["new"] = row.a * 2
                return row
            return df.apply(g, axis=1)
    """)
    left_to_cpython(f, frame, "an assignment to an item of a row")


def test_results_that_are_series_become_a_frame():
    left_to_cpython(call("df.a.apply(lambda x: pd.Series([x, 1]))"), frame, "a call to `Series")


@pytest.mark.parametrize(
    "expression",
    [
        "df[['a', 'k']].apply(lambda c: c.sum())",
        "df[['a', 'k']].apply(lambda r: r[0], axis=1, raw=True)",
        "df[['a', 'n']].apply(lambda r: r.n, axis=1)",
        "df.iloc[:0].apply(lambda r: r.a, axis=1)",
        "df.kind.map(lambda x: x * 2)",
        "df.n.apply(lambda x: x)",
        "df.k.map({1: 2})",
        "df.h.map(lambda x: 1, na_action='ignore')",
        "df.a.apply(lambda x: x * 2, by_row=False)",
    ],
)
def test_other_calls_go_to_pandas_as_they_are(expression):
    lifted = parallel_loop(device="cpu")(f := call(expression))
    assert outcome(f, frame()) == outcome(lifted, frame())
    assert not lifted.last_report.loops
