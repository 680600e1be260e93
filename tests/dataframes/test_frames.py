"""Loops over pandas' frames and series, and the labels and items that those read."""

import contextlib
import io
import warnings
from functools import partial

import numpy as np
import pytest

from liftgpu import parallel_loop
from liftgpu.frontend.iterators import cursor
from liftgpu.monitor import hot_loops
from tests.support import table_generator
from tests.support.interpreted import interpreting
from tests.support.tables import ROWS, compiled, function, left_to_cpython, same, sample_frame, slow

pd = pytest.importorskip("pandas")

EVERY_COLUMN = "a k flag f32 s ts gap n".split()


def loop(body, header="for i in range(len(df))"):
    return function(f"def f(df, res):\n {header}: {body}")


def frame(index="plain"):
    return lambda: (sample_frame(index), [])


def of_each_column(form):
    return f"res.append(({', '.join(form.format(name) for name in EVERY_COLUMN)}))"


def test_a_shuffled_index_is_read_by_label(device):
    compiled(loop("res.append(df['a'][i] * df.k[i] + df.b.iloc[i])"), frame("shuffled"), device)


@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("for i in range(len(df))", "df['{}'].iloc[-i]"),
        ("for i in range(len(df))", "df.iloc[i].{}"),
        ("for i in df.index", "df.at[i, '{}']"),
        ("for row in df.itertuples()", "row.{}"),
        ("for _, row in df.iterrows()", "row['{}']"),
        *slow(
            ("for i in range(3)", "[x for x in df['{}'][i:]][3]"),
            ("for i in range(3)", "[row.{} for row in df[i:].itertuples()][3]"),
            ("for i in range(3)", "[row.{} for _, row in df[i:].iterrows()][3]"),
        ),
    ],
)
def test_items_have_pandas_classes(header, form):
    with interpreting():
        compiled(loop(of_each_column(form), header), frame())


def test_a_row_of_numbers_has_their_common_dtype():
    body = "res.append((r.k, r['f32'], r.name, sum(r), r.max(), r.get('z', 0), df.iloc[i].k))"
    with interpreting():
        compiled(
            loop(body, "for i, r in df.iterrows()"), lambda: (sample_frame()[["k", "f32"]], [])
        )


@pytest.mark.parametrize("index", ["falling", "days", *slow("sparse", "floats", "text", "zoned")])
def test_labels_are_searched_for(index):
    f = loop("res.append((j, df.loc[j, 'a'], df.k[j]))", "for j in list(df.index)[::-1]")
    with interpreting():
        compiled(f, frame(index))


@pytest.mark.parametrize("index", ["shuffled", *slow("offset", "sparse")])
def test_a_label_that_is_not_there_raises(index):
    f = loop("res.append(df.a[j])", "for j in [*df.index, 40, 0]")
    with interpreting():
        compiled(f, frame(index), replays=1)


@pytest.mark.parametrize("index", ["repeated", *slow("compound", "periods")])
def test_odd_indexes_serve_by_position_only(index):
    with interpreting():
        compiled(loop("res.append(r.a + df.b.iloc[0])", "for _, r in df.iterrows()"), frame(index))
        left_to_cpython(loop("res.append(df.a[i])"), frame(index), "repeated or compound labels")


@pytest.mark.parametrize(
    "items",
    [
        "df.shape, len(df.a), df.a.size, df.empty, df.index[i], df.index.values[i]",
        "df.a.values[i], df.k.to_numpy()[i], df.ts.values[i], df.s.values[i]",
        "df.iloc[i, i % 5], df.iat[i, df.columns.get_loc('k')], 'k' in df, len(df.columns)",
        "sum(df[c][i] for c in ('a', 'k')), df.columns[i % 3], df.loc[i - 3 : i].shape",
        "pd.isna(df.text[i]), df.text[i] == 'x', df.kind[i] != 'x', isinstance(df.text[i], str)",
        "df.n[i] + 1, df.n[i] is pd.NA, pd.notna(df.h[i]), df.gap[i] > pd.Timedelta('9h')",
    ],
)
def test_other_ways_to_read(items):
    with interpreting():
        compiled(loop(f"res.append(({items}))"), frame())


