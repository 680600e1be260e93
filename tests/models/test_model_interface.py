"""What a code model offers: its tree, new models, its text and the objects that this names."""

import copy
import dataclasses
import enum
import functools
import inspect
import math
import pickle
import re
import sys
import threading
import time
from types import ModuleType

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from liftgpu import CodeModel, LiftError, backend, code_model, devices, groups, items, parallel_loop
from tests.support.harness import ROOT, define
from tests.support.idioms import Point

SAMPLE = (ROOT / "tests" / "stored" / "model-version-1.txt").read_text()
HEAD = "liftgpu code model 1\npy.function[f, parameters=(x,)] as %x {\n"
TABLE = HEAD + "return %x\n}\n$0 = function 0, $1\n$1 = globals None\n"


def remade(function, namespace=None):
    return CodeModel.from_text(code_model(function).to_text()).to_function(namespace)


def clipped(xs, limit):
    total = 0
    for x in xs:
        if x > limit:
            break
        total += x * x
    return total - limit


def only(model, kind):
    (op,) = (op for op in model.walk() if op.kind == kind)
    return op


# The tree


def test_the_tree_is_linked_both_ways_and_frozen():
    model = code_model(clipped)
    for op in model.walk():
        assert op in op.parent.operations and op.parent in op.parent.parent.blocks
        assert all(body.parent is op for body in op.bodies)
        assert all(op in model.uses(x) for x in op.operands)
    op = only(model, "py.mul")
    assert op.line == clipped.__code__.co_firstlineno + 5
    for thing in (model, model.body, op, op.parent, op.result):
        with pytest.raises(AttributeError):
            thing.name = "other"


@pytest.mark.bytecode
@pytest.mark.parametrize("flat", [False, True])
def test_uses_and_dominance(flat):
    model = code_model(clipped).lower() if flat else code_model(clipped)
    test, square, last = (only(model, kind) for kind in ("py.gt", "py.mul", "py.sub"))
    assert model.uses(model.parameters[1]) == (test, last)
    assert model.dominates(test, square) and model.dominates(test.parent, square.parent)
    assert model.dominates(model.parameters[0], last) and model.dominates(last, last)
    assert not model.dominates(square, test) and not model.dominates(test, last)
    with pytest.raises(LiftError, match="no place"):
        code_model(clipped).dominates(test, last)


def test_a_drawing_has_every_operation_and_no_loose_edge():
    model = code_model(lambda xs: [x + '"\\' for x in xs if x]).lower()
    drawing = model.to_dot()
    nodes = re.findall(r'^ *(n\d+) \[label="(?:[^"\\]|\\.)*"(, shape=oval)?\];$', drawing, re.M)
    assert sum(not oval for _, oval in nodes) == len(list(model.walk()))
    assert {*re.findall(r"\bn\d+", drawing)} == {name for name, _ in nodes}
    assert drawing.startswith("digraph") and drawing.count("{") == drawing.count("}")


def test_equality_ignores_lines_but_not_constants():
    sources = ["def f(): return 0.0", "\n\ndef f(): return 0.0", "def f(): return -0.0"]
    first, moved, other = (code_model(define(source)) for source in sources)
    assert len({first, moved, other}) == 2 and first == moved
    assert pickle.loads(pickle.dumps(first)) == first is copy.deepcopy(first)


# New models


@pytest.mark.parametrize("flat", [False, True])
def test_a_transformation_leaves_the_original_alone(flat):
    model = code_model(clipped).lower() if flat else code_model(clipped)
    text, seen = model.to_text(), []

    def spy(op, b):
        if op.kind == "py.mul":
            b.emit("py.call", seen.append, b.copy(op))

    assert model.transform(spy).to_function()([1, 2, 9], 5) == 0
    assert seen == [1, 4]
    assert model.to_text() == text == model.transform(lambda op, b: None).to_text()


