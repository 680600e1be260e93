"""Every operator and function, on every class of number, against CPython and NumPy.

This tests the lowering to primitives, through the interpreter. `test_primitives` then tests each
primitive on each device.
"""

import cmath
import itertools
import math
import warnings
from collections import Counter

import numpy as np
import pytest

from liftgpu.errors import Declined
from liftgpu.frontend import versions
from liftgpu.frontend.graph import Graph
from liftgpu.frontend.lift import ITERABLE, lift_helper, lift_loop
from liftgpu.ir.interpreter import Fault, interpret
from liftgpu.ir.operators import OPERATORS, PRIMITIVES
from liftgpu.ir.types import NUMBERS
from liftgpu.passes.cleanup import clean
from liftgpu.passes.parallelise.privatise import privatise
from liftgpu.specialise.core import errstate
from liftgpu.specialise.core.functions import RULES
from liftgpu.specialise.core.inputs import Inputs
from liftgpu.specialise.core.library import RECIPES
from liftgpu.specialise.core.signature import Frame
from liftgpu.specialise.core.specialiser import Context
from liftgpu.specialise.driver import specialise
from tests.support.harness import define
from tests.support.interpreted import totals

KINDS = [kind for kind in NUMBERS if kind not in (np.longlong, np.ulonglong)]
FEW = [int, float, complex, np.int8, np.uint64, np.int64, np.float32, np.float64, np.complex64]
REALS = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    2.5,
    -7.25,
    0.1,
    300.0,
    2.675,
    1e-40,
    3e18,
    1e300,
    math.inf,
    -math.inf,
    math.nan,
]


def samples(kind):
    type = NUMBERS[kind]
    if type.is_complex:
        parts = [
            (0, 0),
            (1, -0.0),
            (-0.0, 2),
            (1.5, -2.25),
            (-0.3, 0.7),
            (-4, 0),
            (3, 0),
            (1e200, 1e200),
            (math.inf, 1),
            (math.nan, 0),
        ]
        values = [complex(*pair) for pair in parts]
    elif type.is_float:
        values = REALS
    else:
        values = [0, 1, 2, -1, -3, 7, 25, 64, 300, 2**53 + 1, type.low, type.high]
        values = sorted({x for x in values if type.low <= x <= type.high})
    with np.errstate(all="ignore"):
        return [kind(x) for x in values]


def graph(code):
    return Graph(code, versions.current())


class Lowered:
    """An expression of `a`, `b` and `c`."""

    def __init__(self, expression, **namespace):
        self.python = eval(f"lambda a, b=0, c=0: {expression}", namespace)
        source = f"def loop(a, b, c):\n for _ in range(1):\n  r = {expression}\n return r"
        loop = define(source, "loop", **namespace)
        found = graph(loop.__code__)
        self.lifted = privatise(lift_loop(found, found.loops[0]))
        self.namespaces = loop.__globals__, loop.__builtins__
        self.context = Context(lambda code: lift_helper(graph(code)), False, False)

    def frame(self, values):
        variables = {ITERABLE: range(1), **dict(zip("abc", values))}
        return Frame(variables, *self.namespaces, trapped=errstate.trapped())

    def check(self, kinds, tally, most=60):
        rows = list(itertools.product(*map(samples, kinds)))
        order = np.random.default_rng(0).permutation(len(rows))[:most]
        inputs = Inputs(self.frame(rows[0]))
        try:
            kernel = clean(specialise(self.lifted, inputs, self.context))
        except Declined:
            return
        loose = any(
            op.kind in PRIMITIVES and PRIMITIVES[op.kind].approximate for op in kernel.body.walk()
        )
        for values in (rows[k] for k in order):
            try:
                scalars = inputs.signature.bind(self.frame(values)).scalars
                got = totals(interpret(kernel, scalars, {}, 1)).variables({})["r"]
            except Fault:
                tally["faults"] += 1
                continue
            try:
                expected = self.python(*values)
            except Exception as error:
                pytest.fail(f"{values}: {got!r}, but CPython raises {error!r}")
            assert same(got, expected, loose), f"{values}: {got!r}, CPython has {expected!r}"
            tally["right"] += 1


def same(got, expected, loose):
    if type(got) is not type(expected):
        return False
    if repr(got) == repr(expected):
        return True
    if not loose or not NUMBERS[type(got)].part.is_float:
        return False
    tolerance = np.finfo(type(got)).eps * (512 if NUMBERS[type(got)].is_complex else 8)
    return bool(np.isclose(got, expected, rtol=tolerance, atol=np.finfo(type(got)).tiny))


@pytest.fixture
def tally():
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield Counter()


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.slow
def test_operators(name, tally):
    lowered = Lowered("f(a)" if name in ("neg", "pos", "invert") else "f(a, b)", f=OPERATORS[name])
    for kinds in itertools.product(KINDS, repeat=RULES[OPERATORS[name]].arities[0]):
        lowered.check(kinds, tally, most=6 if name == "pow" else 30)
    assert tally["right"] > max(tally["faults"] / 3, 50)