@pytest.mark.parametrize(
    "call",
    [
        "{}.min()",
        *slow("{}.sum()", "{}.mean()", "np.max({})", "np.var({})", "{}.std(ddof=2)"),
    ],
)
def test_reductions_skip_nans_and_keep_the_order_of_their_sums(call):
    def uneven():
        x = np.random.default_rng(0).normal(size=200)
        return pd.DataFrame({"x": np.where(x > 0.5, np.nan, x), "k": (x * 2**58).astype(int)}), []

    windows = "df.x[i : i * i]", "df.k.iloc[2 * i : i * i]"
    body = f"res.append(({', '.join(map(call.format, windows))}))"
    with interpreting():
        compiled(loop(body, "for i in range(15)"), uneven, replays=4)


@pytest.mark.parametrize("texts", [["", "añ😀", None, "b"], *slow(["a", "bc", None, ""], [""] * 4)])
def test_strings_are_found_in_slices_and_chunks_of_a_column(texts):
    def chunked():
        column = pd.Series(texts * 3, dtype="string")
        return pd.DataFrame({"s": pd.concat([column[1:], column[:5]])})[2:], []

    with interpreting():
        compiled(loop("res.append((s, pd.isna(s) or len(s)))", "for s in df.s"), chunked)


def test_the_misuse_of_a_missing_value_raises_in_its_iteration():
    with interpreting():
        compiled(loop("res.append(df.text[i + 1].upper())"), frame(), replays=1)
        compiled(loop("res.append(1 if df.n[i] > 3 else 0)"), frame(), replays=1)


@pytest.mark.parametrize("item", ["df.text[i]", "df.gap[29 - i]", "df.gap.values[29 - i]"])
def test_a_container_finds_a_missing_value_by_its_identity(item):
    with interpreting():
        compiled(loop(f"x = {item}; res.append(x in (x,))"), frame(), replays=ROWS)


@pytest.mark.bytecode
def test_a_row_of_iterrows_outlives_its_iteration():
    f = function("""
        def f(df, res):
            before = None
            for _, row in df.iterrows():
                if before is not None and row.a > before["a"] and row.ts > before.ts:
                    res.append(row)
                    best = row
                before = row
            return before, row is before, best is res[-1]
    """)
    with interpreting():
        compiled(f, frame("text"), parallel=False)


def columns():
    df = sample_frame()
    chunked = pd.concat([df.s[:7], df.s[:0], df.text[7:]])
    long = pd.Series(pd.date_range("2020", periods=10_020, freq="min"))
    python_strings = df.s.astype(pd.StringDtype("python"))
    return [df.a, df.index, df.ts, df.gap, df.n, df.n.fillna(0), chunked, long, python_strings]


@pytest.mark.bytecode
@pytest.mark.parametrize("number", range(9))
def test_a_cursor_finds_and_moves_the_position_of_a_running_iterator(number):
    column = columns()[number]
    items = list(map(str, column))
    for taken, skipped in [
        (0, 0),
        (0, 3),
        (1, 8),
        (9, 2),
        (len(items) - 5, 1),
        (4, len(items) - 4),
    ]:
        iterator = iter(column)
        for _ in range(taken):
            next(iterator)
        place = cursor(iterator)
        assert place.length == len(items) - taken
        place.skip(skipped)
        assert list(map(str, iterator)) == items[taken + skipped :]


@pytest.mark.bytecode
@pytest.mark.parametrize(
    "header",
    [
        "for (_, s), k in zip(df.s.items(), df.k)",
        "for _, _, _, k, _, _, s, *_ in df.itertuples(name=None)",
        "for k, s in df[['k', 's']].itertuples(index=False)",
        "for k, s in zip(df.k, df.s)",
    ],
)
def test_a_kernel_goes_on_after_a_fault(header):
    with interpreting():
        loop_ = compiled(
            loop("res.append((s, 2**62 * (k // 7 + 1)))", header), frame("days"), replays=ROWS
        )
    assert loop_.launches > 1


