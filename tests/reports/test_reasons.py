"""A reason lists all that blocks a loop, in the user's words, with no remedy that misleads."""

import colorsys
import inspect
import re
import statistics
from types import SimpleNamespace

import numpy as np
import pytest

from liftgpu import parallel_loop
from tests.conformance.test_conformance import CASES
from tests.support.harness import compare, declined, define, in_parallel, observe, reals
from tests.support.interpreted import interpreting


class Ball:
    def __init__(self, x):
        self.x = x


def loop(*lines, helpers=""):
    """Its first statement is on line 4."""
    body = "".join(f"  {line}\n" for line in lines)
    head = "def f(a, b, m, xs, balls, s):\n t = u = 0.5\n for i in range(1, 8):\n"
    source = f"{head}{body} return t, u\n{helpers}"
    return define(source, np=np, statistics=statistics, colorsys=colorsys)


def arguments():
    mixed = [1, 2.5] * 5
    return reals(10), reals(10, 1), reals((10, 3)), mixed, list(map(Ball, mixed)), "text"


def reason(*lines, helpers="", arguments=arguments):
    """Why the loop over `i` is not parallel."""
    f = loop(*lines, helpers=helpers)
    lifted = parallel_loop("i", device="cpu")(f)
    with interpreting():
        compare(f, lifted, arguments, rerun=False)
    assert not lifted.last_report.loops[0].parallel
    return lifted.last_report.loops[0].reason


def test_every_obstacle_is_named_once():
    lines = ['print(f"{i:3} {a[i]!r}")', "seen = open(s)", "word = s.expandtabs()", "print(word)"]
    f = loop(*lines, "b[i] = np.unwrap(a)[0] + len(seen) + len(word)")
    warning = declined(f, arguments, "It uses these")
    assert warning.endswith(
        "\n  It uses these, which are not supported: a formatted string (line 4); a call to `print`"
        " (line 4); a call to `open` (line 5); the attribute `expandtabs` of a string (line 6); and"
        " a call to `unwrap` (line 8)."
    )


def test_a_long_list_is_cut():
    text = reason(
        *(f"{name}(i)" for name in ("format", "repr", "hash", "hex", "dir", "oct", "id", "ascii"))
    )
    assert text.endswith("a call to `oct` (line 9); and 2 more.")


def test_obstacles_are_found_in_helpers_and_under_unknown_branches_and_loops():
    helpers = "def odd(n): global last; last = n\ndef width(n): return len(repr(n))"
    lines = ["for k in open(s):", " if k > 1: hash(k)", " else: b[i] = odd(i) + width(k)"]
    assert reason(*lines, helpers=helpers) == (
        "It uses these, which are not supported: a call to `open` (line 4); a call to `hash`"
        " (line 5); and a call to `repr` (line 9, in width). The helper `odd` assigns to the global"
        " `last`."
    )


@pytest.mark.parametrize(
    "line",
    [
        "b[i] = np.sqrt(a[h % 3 :]).sum() + max(h, 1)",
        "b[i] = colorsys.rgb_to_yiq(h, 0.5, 0.5)[0]",
        "b[i] = max(range(3), key=lambda k: k * h) + Ball(h).x",
        "ys = []; ys.append(h); b[i] = sum(ys)",
        "if s is None: print(h)",
    ],
)
def test_what_is_supported_is_not_blamed(line):
    helpers = "class Ball:\n def __init__(self, x): self.x = x"
    text = reason("h = hash(i)", line, helpers=helpers)
    assert text == "It uses a call to `hash` (line 4), which is not supported."


def test_a_library_is_blamed_at_its_call():
    text = reason("b[i] = statistics.mean([a[i], 1.0])")
    assert text == "It uses a call to `mean` (line 4), which is not supported."


def test_a_branch_that_is_ruled_out_may_still_show_a_product():
    f = loop("t *= 1.0", 'if s is None: print(f"{i}: {t / 2}")')
    in_parallel(f, arguments)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (
            ["a[i] = a[i - 1] / 2", "b[i + 1] = b[i] / 3"],
            "Iteration i writes a[i] (line 4) and iteration i + 1 reads it as a[i - 1] (line 4). "
            "Iteration i writes b[i + 1] (line 5) and iteration i + 1 reads it as b[i] (line 5).",
        ),
        (["t = t * a[i] + 1", "u = u * u"], "the values that the one before left in `t` and `u`."),
        (["t += a[i]; b[i] = t", "u = u * u"], "the value that the one before left in `u`."),
        (["m[i] = m[i - 1] / 2"], "writes m[i] (line 4) and iteration i + 1 reads it (line 4)."),
        (["row = m[i - 1]", "m[i, -1] = row[2] / 2"], "reads it as row[2] (line 5)."),
        (["xs[i] = sum(xs[: i + 1]) / 2"], "xs[i] (line 4)"),
        (["balls[i].x = balls[i - 1].x / 2"], "reads it as balls[i - 1].x (line 4)."),
    ],
)
def test_dependences_are_listed_as_they_are_written(lines, expected):
    text = reason(*lines)
    assert expected in text
    assert not invented(text, "\n".join(["t u", *lines]))


