import inspect
import textwrap

import numpy as np
import pytest

from bench.loops import patterns, polybench
from bench.loops.instrument import Untraceable
from bench.loops.oracle import Kind, Loop, classify, classify_source
from bench.loops.suite import Program
from bench.loops.tracer import Tracer

PROGRAMS = polybench.PROGRAMS + patterns.PROGRAMS
HELPERS = """
def put(x, i, value):
    x[i] = value

def plus(x, y):
    return x + y
"""


def data():
    return np.array([1.0, -2, 3, 5, -1, 8, -7, 2, 9, 4]), np.linspace(1.0, 2.0, 10)


def judge(body, arguments=data):
    source = "def f(a, b):\n    s, t, k = 0.0, 1.0, 0\n" + textwrap.indent(body, "    ") + HELPERS
    return list(classify_source(source, "f", arguments, {"np": np}).values())


def kinds(body, arguments=data):
    return [loop.kind for loop in judge(body, arguments)]


BODIES = {
    Kind.INDEPENDENT: [
        "b[i] += a[i - 1]",
        "t = a[i]; b[i] = t * t",
        "if a[i] < 0: k = i",
        "b[k] = a[i]; k += 1",
        "j = k + 1; b[j] = 0; k = j",
        "if a[i] < 0: k += 1\nelse: k += 1",
        "if a[i] > 7: break\nb[k] = 0; k += 1",
        "if a[i] > 7: return k\nelse: k += 1",
        "b[-i] = a[i]",
        "put(b, i, plus(a[i], 1))",
        "c = np.zeros(2); c[0] += a[i]; b[i] = c[0]",
        "b[i] = a[:i].sum()",
    ],
    Kind.PRIVATE: [
        "b[0] = a[i]; a[i] = b[0] * b[0]",
        "b[i // 2] = a[i]",
        "b[i] = 1; b[i - 10 + 1] = 2",
        "put(b, 0, a[i])",
    ],
    Kind.REDUCTION: [
        "s += a[i]; s -= b[i]",
        "t = s + a[i]; s = t",
        "t *= a[i]; s = min(s, a[i])",
        "s = plus(s, a[i])",
        "k += int(b[i])",
        "if b[i] > 0: k += 1",
        "k = k or a[i] > 7",
        "b[i % 3] += a[i]",
        "b[i] += 1; b[i + 1] += 2",
        "if a[i] > s: s = a[i]; k = i",
        "t = a[i]\nif s < t: s, k = a[i], i",
        "if a[i] < a[k]: k = i",
        "s = a[i] if a[i] > s else s",
    ],
    Kind.SCAN: [
        "s += a[i]; b[i] = s",
        "b[i] = s; s += a[i]",
        "s += a[i]; t += s",
        "b[i] = b[i - 1] + a[i]",
        "b[i] += b[i - 1]",
        "if a[i] > 0: b[k] = a[i]; k += 1",
        "if a[i] > s: s = a[i]; k += 1",
        "if a[i] > s: s = a[i]; k = i\nb[i] = k",
        "s += b[i]\nif s > 5: break",
    ],
    Kind.ACYCLIC: [
        "a[i] = 1; b[i] = a[i - 1]",
        "b[i] = a[i - 1]; a[i] += 1",
        "b[i] = t; t = a[i]",
        "s += a[i - 1]; a[i] = 1",
    ],
    Kind.ORDERED: [
        "s = s * 0.5 + a[i]",
        "s = a[i] - s",
        "s += s",
        "s += t; t += s",
        "k = 3 * k + 1",
        "if s < 9: s += a[i]",
        "s += a[i]; b[i] = s; s += b[i]",
        "b[i] = b[i - 1]",
        "b[i] = b[i + 1] + 1",
        "b[i] = b[i - 1] + b[i - 2]",
        "b[i] = b[4] + a[i]",
        "a[i] = b[i - 1] + 1; b[i] = a[i - 1] + 1",
        "if a[i] > a[i + 1]: a[i], a[i + 1] = a[i + 1], a[i]",
        "if a[i] > 5: break\na[i + 1] = i",
        "put(b, i, 2 * b[i - 1] + 1)",
        "b[i] = b[:i].sum()",
    ],
}


@pytest.mark.parametrize(("kind", "body"), [(k, body) for k in Kind for body in BODIES[k]])
def test_kind(kind, body):
    assert kinds("for i in range(1, 9):\n" + textwrap.indent(body, "    ")) == [kind]