@pytest.mark.bytecode
@pytest.mark.parametrize("symbol", ["+", "-", "*", "/", "==", "**"])
def test_pythons_complex_numbers_follow_this_version(symbol, tally):
    lowered = Lowered(f"a {symbol} b")
    for kinds in [
        (complex, complex),
        (complex, float),
        (float, complex),
        (int, complex),
        (complex, np.float64),
    ]:
        lowered.check(kinds, tally, most=40 if symbol == "**" else 200)
    assert tally["right"] > tally["faults"] / 2


@pytest.mark.parametrize("power", ["2", "3", "-2", "0", "5", "0.5"])
def test_constant_powers(power, tally):
    lowered = Lowered(f"a ** {power}")
    for kind in KINDS:
        lowered.check([kind], tally)
    assert tally["right"] > 80


def calls():
    for function in dict.fromkeys([*RULES, *RECIPES]):
        arities = {n for recipe in RECIPES.get(function, ()) for n in recipe.arities}
        arities.update(RULES[function].arities if function in RULES else ())
        module = getattr(function, "__module__", None) or "numpy"
        if module not in ("_operator", "operator", "liftgpu.ir.operators"):
            for arity in sorted(arities & {1, 2, 3}):
                yield pytest.param(function, arity, id=f"{module}.{function.__name__}/{arity}")


@pytest.mark.parametrize(("function", "arity"), list(calls()))
@pytest.mark.slow
def test_functions(function, arity, tally):
    pair = function in (math.frexp, math.modf, cmath.polar) or getattr(function, "nout", 1) == 2
    for item in ["[0]", "[1]"] if pair else [""]:
        lowered = Lowered(f"f({', '.join('abc'[:arity])}){item}", f=function)
        pool = [KINDS, FEW, [int, float, np.float32, np.uint8]][arity - 1]
        for kinds in itertools.product(pool, repeat=arity):
            lowered.check(kinds, tally, most=[60, 12, 30][arity - 1])
    assert tally["right"] >= 4


@pytest.mark.parametrize(
    "expression",
    [
        "a.real",
        "a.imag",
        "a.conjugate()",
        "a.item()",
        "a.is_integer()",
        "a.bit_length()",
        "a.bit_count()",
        "not a",
    ],
)
def test_attributes_and_methods(expression, tally):
    lowered = Lowered(expression)
    for kind in KINDS:
        lowered.check([kind], tally)
    assert tally["right"] >= 10


@pytest.mark.parametrize(
    "expression", ["min(a, b)", "max(a, b)", "a or b", "a and b", "divmod(a, b)[0]"]
)
def test_results_that_may_be_of_either_class(expression, tally):
    lowered = Lowered(expression)
    for kinds in itertools.product(FEW, repeat=2):
        lowered.check(kinds, tally, most=25)
    assert tally["right"] > 500


@pytest.mark.parametrize("digits", [-2, 0, 1, 2, 5])
def test_round_to_digits_settles_ties_by_the_exact_value(digits, tally):
    lowered = Lowered(f"round(a, {digits})")
    inputs = Inputs(lowered.frame([1.0]))
    kernel = specialise(lowered.lifted, inputs, lowered.context)
    for x in [(k + 0.5) * 10.0**-digits for k in range(-150, 150)]:
        scalars = inputs.signature.bind(lowered.frame([x])).scalars
        assert repr(totals(interpret(kernel, scalars, {}, 1)).variables({})["r"]) == repr(
            round(x, digits)
        )


@pytest.mark.parametrize("target", [kind for kind in KINDS if issubclass(kind, np.generic)])
def test_converting_stores(target, tally):
    def store(array, value):
        array[0] = value
        return array[0]

    lowered = Lowered("store(b, a)", store=store)
    for kind in KINDS:
        inputs = Inputs(lowered.frame([kind(1), array := np.zeros(1, target)]))
        kernel = specialise(lowered.lifted, inputs, lowered.context)
        for value in samples(kind):
            scalars = inputs.signature.bind(lowered.frame([value, array])).scalars
            try:
                interpret(kernel, scalars, {kernel.arrays[0]: array}, 1)
            except Fault:
                continue
            assert repr(array[0]) == repr(store(np.zeros(1, target), value)), repr(value)
            tally["right"] += 1
    assert tally["right"] > 60


def test_every_function_of_scalars_is_known():
    of_sequences = {"dist", "fsum", "prod", "sumprod"}
    functions = [f for m in (math, cmath, np) for f in vars(m).values() if callable(f)]
    wanted = [f for f in functions if getattr(f, "__module__", "") in ("math", "cmath")]
    wanted += [f for f in functions if isinstance(f, np.ufunc) and not f.signature]
    missing = {f.__name__ for f in wanted if f not in RULES and f not in RECIPES}
    assert missing - of_sequences == {"isnat"}
