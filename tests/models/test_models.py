"""A function survives model, text, model, function, and its loops run where they did."""

import argparse
import inspect
import re
import runpy
import shutil
import weakref
from types import CodeType

import numpy as np
import pytest

from liftgpu import CodeModel, LiftError, code_model, groups, items, parallel_loop
from liftgpu.decorated.function import decorated
from liftgpu.frontend import versions
from liftgpu.models.lifting.lifter import lift_function
from liftgpu.models.lifting.operations import FORMS
from liftgpu.models.rules import verify
from liftgpu.models.text.table import KINDS
from tests.conformance.casebook import mismatch
from tests.conformance.test_conformance import CASES
from tests.conformance.test_generated import batch_of
from tests.specialise.test_idioms import ALL as IDIOMS
from tests.specialise.test_idioms import cases
from tests.support import flow_generator, idioms
from tests.support.generator import programs
from tests.support.harness import ROOT, compare, define, in_parallel, observe, placed, reals
from tests.support.idiom_generator import idiomatic_programs
from tests.support.interpreted import interpreting


def stored(model):
    text = model.to_text()
    again = CodeModel.from_text(text)
    assert (again.to_text(), again) == (text, model)
    return again


def copies(function):
    """From the text of its model, and from that of the lowered one."""
    model = code_model(function)
    return [stored(x).to_function() for x in (model, model.lower())]


def assert_alike(function, others, arguments):
    expected, _ = observe(function, arguments())
    for other in others:
        assert mismatch(expected, observe(other, arguments())[0], 0.0) is None


def assert_placed_alike(function, others, arguments, marks):
    places = []
    for each in (function, *others):
        lifted = parallel_loop(*marks, device="cpu")(each)
        with interpreting():
            compare(function, lifted, arguments, rtol=1e-6, rerun=False)
        places.append(placed(lifted.last_report))
    assert places[1:] == places[:1] * len(others)


@pytest.mark.bytecode
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_conformance_function_is_modelled_whole(case):
    made = copies(case.function)
    assert {(x.__name__, inspect.signature(x)) for x in made} == {
        (case.function.__name__, inspect.signature(case.function))
    }
    assert_alike(case.function, made, case.inputs)


def test_conformance_loops_run_where_they_did(pytestconfig):
    some = [case for case in CASES if case.name.startswith("control_flow")][::3]
    for case in CASES if pytestconfig.getoption("programs") else some:
        places = []
        for each in (case.function, *copies(case.function)):
            lifted = parallel_loop(*case.loops, device="cpu")(each)
            compare(case.function, lifted, case.inputs, case.rtol, rerun=False)
            places.append(placed(lifted.last_report))
        assert places[1:] == places[:1] * 2, case.name


@pytest.mark.bytecode
def test_idioms(pytestconfig):
    thorough = pytestconfig.getoption("programs")
    for number, source in enumerate(IDIOMS[:: 1 if thorough else 7]):
        function, arguments = idioms.program(source)
        assert_alike(function, made := copies(function), arguments)
        if thorough or number % 8 == 0:
            assert_placed_alike(function, made, arguments, "i")


@pytest.mark.bytecode
@pytest.mark.parametrize("strategy", [programs, idiomatic_programs], ids=["scalar", "idiomatic"])
def test_generated_programs(strategy, pytestconfig):
    count = pytestconfig.getoption("programs")

    @batch_of(pytestconfig, 0, count or 10, strategy)
    def check(program):
        function = program.function()
        assert_alike(function, made := copies(function), program.arguments)
        if count:
            assert_placed_alike(function, made, program.arguments, program.marks)

    check()


@pytest.mark.bytecode
@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_generated_control_flow(pytestconfig):
    count = pytestconfig.getoption("programs") or 15
    first = pytestconfig.getoption("seed") * count
    for seed in range(first, first + count):
        function = define(source := flow_generator.source(seed))
        for made in copies(function):
            for numbers in (0, 1, 2), (3, 0, 1), (2, 2, 0):
                expected = flow_generator.trace(function, *numbers)
                assert flow_generator.trace(made, *numbers) == expected, source


@pytest.mark.bytecode
def test_every_function_of_a_module_lifts():
    def functions(code):
        for inner in (x for x in code.co_consts if isinstance(x, CodeType)):
            is_class = not inner.co_flags & inspect.CO_OPTIMIZED
            yield from functions(inner) if is_class else [inner] * inner.co_name.isidentifier()

    found = list(functions(compile(inspect.getsource(shutil), shutil.__file__, "exec")))
    for code in found:
        if "locals" not in code.co_names:
            verify(lift_function(code, versions.current()))
    assert len(found) > 40


