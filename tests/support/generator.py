"""A Hypothesis strategy for whole programs with their arguments.

Programs use exact operations only, and float sums only of whole numbers, so they must agree with
CPython bit for bit. Faults, reductions, dependences and shared memory are planted in some.
"""

import math
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

INTEGERS = ["i8", "i8", "i8", "i4", "i4", "i2", "i1", "u1", "u2", "u4", "u8"]
FLOATS = ["f8", "f8", "f4", "f4", "f2"]
LAYOUTS = ["plain"] * 6 + ["reversed", "strided", "fortran", "swapped", "unaligned"]
WIDTH = 5

# Each {} is filled with an expression of that sort: Integer, Real, Bool, Complex or Number.
FORMS = {
    "I": [
        "({I} + {I})", "({I} - {I})", "({I} * {I})", "({I} & {I})", "({I} | {I})", "({I} ^ {I})",
        "({I} // {D})", "({I} % {D})", "({I} >> {S})", "({I} << {S})", "({I} ** 2)", "(-{I})",
        "(~{I})", "abs({I})", "int({I})", "int({I})", "min({I}, {I})", "max({I}, {I})",
        "({I} if {B} else {I})", "({I} or {I})", "({I} and {I})", "int({B})", "round({W})",
        "np.int32({I} % 100)", "math.floor({W})", "int({W})", "divmod({I}, {D})[1]",
        "math.gcd(int({I}), 12)", "(3, 5, k)[int({I}) % 3]", "np.maximum({I}, {I})",
    ],
    "R": [
        "({R} + {N})", "({N} - {R})", "({R} * {N})", "({N} / {D})", "({R} / ({R} + 0.125))",
        "(-{R})", "({R} // {D})", "({R} % {D})", "abs({R})", "float({N})", "min({R}, {N})",
        "max({N}, {R})", "({R} if {B} else {N})", "math.sqrt(abs({N}))", "np.sqrt({R})",
        "np.floor({R})", "math.copysign({R}, {I})", "np.float32({N})", "np.sign({R})",
        "{C}.real", "{C}.imag",
    ],
    "B": [
        "({N} < {N})", "({N} <= {N})", "({I} > {I})", "({I} >= {I})", "({I} == {I})",
        "({N} != {N})", "({B} and {B})", "({B} or {B})", "(not {N})", "({I} < {I} <= {I})",
        "({I} in (0, 2, 3))", "math.isnan({R})", "({B} ^ {B})",
    ],
    "C": ["({C} + {C})", "({C} * {C})", "({C} - {R})", "({C} / (z + 9))", "complex({R}, {N})"],
}  # fmt: skip

RANGES = ["n", "n", "1, n", "n - 1, -1, -1", "0, n, 3", "2, n, k % 3 + 1"]

# Statements that pass something between iterations. Some can still run in parallel.
REDUCTIONS = [
    "bits ^= int({I}) & 255",
    "product *= 1 - 2 * (int({I}) & 1)",
    "if (key := {R}) > best: best, where = key, i",
    "if (key := int({I})) <= least: least = key",
    "if not p[i] < p[index]: index = i",
    "least = min(least, int({I}))",
    "best = max(float({R}), best)",
    "found = found or {B}",
    "if first < 0 and {B}: first = i",
    "bins[int({I}) % 5] += 3",
    "bins[int({I}) % 9 - 4] -= np.int8(i % 7)",
    "running += int({I}) % 9; res[i] = running",
    "if {B}: out[running % n] = 1; running += 1",
    "peak = max(peak, int({I}) % 50); out[i] = peak",
    "work[0] = {N}; work[1] = work[0] * 2; res[i] = work[1]",
    "cells = [0, 1.5] * 2; cells[int({I}) % 4] = {N}; res[i] = cells[i % 3]",
    "res[order[i]] = {N}",
]
DEPENDENCES = [
    "res[i + 1] = {R}",
    "res[i] = res[i - 1]",
    "res[i] = res[i + 1] * 2",
    "res[n - i] = {N}",
    "res[(i + k) % n] = {N}",
    "out[i // 2] = 1",
    "out[int({I}) % n] = 1",
    "out[i] = out[i - 1] ^ bool({B})",
    "grid[i + 1, 1] = grid[i, 2]; grid[i, 2] = {N}",
    "res[i] = count",
    "res[i] = bins[2]",
    "res[i] = work[1]",
    "running = (running * 3 + int({I})) % 1000",
    "if least > 3: count += 1",
    "where = index",
]

