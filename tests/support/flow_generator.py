"""Programs of tangled control flow, which log every step that a caller could notice."""

import random
import sys
import textwrap

VARIABLES = "abcd"
# {E} is an expression, {V} a variable, {K} a small number, and {I} something to iterate over.
EXPRESSIONS = [
    "({E} + {E})", "({E} - {E})", "({E} // {E})", "(-{E})", "({E} and {E})", "({E} or {E})",
    "(not {E})", "({E} if {E} else {E})", "({E} < {E})", "({E} < {E} <= {E})", "({E} is None)",
    "({E} and {E} or {E})", "({E} not in ({E}, {K}))", "see({E})", "see({E})", "see({E}, k={E})",
    "see(*[{E}], **{{'k': {E}}})", "cells[{E} % 3]", "len(f'{{{V}!r:>{{{K}}}}}{{{V}}}')",
    "{{{K}: {E}, **{{{E}: 1}}}}.get({E}, 2)", "len({{{E}, *{I}}})", "[{E}, *{I}][-1]",
    "sum([{E} for {V} in {I} if {E}])", "sum({E} for {V} in {I} for {V} in {I})",
    "any({E} for {V} in {I} if {E})", "len({{{E}: {E} for {V} in {I}}})",
    "len({{{E} for {V} in {I}}})", "(lambda {V}={E}: {E})()", "sum(cells[{E}:{E}])", "(w := {E})",
    "[lambda: {V} for {V} in (1, 2)][0]()", "TOTAL",
]  # fmt: skip
ITERABLES = ["range({K})", "range({V} % 4)", "(1, 0, 2)", "counted({K})", "cells[:2]"]
STATEMENTS = [
    "{V} = {E}", "{V} = {E}", "see({E})", "see({E})", "{V} += {E}", "{V}, {V} = {E}, {E}",
    "{V} = {V} = {E}", "cells[{E} % 3] -= {E}", "{V}, *rest = {I}", "({V}, {V}), {V} = {I}, {E}",
    "pass", "assert {E}, {E}", "TOTAL = {E}", "if {E}: del {V}",
    "if {E}: raise KeyError({E})", "if {E}: return {E}", "if {E}: raise ValueError({K}) from None",
    "if {E}: raise",
]  # fmt: skip
JUMPS = ["break", "continue", "if {E}: break", "if {E}: continue", "if {E}: break"]
# {B} is a block, {L} the body of a loop, and {F} that of a function.
COMPOUNDS = [
    "if {E}:\n{B}", "if {E}:\n{B}\nelse:\n{B}", "if {E}:\n{B}\nelif {E}:\n{B}\nelse:\n{B}",
    "for {V} in {I}:\n{L}", "for {V} in {I}:\n{L}\nelse:\n{B}", "while tick() and {E}:\n{L}",
    "while 0 < tick() > {E}:\n{L}\nelse:\n{B}", "while True:\n    if not tick(): break\n{L}",
    "try:\n{B}\nexcept (KeyError, NameError):\n{B}", "try:\n{B}\nfinally:\n{B}",
    "try:\n{B}\nexcept ArithmeticError as error:\n{B}\nexcept Exception:\n{B}\nelse:\n{B}",
    "try:\n{B}\nexcept:\n{B}\nfinally:\n{B}", "with Manager({K}) as {V}:\n{B}",
    "with Manager({K}), Manager({K}):\n{B}", "def inner():\n    nonlocal {V}\n{F}\nsee(inner())",
    "def items():\n    nonlocal a, b\n    yield from {I}\n{F}\n    yield {E}\nsee(len([*items()]))",
    "match {E}:\n  case 0 | 1:\n{B}\n  case {V} if {E}:\n{B}",
]  # fmt: skip


def source(seed):
    chance = random.Random(seed)

    def fill(form, depth, in_loop=False):
        class Parts(dict):
            def __missing__(self, sort):
                if sort in "BLF":
                    inner = sort == "L" or (in_loop and sort == "B")
                    return textwrap.indent(block(depth - 1, inner), "    ")
                if sort == "E" and depth > 0 and chance.random() < 0.45:
                    return fill(chance.choice(EXPRESSIONS), min(depth, 3) - 1)
                if sort == "I":
                    return fill(chance.choice(ITERABLES), 0)
                return chance.choice({"V": VARIABLES, "K": "0123"}.get(sort, VARIABLES + "n12"))

        return form.format_map(Parts())

    def block(depth, in_loop):
        forms = STATEMENTS + JUMPS * in_loop + COMPOUNDS * (depth > 1)
        count = chance.randint(1, 3)
        return "\n".join(fill(chance.choice(forms), depth, in_loop) for _ in range(count))

    body = "\n".join(["global TOTAL", "c = d = 1", block(4, False), block(3, False), "return a, c"])
    return "def f(n, a, b, cells, see, tick, counted, Manager):\n" + textwrap.indent(body, "    ")


def trace(function, *numbers):
    """All that happens in a call."""
    log, cells, ticks = [], [1, 0, 2], iter(range(12, 0, -1))

    def see(x, k=0):
        log.append((x, k, repr(sys.exception())))
        if len(log) > 3000:
            raise SystemExit
        return x

    def counted(n):
        yield from map(see, range(n))

    class Manager:
        def __init__(self, n):
            self.n = n

        def __enter__(self):
            return see(self.n)

        def __exit__(self, kind, error, traceback):
            return see(self.n % 2, repr(error))

    function.__globals__["TOTAL"] = 0
    try:
        outcome = function(*numbers, cells, see, lambda: next(ticks, 0), counted, Manager)
    except BaseException as error:
        outcome = type(error), str(error), repr(error.__context__), error.__suppress_context__
    return outcome, log, cells, function.__globals__["TOTAL"]
