"""Random programs of whole-array statements, with views, overlap, time loops and errors."""

import random
import textwrap
import types

import numpy as np

DTYPES = ["float64"] * 5 + ["float32", "float32", "int64", "int32", "int16", "uint8"]
HELPERS = """
def smooth(x, k):
    y = x.copy()
    y[1:] += k * x[:-1]
    return y

def relax(x, times):
    for _ in range(times):
        old = x.copy()
        x[1:-1] = old[2:] - old[:-2]

def repeat(x, times):
    for _ in range(times):
        x = x + x[::-1]
    return x

def shrink(x, times):
    if times < 0:
        raise ValueError(times)
    for _ in range(times):
        x = x[1:, 1:] - x[:-1, :-1]
    return x

def differences(x):
    found = []
    for axis in range(x.ndim):
        ahead, behind = [slice(1, -1)] * x.ndim, [slice(1, -1)] * x.ndim
        ahead[axis], behind[axis] = slice(2, None), slice(None, -2)
        found.append(x[tuple(ahead)] - x[tuple(behind)])
    return found

def stages(x, y, k):
    terms = [x, y]
    alias = terms
    for weight in (1, 2, 3):
        if weight == k:
            alias[0] = terms[-1] * weight
        terms.append(terms[-2] - alias[0])
    return sum(terms[1:])

def by_rows(x, y):
    for i in range(len(x)):
        x[i] = y[i] - y[i].max()

def by_elements(x):
    out = np.empty_like(x)
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            out[i, j] = x[i, j] - x[i - 1, j]
    return out
"""


