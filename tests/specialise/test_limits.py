"""Hostile names and oversized programs."""

import numpy as np
import pytest

from liftgpu import LiftWarning, parallel_loop
from liftgpu.compiler.code_cache import MAX_SPECIALISATIONS, MAX_VARIANTS
from liftgpu.frontend.admission import MAX_CODE_BYTES
from liftgpu.specialise.driver import MAX_INLINING_DEPTH
from tests.support.harness import compare, declined, define, in_parallel, reals


def test_any_name_is_safe(device):
    names = ["double", "kernel", "__global", "Δx", "速度", "M_PI_2", "errno", "sin", "_", "__"]
    names += ["lg_item", "a_offset", "a_", "a2_", "fault", "i64"]
    lines = [f"  {name} = {before} + 1.0" for before, name in zip(["a[i]", *names], names)]
    source = "\n".join(
        [
            "def f(a, void, restrict):",
            " for i in range(len(a)):",
            *lines,
            f"  void[i] = restrict + {' + '.join(names)}",
        ]
    )
    f = define(source)
    f.__code__ = f.__code__.replace(co_name="*/ #error ??/\n\\")
    in_parallel(f, (reals(), np.zeros(500), 1), device=device)


def chain(depth, calls):
    helpers = "".join(
        f"def h{k}(x): return {' + '.join([f'h{k + 1}(x)'] * calls)}\n" for k in range(depth - 1)
    )
    return define(
        f"{helpers}def h{depth - 1}(x): return x\ndef f(a):\n for i in range(len(a)): a[i] = h0(i)"
    )


def test_the_depth_of_inlining():
    in_parallel(chain(MAX_INLINING_DEPTH, 1), (np.zeros(9),))
    declined(
        chain(MAX_INLINING_DEPTH + 1, 1), (np.zeros(9),), f"more than {MAX_INLINING_DEPTH} deep"
    )


def test_inlining_that_explodes():
    declined(chain(12, 3), (np.zeros(1),), "steps")


@pytest.mark.slow
def test_a_long_body():
    def long(statements):
        return define(
            "def f(a):\n for i in range(len(a)):\n  x = a[i]\n"
            + "  x = x * 0.5 + 1\n" * statements
            + "  a[i] = x"
        )

    in_parallel(long(300), (reals(9),))
    declined(long(4000), (reals(9),), "more steps")
    with pytest.warns(LiftWarning, match=f"over {MAX_CODE_BYTES} bytes"):
        parallel_loop("i")(long(MAX_CODE_BYTES // 10))


def test_branches_that_nest_too_deeply():
    tests = "".join(f"  if i == {k}: continue\n" for k in range(600))
    declined(
        define(f"def f(a):\n for i in range(len(a)):\n{tests}  a[i] = 0"),
        (reals(700),),
        "too deeply",
    )


def test_the_number_of_specialisations():
    def f(out, label):
        for i in range(len(out)):
            out[i] = label == "0"

    lifted = parallel_loop("i", device="cpu")(f)
    for k in range(MAX_SPECIALISATIONS):
        assert not compare(f, lifted, (np.zeros(9), str(k)))
    (warning,) = compare(f, lifted, (np.zeros(9), "more"))
    assert f"over {MAX_SPECIALISATIONS} combinations" in warning
    assert not compare(f, lifted, (np.zeros(9), "0"))
    assert lifted.last_report.loops[0].device == "cpu"


def test_entry_conditions_that_keep_changing():
    terms = " + ".join(f"a[i - s{k}]" for k in range(5))
    f = define(f"def f(a, out, s0, s1, s2, s3, s4):\n for i in range(9): out[i] = {terms}")
    lifted = parallel_loop("i", device="cpu")(f)
    for bits in range(MAX_VARIANTS + 4):
        assert not compare(f, lifted, (reals(20), np.zeros(9), *(bits >> k & 1 for k in range(5))))
        assert lifted.last_report.loops[0].device == "cpu"