FAULTS = [
    "if {i} == {at}: raise KeyError({i})",
    "assert {i} != {at}, 'planted'",
    "t = 7 // ({i} - {at})",
    "t = p[{i} + n - {at}]",
    "t = math.sqrt({at} - {i})",
    "t = (1 << 61) * (1 + {i} // ({at} + 1) * 4) % 1000",
    "if {i} == {at}: return 'early', total",
    "try: t = 1 / ({i} % 7)\nexcept ZeroDivisionError: count += 1",
]


@dataclass(frozen=True)
class Program:
    source: str
    marks: tuple[str, ...]
    length: int
    arrays: tuple[tuple[str, str], ...]  # a dtype and a layout for each
    scalars: tuple[object, ...]
    sharing: str
    seed: int

    def __repr__(self):
        fields = {name: value for name, value in vars(self).items() if name != "source"}
        return f"Program('''\n{self.source}''', **{fields!r})"

    def function(self):
        namespace = {"math": math, "np": np, "GAIN": 3}
        exec(self.source, namespace)
        return namespace["program"]

    def arguments(self):
        random, n = np.random.default_rng(self.seed), self.length
        shapes = [n + 1, n + 1, n + 1, (n + 1, WIDTH), n + 1, n + 1, (n + 1, WIDTH), WIDTH, WIDTH]
        p, q, u, table, out, res, grid, bins, work = (
            _array(random, shape, *kind) for shape, kind in zip(shapes, self.arrays)
        )
        if self.sharing == "same":
            res = u
        elif self.sharing == "shifted":
            both = np.concatenate([out, out])
            q, out = both[1 : n + 2], both[: n + 1]
        elif self.sharing == "interleaved":
            both = np.concatenate([out, out])
            q, out = both[::2], both[1::2]
        elif self.sharing == "broadcast":
            table = np.broadcast_to(table[0], table.shape)
        order = random.permutation(n + 1)
        order[-2] = order[0 if random.random() < 0.3 else -2]
        return p, q, u, table, out, res, grid, bins, work, order, n, *self.scalars


def _array(random, shape, dtype, layout):
    dtype = np.dtype(dtype)
    values = random.integers(0 if dtype.kind == "u" else -20, 21, shape).astype(dtype)
    if dtype.kind in "fc":
        values = (values * 0.3).astype(dtype)
    if random.random() < 0.2 and dtype.kind != "b":
        limits = np.iinfo(dtype) if dtype.kind in "iu" else None
        odd = [limits.min, limits.max] if limits else [np.nan, np.inf, -0.0]
        values.flat[random.integers(values.size)] = odd[random.integers(len(odd))]
    if layout == "reversed":
        return values[::-1]
    if layout == "strided":
        return np.repeat(values, 3, axis=-1)[..., ::3]
    if layout == "swapped":
        return values.astype(dtype.newbyteorder())
    if layout == "unaligned":
        records = np.zeros(shape, [("pad", "u1"), ("value", dtype)])
        records["value"] = values
        return records["value"]
    return np.asfortranarray(values) if layout == "fortran" else values


class Sorts(dict):
    def __init__(self, make):
        self.make = make

    def __missing__(self, sort):
        return self.make(sort)


