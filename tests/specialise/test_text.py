"""Reading strings in kernels, against CPython."""

import numpy as np
import pytest

from tests.support.harness import define, in_parallel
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


def mapped(expression, **namespace):
    """Return a function that appends the expression's value for each string `s`."""
    source = f"""
        def f(strings, t):
            out = []
            for i in range(len(strings)):
                s = strings[i]
                out.append(({expression}))
            return out
    """
    return define(source, **namespace)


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
]


@pytest.mark.parametrize("strings", [ASCII, WIDE, np.array(WIDE), np.array(WIDE, object)])
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_an_operation_gives_cpythons_result(expression, strings):
    with interpreting():
        in_parallel(mapped(expression), (strings, "a"), replays=None)


def test_a_field_of_records_may_be_a_string():
    rows = np.array([(s, s.encode(), 0) for s in ASCII], "U20, S20, i8")

    def f(rows):
        for i in range(len(rows)):
            rows[i]["f2"] = len(rows[i]["f0"]) + 10 * rows["f1"][i].count(b"a")

    with interpreting():
        in_parallel(f, (rows,))
