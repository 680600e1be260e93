"""Reading strings in kernels, against CPython."""

import random

import numpy as np
import pytest

from liftgpu import parallel_loop
from liftgpu.compiler.code_cache import MAX_SPECIALISATIONS
from liftgpu.runtime.devices import nvrtc
from liftgpu.specialise.library.text import building
from tests.support.harness import compare, declined, define, in_order, in_parallel
from tests.support.interpreted import interpreting

ASCII = [
    "",
    "a",
    " ",
    "aaa",
    "abcabc",
    " Hello,  World! ",
    "a,b,,c,",
    "12",
    "A1",
    "x\r\ny\n\nz\x1c",
    "\0a",
]
WIDE = [*ASCII, "é", "Ünï cödé\u2028", "\ud800a", "\ud83d\ude00", "a😀b\u3000", "𐐀𐐨", "²٣", "ǅa"]
TABLE = str.maketrans({"a": "é", "b": None, "c": 100, "😀": ":-)"})


def mapped(expression):
    """Return a function that appends the expression's value for each string `s`."""
    source = f"""
        def f(strings, t):
            out = []
            for i in range(len(strings)):
                s = strings[i]
                out.append(({expression}))
            return out
    """
    return define(source, TABLE=TABLE)


EXPRESSIONS = [
    "len(s), bool(s), s and s[0], s and s[-1], [c for c in s], [ord(c) for c in reversed(s)]",
    "s[1:], s[:-1], s[::-1], s[1::2], s[4:1:-1], s[i:2], s[::-1][1:][::2], s[-99:99]",
    "s == t, s != 'aaa', s < t, s <= 'aaa', s > s[1:], s >= s[::-1], s == None, s == 1, min(s, t)",
    "t in s, s in t, 'bc' in s, '' in s, ' ' in s, s in ('a', t), [c in 'abcxé,' for c in s]",
    "s.find(t), s.rfind('a'), s.find('', i), s.rfind('', 2, i), s.find('c', -2, None)",
    "s.count(t), s.count('aa'), s.count(''), s.count('', i), s.count('a', 1, -1)",
    "s.startswith(t), s.endswith(('c', t)), s.startswith('', i), s.endswith('b', 0, -1)",
    "s.strip(), s.lstrip(t), s.rstrip(' ,!'), s.strip(''), s.removeprefix(t), s.removesuffix('c')",
    "s.split(), s.split(','), s.split(t, 1), s.split(None, 1), s.split(maxsplit=0), len(s.split())",
    "s.splitlines(), s.splitlines(True), s.split('aa'), [w for w in s.split('l', i - 9)]",
    "s.lower(), s.upper(), s.swapcase(), s.casefold(), s.upper().lower()[1:], s[0:1].upper()",
    "s.isalpha(), s.isdigit(), s.isspace(), s.isalnum(), s.isupper(), s.islower(), s.isascii()",
    "s.isdecimal(), s.isnumeric(), s.isprintable(), [(c.isupper(), c.isspace()) for c in s]",
    "[chr(ord(c) + 1) for c in s], [c.strip() for c in s], sorted(s), list(zip(s, t))",
    "s + t, 'x' + s + s[::-1], (s + t).upper(), s + t if i % 2 else t + s, [c + s for c in s]",
    "t * i, (i - 3) * s[:2], s.zfill(4), ('-' + t).zfill(i), s.ljust(i), s.rjust(5, t)",
    "t.join(s), ''.join(sorted(s)), ', '.join(w + t for w in s.split()), s.join(['<', t])",
    "s.replace(t, 'xy'), s.replace('aa', ''), s.replace('', '-', i), s.replace('l', s, 1)",
    "s.rsplit(), s.rsplit(None, 1), s[:].rsplit('aa'), s[:].rsplit(',', i - 5)",
    "str(s), str(i), str(-10**i), bin(i - 5), [int(d) for d in str(i**9)], float(str(i) + '.1')",
    "list(zip(s.split(), t.split())), s[:].partition(t), s[:].rpartition(','), s.translate(TABLE)",
]


def holders():
    """Yield each expression with each way to hold strings. The quick tier has a few of those."""
    ways = {"wide": WIDE, "ascii": ASCII, "U": np.array(WIDE), "O": np.array(WIDE, object)}
    for k, expression in enumerate(EXPRESSIONS):
        for name in ("wide", list(ways)[1 + k % 3]):
            marks = () if name == "wide" and k % 3 == 1 else pytest.mark.slow
            yield pytest.param(expression, ways[name], id=f"{k}-{name}", marks=marks)


