"""Assignments to frames and series, which copy-on-write must not be able to tell from pandas'."""

import numpy as np
import pytest

from liftgpu import parallel_loop
from tests.support.interpreted import interpreting
from tests.support.tables import (
    ROWS,
    compiled,
    function,
    left_to_cpython,
    outcome,
    same,
    sample_frame,
)

pd = pytest.importorskip("pandas")

copy_on_write = pytest.mark.skipif(pd.__version__ < "3", reason="It is optional in pandas 2.")


def loop(body, header="for i in range(len(df))", before="pass"):
    return function(f"def f(df, res):\n {before}\n {header}: {body}")


def frame(index="plain"):
    return lambda: (sample_frame(index), [])


def test_stores_by_label_run_in_parallel(device):
    body = "df.at[j, 'a'] = row.a * row.k; df.loc[j, 'k'] = 2.0 * row.k"
    compiled(loop(body, "for j, row in df.iterrows()"), frame("text"), device)


def test_a_recurrence_runs_in_order():
    body = "df.iloc[i, 0] = 0.5 * df.a.iloc[i - 1] + df.b[i]"
    compiled(loop(body), frame(), parallel=False)


@pytest.mark.parametrize(("body", "replays"), [("{}", 0), ("i < 9 or put(df, i)", 1)])
def test_cpython_adds_a_new_column(body, replays):
    def put(df, i):
        df.loc[i, "new"] = i / 2

    f = loop(body.format("put(df, i)"))
    f.__globals__["put"] = put
    with interpreting():
        compiled(f, frame(), replays=replays)


@pytest.mark.parametrize("other", ["df.a", "df[:]", "df.a.values", "pd.Index(df.a)"])
def test_what_shares_a_column_keeps_its_values_or_not_as_in_pandas(other):
    with interpreting():
        compiled(loop("df.at[i, 'a'] = i", before=f"res.append({other})"), frame(), replays=1)


def test_a_series_is_assigned_to():
    f = loop("s[i] = s[i] + 1; s.iloc[i] *= 2", before="res.append(s := df.k.copy())")
    with interpreting():
        compiled(f, frame())


def test_a_frame_of_one_block_is_a_matrix():
    f = function("""
        def f(df, res):
            for i in range(len(df)):
                for j in range(df.shape[1]):
                    df.iloc[i, j] = df.iat[i, j] + j
    """)
    with interpreting():
        compiled(f, lambda: (pd.DataFrame(np.ones((4, 50))), []))


@pytest.mark.parametrize(
    "store",
    [
        "df.at[i, 'k'] = 1.0 if i < 20 else 1.5",
        "df.at[i, 'a'] = 1 if i < 20 else True",
        "df.at[i, 'f32'] = df.a[i] if i < 20 else df.a[i] / 3",
        "df.at[i, 'flag'] = i > 3 if i < 20 else 1",
        "df.at[i, 'ts'] = df.ts[i] if i < 20 else pd.NaT",
        "df.at[i, 'ts'] = df.ts[i] + pd.Timedelta(milliseconds=i // 20)",
        "df.loc[i + 9, 'a'] = 0",
    ],
)
def test_what_does_not_fit_is_left_to_pandas(store):
    with interpreting():
        loop_ = same(loop(store), frame())
    assert loop_.device == "cpu"
    assert loop_.replays


@pytest.mark.parametrize("rows", ["df", "df[1:]"])
def test_an_iterator_does_not_see_the_times_that_are_stored_ahead_of_it(rows):
    body = f"res.append(r.ts); df.at[min(r.Index + 1, {ROWS - 1}), 'ts'] = r.ts"
    left_to_cpython(loop(body, f"for r in {rows}.itertuples()"), frame(), "may be assigned to")


def test_a_row_keeps_its_values_across_a_store():
    body = "row = df.iloc[i]; df.at[i, 'a'] = 0; res.append(row.a)"
    with interpreting():
        compiled(loop(body), frame())