class Generator:
    """Grids are square, so that nearly all statements fit. Now and then one does not."""

    def __init__(self, seed):
        self.seed = seed
        self.random = random.Random(seed)
        self.exact = self.random.random() < 0.5
        self.grids, self.vectors, self.numbers = ["a", "b", "c"], ["u", "v"], ["k", "x"]
        self.in_loop = False

    def pick(self, *options):
        """A template's fields are filled in as it is picked."""
        return self.random.choice(options).format_map(self)

    def __getitem__(self, field):
        self.depth += 1
        try:
            return getattr(self, field)()
        finally:
            self.depth -= 1

    @property
    def is_deep(self):
        return self.random.random() < 0.2 * self.depth

    def G(self):
        return self.random.choice(self.grids)

    def V(self):
        return self.random.choice(self.vectors)

    def index(self):
        late = ["t", "t % 3", "-1 - t % 4"] if self.in_loop else []
        return self.pick("0", "1", "-1", "k", *late)

    def op(self):
        return self.pick("+", "+", "-", "-", "*")

    def axis(self):
        return self.pick("0", "1", "-1")

    def cut(self):
        """All have two elements fewer than the axis."""
        return self.pick("1:-1", ":-2", "2:", "-2:0:-1", ":1:-1")

    def number(self):
        if self.is_deep:
            return self.pick("2", "3", "0.5", "-1", *self.numbers, *self.numbers, "state.rate")
        sums = ["{grid}.sum()", "np.mean({vector})", "{V}.std()"] * self.exact
        return self.pick(
            *("{grid}.max()", "np.min({vector})", "{G}[{index}, {index}]", "{V}[{index}]"),
            *("np.sum({mask})", "len({V})", "({number} {op} {number})", "np.argmax({vector})"),
            *("{G}[{G} > 1].max()", "len({G}[{mask}])", "np.trace({grid})"),
            *sums,
        )

    def mask(self):
        return self.pick("({grid} > {number})", "({G} < {grid})", "(({G} > 0) & ({G} < 5))")

    def vector(self):
        if self.is_deep:
            return self.pick("{V}", "{V}", "{G}[{index}]", "{G}[:, {index}]", "{V}[::-1]")
        return self.pick(
            *("({vector} {op} {vector})", "({number} {op} {vector})", "np.roll({vector}, {index})"),
            *("{grid}.sum(axis={axis})", "np.max({grid}, {axis})", "{vector}[order]"),
            *("np.cumsum({vector})", "np.sort({vector})", "np.add.reduce({grid})"),
            *("{G}[order, order[::-1]]", "np.concatenate(({vector}[2:], {V}[:2]))"),
            *("np.arange(len({V}))", "np.pad(np.diff({vector}), (0, 1))"),
            *("np.hstack([{vector}[:1], {V}[1:]])", "np.repeat({vector}, k)[: len(u)]"),
            *("np.take({vector}, order)", "np.pad({vector}[1:-1], 1, 'reflect')"),
            *("np.diagonal({grid})", "np.squeeze({G}[None, {index}])", "np.diag({G})"),
            *["({G} @ {V})"] * self.exact,
        )

    def grid(self):
        if self.is_deep:
            return self.pick("{G}", "{G}", "{G}", "{G}.T", "{G}[::-1]", "state.field")
        return self.pick(
            *["({grid} {op} {grid})", "({grid} {op} {number})"] * 3,
            *("({grid} {op} {vector})", "({vector}[:, None] {op} {grid})", "abs({grid})"),
            *("np.where({mask}, {grid}, {number})", "np.maximum({grid}, {grid})", "({grid} / 4)"),
            *("np.roll({grid}, {index}, {axis})", "np.roll({grid}, (1, -2), (0, 1))", "{G}[:]"),
            *("np.flip({grid}, {axis})", "np.triu({grid}, {index})", "{grid}.copy()"),
            *("np.subtract.outer({vector}, {vector})", "{grid}.astype(np.float32)"),
            *("np.zeros_like({grid})", "smooth({grid}, k)", "repeat({grid}, k)", "{grid}[order]"),
            *("np.vstack(({vector}, {grid}[1:]))", "np.column_stack(({grid}[:, 1:], {vector}))"),
            *(
                "np.pad({part}, 1, constant_values={number})",
                "np.pad({part}, ((2, 0), (1, 1)), 'wrap')",
            ),
            *("np.meshgrid({vector}, {vector})[{axis}]", "np.gradient({grid} / 2, x)[{axis}]"),
            *("np.select([{mask}, {mask}], [{grid}, {number}])", "{G}.reshape(len(u), -1)"),
            *(
                "np.concatenate(({G}[:1], np.diff({grid}, axis=0)))",
                "{G}.T.ravel().reshape(a.shape)",
            ),
            *("by_elements({grid})", "np.tile({vector}, (len({V}), 1))"),
            *("np.broadcast_to({vector}, a.shape)", "np.ascontiguousarray({grid})"),
            *("({grid} {op} np.expand_dims({vector}, {axis}))", "stages({grid}, {G}, k)"),
            *("sum(np.roll({G}, s, {axis}) for s in (-1, 1))", "{G}[np.ix_(order, order)]"),
            *("np.hstack(np.array_split({grid}, 2, 1)[::-1])", "{G}.astype(float, copy=False)"),
            *("(np.ones(a.shape, order='F') {op} {grid})", "np.max([x * 2 for x in (a, b)], 0)"),
            *["({G} @ {G})"] * self.exact,
            *("({G} - {grid}.min(axis={axis}, keepdims=True))", "np.swapaxes({grid}, 0, 1)"),
            *(
                "np.clip({grid}, 0, 6)",
                "({G} + 1).ravel().reshape(len(u), -1)",
                "np.mgrid[: len(u), : len(u)][1]",
                "({G} if {number} > 1 else {grid})",
            ),
        )

    def part(self):
        return self.pick(
            "{G}[{cut}, {cut}]",
            "({part} {op} {G}[{cut}, {cut}])",
            "{grid}[{cut}, {cut}]",
            "shrink({grid}, k)",
            "differences({grid})[{axis}]",
            "np.lib.stride_tricks.sliding_window_view({grid}, (3, 3)).sum(axis=(2, 3))",
        )

    def statement(self):
        self.depth = 0
        if self.random.random() < 0.02:
            return self.pick(
                *(
                    "{G} += {V}[1:]",
                    "{V}[:] = {V}[order + 3]",
                    "{G}[k * 9] = 0",
                    "x = 1 // (k - k)",
                ),
                *("{G}[{G} > 0] = {V}", "x = {V}[k:k].max()", "repr(k)"),
            )
        if self.random.random() < 0.3:
            return self.assignment()
        return self.pick(
            *["{G}[{cut}, {cut}] = {part}", "{G}[:] = {grid}"] * 3,
            *("{G}[{cut}, {cut}] {op}= {part}", "{G} {op}= {G}[::-1]", "{G}[{index}] = {vector}"),
            *(
                "{G}[:, {index}] = {number}",
                "{V}[{cut}] = {vector}[{cut}]",
                "{V}[{index}] = {number}",
            ),
            *(
                "{G}[{mask}] = {number}",
                "m = {mask}\n{G}[m] = {G}[m] + {G}[m]",
                "{V}[order] = {vector}",
                "m = {mask}\npicked = {G}[m] * {number}\n{G}[{index}] = 1\n{G}[m] = abs(picked)",
                "{G}[a > 1] = {G}[a > 1] {op} {G}[{G} > 1]",
                "{G}[{mask}] {op}= 2",
            ),
            *("np.add({G}, {G}, out={G})", "np.negative({G}, {G}, where={mask})", "a, b = b, a"),
            *("np.fill_diagonal({G}, {number})", "np.copyto({G}, {grid}, where={mask})"),
            *("np.clip({G}, 0, 5, out={G})", "for each in ({G}, {G}): each[{index}] += 1"),
            *("np.add.at({V}, order, {V}[0])", "relax({G}, k)", "by_rows({G}, {grid})"),
            *("log.append({vector})", "log.append({number})", "state.field = {grid}"),
            *("state.rate = {number}", "state.field[1:] = {grid}[:-1]", "{G}[order] += 1"),
        )

    def assignment(self):
        kind, names = self.random.choice(
            [("grid", self.grids)] * 3 + [("vector", self.vectors), ("number", self.numbers)]
        )
        value, name = self[kind], self.random.choice([*names[1:], f"{kind}{len(names)}"])
        names += [name] * (name not in names)
        return f"{name} = {value}"

    def block(self, least, most):
        return "\n".join(self.statement() for _ in range(self.random.randint(least, most)))

    def nested(self, head, least, most):
        """What it defines may stay unbound, so nothing later uses that."""
        known = self.grids[:], self.vectors[:], self.numbers[:]
        body = self.block(least, most)
        if self.in_loop and self.random.random() < 0.4:
            self.depth = 1
            test = self.pick("t % 2", "t == 2", "{number} > 2")
            self.in_loop = self.random.random() < 0.1
            body += "\n" + self.nested(f"if {test}:", 1, 2) + "\n break" * self.in_loop
        self.grids, self.vectors, self.numbers = known
        return f"{head}\n{textwrap.indent(body, ' ')}"

    def source(self):
        parts = [self.block(0, 3)]
        if self.random.random() < 0.55:
            self.in_loop = True
            head = self.pick(
                *["for t in range(steps):"] * 3, "t = 0\nwhile t * t < steps * 3:\n t += 1"
            )
            parts.append(self.nested(head, 1, 4))
            self.in_loop = False
        parts.append(self.block(len(parts) % 2, 2))
        names = self.grids + self.vectors + self.numbers
        parts.append(f"return {', '.join(self.random.sample(names, 3))}")
        body = textwrap.indent("\n".join(filter(None, parts)), " ")
        return f"def f(a, b, c, u, v, order, k, x, steps, state, log):\n{body}\n{HELPERS}"

    def arguments(self):
        """The same ones each time."""
        choice, numbers = random.Random(self.seed), np.random.default_rng(self.seed)
        n, usual = choice.randint(4, 9), choice.choice(DTYPES)

        def array(*shape):
            dtype = usual if choice.random() < 0.85 else choice.choice(DTYPES)
            layout = choice.choice("CCCCCCFS")
            whole = numbers.integers(-3, 9, [x * (1 + (layout == "S")) for x in shape]).astype(
                dtype
            )
            if layout == "S":
                return whole[(slice(None, None, 2),) * len(shape)]
            return np.asarray(whole, order=layout)

        a, b, c, u, v = array(n, n), array(n, n), array(n, n), array(n), array(n)
        b, v = choice.choice([(b, v)] * 12 + [(a, v), (a.T, v), (b, c[0]), (b, u[::-1])])
        state = State(field=choice.choice([array(n, n)] * 5 + [c]), rate=2)
        return a, b, c, u, v, numbers.integers(-n, n, n), 2, 1.5, choice.randint(2, 6), state, []


class State(types.SimpleNamespace):
    pass


def layouts(function):
    """Return a function that also describes the arrays that `function` leaves, as objects."""

    def described(*arguments):
        result, (*given, state, log) = function(*arguments), arguments
        found = [x for x in (*result, *given, state.field, *log) if isinstance(x, np.ndarray)]
        own = [(x.strides, x.base is None, x.flags.writeable) for x in found]
        pairs = [(x is y, x.base is y, np.shares_memory(x, y)) for x in found for y in found]
        return result, own, pairs

    return described