class Writer:
    def __init__(self, draw):
        self.draw = draw
        self.helpers = []
        self.serial = 0

    def pick(self, options):
        return options[self.draw(st.integers(0, len(options) - 1))]

    def rarely(self, one_in):
        return self.pick(range(one_in)) == one_in // 2

    def name(self, stem):
        self.serial += 1
        return f"{stem}{self.serial}"

    def fill(self, form, atoms, depth=2):
        return form.format_map(Sorts(lambda sort: self.expression(sort, atoms, depth)))

    def expression(self, sort, atoms, depth):
        if sort == "N":
            sort = self.pick("IR")
        if sort == "D":
            return self.pick(
                ["3", "7", "8", "GAIN", f"(int({self.expression('I', atoms, 0)}) | 1)"]
            )
        if sort == "S":
            return self.pick(["1", "3", f"({self.expression('I', atoms, 0)} & 7)"])
        if sort == "W":
            return self.fill("min(50.0, max(-50.0, float({R})))", atoms, depth - 1)
        if depth <= 0 or self.rarely(4):
            return (
                self.pick(atoms[sort])
                if sort != "B"
                else self.fill(self.pick(FORMS["B"][:6]), atoms, 0)
            )
        if sort in "IR" and self.rarely(10) and len(self.helpers) < 3:
            return self.fill(self.helper(sort), atoms, depth - 1)
        return self.fill(self.pick(FORMS[sort]), atoms, depth - 1)

    def helper(self, sort):
        name, position = self.name("helper"), len(self.helpers)
        self.helpers.append("")
        atoms = {"I": ["a", "c", "GAIN", "2", "(c * 70001)"], "R": ["b", "0.5"], "C": ["z"]}
        body = self.block(atoms, None, 1, leave=f"return {{{sort}}}")
        body.append(self.fill(f"return {{{sort}}}", atoms, 1))
        self.helpers[position] = "\n".join([f"def {name}(a, b, c=4, k=2, z=1j):", *indent(body)])
        return self.pick([f"{name}({{I}}, {{R}})", f"{name}({{I}}, c={{I}}, b={{R}})"])

    def block(self, atoms, effects, depth, leave=None):
        atoms = {sort: list(found) for sort, found in atoms.items()}
        lines = []
        for _ in range(self.pick([1, 2, 3])):
            lines += self.statement(atoms, effects, depth, leave)
        return lines

    def statement(self, atoms, effects, depth, leave):
        kinds = ["effect"] * (4 if effects else 0) + ["new", "new", "change"]
        kind = self.pick(kinds + ["if", "if", "for", "while"] * (depth > 0))
        sort = self.pick("IR")
        variables = [name for name in atoms[sort] if name.startswith("v")]
        if kind == "effect":
            return [self.fill(self.pick(effects), atoms)]
        if kind == "change" and variables:
            return [
                self.fill(
                    f"{self.pick(variables)} {self.pick(['=', '+=', '-='])} {{{sort}}}", atoms, 1
                )
            ]
        if kind in ("new", "change"):
            line = self.fill(f"{(name := self.name('v'))} = {{{sort}}}", atoms)
            atoms[sort].append(name)
            return [line]
        if kind == "if":
            lines = [
                self.fill("if {B}:", atoms),
                *indent(self.block(atoms, effects, depth - 1, leave)),
            ]
            if leave and self.rarely(2):
                lines += indent([self.fill(self.pick(leave.split(";")), atoms, 1)])
            if self.rarely(2):
                lines += ["else:", *indent(self.block(atoms, effects, depth - 1, leave))]
            return lines
        j = self.name("j")
        inner = {**atoms, "I": [*atoms["I"], j, j]}
        if effects:
            inner["R"] = [*atoms["R"], f"table[i, {j}]", f"table[i][{j} - 2]", f"grid[i, {j}]"]
            effects = [*effects, f"grid[i, {j}] = {{N}}", f"grid[i][{j}] += {{R}}"]
        body = self.block(inner, effects, depth - 1, "break;continue")
        if kind == "for":
            ranges = ["5", "1, 4", "4, -1, -2", "k % 4", "int({I}) % 5", "int({I}) % 3, 5, 2"]
            lines = [self.fill(f"for {j} in range({self.pick(ranges)}):", atoms, 0), *indent(body)]
        else:
            test = self.pick(
                [f"{j} < 4", f"{j} + 1 <= 3", f"{j} < 3 and {{B}}", f"{{B}} and 4 > {j}"]
            )
            lines = [
                f"{j} = -1",
                self.fill(f"while {test}:", atoms, 1),
                *indent([f"{j} += 1", *body]),
            ]
        if kind == "while" and self.rarely(2):
            atoms["I"] += [j, f"({j} * 50021)"]
        if self.rarely(4):
            lines += ["else:", *indent(self.block(atoms, effects and effects[:-2], 0))]
        return lines


def indent(lines):
    return ["    " + part for line in lines for part in line.split("\n")]