@pytest.mark.parametrize(
    "statement",
    [
        "res.append(sum(x * 2 for x in df.a))",
        "res.append(max(row.a * row.k for row in df.itertuples()))",
        "res.append(list(row.ts for _, row in df.iterrows()))",
        "for x in bar(df.index): res.append(df.a[x])",
        "for _, row in bar(df.iterrows()): res.append(row.s)",
    ],
)
def test_other_loops_take_pandas_iterators_too(statement):
    bar = partial(pytest.importorskip("tqdm").tqdm, file=io.StringIO())
    with interpreting():
        compiled(function(f"def f(df, res):\n {statement}", bar=bar), frame())


def test_the_monitor_sees_how_many_rows_are_left():
    df = sample_frame()
    for rows in (df.iterrows(), df.itertuples(), enumerate(df.s), zip(df.a, df.ts, strict=True)):
        next(rows)
        assert hot_loops._rows_left(rows) == ROWS - 1
    assert hot_loops._rows_left(iter(df.groupby("k"))) is None


@pytest.mark.parametrize("action", ["default", "once"])
def test_a_warning_that_is_shown_once_is_not_lost(action):
    def shown(f):
        with warnings.catch_warnings(record=True, action=action) as caught:
            f(sample_frame(), [])
        return [x.category for x in caught if issubclass(x.category, DeprecationWarning)]

    body = "res.append(df.ts[i].dayofyear)"
    assert shown(parallel_loop(device="cpu")(loop(body))) == shown(loop(body))


def test_a_warning_that_may_be_shown_every_time_is_left_to_pandas():
    f = loop("res.append(df.ts[i].dayofweek)")
    same(f, frame())
    lifted, expected, actual = parallel_loop(device="cpu")(f), [], []
    with warnings.catch_warnings(action="ignore"), interpreting():
        f(sample_frame(), expected)
        lifted(sample_frame(), actual)
    assert (actual, lifted.last_report.loops[0].device) == (expected, "cpu")


class Subclass(pd.DataFrame):
    def __getitem__(self, key):
        return super().__getitem__(key) * 2


def shadowed(df):
    object.__setattr__(df, "a", df.b)
    return df


@pytest.mark.parametrize(
    ("change", "body", "why"),
    [
        (Subclass, "df['a'][i]", "`super"),
        (shadowed, "df.a[i]", "the attribute `a`"),
        (lambda df: df.rename(columns={"b": "a"}), "df.k[i]", "repeated or compound labels"),
        (lambda df: df.astype({"a": "Sparse[float]"}), "df.a[i]", "a column of such items"),
        (lambda df: df[["a", "n"]], "df.iloc[i].a", "common dtype is an extension"),
        (lambda df: df, "df.a[i > 3]", "where pandas is given a position"),
        (lambda df: df, "(df.a + 1)[i]", "arithmetic on"),
        (lambda df: df, "df.f32[:i].sum()", "not of float64 or int64"),
        (lambda df: df[["ts", "h"]], "sum(r.h > 0 for _, r in df.iterrows())", "may infer"),
    ],
)
def test_what_is_left_to_cpython(change, body, why):
    left_to_cpython(loop(f"res.append({body})"), lambda: (change(sample_frame()), []), why)


def test_a_patched_class_is_left_to_cpython(monkeypatch):
    monkeypatch.setattr(pd.Series, "mean", lambda _: 1.0)
    left_to_cpython(loop("res.append(df.a.mean())"), frame(), "the attribute `mean`")
    monkeypatch.setattr(pd.Series, "__getitem__", lambda _, key: key)
    left_to_cpython(loop("res.append(df.a[i])"), frame(), "patched")


@pytest.mark.parametrize(
    ("count", "where"),
    [
        (6, "interpreter"),
        pytest.param(60, "interpreter", marks=pytest.mark.slow),
        pytest.param(6, "cpu", marks=pytest.mark.slow),
    ],
)
def test_generated_programs_behave_as_in_cpython(count, where, pytestconfig):
    first = pytestconfig.getoption("seed") * 10**6 + count * 1000
    count, ran = pytestconfig.getoption("programs") or count, 0
    for seed in range(first, first + count):
        source, index = table_generator.program(seed)
        try:
            with interpreting() if where == "interpreter" else contextlib.nullcontext():
                ran += same(function(source), frame(index)).launches > 0
        except AssertionError as error:
            raise AssertionError(f"{error}\nwith the index {index!r} in\n{source}") from None
    assert ran >= count // 3