@pytest.mark.parametrize(("expression", "strings"), list(holders()))
def test_an_operation_gives_cpythons_result(expression, strings):
    may_return_itself = type(strings[0]) is np.str_ and "split(" in expression
    with interpreting():
        in_parallel(mapped(expression), (strings, "a"), replays=None if may_return_itself else 0)


@pytest.mark.parametrize("holder", [list, pytest.param(np.array, marks=pytest.mark.slow)])
def test_bytes_have_the_rules_of_ascii(holder):
    f = mapped(
        "s[1:], list(s), 97 in s, s.find(44), s.upper(), s.split(), s < t, s + t, s.isalpha()"
    )
    strings = [x.encode("utf-8", "surrogatepass") for x in WIDE] + [b"a\x85b\xa0c\xe9"]
    with interpreting():
        in_parallel(f, (holder(strings), b"a"))


@pytest.mark.parametrize(
    ("expression", "usual", "unusual"),
    [
        ("s.lower()", ["É", "ǅ", "𐐀"], ["ΑΣ", "İ"]),
        ("s.upper()", ["é", "ÿ", "µ"], ["ß", "ﬁ"]),
        ("s.isalpha()", ["é"], ["\U00020000"]),
        ("s.encode().decode('ascii')", ["plain", ""], []),
        ("s.encode()", ["plain"], ["é"]),
        ("int(s)", ["0", " -12\n", "+7", "007"], ["1_0", "٣", "9" * 20, "\u20031"]),
        ("int(s, 16)", ["fF", "-0b1"], ["0x1f"]),
        ("float(s)", ["-0", "1.", ".5e1", " 1E-22", "0.30000000000000004"], ["inf", "1e23", "1_0"]),
    ],
)
def test_what_is_unusual_is_left_to_cpython(expression, usual, unusual):
    with interpreting():
        lifted = parallel_loop("i", device="cpu")(f := mapped(expression))
        for strings in (usual, *([*usual, x] for x in unusual)):
            assert not compare(f, lifted, (strings, ""))
            (loop,) = lifted.last_report.loops
            assert (loop.parallel, loop.replays) == (True, len(strings) - len(usual))


@pytest.mark.parametrize(
    ("expression", "bad"),
    [
        ("s[1]", "a"), ("ord(s[1:])", "abc"), ("chr(ord(s[0]) - 48)", " "), ("s.index('1')", "a"),
        ("s.split(s[:1])", ""), ("int(s)", "-"), ("int(s[0])", "a"), ("float(s)", "1e"),
        ("float(s)", "."), ("len(s)", None), ("'1'.rjust(3, s[1:])", "abc"),
    ],
)  # fmt: skip
def test_cpython_raises(expression, bad):
    with interpreting():
        in_parallel(mapped(expression), (["12", bad, "12"], ""), replays=1)


def test_floats_are_rounded_correctly():
    rng = np.random.default_rng(0)
    numerals = [repr(x) for x in (rng.random(3000) * 10.0 ** rng.integers(-3, 22, 3000)).tolist()]
    ties = [f"{2**53 + k}{tail}" for k in range(4) for tail in ("", ".01", "e1")]
    report = in_parallel(mapped("float(s)"), (numerals + ties, ""), replays=None)
    assert report.replays <= len(ties)


def test_a_field_of_records_may_be_a_string():
    rows = np.array([(s, s.encode(), 0) for s in ASCII], "U20, S20, i8")

    def f(rows):
        for i in range(len(rows)):
            rows[i]["f2"] = len(rows[i]["f0"]) + 10 * rows["f1"][i].count(b"a")

    with interpreting():
        in_parallel(f, (rows,))


def test_arrays_of_strings_may_have_any_axes_and_byte_order():
    def f(table, out):
        for i in range(table.shape[0]):
            for cell in table[i, ::-1]:
                out.append((cell, table[-1][i % 2][:1]))

    for dtype in (">U9", object, np.dtypes.StringDType()):
        with interpreting():
            in_parallel(f, (np.array(WIDE[:12], dtype).reshape(2, 6).T, []))


def test_strings_may_be_mixed_with_other_objects():
    f = mapped("s == t, s != strings[3], len(s) if isinstance(s, (str, bytes)) else s")
    with interpreting():
        in_parallel(f, (["a", None, 1.5, np.str_("a"), "é", b"a", np.bytes_(b"a")], "a"))