# Each is the body of `f(x)`.
PYTHON = cases("""
    if x: y = 1
    return y

    def g(): return y
    if x: y = 1
    return g()

    del x
    return x

    assert x, f"{x!r:>{4}} is {'false'!s}"

    raise KeyError(x) from ValueError()

    raise x

    return x[1:], x[::-1], x[0], [*x, 1], {*x}, (*x,)

    return {1: x, **x}

    return dict(*x, a=1, **{"b": 2}), print(**x, **{"a": 1})

    a, *b, c = x
    return a, b, c

    i = "outer"
    return [i for i in x], {i: j for i in x for j in x if i != j}, i

    lazy = (i for i in x)
    return "made"

    return [g() for row in (1, 2) for g in [lambda: i for i in x]]

    return [last := i for i in x if 0 < i < 5 or i is None], last

    with x: return 1

    try: return 1 / x
    except x: return "caught"

    try: return 1 / x
    except TypeError as error: kept = error
    finally: x = None
    return str(kept), error

    while True:
        with __import__("contextlib").suppress(TypeError):
            x += 1
            break
        x = 5
    return x

    for i in range(3):
        for j in range(3):
            if i * j == x: break
        else: continue
        break
    else: return "never"
    return i, j

    def g(a, /, b=x, *c, d, e=2, **h) -> int:
        "Its text."
    return g.__defaults__, g.__kwdefaults__, g.__annotations__, g.__doc__, g.__qualname__, g()

    def g():
        got = yield 1
        return (yield from got)
    started = g()
    return next(started), started.send(x), [*started]

    import os.path as p, collections.abc
    from math import pi
    if x: from math import nothing
    return p.sep, collections.abc.Sized.__name__, pi

    match x:
        case [a, *b] if b: return "many", a, b
        case {"a": int(n), **rest}: return n, rest
        case str() | None: return "other"
        case int(real=r): return r

    return [k for k in {16, 8, 0, 24}], 1e999 - 1e999, -0.0

    return 1 << 200, b"\\xff'", "\\ud800\\0\\"", ...

    return (lambda: x).__qualname__, (i for i in ()).__qualname__, undefined

    _1 = _2 = x
    _1, _2 = _2, 3
    return _1 and _2

    try: pass
    finally:
        try: x += error
        except Exception as error: x = undefined

    given = {"a": 1}
    return dict(**given, b=given.update(c=2), d=(y := x), e=y)

    log = []
    try: print(**x, sep=log.append(1), end=(y := ""), file=y)
    except TypeError as error: return log, str(error)

    def g():
        if x: return 1e999 - 1e999
        return -(1e999 - 1e999)
    return __import__("math").copysign(1, g())
""")


@pytest.mark.bytecode
@pytest.mark.parametrize("body", PYTHON, ids=range(len(PYTHON)))
def test_python(body):
    function = define("def f(x):\n " + body.replace("\n", "\n "))
    made = copies(function)
    for x in (0, 2, None, "ab", [1, 2, 7], {"a": 1}):
        assert_alike(function, made, lambda: (x,))


@pytest.mark.bytecode
def test_a_truth_that_raises_stays_within_its_try():
    def f(a, b, c):
        try:
            return a < b < c and a
        except ValueError:
            return "caught"

    assert [made(np.zeros(2), 1, 2) for made in copies(f)] == ["caught"] * 2


@pytest.mark.bytecode
def test_a_large_set_keeps_its_order():
    function = define(f"def f(x): return [*{{{', '.join(f'x + {64 * k}' for k in range(100))}}}]")
    assert [made(0) for made in copies(function)] == [function(0)] * 2


# Each is the body of `f(items, log)`, where a generator from `items` logs that it is closed.
CLOSING = cases("""
    for k in items():
        if k: break
    else: return
    log("after")

    for j in range(2):
        for k in items():
            if k: break
        else: continue
        log("after")

    while True:
        for k in items():
            if k: return log("within")
""")


@pytest.mark.bytecode
@pytest.mark.parametrize("body", CLOSING, ids=range(len(CLOSING)))
def test_a_loop_closes_its_generator_when_it_did(body):
    def events(function):
        def items():
            try:
                yield from range(3)
            finally:
                log.append("closed")

        function(items, (log := []).append)
        return log

    function = define("def f(items, log):\n " + body.replace("\n", "\n "))
    assert list(map(events, copies(function))) == [events(function)] * 2


@pytest.mark.bytecode
def test_a_function_from_a_model_has_a_model():
    function = define("def f(x): return list(k for k in x if (k if x else not x) for x[0] in [k])")
    assert code_model(code_model(function).to_function()).to_function()([0, 1, 2]) == [1, 2]


