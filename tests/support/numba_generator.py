"""Functions for Numba, on numbers of every class that it types otherwise than Python or NumPy."""

import random

import numpy as np

DTYPES = [np.float64, np.float64, np.float32, np.int64, np.int64, np.int32, np.uint8, np.bool_]
# {E} is an expression, and {K} a small number.
EXPRESSIONS = [
    "({E} + {E})", "({E} - {E})", "({E} * {E})", "({E} / {E})", "({E} // {E})", "({E} % {E})",
    "(-{E})", "({E} ** {K})", "({E} if {E} < {E} else {E})", "({E} == {E})", "abs({E})",
    "max({E}, {E})", "min({E}, {E})", "int({E})", "float({E})", "(k << {K})", "(int({E}) & k)",
    "math.sqrt(abs({E}))", "math.floor({E} * 0.5)", "round({E} * 0.5)", "np.float32({E})",
    "inner({E})",
]  # fmt: skip
LEAVES = ["a[k]", "a[k]", "b[k]", "b[k - 1]", "k", "k", "s", "2", "0", "0.1", "SCALE"]
TEMPLATE = """
SCALE = 3
@njit
def inner(x):
    return x * x if x > 0 else 0
@njit
def g(a, b, k):
    s = {start}
    for _ in range(k % 3):
        s = s + {term}
    return {first}, {second}
def f(a, b, out):
    for i in range(len(a)):
        try:
            out.append(g(a, b, i))
        except ZeroDivisionError:
            out.append(None)
"""


def program(seed):
    """Return the source of `f`, and its arguments."""
    chance = random.Random(seed)

    def expression(depth):
        if not depth or chance.random() < 0.2:
            return chance.choice(LEAVES)

        class Parts(dict):
            def __missing__(self, sort):
                return expression(depth - 1) if sort == "E" else chance.choice("23")

        return chance.choice(EXPRESSIONS).format_map(Parts())

    def array():
        dtype = chance.choice(DTYPES)
        scale = 0.7 if np.issubdtype(dtype, np.floating) else chance.choice([1, 31])
        return np.array([chance.randint(-7, 7) * scale for _ in range(12)]).astype(dtype)

    parts = {"term": expression(1), "first": expression(2), "second": expression(2)}
    return TEMPLATE.format(start=chance.choice(["0", "0.5"]), **parts), (array(), array(), [])