def test_a_window_of_another_column_may_be_kept():
    body = "window = df.b[: i + 1]; df.at[i, 'a'] = window.iloc[0] + window.iloc[-1]"
    with interpreting():
        compiled(loop(body, before="res.append(df.a.values)"), frame(), replays=1)


def test_times_are_stored_in_the_unit_of_their_column():
    moved = "df.at[i, 'ts'] += pd.Timedelta(minutes=i)"
    f = loop(f"{moved}; df.loc[i, 'gap'] = df.ts[i] - START if i % 3 else pd.NaT")
    f.__globals__["START"] = pd.Timestamp("2021-01-01")
    with interpreting():
        compiled(f, frame())


@copy_on_write
@pytest.mark.parametrize("column", ["s", "text", "new"])
def test_strings_are_written_back(column):
    body = f"df.loc[i, {column!r}] = '' if df.k[i] > 4 else df.kind[0]"
    with interpreting():
        compiled(loop(body, f"for i in range(2, {ROWS - 2})"), frame())


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("s = df.a; df.at[i, 'a'] = 0; res.append(s[i])", "kept while the loop assigns"),
        ("res.append(read_later(df.a, df, i))", "kept while the loop assigns"),
        ("df['a'][i] = 0", "a chained assignment"),
        ("df.iloc[i] = df.iloc[0]", "several items"),
        ("df.at[i, 'n'] = 0", "not of numbers, times or strings"),
        ("df.at[i, 'a'] = sum(r.a for r in df.itertuples())", "an inner loop over the rows"),
        pytest.param(
            "df.at[i, 's'] = max(s for s in df.s)",
            "a loop over a column of strings",
            marks=copy_on_write,
        ),
    ],
)
def test_what_is_left_to_cpython(body, why):
    def read_later(column, df, i):
        df.at[i, "a"] = 0
        return column[i]

    f = loop(body)
    f.__globals__["read_later"] = read_later
    left_to_cpython(f, frame(), why)


HELPERS = """
def put(view, df, i):
    df.at[i, "a"] = -1.0
    return 0
def column(df):
    return df.a
def first(view):
    return view.iloc[0]
"""


def with_helpers(body, before="pass"):
    header = "for i in range(len(df))"
    return function(f"{HELPERS}def f(df, res):\n {before}\n {header}: {body}")


@pytest.mark.parametrize(
    "body",
    [
        "put(df.a, df, i)",
        "put(df.b, df, i)",
        "put((df[:2], 1), df, i)",
        "df.b.iloc[put(0, df, i)]",
        "put(0, df, i); s = column(df)",
        "pair = df.a, 1; put(0, df, i)",
    ],
)
def test_a_view_that_has_no_name_makes_pandas_copy_too(body):
    with interpreting():
        same(with_helpers(body, "res.append(df.a.values)"), frame())


def test_a_view_that_a_helper_has_finished_with_does_not():
    f = with_helpers("put(first(df.a[i:]), df, i)", "res.append(df.a.values)")
    with interpreting():
        compiled(f, frame())


@pytest.mark.parametrize(
    "inner",
    [
        "a[i] = df.values[i - 1, 0] + 1",
        "for j, row in df.iterrows(): a[i] += row.a",
        "for j, t in enumerate(times): ticks[(j + 1) % 6] = t.second + 1",
    ],
)
def test_a_store_through_an_array_that_shares_a_column(inner):
    def make(copy):
        a, ticks = np.arange(6.0), np.arange(6) * 7
        df = pd.DataFrame({"a": a, "k": np.arange(6)}, copy=copy)
        return df, a, pd.Series(ticks.view("M8[s]"), copy=copy), ticks

    f = function(f"def f(df, a, times, ticks):\n for i in range(6):\n  {inner}")
    lifted = parallel_loop(device="cpu")(f)
    with interpreting():
        for copy, device in (True, "cpu"), (False, "python"):
            assert outcome(lifted, make(copy)) == outcome(f, make(copy))
            assert lifted.last_report.loops[0].device == device