def test_a_kernel_serves_all_strings_whose_characters_it_reads():
    def f(text, mode, out):
        for i, c in enumerate(text):
            if mode == "slow":
                print(c)
            out[i] = text.count(c)

    lifted = parallel_loop("i", device="cpu")(f)
    for k in range(MAX_SPECIALISATIONS + 2):
        assert not compare(f, lifted, (f"{k:09}", "fast", np.zeros(9)))
        assert lifted.last_report.loops[0].parallel


@pytest.mark.bytecode
@pytest.mark.parametrize("letters", ["ACGT", "aé😀\udc00"])
def test_loops_over_long_strings(letters, device):
    def f(a, b):
        same, marked = 0, ">"
        for i, (x, y) in enumerate(zip(a, reversed(b))):
            same += x == y
            if a[i : i + 2] == b[:2]:
                marked += x.lower() + str(i)
                last = a[i - 3 : i]
        return same, marked, last, x

    rng = random.Random(0)
    a, b = ("".join(rng.choices(letters, k=5000)) for _ in range(2))
    in_parallel(f, (a, b), device=device)


def test_a_string_keeps_what_was_added_before_an_exception():
    def f(text, kept):
        result = ""
        try:
            for i, c in enumerate(text):
                result += c.upper()
                result += str(int(c, 36))
        finally:
            kept.append(result)

    with interpreting():
        in_parallel(f, ("ab٣cd!ef", []), replays=2)


def test_bytes_grow_in_parallel():
    def f(data):
        result = b""
        for i in range(len(data)):
            result += data[i : i + 2][::-1]
        return result

    with interpreting():
        in_parallel(f, (b"ab\xff",))


def test_the_longest_word_is_found_in_parallel():
    def f(lines):
        best = ""
        for i in range(len(lines)):
            for word in lines[i].lower().split():
                if len(word) > len(best):
                    best = word
        return best

    with interpreting():
        in_parallel(f, (WIDE,))


def test_strings_pass_between_iterations_that_run_in_order(monkeypatch):
    def f(text):
        words, word, previous, runs = [], "", None, ""
        for i, c in enumerate(text):
            if c.isalpha():
                word += c
            elif word:
                words.append(word)
                word = ""
            if c != previous:
                runs += c
            previous = c
        return words, word, previous, runs

    monkeypatch.setattr(building, "_GIVEN_ROOM", 16)
    assert in_order(f, ("a bookkeeper,  too few apples all week",), "word").replays


def test_a_string_is_not_extended_where_another_goes_on():
    def f(strings, out):
        for i in range(len(strings)):
            s = other = ""
            for c in strings[i]:
                other = s + "!"
                s += c
            out.append((s, other))

    with interpreting():
        in_parallel(f, (ASCII, []))


@pytest.mark.parametrize(
    ("statement", "why"),
    [
        ("out[i] = np.array(s[i:]).size", "a string as an array"),
        ("out[i] = len(subclass)", "`Shouting`"),
        ("labels[i] = s", "an assignment to an item of an array of strings"),
        ("out[i] = s[i] is s[0]", "`is`"),
        ("out[i] = len(sum([s], s))", "a `sum` that starts from a string"),
        ("out[i] = s.find(b'a')", "a `str` together with `bytes`"),
    ],
)
def test_what_a_kernel_cannot_match_is_declined(statement, why):
    class Shouting(str):
        def __len__(self):
            return 7

    source = f"def f(s, out, labels):\n for i in range(3): {statement}"
    f = define(source, np=np, subclass=Shouting("a"))
    declined(f, ("abc", np.zeros(3), np.array(["x"] * 3)), why)


def test_an_array_of_strings_may_be_written_through_another_dtype():
    def f(strings, codes, out):
        for i in range(len(strings)):
            s = strings[i]
            codes[i, 0] = ord("x")
            out[i] = s[0] + 256 * strings[i][0]

    def arguments():
        strings = np.array([b"ab", b"cd"])
        return strings, strings.view(np.uint8).reshape(2, 2), np.zeros(2)

    in_order(f, arguments, "`codes`")


def test_appends_are_kept_when_a_reduction_proves_to_be_none():
    def f(strings, out):
        best = previous = ""
        for i in range(len(strings)):
            out.append(previous)
            previous = strings[i][:3]
            if len(label := "long") > len(best):
                best = label
        return best

    with interpreting():
        in_order(f, (ASCII, []), "previous")


@pytest.mark.slow
def test_nvrtc_compiles_work_on_text():
    pytest.importorskip("cuda.bindings.nvrtc")
    f = mapped("'-'.join(w + t for w in s.lower().split()), float(s) if t in s else str(i)")
    source = parallel_loop("i")(f).kernel_source("cuda", WIDE, "a")
    assert nvrtc.build(source, nvrtc.options(90, "close"))