def test_a_transformation_may_name_new_objects_and_globals():
    def rule(op, b):
        if op.kind == "py.sub":
            pi = b.emit("py.attribute", b.emit("py.global", attribute="math"), attribute="pi")
            return b.emit("py.call", math.hypot, op.operands[0], pi)
        return None

    text = code_model(clipped).transform(rule).to_text()
    assert CodeModel.from_text(text).to_function()([2], 5) == math.hypot(4, math.pi)


def test_blocks_that_a_transformation_cuts_off_are_dropped():
    def never(op, b):
        return b.emit("jump", attribute=op.attribute[1]) if op.kind == "branch" else None

    assert code_model(clipped).lower().transform(never).to_function()([1, 9], 5) == 77


@pytest.mark.bytecode
def test_carried_values_change_all_at_once():
    def fibonacci(b, n):
        done, again = b.label(), b.label()

        def step(b, k, x, y):
            def go(b):
                b.emit("jump", b.emit("py.sub", k, 1), y, b.emit("py.add", x, y), attribute=again)

            b.emit("if", k, bodies=[go, lambda b: b.emit("jump", x, attribute=done)])

        def loop(b):
            b.emit("loop", n, 0, 1, attribute=again, bodies=[step])

        b.emit("return", b.emit("scope", attribute=done, results=1, bodies=[loop]))

    model = CodeModel.build("fibonacci", ["n"], fibonacci)
    assert [x.to_function()(10) for x in (model, model.lower())] == [55, 55]


@pytest.mark.parametrize(
    ("fill", "problem"),
    [
        (lambda b, x: None, "empty block"),
        (lambda b, x: b.emit("py.neg", x), "does not end it"),
        (lambda b, x: b.emit("py.frob", x), "not an operation"),
        (lambda b, x: b.emit("py.add", x), "cannot have 1 operand"),
        (lambda b, x: b.emit("py.attribute", x, attribute="a; b"), "takes a name"),
        (lambda b, x: b.emit("jump", attribute=b.label()), "cannot reach"),
        (lambda b, x: b.emit("return", b.emit("py.yield", x)), "not in a generator"),
        (lambda b, x: b.emit("return", b.emit("py.global", attribute="x")), "is a variable"),
        (lambda b, x: b.emit("return", code_model(clipped).parameters[0]), "not visible"),
        (lambda b, x: b.emit("py.unpack", x), "needs `results`"),
        (endless := lambda b, *_: b.emit("loop", attribute=b.label(), bodies=[endless]), "nested"),
    ],
)
def test_an_invalid_model_is_refused(fill, problem):
    with pytest.raises(LiftError, match=problem):
        CodeModel.build("f", ["x"], fill)


