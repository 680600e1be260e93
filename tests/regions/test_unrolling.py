"""The plain Python that builds slices, shapes and lists of arrays, which leaves no trace."""

import numpy as np
import pytest

from liftgpu import parallel_loop
from liftgpu.specialise.host.driver import HostDriver
from tests.support.harness import compare, define, reals
from tests.support.programs import fused, statements

pytestmark = pytest.mark.usefixtures("any_size")

HELPERS = """
        def laplacian(u):
            inner = tuple(slice(1, -1) for _ in range(u.ndim))
            total = -2 * u.ndim * u[inner]
            for axis in range(u.ndim):
                low, high = list(inner), [slice(1, -1)] * u.ndim
                low[axis], high[axis] = slice(None, -2), slice(2, None)
                total = total + u[tuple(low)] + u[tuple(high)]
            return total

        def seven_terms(u):
            terms = []
            for k in range(7):
                terms.append(u * k)
            return sum(terms) + terms[-1]

        def aliased(u):
            terms = [u, u + 1]
            pair = terms, 0
            terms[0] = u * 3
            return pair[0][0] + len(pair[0])

        def in_a_branch(u):
            terms = [u, u]
            if u.shape[0] > 3:
                terms[1] = u[::-1]
            return terms[0] * terms[1]
"""


@pytest.mark.bytecode
@pytest.mark.parametrize(
    "expression",
    [
        "laplacian(a)",
        "seven_terms(a)",
        "aliased(a)",
        "a[INNER] + a[np.s_[2:, :-2]] * INNER[0].start",
        "sum(np.roll(a, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j)",
    ],
)
def test_it_is_one_kernel(expression):
    source = f"\n        def f(a): return ({expression}) * 2\n{HELPERS}"
    entry = fused(source, (reals((6, 7)),), INNER=np.s_[1:-1, 1:-1])
    assert entry.launches == 1


@pytest.mark.parametrize(
    "body",
    [
        "p = [a, a * 2, a * 3]\n for k, x in enumerate(p):\n  if k == 2: return x\n  p[2] = x",
        "for k, x in enumerate(np.arange(3) + a[:3]):\n  if k == 2: return a + x\n  a[2] = 100",
        "p = [a, a * 2]; r = reversed(p); p.append(a * 50)\n return list(r)[0]",
        "p = [1.0, 2.0]\n def g(x): p[1] = 9.0; return x\n return a * list(map(g, p))[1]",
    ],
)
def test_an_iterator_sees_changes_to_what_it_goes_through(body):
    f = define(f"def f(a): return h(a) * 2 + 1\ndef h(a):\n {body}", np=np)
    assert not compare(f, lifted := parallel_loop(device="cpu")(f), (reals(6),))
    assert any(x.launches for x in lifted.last_report.loops) == ("reversed" not in body)


def test_lists_and_dicts_of_arrays_that_it_is_given(device):
    source = """
        def f(x, weights, state, order, mask):
            for _ in range(3):
                layers = [x]
                for w in weights:
                    layers.append(layers[-1][:, : len(w)] * w)
                for k in reversed(range(len(weights))):
                    weights[k] = weights[k] - layers[k + 1].max(axis=0) / 9
                for k in range(6):
                    x[k, mask] = x[order[k], mask] / 2
                weights[-1] += 1
                state["x"] = state["x"] + x
    """
    x = reals((6, 7))
    fused(source, (x, [reals(7), reals(4)], {"x": x * 2}, [5, 0, 1, 2, 3, 4], x[0] > 0), device)


def test_a_loop_sees_what_it_assigns_to_the_list_that_it_goes_through():
    f = define("def f(fields):\n for x in fields:\n  fields[1] = x * x + 1\n  x += 1")
    lifted = parallel_loop(device="cpu")(f)
    assert not compare(f, lifted, ([reals(7), reals(9), reals(3)],))
    assert lifted.last_report.loops[0].device == "cpu"


def test_branches_that_make_arrays_need_no_walks_of_their_own(monkeypatch):
    walks, program = [], HostDriver.program
    monkeypatch.setattr(HostDriver, "program", lambda *x: walks.append(1) or program(*x))
    source = f"\n        def f(a): return in_a_branch(in_a_branch(a) + 1) * 2\n{HELPERS}"
    fused(source.replace("u[::-1]", "u + 1"), (reals((6, 7)),))
    assert len(walks) <= 4


class Layer:
    def __init__(self, scale):
        self.scale, self.seen = np.full(50, scale), None

    def forward(self, x):
        self.seen = x * self.scale + (1 if self.seen is None else self.seen)
        return self.seen / 2

    def __eq__(self, other):
        return np.array_equal(self.seen, other.seen)


def forward(x, layers, steps):
    for _ in range(steps):
        for layer in layers:
            x = layer.forward(x)
    return x, [layer.seen for layer in layers]


@pytest.mark.parametrize("count", [3, 20], ids=["unrolled", "a step each"])
def test_a_list_of_layers(device, count):
    lifted = parallel_loop(device=device)(forward)
    compare(forward, lifted, (reals(50), [Layer(k / 9) for k in range(count)], 3))
    entry = statements(lifted)[0]
    assert entry.device == device
    assert f"throughout loop `{'_' if count == 3 else 'layer'}`" in entry.reason


@pytest.mark.parametrize("repeats", [2, 10])
def test_a_layer_that_is_listed_twice_sees_its_own_assignments(repeats):
    arguments = reals(50), [Layer(0.5), Layer(0.25)] * repeats, 3
    compare(forward, parallel_loop(device="cpu")(forward), arguments)


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_dict_of_arrays_is_taken_key_by_key(device, is_shared):
    def f(weights, means):
        for _ in range(4):
            for name, weight in weights.items():
                means[name] = 0.9 * means[name] + weight
                weights["b"] = weights["b"] / 2
            for name in means.keys():
                means[name] -= sum(x[0] for x in weights.values())

    weights, means = ({"a": reals(50, k), "b": reals(70, k)} for k in range(2))
    lifted = parallel_loop(device=device)(f)
    compare(f, lifted, (weights, weights if is_shared else means))
    assert is_shared or lifted.last_report.loops[0].device == device
    compare(f, lifted, ({"b": reals(50), "a": reals(70)}, {"a": reals(70), "b": reals(50)}))
