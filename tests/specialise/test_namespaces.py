"""A dict of attributes or of globals that a loop reaches in more than one way."""

import pytest

from liftgpu import parallel_loop
from tests.conformance.casebook import Outcome, mismatch
from tests.support.harness import define, observe

pytestmark = pytest.mark.bytecode

PRELUDE = """
import types
import numpy as np

class Plain:
    def __init__(self):
        self.t = self.u = 0.0

class Borg:
    state = {"t": 0.0}
    def __init__(self):
        self.__dict__ = self.state

def sharing(namespace):
    view = Plain()
    view.__dict__ = namespace
    return view

def read():
    return t

t, other, plain = 0.0, types.ModuleType("other"), Plain()
exec("t = 0.0\\ndef read(): return t", vars(other))
"""


def run(setup, body, device="cpu", header=""):
    """Compare with CPython, each in a module of its own. Return the marked loop's report."""
    source = f"{PRELUDE}\na, b = {setup}\ndef f(a, b, out):\n {header}\n{body}"
    source += "\n return out, t, other.t, vars(plain), Borg.state"
    outcomes = []
    for decorate in (lambda f: f, parallel_loop("i", device=device)):
        f = define(source)
        names, f = f.__globals__, decorate(f)
        outcome, _ = observe(f, (names["a"], names["b"], names["np"].zeros(300)))
        outcomes.append(Outcome(outcome.result, outcome.error, ()))
    assert outcomes[0].error is None
    assert mismatch(*outcomes, 0.0) is None
    return f.last_report.loops[0]


def loop(statements):
    return f" for i in range(len(out)): {statements}"


@pytest.mark.parametrize(
    ("setup", "statements"),
    [
        ("Borg(), Borg()", "a.t += 1.0; out[i] = b.t"),
        ("Borg(), Borg.state", "a.t += 1.0; out[i] = b['t']"),
        ("plain, vars(plain)", "a.t += 1.0; out[i] = b['t']"),
        ("plain, vars(plain)", "b['t'] += 1.0; out[i] = a.t"),
        ("plain, None", "vars(a)['t'] += 1.0; out[i] = a.t"),
        ("plain, None", "a.__dict__['t'] += 1.0; out[i] = a.t"),
        ("(n := types.SimpleNamespace(t=0.0)), sharing(vars(n))", "a.t += 1.0; out[i] = b.t"),
        ("[Borg() for _ in range(300)], None", "a[i].t += 1.0"),
        ("[Plain() for _ in range(298)] + [plain, sharing(vars(plain))], None", "a[i].t += 1.0"),
        ("[plain] + [Plain() for _ in range(299)], vars(plain)", "a[i].t = 1.0; out[i] = b['t']"),
        ("globals(), None", "a['t'] += 1.0; out[i] = t"),
        ("globals(), None", "a['t'] += 1.0; out[i] = read()"),
        ("None, None", "globals()['t'] += 1.0; out[i] = t"),
        ("sharing(globals()), None", "a.t += 1.0; out[i] = t"),
        ("vars(other), other", "a['t'] += 1.0; out[i] = b.t"),
        ("vars(other), other.read", "a['t'] += 1.0; out[i] = b()"),
        ("vars(other), other", "b.t += 1.0; out[i] = a['t']"),
        ("(g := lambda *, k=0.0: k).__kwdefaults__, g", "a['k'] += 1.0; out[i] = b()"),
    ],
)
def test_a_change_is_seen_by_the_other_way(setup, statements):
    assert run(setup, loop(statements)).device == "python"


@pytest.mark.parametrize(
    ("setup", "statements"),
    [
        ("globals(), None", "t += 1.0; out[i] = a['t']"),
        ("sharing(globals()), None", "t = 1.0 * i; out[i] = a.t"),
    ],
)
def test_a_global_that_the_loop_assigns_is_seen_through_its_dict(setup, statements):
    assert run(setup, loop(statements), header="global t").device == "python"


@pytest.mark.parametrize("reading", ["t", "read()", "b.t"])
@pytest.mark.parametrize("place", ["between kernels", "in a later kernel"])
def test_in_a_time_loop(reading, place, device):
    use = f"out[0] += {reading}"
    if place == "in a later kernel":
        use = f"for i in range(len(out)): out[i] += {reading}"
    body = f" for step in range(4):\n  for i in range(len(a)): a[i].t += 1.0\n  {use}"
    run("[sharing(globals()), Plain()], sharing(globals())", body, device)


def test_a_time_loop_that_reads_a_module_which_a_kernel_changes(device):
    body = " for step in range(4):\n  for i in range(len(a)): a[i].t += 1.0\n  out[0] += b.t"
    assert run("[sharing(vars(other)), Plain()], other", body, device).launches


@pytest.mark.parametrize(
    ("setup", "statements"),
    [
        ("[sharing({'t': 0.0}) for _ in range(300)], None", "a[i].t += 1.0"),
        ("Borg(), Borg()", "out[i] = a.t + b.t"),
        ("globals(), None", "out[i] = a['t'] + t"),
        ("[Plain() for _ in range(300)], None", "a[i].t += t"),
        ("[plain] + [Plain() for _ in range(299)], vars(plain)", "a[i].t += b['u'] + 1"),
    ],
)
def test_what_is_only_read_or_is_apart_runs_in_parallel(setup, statements):
    report = run(setup, loop(statements))
    assert (report.device, report.parallel) == ("cpu", True)