@pytest.mark.parametrize(
    ("fill", "problem"),
    [
        (lambda b, x: b.emit("return", (x, x)), "Emit a `py.tuple`"),
        (lambda b, x: b.emit("return", {"k": [x]}), "Emit a `py.tuple`"),
        (lambda b, x: b.emit("return", b.label()), "cannot be a constant"),
        (lambda b, x: b.emit("if", x, bodies=print), "a sequence of functions"),
        (lambda b, x: b.emit("py.unpack", x, results=-1), "is a count"),
        (None, "is a function"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_refused(fill, problem):
    with pytest.raises(TypeError, match=problem):
        CodeModel.build("f", ["x"], fill)


def test_a_builder_and_an_unresolved_object_belong_to_one_model():
    builders = []
    first = CodeModel.build("f", [], lambda b: (builders.append(b), b.emit("return", abs)))
    with pytest.raises(LiftError, match="is complete"):
        builders[0].emit("py.list")
    (foreign,) = only(CodeModel.from_text(first.to_text()), "return").operands
    second = CodeModel.build("g", [], lambda b: b.emit("return", str))
    with pytest.raises(LiftError, match="another model"):
        second.transform(lambda op, b: b.emit("return", foreign))


def test_operands_are_evaluated_before_any_is_unpacked():
    def fill(b, x):
        last = b.emit("py.call", b.emit("py.attribute", x, attribute="pop"))
        b.emit("return", b.emit("py.extend", x, b.emit("py.tuple", last)))

    assert CodeModel.build("f", ["x"], fill).to_function()([1, 2]) == [1, 2]


# The objects around a function


class Colour(enum.Enum):
    RED = 1


@dataclasses.dataclass
class Scaler:
    k: float

    def apply(self, x):
        return self.k * x


class Doubler(Scaler):
    @parallel_loop
    def apply(self, x):
        return 2 * super().apply(x)


@pytest.mark.bytecode
def test_methods():
    assert remade(Doubler(3).apply)(5) == remade(Doubler.apply)(Doubler(3), 5) == 30
    with pytest.raises(TypeError, match="needs a Python function"):
        code_model(len)


@pytest.mark.bytecode
def test_the_signature_survives_a_decorator():
    def f(a: list[int], /, b: float | None = 1.5, *c: "np.ndarray", d=Colour.RED, **e) -> Scaler:
        """Its text."""
        return a, b, c, d, e

    @functools.wraps(f)
    def wrapper(*args, **kwargs):
        return f(*args, **kwargs)

    for original in (f, wrapper):
        made = remade(original)
        assert inspect.signature(made) == inspect.signature(f)
        assert (made.__name__, made.__qualname__) == ("f", f.__qualname__)
        assert (made.__module__, made.__doc__) == (__name__, "Its text.")
        assert made(1, z=2) == f(1, z=2)


@pytest.mark.bytecode
@pytest.mark.parametrize(
    "thing",
    [
        *(np, np.sqrt, np.float32, np.float32(0.1), np.dtype(">i2"), np.random.rand, math.sin),
        *(np.arange(6.0).reshape(2, 3).T, [1, {"a": {2.5}}, (3, [])], range(1, 9, 2)),
        *(bytearray(b"a"), Colour.RED, Scaler(2.0), Scaler(2.0).apply, dataclasses.MISSING),
        *(functools.partial(int, base=2), Point(1, [2])),
    ],
    ids=lambda thing: type(thing).__name__,
)
def test_an_object_is_written_down(thing):
    made = remade(define("def f(): return thing", thing=thing))()
    assert (type(made), repr(made)) == (type(thing), repr(thing))


@pytest.mark.bytecode
def test_what_was_shared_stays_shared():
    source = """
        def f(n): return n if n < 2 else g(n - 1) + f(n - 2)
        def g(n):
            global calls
            calls += 1
            ring.append(n)
            return f(n)
        def run(): return f(6), calls, len(alias), ring[0] is ring
        calls, ring = 0, []
        ring.append(alias := ring)
    """
    function = define(source, "run")
    assert remade(function)() == function() == (8, 12, 13, True)


@pytest.mark.bytecode
def test_a_model_sees_live_cells_and_its_text_has_their_values():
    count = 1

    def bump(log=[]):  # noqa: B006
        nonlocal count
        log.append(count := count + 1)
        return log

    model = code_model(bump)
    count = 10
    assert model.to_function()() is bump() == [11, 12]
    assert CodeModel.from_text(model.to_text()).to_function()() == [2]
    assert (model.to_function({"count": 100, "log": []})(), count) == ([101], 12)


def test_a_module_is_shared_only_while_it_agrees_with_the_text(monkeypatch):
    monkeypatch.setitem(sys.modules, "tally", module := ModuleType("tally"))
    exec("total = 1\ndef add(x):\n global total\n total += x\n return total", vars(module))
    model = CodeModel.from_text(code_model(module.add).to_text())
    assert (model.to_function()(2), module.total) == (3, 3)
    assert (model.to_function()(5), module.total) == (6, 3)


def test_a_namespace_replaces_the_same_things_with_and_without_text():
    function = define("K = 1\ndef g(k=1): return K, k\ndef f(k=1): return K, k, *g()")
    for made in code_model(function).to_function, functools.partial(remade, function):
        assert made({"K": 2, "k": 3})() == (2, 3, 2, 1)
    assert function() == (1, 1, 1, 1)


def test_arrays_that_overlap_are_never_copied_apart(monkeypatch):
    monkeypatch.setitem(sys.modules, "views", module := ModuleType("views"))
    module.whole, module.count = np.zeros(3), 0
    exec("part = whole[1:]\ndef f():\n whole[1] += 5\n return part[0], count", vars(module))
    model = CodeModel.from_text(code_model(module.f).to_text())
    module.count = 1
    assert model.to_function()() == (5, 0)


def test_what_is_missing_is_named_and_can_be_supplied():
    whole = np.zeros(4)
    names = {"lock": threading.Lock(), "whole": whole, "part": whole[1:]}
    function = define("def f(): return lock, whole, part", **names)
    with pytest.raises(LiftError, match=r"`lock` holds an object of class `lock`.*`part` holds"):
        remade(function)
    assert list(map(id, remade(function, names)())) == list(map(id, names.values()))


# Text


@pytest.mark.bytecode
def test_the_stored_sample_still_runs():
    model = CodeModel.from_text(SAMPLE)
    assert model.to_text() == SAMPLE
    out = np.zeros(4)
    assert model.to_function()([4, 0, -1, 9], out) == ("2 of 4", {"total": 9.5}, [0, -1])
    assert out.tolist() == [3.5, 0.0, 0.0, 6.0]


def test_reading_imports_nothing():
    text = HEAD + 'return $2\n}\n$0 = function 0, $1\n$1 = globals None\n$2 = module "no_such_one"'
    model = CodeModel.from_text(text)
    with pytest.raises(LiftError, match="no_such_one"):
        model.to_function()


@pytest.mark.bytecode
def test_blocks_need_not_be_those_of_a_lowered_loop():
    blocks = """^a:
        %items = py.iter %x
        jump[^b] 0
        ^b as %n:
        %more = py.add %n, 1
        next[^c, ^d] %items
        ^d:
        return %n
        ^c as %item:
        branch[^e, ^d] %item
        ^e:
        jump[^b] %more
    }"""
    function = CodeModel.from_text(HEAD + blocks).to_function()
    assert (function([1, 1, 0, 1]), function([1])) == (2, 1)


atoms = st.one_of(
    st.sampled_from([None, ..., True, 10**40]),
    *(st.integers(), st.floats(), st.complex_numbers(), st.binary()),
    st.text(st.characters(exclude_categories=())),
)


@pytest.mark.bytecode
@settings(max_examples=40)
@example((-(1 << 20_000), math.nan, -0.0))
@given(st.recursive(atoms, lambda x: st.lists(x).map(tuple) | st.frozensets(x), max_leaves=6))
def test_every_literal_survives(literal):
    def spelled(x):
        if isinstance(x, tuple | frozenset):
            items = list(map(spelled, x))
            return f"{type(x)} {sorted(items) if isinstance(x, frozenset) else items}"
        return hex(x) if type(x) is int else repr(x)

    text = CodeModel.build("f", [], lambda b: b.emit("return", literal)).to_text()
    model = CodeModel.from_text(text)
    assert text.isascii() and model.to_text() == text
    assert spelled(model.to_function()()) == spelled(literal)


@pytest.mark.bytecode
@pytest.mark.parametrize(
    ("text", "line", "column", "problem"),
    [
        ("", 1, 1, "expected `liftgpu code model 1`"),
        ("liftgpu code model 2\n", 1, 20, "version 2"),
        (HEAD + "return %x", 3, 10, "expected `}`"),
        (HEAD + 'return "a\n}', 3, 8, "never closed"),
        (HEAD + 'return "a\\q"\n}', 3, 10, "unknown escape"),
        (HEAD + "return __import__('os')\n}", 3, 8, "expected a literal"),
        (HEAD + '%y = py.attribute["a; import os"] %x\n', 3, 6, "takes a name"),
        (HEAD + "%x = py.neg %x\n", 3, 1, "defined twice"),
        (HEAD + "return %x\n return %x\n}", 3, 1, "more follows"),
        (HEAD + "scope[^0] {\n%y = py.neg %x\njump[^0]\n}\nreturn %y\n}", 7, 1, "not visible"),
        (HEAD + "return $7\n}", 3, 8, "no object $7"),
        (HEAD + "return 1\n}\n$0 = list 1", 5, 1, "$0 must be"),
        (TABLE + "$2 = dict 1", 7, 1, "not the parts of a `dict`"),
        (TABLE + "$2 = list a=1", 7, 1, "not the parts of a `list`"),
        (TABLE.replace("0, $1", "0, $1, colour=1"), 5, 1, "has no part 'colour'"),
        (HEAD + f"%y = py.neg slice({1 << 20_000:#x}, 1, 1)\n?", 4, 1, "expected an operation"),
        (HEAD + "return " + "9" * 100_000, 3, 8, "hexadecimal"),
        (HEAD + "return " + "(" * 100_000, 3, 109, "nested more than 100"),
        (HEAD + "if %x {\n" * 100_000, 102, 7, "nested more than 100"),
    ],
    ids=lambda x: x[-12:] if isinstance(x, str) else None,
)
def test_bad_text_is_located(text, line, column, problem):
    with pytest.raises(ValueError, match=re.escape(problem)) as caught:
        CodeModel.from_text(text)
    assert (caught.value.line, caught.value.column) == (line, column)
    sent = pickle.loads(pickle.dumps(caught.value))
    assert str(sent).startswith(f"line {line}, column {column}:")
    context = caught.value.__context__  # which goes with it once Dask has been imported
    assert str(pickle.loads(pickle.dumps(context))) == str(context)


def test_reading_takes_linear_time():
    def seconds(count):
        step = "scope[^N] {\n%vN = py.neg %x\njump[^N]\n}\n%wN = py.pos %x\n"
        text = HEAD + "".join(step.replace("N", str(k)) for k in range(count)) + "return %x\n}"
        start = time.process_time()
        CodeModel.from_text(text)
        return time.process_time() - start

    assert seconds(2500) < 30 * seconds(250)


CHUNKS = re.findall(r"[\w.%^$@]+|\s+|.", SAMPLE)
damage = st.tuples(
    st.integers(0, len(CHUNKS)),
    st.integers(0, 3),
    st.sampled_from(sorted(set(CHUNKS))) | st.text(max_size=2),
)


def test_damaged_text_is_refused_or_is_a_model(pytestconfig):
    @settings(max_examples=pytestconfig.getoption("programs") or 150)
    @given(st.lists(damage, min_size=1, max_size=3))
    def check(damages):
        chunks = list(CHUNKS)
        for at, length, new in damages:
            chunks[at : at + length] = [new]
        lines = (text := "".join(chunks)).split("\n")
        try:
            model = CodeModel.from_text(text)
        except ValueError as error:
            assert 1 <= error.line <= len(lines)
            assert 1 <= error.column <= len(lines[error.line - 1]) + 1
        else:
            assert CodeModel.from_text(model.to_text()).to_text() == model.to_text()
            assert CodeModel.from_text(model.lower().to_text()).to_dot().startswith("digraph")

    check()


def test_liftgpus_own_names_are_stored_by_their_public_homes():
    stored = (ROOT / "tests" / "stored" / "public-names-version-1.txt").read_text()
    function = CodeModel.from_text(stored).to_function()
    public = groups, items, devices, backend.Device, backend.Kernel, backend.to_spirv
    assert function() == remade(function)() == public
    assert "liftgpu.runtime" not in code_model(function).to_text()
