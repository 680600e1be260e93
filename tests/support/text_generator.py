"""Seeded programs that work on text, and strings for them.

Some of their iterations raise, and some meet characters whose case a kernel leaves to CPython.
"""

import random
import re

import numpy as np

# S is a string, K a small int, B a truth, L a list of strings, and C a string of the code.
FORMS = {
    "S": [
        "{S}[{K}:]", "{S}[:{K}]", "{S}[{K}:{K}]", "{S}[::-1]", "{S}[{K}::2]", "{S}.strip()",
        "{S}.lstrip({S})", "{S}.rstrip({C})", "{S}.lower()", "{S}.upper()", "{S}.swapcase()",
        "({S} + {S})", "({S}[:] * {K})", "({S} if {B} else {S})", "({S} or {C})", "max({S}, {S})",
        "{C}.join({L})", "{S}.replace({S}, {C})", "{S}[:].partition({C})[{K} % 3]", "str({K})",
        "({S} + {C})[{K} % 2 - 1]", "chr(97 + {K})", "{S}.removesuffix({S})", "{S}.zfill({K})",
        "min({L}, key=len, default={C})", "''.join(c for c in {S} if c.isalpha())",
    ],
    "K": [
        "len({S})", "{S}.find({S})", "{S}.rfind({C}, {K})", "{S}.count({S}, {K}, {K})", "len({L})",
        "({K} - 2)", "sum(a != b for a, b in zip({S}, {S}))", "(sum(map(ord, {S})) % 5)",
    ],
    "B": [
        "({S} == {S})", "({S} < {S})", "({S} >= {C})", "({S} in {S})", "({C} not in {S})",
        "{S}.startswith({S}, {K})", "{S}.endswith(({C}, {C}))", "{S}.isalpha()", "{S}.islower()",
        "({S} in {L})", "({L} == {L})", "any(c.isdigit() for c in {S})", "(not {S})",
    ],
    "L": [
        "{S}.split()", "{S}.split({C})", "{S}.split(None, {K})", "{S}.rsplit({C}, {K})",
        "{S}.splitlines()", "sorted({S})", "[w + {C} for w in {L}]", "[{S}, {S}]", "{L}[1:]",
    ],
}  # fmt: skip
ATOMS = {
    "S": ["s", "s", "t", "x", "strings[i - 1]", "{C}"],
    "K": ["0", "1", "2", "-1", "(i % 5)"],
    "B": ["(i % 3 == 0)"],
    "L": ["s.split()"],
    "C": ["'a'", "' '", "'ab'", "'B1'", "'é'"],
}
STATEMENTS = [
    "out.append({S})", "out.append(({K}, {B}))", "out.append({L})", "x = {S}", "last = {S}",
    "if {B}: x += {S}", "for c in {S}: x += c * 2 if c != {C} else ''", "total += {K}",
    "for w in {L}: out.append(w + x)", "joined += {S}", "if len(x) > len(best): best = x",
    "if s > previous: out.append(previous)\n        previous = {S}[:9]",
]  # fmt: skip
ALPHABETS = ["aab B1\n", "aab B1\r\n\0é😀\u3000\ud800" * 4 + "ßΣİ\U000e0041"]


def _expanded(form, rng, depth):
    def part(match):
        sort = match[1]
        is_atom = sort not in FORMS or rng.random() > depth / 3
        return _expanded(rng.choice((ATOMS if is_atom else FORMS)[sort]), rng, depth - 1)

    return re.sub(r"\{(\w)\}", part, form)


def program(seed):
    """Return the source of a function `f` whose loop is over `i`, and its arguments."""
    rng = random.Random(seed)
    statements = [_expanded(x, rng, 2) for x in rng.sample(STATEMENTS, 3)]
    source = "\n".join(
        [
            "def f(strings, t, out):",
            "    total, last, joined, best, previous = 0, None, '', '', ''",
            "    for i, s in enumerate(strings):",
            *(f"        {x}" for x in ["x = s[:3]", *statements]),
            "    return total, last, joined, best, previous",
        ]
    )
    alphabet = rng.choice(ALPHABETS)
    t, *strings = ("".join(rng.choices(alphabet, k=rng.randrange(8))) for _ in range(21))
    holder = rng.choice([list, list, np.array, lambda items: np.array(items, object)])
    return source, (holder(strings), t[:2], [])
