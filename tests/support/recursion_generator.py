"""Programs of helpers that call each other, with calls in every place that has a continuation."""

import random
import textwrap

PARAMETERS = "n, a, x, own, path, row"
# {I} is an int, {X} a number, {T} a test, {L} a list, {V} an int variable, and {K} a small number.
INTS = [
    "({I} + {I})", "({I} - {I})", "({I} * {I} % 17)", "({I} // {K})", "({I} if {T} else {I})",
    "max({I}, {I})", "len(own)", "sum(own)", "own[{I} % len(own)]", "len(path)", "({I} and {I})",
    "int(row[{I} % 4]) % 5", "{C}[0]", "{C}[0]", "sum({C}[0] + k for k in range(2))",
]  # fmt: skip
NUMBERS = ["({X} * 0.5 + {I})", "({X} - {X})", "{I}", "row[{I} % 4]", "{C}[1]", "min({X}, {X})"]
TESTS = ["{I} < {I}", "{I} % 2", "{X} > {K}", "not {T}", "({T} and {T})", "({T} or {T})"]
LISTS = ["own", "own", "own + [{I}]", "own[-2:]", "[{I} + k for k in range({K})]", "{C}[2]"]
STATEMENTS = [
    "{V} = {I}", "{V} += {I}", "x = {X}", "{V}, x, own = {C}", "{C}", "own = {L}", "x = {C}[1]",
    "row[{I} % 4] = {X}", "row[{I} % 4] += 1", "path.append({I})", "if len(path) > 1: path.pop()",
    "if {T}: return {I}, {X}, {L}", "if {T}: return {C}",
]  # fmt: skip
RARE = ["own[{I} % len(own)] = {I}", "{V} = 12 // ({I} + 3)", "own.append({I})"]
JUMPS = ["if {T}: break", "if {T}: continue"]
# {B} is a block, and {R} the body of a loop.
COMPOUNDS = [
    "if {T}:\n{B}", "if {T}:\n{B}\nelse:\n{B}", "for {V} in range({K}):\n{R}",
    "for {V} in range({I} % 3, -1, -2):\n{R}\nelse:\n{B}", "for {V} in (a, 2):\n{R}",
    "w{D} = {I} % 3\nwhile w{D}:\n    w{D} -= 1\n{R}",
]  # fmt: skip
LEAVES = {"I": ["a", "b", "n", "1", "2"], "X": ["x", "a", "1.5"], "T": ["a < b"], "L": ["own"]}
FORMS = {"I": INTS, "X": NUMBERS, "T": TESTS, "L": LISTS}
MOST_CALLS = 3  # in a helper
LOOP = """
def f(rows, out):
    for i in range(len(rows)):
        path = [i]
        path.append(1)
        a, x, own = h0(i % 4, i, 0, [i + k for k in range(2)], path, rows[i])
        out[i] = a, x, sum(own), sum(path)
"""


def source(seed):
    """`f` takes an array of four columns, and one for the results."""
    chance = random.Random(seed)
    helpers, has_lists = chance.choice([1, 1, 2, 3]), chance.random() < 0.5
    calls_left = 0

    def pick(forms):
        return chance.choice([x for x in forms if calls_left > 0 or "{C}" not in x])

    def part(sort, depth, in_loop):
        nonlocal calls_left
        if sort in "BR":
            return textwrap.indent(block(depth - 1, in_loop or sort == "R"), "    ")
        if sort == "C":
            calls_left -= 1
            callee = chance.randrange(helpers)
            return fill(f"h{callee}(n - 1, {{I}}, {{X}}, {{L}}, path, row)", min(depth, 1))
        if sort in FORMS and depth > 0 and chance.random() < 0.6 and (has_lists or sort != "L"):
            return fill(pick(FORMS[sort]), min(depth, 2) - 1)
        return chance.choice({**LEAVES, "V": "ab", "K": "123", "D": [str(depth)]}[sort])

    def fill(form, depth, in_loop=False):
        class Parts(dict):
            def __missing__(self, sort):
                return part(sort, depth, in_loop)

        return form.format_map(Parts())

    def statement(depth, in_loop):
        if depth > 1 and chance.random() < 0.4:
            return fill(pick(COMPOUNDS), depth, in_loop)
        forms = RARE if chance.random() < 0.05 else STATEMENTS + JUMPS * in_loop
        return fill(pick(forms), 2)

    def block(depth, in_loop):
        return "\n".join(statement(depth, in_loop) for _ in range(chance.randint(1, 3)))

    def helper(number):
        nonlocal calls_left
        calls_left = MOST_CALLS - 1
        start = fill("b = a % 3\nif n <= 0: return {I}, {X}, {L}", 0) + "\n" + block(3, False)
        ending = chance.choice(["return {}", "b, x, own = {}\nreturn a + b, x, own"])
        end = ending.format(f"h{(number + 1) % helpers}(n - 1, a, x, own, path, row)")
        return f"def h{number}({PARAMETERS}):\n" + textwrap.indent(f"{start}\n{end}\n", "    ")

    return "".join(map(helper, range(helpers))) + LOOP
