"""Decoding, lifting and splicing, tried on the standard library and on the text of the IR."""

import argparse
import contextlib
import difflib
import inspect
import shutil
import tarfile
import textwrap
from types import CodeType, FunctionType

import pytest

from liftgpu import parallel_loop
from liftgpu.entry.hooks import Hook
from liftgpu.errors import Declined
from liftgpu.frontend import versions
from liftgpu.frontend.graph import Graph
from liftgpu.frontend.lift import lift_helper, lift_loop
from liftgpu.frontend.splice import splice
from liftgpu.ir.printer import to_text
from liftgpu.ir.verifier import verify
from liftgpu.passes.parallelise.privatise import privatise

pytestmark = pytest.mark.bytecode


def graph(function):
    return Graph(function.__code__, versions.current())


def functions_in(code):
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            if (
                constant.co_flags & inspect.CO_OPTIMIZED
                and not constant.co_flags & inspect.CO_GENERATOR
            ):
                yield constant
            yield from functions_in(constant)


@pytest.mark.parametrize("module", [argparse, difflib, inspect, shutil, tarfile])
def test_every_loop_in_a_module_lifts_and_splices(module):
    count = 0
    for code in functions_in(compile(inspect.getsource(module), module.__file__, "exec")):
        found = Graph(code, versions.current())
        for loop in found.loops:
            verify(privatise(lift_loop(found, loop)))
            count += 1
        with contextlib.suppress(Declined):
            verify(lift_helper(found))
        if found.loops:
            spliced = splice(found, {loop: Hook(loop.site, True, True) for loop in found.loops})
            assert set(spliced.co_varnames) == set(code.co_varnames)
    assert count > 10


def test_spliced_code_that_is_never_offloaded_behaves_as_before():
    class Matcher(difflib.SequenceMatcher):
        pass

    for name, member in vars(difflib.SequenceMatcher).items():
        if isinstance(member, FunctionType) and not inspect.isgeneratorfunction(member):
            setattr(Matcher, name, parallel_loop(device="cpu")(member))
    a, b = inspect.getsource(textwrap.dedent), inspect.getsource(textwrap.indent)
    assert Matcher(None, a, b).get_opcodes() == difflib.SequenceMatcher(None, a, b).get_opcodes()
    assert Matcher.find_longest_match.last_report.loops


def test_a_while_test_appears_once_however_it_was_compiled():
    def f(a, n):
        i = 0
        while i < n:
            if a[i]:
                i += 2
                continue
            i += 1

    found = graph(f)
    (loop,) = found.loops
    kinds = [op.kind for op in lift_loop(found, loop).body.walk()]
    assert (loop.variables, kinds.count("loop"), kinds.count("py.lt")) == (("i",), 1, 1)


def test_a_sum_and_a_last_value_become_outputs():
    def f(a):
        total = 0
        for i in range(9):
            total -= a[i]
        return total, i

    found = graph(f)
    assert to_text(privatise(lift_loop(found, found.loops[0]))) == textwrap.dedent("""\
        f(%.iterable, %total, %a, %i):
          %i.1, %total.1 = py.for[L0] %.iterable, unbound, None as %i.2, %i.3, %total.2:
            py.bound %total.2
            py.bound %a
            %0 = py.getitem %a, %i.2
            py.accumulate[total, sub, 0] %total, %0
            py.record[i] %i.2, unbound
            jump[L0] unbound, None
          return
        """)