@pytest.mark.parametrize(
    ("one", "other", "kind"),
    [
        (np.s_[:], np.s_[:], Kind.INDEPENDENT),
        (np.s_[::2], np.s_[1::2], Kind.INDEPENDENT),
        (np.s_[1:], np.s_[:-1], Kind.ORDERED),
        (np.s_[:], np.s_[::-1], Kind.ORDERED),
    ],
)
def test_views_are_compared_by_address(one, other, kind):
    whole = np.arange(10.0)
    body = "for i in range(len(a)): a[i] = 2 * b[i] + 1"
    assert kinds(body, (whole[one], whole[other])) == [kind]


def test_a_negative_subscript_meets_a_positive_one():
    assert kinds("for i in range(-1, 9): a[i] = 0") == [Kind.INDEPENDENT]
    assert kinds("for i in range(-1, 10): a[i] = 0") == [Kind.PRIVATE]


def test_elements_that_the_loop_itself_fetches_are_reads():
    assert kinds("for i, x in enumerate(a): a[i] = x") == [Kind.INDEPENDENT]
    assert kinds("for i, x in zip(range(9), a): a[i + 1] = x * x") != [Kind.INDEPENDENT]


def test_while_loops():
    assert judge("while a[k] < 8: k += 1") == [Loop(3, "k", Kind.INDEPENDENT, ())]
    assert judge("while t < 99: t = t * t + 1") == [Loop(3, "t", Kind.ORDERED, ("t",))]


def test_a_counter_is_an_induction_variable_only_where_its_step_is_fixed():
    nest = "for i in range(4):\n    for j in range({}): b[k] = 0; k += 1"
    assert kinds(nest.format("2")) == [Kind.INDEPENDENT, Kind.INDEPENDENT]
    assert kinds(nest.format("i")) == [Kind.SCAN, Kind.INDEPENDENT]
    assert kinds(nest.format("int(b[9])")) == [Kind.SCAN, Kind.INDEPENDENT]


def test_the_worst_entry_decides():
    body = "for gap in (5, 1, 5):\n    for i in range(5): a[i + gap] = 2 * a[i] + 1"
    assert judge(body)[1] == Loop(4, "i", Kind.ORDERED, ("a",))


def test_only_loops_that_are_reached_are_reported():
    assert kinds("for i in range(0):\n    for j in range(3): s += 1") == [Kind.INDEPENDENT]


def test_the_iterations_before_an_exception_are_judged():
    assert kinds("for i in range(99): s += a[i]") == [Kind.REDUCTION]
    assert kinds("for i in range(99): a[k] = 0; k += 1") == [Kind.INDEPENDENT]


def test_an_exception_may_be_caught_outside_or_inside_the_loop():
    outside = "try:\n    for i in range(99): s += a[i]\nexcept IndexError as e:\n    return e"
    inside = "for i in range(99):\n    try: s += a[i]\n    except IndexError: t = 2 * t + 1"
    assert kinds(outside) == [Kind.REDUCTION]
    assert kinds(inside) == [Kind.ORDERED]


def test_wrong_arguments_are_not_taken_for_an_exception_in_the_function():
    with pytest.raises(TypeError):
        judge("pass", ())


@pytest.mark.parametrize("statement", ["a.fill(i)", "c.append(i)", "c[0] = i", "s = a.flat[i]"])
def test_what_cannot_be_traced_is_refused(statement):
    with pytest.raises(Untraceable):
        judge(f"c = [0]\nfor i in range(3): {statement}")


def clear_first(x):
    for j in range(2):
        x[j] = 0


def clears(a, b):
    for i in range(3):
        clear_first(b)


def test_lines_and_names_are_those_of_the_program():
    line = inspect.getsourcelines(clears)[1] + 1
    assert classify(Program("clears", clears, data)) == {
        line: Loop(line, "i", Kind.PRIVATE, ("b",))
    }


def test_size_of_the_suite():
    assert len(polybench.PROGRAMS) == 30
    assert len(patterns.PROGRAMS) >= 80
    assert len({program.name for program in PROGRAMS}) == len(PROGRAMS)


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.name)
def test_a_program_runs_and_tracing_does_not_change_its_results(program):
    plain, traced, tracer = program.arguments(), program.arguments(), Tracer()
    with np.errstate(all="raise"):
        assert program.function(*plain) == tracer.run(program.function, traced)
    np.testing.assert_equal(traced, plain)
    assert all(np.isfinite(each).all() for each in plain)
    assert tracer.entries
