"""A Hypothesis strategy for programs with views, lists, objects, iterators and closures.

Their floats are small multiples of an eighth, so every order of a sum gives the same bits. Objects
that are reached twice, stale temporaries and faults are planted in some.
"""

from dataclasses import dataclass

from hypothesis import strategies as st

from tests.support import idioms
from tests.support.generator import Sorts, Writer, indent

# N is a number, K a small int, B a truth, V an array of three, L a list or tuple of numbers that
# may be empty, and G anything to iterate over. In a comprehension, {X} is a number that may use x.
FORMS = {
    "N": [
        "({N} + {N})", "({N} - {N})", "({N} * {K})", "({N} if {B} else {N})", "abs({N})",
        "{V}.sum()", "np.max({V})", "{V}[{K} % 3]", "{V}[-1]", "(np.sign({V}) @ P[i])",
        "{V}[{K} :].sum()", "sum({G})", "len({L})", "max([0, *{L}])", "min({N}, {N}, key=abs)",
        "sum({X} for x in {G})", "sum({X} for x in {G} if x > {N})", "(lambda x: {X})({N})",
        "twice(lambda x: {X}, {N})", "({L} or [1])[0]", "Point({N}, {N}).y", "np.median({V})",
        "(Vec({N}, 1) + vecs[i]).x", "cube[i, {K} :, : {K}].sum()", "np.linalg.norm({V}, 1)",
    ],
    "K": ["({K} + 1)", "({K} - 2)", "int({V}.argmax())", "(len({L}) % 4)", "int({B})"],
    "B": [
        "({N} < {N})", "({K} == {K})", "({V} > {N}).any()", "all(x > {N} for x in {G})",
        "({N} in {L})", "(not {L})", "({B} and {B})", "(gaps[i] is None)", "(balls[i].name == 'b')",
    ],
    "V": [
        "({V} + {V})", "({V} - {N})", "({K} * {V})", "(-{V})", "np.abs({V})", "{V}[::-1]",
        "{V}.copy()", "np.where({V} > 0, {V}, {N})", "np.maximum({V}, {N})", "unit({V} * 0)",
        "np.array([{N}, {N}, 0.5])", "({V} if {B} else {V})", "(np.sign(M) @ P[i])",
        "cube[i].sum(axis=0)", "np.cross(np.sign({V}), P[i])", "X[i, {K} % 3 :][:3]",
    ],
    "L": [
        "[{X} for x in {G}]", "[x for x in {G} if {B}]", "[{N}, {N}]", "({N}, {N})", "list({G})",
        "{L}[{K} :]", "{L}[: {K}]", "{L}[::-1]", "sorted({G})", "([{N}] * {K})", "{V}.tolist()",
        "({L} if {B} else {L})", "tuple({G})",
    ],
    "G": [
        "{L}", "{L}", "{V}", "range({K})", "reversed({L})", "neighbours(i, n)", "map(abs, {G})",
        "({X} for x in {G})", "(x + y for x, y in zip({L}, {V}))",
        "(k * x for k, x in enumerate({G}))",
    ],
}  # fmt: skip
ATOMS = {
    "N": ["a[i]", "xs[i]", "js[i]", "1.5", "balls[i].x", "rows[i][1]", "state.dt", "mixed[i]",
          "options['gain']", "table[i]['mass']", "doubles[i]", "zeros[i]", "kinds[i].energy"],
    "K": ["1", "2", "(i % 4)", "int(ks[i])", "(js[i] % 3)"],
    "B": ["(i % 3 == 0)", "(xs[i] > 0)"],
    "V": ["P[i]", "P[0]", "out3[i]", "vectors[i]", "bodies[i].position", "table[i]['v']", "M[1]"],
    "L": ["rows[i]", "ragged[i]", "pairs[i]", "grid[i]", "js[i : i + 3]"],
}  # fmt: skip
EFFECTS = [
    "out[i] += {N}", "out3[i] = {V}", "out3[i] += {V}", "out3[i, {K} :] = {N}", "vectors[i] -= {V}",
    "zeros[i] = {N}", "rows[i][1] = {N}", "grid[i][{K} % 5] += {N}", "balls[i].x = {N}",
    "kinds[i].move({K})", "bodies[i].position += {V}", "table[i]['v'] = {V}", "doubles[i] = {N}",
    "res.append({N})", "res.append(({K}, {V} * 1))", "res.append(list({L}))", "res.extend({G})",
    "count += len({L})", "last = {V}", "last = {L}", "last = {N}", "buckets[{K} % 5].append({N})",
]  # fmt: skip
# These may well keep a loop in order or in CPython.
HAZARDS = [
    "res.append({V})", "res.append({L})", "blank[i] = {L}", "{V}[0] = {N}", "{V}[1:] = {V}[:-1]",
    "xs[i - 1] = {N}", "rows[0][1] += 1", "balls[i - 1].x = {N}", "bodies[i].position = {V} * 1",
    "pairs[i] = ({N}, {N})", "out[i] = len(res)", "state.dt = {N}", "out[i] = {L}[1]",
    "ragged[i].append({K})", "if {N} > 4: break", "assert {N} < 5", "js[{K}] += 1",
]  # fmt: skip
CHANGES = {
    "N": ["{0} = {{N}}", "{0} += {{N}}"],
    "V": ["{0} = {{V}}", "{0} = {0} + {{V}}", "{0} += {{V}}", "{0}[{{K}} % 3] = {{N}}"],
    "L": ["{0} = {{L}}", "{0} = list({0}); {0}.append({{N}})", "{0} = [*{0}, 1]; {0}[0] = {{N}}"],
}
HEADS = [
    ("for i in range(n):", {}),
    ("for i, item in enumerate(xs):", {"N": ["item"]}),
    ("for i, (item, ball) in enumerate(zip(P, balls)):", {"V": ["item"], "N": ["ball.v"]}),
    ("for item, i in zip(reversed(rows), range(n)):", {"L": ["item"]}),
    ("for i, j in itertools.product(range(n), range(1)):", {"K": ["j"]}),
]
SHARING = [
    "balls[3] = balls[2]", "rows[1] = rows[0]", "grid = rows", "vectors = list(P)", "xs = zeros",
    "kinds = list(balls)", "bodies[1].position = vectors[2]", "buckets[0] = res", "out3 = P",
]  # fmt: skip
# Whatever is one object in CPython has to be one here too.
ENDING = """
kept = [x for x in [*res, *blank, last] if isinstance(x, (list, np.ndarray))]
twins = [[x is y for y in [*kept, *rows, *vectors]] for x in kept[:6]]
return count, last, twins
"""


