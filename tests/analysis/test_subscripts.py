"""Generated subscripts, with the analyses' claims checked against a trace of CPython's accesses.

A race need not show in a result, and nor need a footprint that is too small. Each function is
called with several sizes, so that conclusions are also reused under their preconditions.
"""

import sys
from collections import Counter, defaultdict
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from liftgpu import parallel_loop
from liftgpu.ir.kernel import array_of
from tests.support import interpreted
from tests.support.harness import compare, define, observe

TERMS = [
    "{} + {}",
    "{} - {}",
    "{} * w",
    "{} % w",
    "{} // w",
    "{} % n",
    "{} % 3",
    "{} // 2",
    "{} & 3",
    "min({}, {})",
    "max({}, {})",
    "int(x[{}])",
]
SUBSCRIPTS = [
    "i",
    "i",
    "i * w + {}",
    "{} * n + i",
    "{} * (w + 1) + i",
    "(i + {}) % n",
    "i - {}",
    "2 * i + {}",
    "i + {}",
    "{}",
]
RANGES = ["w", "w", "{}", "{}, {}", "{}, {}, 2", "{}, {}, -1"]


@st.composite
def sources(draw):
    def pick(options):
        return draw(st.sampled_from(options))

    def fill(form, names, depth=1):
        def term():
            if depth and draw(st.booleans()):
                return f"({fill(pick(TERMS), names, depth - 1)})"
            return pick([*names, *names, "n", "w", "0", "1", "2"])

        return form.format(*(term() for _ in range(form.count("{}"))))

    def block(names, depth):
        for _ in range(pick([1, 2])):
            element = fill(
                pick(
                    [
                        f"a[{pick(SUBSCRIPTS)}]",
                        "b[i, {}]",
                        "b[{}, i]",
                        "b[i // w, i % w]",
                        "b[{}, {}]",
                    ]
                ),
                names,
            )
            kind = pick(["store", "store", "update", "load", *["for", "if", "count"] * bool(depth)])
            if kind == "for":
                yield fill(f"for j{depth} in range({pick(RANGES)}):", names)
                yield from (
                    f" {line}" for line in block([*names, f"j{depth}", f"j{depth}"], depth - 1)
                )
            elif kind == "if":
                yield fill(f"if {pick(names)} {pick(['<', '>=', '==', '!='])} {{}}:", names)
                yield from (f" {line}" for line in block(names, depth - 1))
                yield from pick([[], [" continue"], ["else: a[i] = 7"]])
            else:
                forms = {
                    "store": f"{element} = i",
                    "update": f"{element} {pick(['+= 1', '//= 2'])}",
                    "load": f"s += {element}",
                }
                yield forms.get(kind, "k += 1")

    head = f" for i in range({pick(['n', '1, n', 'n - 1, -1, -1', '0, n, 2'])}):"
    body = [f"k = {pick(['0', 'i * w'])}", *block(["i", "k"], 2)]
    return "\n".join(
        ["def f(a, b, x, n, w):", " s = 0", head, *(f"  {x}" for x in body), " return s"]
    )


class Traced:
    def __init__(self, name, array, log):
        self.name, self.array, self.log = name, array, log

    def note(self, index, writes):
        place = tuple(int(k) % n for k, n in zip(np.atleast_1d(index), self.array.shape))
        self.log.append((sys._getframe(2).f_locals["i"], self.name, place, writes))

    def __getitem__(self, index):
        self.note(index, False)
        return self.array[index]

    def __setitem__(self, index, value):
        self.note(index, True)
        self.array[index] = value


def check_claims(job, log):
    """Arrays that are updated in any order, or have copies, are checked by running backwards."""
    kernel = job.plan.stages[0].kernel
    exempt = {array_of(op).name for op in kernel.find("update", "keep")}
    ordered = not job.plan.parallel or len(job.plan.stages) > 1 or kernel.find("scan")
    writers, stored = defaultdict(set), set()
    for i, name, place, writes in log:
        writers[name, place].update([i] * writes)
    parts = {part.array.name: part for part in job.whole}
    for i, name, place, writes in log:
        assert writers[name, place] <= {i} or name in exempt or ordered, "a race"
        if part := parts.get(name):  # or else what it loads is never used
            rows = part.written if writes else part.touched
            assert rows.start <= place[0] < rows.stop
            assert writes or part.copy_in or (name, place) in stored
        stored.update([(name, place)] * writes)
    for name, part in parts.items():
        if part.overwritten:
            assert sum(key[0] == name for key in stored) == part.host[part.written].size


@pytest.mark.parametrize("number", range(4))
@pytest.mark.slow
def test_claims_hold_in_cpythons_trace(number, pytestconfig):
    tally = Counter()
    sizes = st.tuples(st.integers(2, 7), st.integers(-1, 5), st.booleans())

    @seed(pytestconfig.getoption("seed") * 4 + number)
    @settings(max_examples=(pytestconfig.getoption("programs") or 400) // 4)
    @given(sources(), st.lists(sizes, min_size=3, max_size=3))
    def check(source, calls):
        function = define(source)
        lifted = parallel_loop("i", device="cpu")(function)
        for n, w, tight in calls:
            shape = (n, max(w, 1)) if tight else (9, 9)
            a, b = np.arange(shape[0] * shape[1]), np.ones(shape, int)
            arguments = a, b, np.arange(30) * 7 % 5 - 1, n, w
            with mock.patch(
                "liftgpu.entry.dispatcher.execute", wraps=interpreted.execute
            ) as execute:
                compare(function, lifted, arguments)
            if (
                execute.called
                and execute.call_args.args[2].settled
                and not lifted.last_report.loops[0].replays
            ):
                log = []
                observe(function, (Traced("a", a, log), Traced("b", b, log), *arguments[2:]))
                check_claims(execute.call_args.args[0], log)
                tally["checked"] += 1

    check()
    assert tally["checked"] > 50
