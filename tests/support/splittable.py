"""Programs for several devices and for a cluster, chosen for what happens between their chunks."""

import textwrap

import numpy as np

from liftgpu import parallel_loop
from tests.conformance.test_generated import batch_of
from tests.support.harness import compare, define, integers, reals

# The parallel conformance cases that one device or worker has to itself.
UNSPLIT = {
    "dependences.scatter_through_a_permutation": "checked against each other",
    "dependences.only_the_inner_loop_is_independent": "would write the same rows",
}


def scale(a, out):
    for i in range(len(a)):
        out[i] = 3 * a[i] + 1


def heat(start, steps):
    u, v = start.copy(), start.copy()
    for t in range(steps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                v[i, j] = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) / 4
        u, v = v, u
    return u


def search(rounds):
    """Its later iterations, which CPython never reaches, take minutes."""
    for i in range(4000):
        x = i
        if i >= 4:
            for _ in range(rounds):
                x = (x * 1103515245 + 12345) % 2147483647
        if x == 3:
            return i
    return None


def busy(loop):
    return sum(share["iterations"] > 0 for share in loop.shares.values())


def conforms(case, device):
    lifted = parallel_loop(*case.loops, device=device)(case.function)
    assert not compare(case.function, lifted, case.inputs, case.rtol)
    loops = [loop for loop in lifted.last_report.loops if loop.parallel]
    assert loops and {loop.device for loop in loops} <= {device, *device.split("+")}
    if max(map(busy, loops)) < 2:
        assert UNSPLIT[case.name] in loops[0].reason


def generated(strategy, device, config):
    split = []

    @batch_of(config, len(device), config.getoption("programs") or 6, strategy)
    def check(program):
        function = program.function()
        lifted = parallel_loop(*program.marks, device=device)(function)
        compare(function, lifted, program.arguments)
        split.append(any(busy(loop) > 1 for loop in lifted.last_report.loops))

    check()
    assert sum(split) >= len(split) / 3


def _function(body):
    head = "def f(a, grid, keys, out, counts, res):\n"
    function = define(head + textwrap.indent(textwrap.dedent(body), " "), np=np)
    a, grid = np.round(reals(60) * 8), np.round(reals((60, 60)))
    return function, (a, grid, integers(0, 8, 60), np.zeros(60), np.arange(8), [])


def _loop(body, before="pass", after=""):
    return f"{before}\nfor i in range(60):\n {body}\nreturn {after}"


# With the replays that each takes.
PROGRAMS = {
    "columns": (_loop("for j in range(0, 60, 2): grid[j, i] += a[j] * i"), 0),
    "backwards, with gaps": (_loop("if keys[i] > 2: out[59 - i] += a[i]"), 0),
    "a histogram and an extreme": (
        _loop("counts[keys[i]] += i; out[keys[i]] = max(out[keys[i]], a[i])"),
        0,
    ),
    "scratch": (_loop("counts[0] = 7 - keys[i] * (i < 59); out[i] = counts[0] + 7"), 0),
    "variables": (
        _loop(
            "total += a[i]; p *= 1.0 + (i % 20 == 0)\n if keys[i] > best: best, at = keys[i], i",
            "total, p, best, at = 0, 1.0, -1, -1",
            "total, p, best, at",
        ),
        0,
    ),
    "append": (_loop("if keys[i] % 2: res.append((i, a[i]))", after="i"), 0),
    "views": (
        _loop(
            "out[i] = b[i, 3] + c[59 - i]", "b, c = np.broadcast_to(a, (60, 60)), a.astype('>f8')"
        ),
        0,
    ),
    "an array left in a variable": (_loop("row = grid[i] * 2; out[i] = row[i]", after="row"), 1),
    "a fault in the first chunk": (_loop("a[i] += 1 // (i - 7); counts[keys[i]] += 1"), 1),
    "a fault in the last chunk": (_loop("a[i] += 1 // (i - 59); counts[keys[i]] += 1"), 1),
    "a fault that is handled": (
        _loop("try: a[i] += 9 // (i - 20)\n except ZeroDivisionError: a[i] = -1"),
        1,
    ),
    "a search": (_loop("if a[i] * i < 0 or i == 50: break", after="i"), 1),
    "an endless iteration after a fault": (
        _loop("x = i // (i - 3)\n while i > 40 and x > 0: x += keys[i] % 1\n out[i] = x"),
        1,
    ),
}
WHOLE = {
    "a running sum": (_loop("s += keys[i]; out[i] = s", "s = np.int64(0)"), "running value"),
    "a scatter": (_loop("out[order[i]] = a[i]", "order = np.argsort(a)"), "checked against"),
    "one iteration": ("for i in range(1): out[i] = 1", "only one iteration"),
    "counts in a list": (_loop("bins[keys[i]] += 1", "bins = [0] * 8", "bins"), "overflow"),
}

_STEP = "for i in range(1, 59): v[i] = (u[i - 1] + u[i + 1]) // 2 + t"
TIME_LOOPS = {
    "a side exit": f"{_STEP}\nu, v = v, u\nif t % 15 == 14: res.append(u.sum())",
    "a late fault": f"{_STEP} + 1 // (i + 100 * t - 3750)\nu, v = v, u",
    "a value for the host": "s = 0.0\nfor i in range(60): v[i] = u[i - 1]; s += u[i]\nu[:] = v\n"
    "u[0] = s % 7 + u[59]",
    "new arrays": f"v = np.zeros_like(u)\n{_STEP}\nu = v",
    "all is read": "for i in range(60): v[i] = (u[keys[i] * 7] + u[59 - i]) % 9\nu, v = v, u",
    "one of them whole": f"{_STEP}\nfor k in range(60): counts[keys[k]] += int(v[k])\nu, v = v, u",
    "a growing range": "for i in range(t + 1): v[i] += u[i]",
    "a shrinking range": "for i in range(t, 60): v[i] += u[i]",
}


def program(name):
    return *_function(PROGRAMS[name][0]), PROGRAMS[name][1]


def whole(name):
    return *_function(WHOLE[name][0]), WHOLE[name][1]


def time_loop(name):
    body = textwrap.indent(TIME_LOOPS[name], " ")
    return _function(f"u, v = a, out\nfor t in range(40):\n{body}\nreturn u, v")