@dataclass(frozen=True)
class IdiomaticProgram:
    source: str
    seed: int
    marks = ("i",)

    def __repr__(self):
        return f"IdiomaticProgram('''\n{self.source}''', {self.seed})"

    def function(self):
        return idioms.program(self.source, self.seed)[0]

    def arguments(self):
        return idioms.program(self.source, self.seed)[1]()


class _Writer(Writer):
    def fill(self, form, atoms, depth=2):
        return form.format_map(Sorts(lambda sort: self.expression(sort, atoms, depth)))

    def expression(self, sort, atoms, depth):
        if sort == "X":
            return self.fill(self.pick(["x", "(x + {N})", "(x * {K})"]), atoms, depth - 1)
        if depth <= 0 or self.rarely(3):
            return self.pick(atoms[self.pick("LV") if sort == "G" else sort])
        return self.fill(self.pick(FORMS[sort]), atoms, depth - 1)

    def statement(self, atoms, effects, depth, leave):
        kind = self.pick(
            ["effect"] * 3 + ["new", "new", "change", "change"] + ["if", "for"] * depth
        )
        sort = self.pick("NVVLL")
        variables = [name for name in atoms[sort] if name[0] == "v" and name[1:].isdigit()]
        if kind == "effect":
            return [self.fill(self.pick(effects), atoms)]
        if kind == "change" and variables:
            return [self.fill(self.pick(CHANGES[sort]).format(self.pick(variables)), atoms, 1)]
        if kind in ("new", "change"):
            line = self.fill(f"{(name := self.name('v'))} = {{{sort}}}", atoms)
            atoms[sort] += [name] * 4
            return [line]
        if kind == "if":
            return [self.fill("if {B}:", atoms, 1), *indent(self.block(atoms, effects, depth - 1))]
        head = self.fill(f"for {(name := self.name('e'))} in {{G}}:", atoms, 1)
        inner = {**atoms, "N": [*atoms["N"], *[name] * 4]}
        body = self.block(inner, [x for x in effects if "ragged" not in x], depth - 1)
        stop = [self.fill("if {B}: break", inner, 1)] * self.rarely(4)
        return [head, *indent([*body, *stop])]


@st.composite
def idiomatic_programs(draw):
    w = _Writer(draw)
    head, more = w.pick(HEADS)
    atoms = {sort: [*found, *more.get(sort, ()) * 3] for sort, found in ATOMS.items()}
    effects = EFFECTS + [w.pick(HAZARDS)] * 8 * w.rarely(3)
    body = [
        line for _ in range(w.pick([2, 3, 4, 5])) for line in w.statement(atoms, effects, 2, None)
    ]
    body.append(w.fill(w.pick(effects), atoms, 1))
    lines = ["count, last = 0, None", *[w.pick(SHARING)] * w.rarely(5), head, *indent(body)]
    return IdiomaticProgram("\n".join(lines) + ENDING, w.pick(range(100)))