@st.composite
def programs(draw):
    w = Writer(draw)
    length = w.pick([24, 40, 3, 300])
    atoms = {
        "I": [
            "i",
            "p[i]",
            "q[i]",
            "int(p[i])",
            "k",
            "5",
            "1",
            "p[i + 1]",
            "q[i - 2]",
            "p[int(q[i]) % n]",
        ],
        "R": ["u[i]", "x", "1.5", "float(u[i])", "u[i]", "table[i, 2]", "0.1"],
        "C": ["z", "(1 - 2j)", "complex(u[i], 1)"],
    }
    effects = [
        "res[i] = {N}",
        "res[i] += {R}",
        "out[i] = int({I}) % 100",
        "out[i] = {I}",
        "grid[i, 0] = {N}",
        "count += 1",
        "total += int({I})",
        "total = total - int({I})",
        "wrapped += p[i]",
        "mass += float(int({I}) % 64)",
        "last = {N}",
        "last = {C}",
    ]
    planted = [w.pick(REDUCTIONS) for _ in range(w.pick([0, 1, 2, 3]))]
    planted += [w.pick(DEPENDENCES) for _ in range(w.pick([0, 0, 0, 0, 1, 1, 2]))]
    effects = [*effects, *planted * 2]

    nest, loop = w.rarely(3), w.pick(["for", "for", "for", "while"])
    if nest:
        inner = {**atoms, "I": [*atoms["I"], "j"], "R": [*atoms["R"], "table[i, j]", "grid[i][j]"]}
        stores = ["grid[i, j] = {N}", "grid[i][j] += {R}", *effects[5:12], *planted]
        before = [w.fill("v0 = {I}", atoms, 1)] if w.rarely(2) else []
        inner["I"] += ["(v0)"] * len(before)
        head = f"for j in range({w.pick(['5', '1, 5, 2', '4, 0, -1', 'i % 5'])}):"
        body = [
            *before,
            head,
            *indent([*w.block(inner, stores, 1, "continue"), w.fill(stores[0], inner, 1)]),
        ]
    else:
        body = [
            w.fill(effects[0], atoms),
            *w.block(atoms, effects, 2, "continue" if loop == "for" else None),
        ]
    for statement in planted[::2]:
        body.insert(w.pick([0, len(body)]), w.fill(statement, atoms, 1))
    if w.rarely(4):
        fault = w.pick(FAULTS).format(i="i", at=length * 2 // 3)
        body.insert(w.pick([0, len(body)]), fault)
    if loop == "for":
        head = [f"for i in range({w.pick(RANGES)}):"]
    else:
        start, test, steps = w.pick(
            [
                ("0", "i < n", ["i += 1"]),
                ("n - 1", "i >= 1", ["i -= 3", "i += 1"]),
                ("1", "n > i + 1", ["i = i + 2"]),
            ]
        )
        head, body = [f"i = {start}", f"while {test}:"], body + steps
    lines = [*head, *indent(body)]
    if w.rarely(3):
        lines = [
            "try:",
            *indent(lines),
            "except Exception as error:",
            "    return repr(error), i, total, count, last",
        ]
    lines = [
        f"count, total, wrapped, mass, last = 0, 7, {w.pick(['0', 'p[0]'])}, 0.0, None",
        "bits, product, running, peak, found, first = 0, 1, 0, -1, False, -1",
        f"best, where, least, index = {w.pick(['0', '-math.inf', 'u[0]'])}, None, 99, 0",
        *lines,
        "more = bits, product, running, peak, found, first, best, where, least, index",
        f"return more, count, total, wrapped, mass, last{w.pick(['', ', i'])}",
    ]
    signature = "def program(p, q, u, table, out, res, grid, bins, work, order, n, k, x, z):"
    source = "\n".join([*w.helpers, signature, *indent(lines), ""])
    dtypes = [INTEGERS, INTEGERS, FLOATS, FLOATS, [*INTEGERS, "i8", "i8", "?"], FLOATS, FLOATS]
    dtypes += [INTEGERS, FLOATS]
    return Program(
        source,
        ("i", "j") if nest else ("i",),
        length,
        tuple((w.pick(found), w.pick(LAYOUTS)) for found in dtypes),
        (
            w.pick([3, 2, 11, np.int64(6), np.int16(9), np.uint8(4), True]),
            w.pick([0.7, -2.5, np.float64(1.1), np.float32(0.3), 2]),
            w.pick([0.5 + 2j, np.complex128(1 - 1j), np.complex64(0.25j)]),
        ),
        w.pick(["none"] * 12 + ["same", "shifted", "interleaved", "broadcast"]),
        w.pick(range(1000)),
    )