@pytest.mark.parametrize(
    ("line", "copied"),
    [
        ("a[i] += a[i + 1]", "old = a.copy()|a[i] = old[i] + old[i + 1]"),
        ("for j in range(3): m[i, j] = m[i + 1, j]", "old = m.copy()|m[i] = old[i + 1]"),
        ("a[i] = a[i - 1] + a[i + 1]", None),  # a flow dependence too
        ("a[i] = 1; b[i] = a[i] + a[i + 1]", None),  # one within the iteration
        ("for j in range(3): m[i, j] = m[i + 1, j] + m[i, j - 1]", None),
        ("a[i] = a[i + 1]; b[i] = b[i - 1] / 2", None),  # one in another array
        ("a[i // 2] = b[i]", None),
        ("a -= 0.1 * a * a", None),
    ],
)
def test_a_copy_is_suggested_only_where_it_means_the_same(line, copied):
    assert ("To run it in parallel" in reason(line)) == bool(copied)
    if copied:
        before, body = copied.split("|")
        source = f"def f(a, b, m, xs, balls, s):\n {before}\n for i in range(1, 8): {body}\n"
        compare(loop(line), define(f"{source} return 0.5, 0.5"), arguments)


def test_a_copy_of_an_overlapping_array_is_not_suggested_if_that_is_written():
    def overlapping():
        a = reals(11)
        return a[1:], a[:-1], None, None, None, None

    assert "pass a copy of `b`" in reason("a[i] = b[i]", arguments=overlapping)
    assert "copy" not in reason("a[i] = b[i] = i", arguments=overlapping)


# Names that a reason may use though the source does not: types, options and remedies.
_VOCABULARY = re.compile(
    r"type (`\w+`( and )?)+|`(cpu|int|float|liftgpu\.random|np\.float64\(0\)|\w+=[^`]+)`"
    r"|loop `while`|Take the array .*"
)


def invented(text, source):
    """The names and subscripts in a reason that the source does not have."""
    text, words = _VOCABULARY.sub("", text), set(re.findall(r"\w+", source))
    quoted = re.findall(r"`([^`]*)`", text)
    names = [x for x in quoted if x.startswith(".") or not words >= set(re.findall(r"\w+", x))]
    dense = re.sub(r"\s", "", source)
    subscripts = re.findall(r"(?:reads|writes)(?: it as)? (\S+\[.*?) \(line", text)
    return names + [x for x in subscripts if re.sub(r"\s", "", x) not in dense]


@pytest.mark.parametrize("case", [x for x in CASES if not x.parallel], ids=lambda case: case.name)
def test_reasons_use_only_the_names_in_the_source(case):
    lifted = parallel_loop(device="cpu")(case.function)
    observe(lifted, case.inputs())
    source = inspect.getsource(inspect.getmodule(case.function))
    assert not [x for loop in lifted.last_report.loops for x in invented(loop.reason, source)]


def test_an_iterable_with_no_name_is_given_none():
    def f(owner, out):
        for x in owner.things:
            out[0] = x.__next__()

    lifted = parallel_loop(device="cpu")(f)
    lifted(SimpleNamespace(things=(iter([1]), iter([2]))), np.zeros(2))
    assert "`<iterable>`" in lifted.last_report.loops[0].reason


@pytest.mark.parametrize(
    ("lines", "verdict"),
    [
        (["a[i] = 1"], "ran in parallel on cpu."),
        (["a[i] = a[i - 1] / 2"], "ran compiled, on one thread of cpu."),
        (["hash(i)"], "ran in CPython."),
        (
            ["for j in range(9): b[j] = a[j + 1]", "a, b = b, a"],
            "ran in order, with its inner loops on cpu.",
        ),
    ],
)
def test_the_verdict(lines, verdict):
    lifted = parallel_loop(device="cpu")(f := loop(*lines))
    compare(f, lifted, arguments)
    assert str(lifted.last_report).splitlines()[0].endswith(verdict)