@pytest.mark.bytecode
@pytest.mark.parametrize(
    ("body", "what"),
    [
        ("class C: pass", "a `class` statement"),
        ("return locals()", "`locals`"),
        ("return eval('x')", "`eval`"),
        ("async def g(): pass", "`async`"),
    ],
)
def test_what_cannot_be_modelled_is_named(body, what):
    with pytest.raises(LiftError, match=rf"f cannot be modelled. It uses {what}.* \(line 3\)"):
        code_model(define(f"def f(x):\n x += 1\n {body}"))


@pytest.mark.bytecode
def test_a_function_that_nests_too_deeply_is_refused():
    arms = "".join(f" elif x == {k}: return {k}\n" for k in range(150))
    with pytest.raises(LiftError, match="deep"):
        code_model(define(f"def f(x):\n if x: pass\n{arms}"))


def test_long_functions_need_no_deep_recursion():
    steps = "".join(f" if x % {k} and x > 1: x += 1\n" for k in range(2, 200))
    function = define(f"def f(x):\n{steps} return x" + " + x" * 300)
    assert [made(7) for made in copies(function)] == [function(7)] * 2


@pytest.mark.bytecode
def test_an_object_dies_when_it_did():
    def f(make, watch):
        a = b = make()
        watched = watch(a)
        a.items[0] += 1
        a, b = b, a
        del a
        b = None
        return watched()

    def make():
        return argparse.Namespace(items=[1])

    assert [made(make, weakref.ref) for made in (f, *copies(f))] == [None] * 3


def grouped(a, out):
    for g in groups(len(a) // 10):
        for t in items(10):
            out[g * 10 + t] = a[g * 10 + t] + g


def counted(a, out):
    i, total = 0, 0
    while i < len(a):
        if a[i] > 2 and (i % 3 or not i % 5):
            total += i
        i += 2
    return total, i


def chosen(a, out):
    options = {"gain": 2.0}
    for i in range(len(a)):
        out[i] = abs(options["gain"] if i % 3 else a[i])


def gathered(a, out):
    return [sum(a[j] for j in range(i) if 3 < j < 9) or -1.0 for i in range(len(a))]


@pytest.mark.bytecode
@pytest.mark.parametrize("function", [grouped, counted, chosen, gathered])
def test_loops_keep_their_shapes(function):
    mark = "g" if function is grouped else "i"
    for made in copies(function):
        in_parallel(made, (reals(), np.zeros(500)), mark)
        compare(function, made, (reals(), np.zeros(500)))


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(ROOT / "examples" / "differentiate.py"))


def test_the_derivative_runs_on(device, example):
    swing, shape, step = example["swing"], (12, 16), 1e-6
    derivative = example["differentiate"](swing, "friction")
    in_parallel(derivative, (np.zeros(shape), 0.15, 50), "y", device, rtol=1e-10)

    lifted = parallel_loop(("y", "x"), device=device, strict=True)(derivative)
    lifted(slopes := np.zeros(shape), 0.15, 50)
    assert {(x.device, x.parallel) for x in lifted.last_report.loops} == {(device, True)}
    swing(above := np.zeros(shape), 0.15 + step, 50)
    swing(below := np.zeros(shape), 0.15 - step, 50)
    np.testing.assert_allclose(slopes, (above - below) / (2 * step), atol=1e-7)


def test_each_rule_of_the_derivative(example):
    function = define(
        "def f(x):\n y = -x ** 3 / (1 + x)\n if y < 0: y *= cos(x) - exp(x)\n return y",
        cos=np.cos,
        exp=np.exp,
    )
    slope = (function(0.7 + 1e-6) - function(0.7 - 1e-6)) / 2e-6
    assert example["differentiate"](function, "x")(0.7) == pytest.approx(slope)
    for body in "return x % 2", "a[0] += x", "return (lambda: x)() * x":
        with pytest.raises(NotImplementedError, match="no derivative"):
            example["differentiate"](define(f"def f(a, x): {body}"), "x")


@pytest.mark.bytecode
def test_the_manual(monkeypatch):
    monkeypatch.setenv("LIFTGPU_DEVICE", "cpu")
    page, names = (ROOT / "docs" / "code-models.md").read_text(), {"__name__": "__main__"}
    for number, code in enumerate(re.findall(r"(?s)```python\n(.*?)```", page)):
        exec(code, names)
        if not number:
            assert decorated(names["again"])
            assert placed(names["again"].last_report) == [("i", "cpu", True)]
    shown = re.search(r"(?s)```\n(liftgpu code model 1\n.*?)```", page)[1]
    assert CodeModel.from_text(shown) == names["model"]
    assert [kind for kind in (*FORMS, *KINDS) if f"`{kind}`" not in page] == []
