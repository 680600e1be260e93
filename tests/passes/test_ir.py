"""What the main passes make of small loops, as text. No C compiler runs."""

import re
import textwrap
from dataclasses import replace

import numpy as np
import pytest

from liftgpu.compiler import pipeline
from liftgpu.ir.rewrite import rewrite
from liftgpu.ir.verifier import InvalidModel, verify
from tests.support.harness import ROOT, define, job_of

N = 1000


@pytest.fixture
def after(monkeypatch, capsys):
    """Gives the loop as a pass last printed it, less the names of types."""

    def printed(name, source, *arguments):
        monkeypatch.setenv("LIFTGPU_PRINT_IR", name)
        job_of(define(source), *(arguments or (np.ones(N), np.ones(N))))
        text = capsys.readouterr().err.split(f"# after {name}\n")[-1]
        return re.sub(r": (bool|[iuf]\d+)\b", "", text[text.index("\n") :]).strip("\n")

    return printed


def expect(actual, expected):
    assert textwrap.dedent(actual) == textwrap.dedent(expected).strip("\n")


def test_privatise_turns_a_sum_into_an_effect(after):
    source = """
        def f(a, out):
            s = 0.0
            for i in range(len(a)):
                s += a[i]
            return s
    """
    expected = """
        %s.1 = py.for[L0] %.iterable, None as %i.1, %s.2:
          py.bound %s.2
          py.bound %a
          %0 = py.getitem %a, %i.1
          py.accumulate[s, add, 0] %s, %0
          jump[L0] None
        return
    """
    expect(after("privatise", source), expected)


def test_specialise_makes_pythons_errors_checks(after):
    source = """
        def f(a, out):
            for i in range(len(a)):
                out[0] = 1 // i
    """
    expected = """
        for[L0] %start, %stop, 1 as %i:
          %0 = ne %i, 0
          check %0
          %1 = floordiv 1, %i
          %2 = lt 0, %out_len0
          check %2
          %3 = neg %out_len0
          %4 = le %3, 0
          check %4
          %5 = convert %1
          store[out] 0, %5
          jump[L0]
        return
    """
    expect(after("clean", source), expected)


def test_remove_checks_keeps_only_those_on_data(after):
    source = """
        def f(a, out):
            for i in range(len(a)):
                out[i] = 1 / float(a[i])
    """
    expected = """
        for[L0] %start, %stop, 1 as %i:
          %0 = load[a] %i
          %1 = ne %0, 0.0
          check %1
          %2 = div 1.0, %0
          store[out] %i, %2
          jump[L0]
        return
    """
    expect(after("remove_checks", source), expected)


def test_a_counted_while_becomes_a_for(after):
    source = """
        def f(a, out):
            i = 0
            while i < len(a):
                out[i] = 0
                i += 2
    """
    expected = """
        %0 = sub[exact] %i, %a_len0
        %1 = floordiv %0, 2
        %2 = neg[exact] %1
        for[L0] 0, %2, 1 as %i.1:
          %3 = mul[exact] %i.1, 2
          %i.2 = add[exact] %i, %3
          store[out] %i.2, 0.0
          %i.3 = add[exact] %i.2, 2
          record[i] 0, False, 1, %i.3, 0.0
          jump[L0]
        return
    """
    expect(after("remove_checks", source), expected)


def test_a_running_count_becomes_a_scan(after):
    source = """
        def f(a, out):
            n = 0
            for i in range(len(a)):
                n ^= i
                out[i] = n
    """
    expected = """
        for[L0] %start, %stop, 1 as %i:
          %n.1 = xor 0, %i
          %n.2, %n.3 = scan[xor] %n.1, %n
          %n.4 = xor %n.2, %i
          %0 = convert %n.4
          store[out] %i, %0
          record[n] 0, False, 1, %n.4, 0.0
          jump[L0]
        return
    """
    expect(after("remove_checks", source), expected)


def test_a_histogram_becomes_updates(after):
    source = """
        def f(a, out):
            for i in range(len(a)):
                out[i % 4] += 1
    """
    expected = """
        for[L0] %start, %stop, 1 as %i:
          %0 = mod[natural] %i, 4
          update[add out] %0, 1
          jump[L0]
        return
    """
    expect(after("remove_checks", source, np.ones(N), np.zeros(4, int)), expected)


def test_a_scatter_gets_claims(after):
    source = """
        def f(a, out):
            for i in range(len(a)):
                out[a[i]] = i
    """
    expected = """
        for[L0] %start, %stop, 1 as %i:
          %0 = load[a] %i
          %1 = convert %0
          %2 = convert %i
          claim[out] %1, True
          store[out] %1, %2
          jump[L0]
        return
    """
    expect(after("remove_checks", source, np.arange(N, dtype=np.uint8), np.ones(256)), expected)


def test_convert_branches_makes_a_select(after):
    source = """
        def f(a, out):
            for i in range(len(a)):
                out[i] = a[i] * 2 if a[i] > 0 else 0.5
    """
    expected = """
        for[L0] %start, %stop, 1 as %i:
          %0 = load[a] %i
          %1 = lt 0.0, %0
          %2 = mul %0, 2.0
          %3 = select %1, %2, 0.5
          store[out] %i, %3
          jump[L0]
        return
    """
    expect(after("convert_branches", source, *np.empty((2, 1 << 22))), expected)


def test_the_manual_names_every_listed_pass():
    page = (ROOT / "docs" / "architecture.md").read_text()
    assert [x.name for x in (*pipeline.TYPED, *pipeline.SIZED) if f"`{x.name}`" not in page] == []


@pytest.mark.parametrize(
    ("change", "problem"),
    [({"kind": "prefetch"}, "not an operation"), ({"attribute": "out"}, "kind of attribute")],
)
def test_the_verifier_enforces_the_table_of_operations(change, problem):
    source = "def f(a, out):\n for i in range(len(a)): out[i] = a[i]"
    kernel = job_of(define(source), np.ones(N), np.ones(N)).plan.stages[0].kernel
    body = rewrite(kernel.body, lambda op: [replace(op, **change) if op.kind == "load" else op])
    verify(kernel)
    with pytest.raises(InvalidModel, match=problem):
        verify(replace(kernel, body=body))
