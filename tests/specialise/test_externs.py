"""Kernels that call native functions by address, here some of the C library's."""

import ctypes
import ctypes.util

import numpy as np
import pytest

from liftgpu import parallel_loop
from liftgpu.ir.externs import POINTER, Extern
from liftgpu.ir.types import Type
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.externs import address_argument
from liftgpu.specialise.core.registry import lowering
from tests.support.harness import compare, in_order, in_parallel, reals
from tests.support.interpreted import interpreting

LIBRARY = ctypes.CDLL(ctypes.util.find_library("m"))
LIBRARY.j0.restype = LIBRARY.erand48.restype = ctypes.c_double
BESSEL = Extern("bessel", (Type.F64,), Type.F64)
DRAW = Extern("draw", (POINTER,), Type.F64)


def address(function):
    return ctypes.cast(function, ctypes.c_void_p).value


bessel = LIBRARY.j0
bessel.argtypes = [ctypes.c_double]


def draw(state):
    return LIBRARY.erand48(ctypes.c_void_p(state.ctypes.data))


@lowering(bessel)
def _bessel(ctx, x):
    function = address_argument(ctx, BESSEL, address(LIBRARY.j0))
    return abstract.number(float, ctx.builder.call_pure_extern(BESSEL, function, *x.leaves))


@lowering(draw)
def _draw(ctx, state):
    function = address_argument(ctx, DRAW, address(LIBRARY.erand48))
    ctx.change(state.shape.array)
    pointer = ctx.builder.address_of(state.shape.array)
    return abstract.number(float, *ctx.builder.call_extern(DRAW, function, pointer))


def apply_bessel(a, out):
    for i in range(len(a)):
        out[i] = bessel(a[i]) + 1.0


def share_a_state(state, out, divisors):
    for i in range(len(out)):
        before = state[2]
        draw(state)
        out[i] = before + draw(state) + state[2] + 1 // int(divisors[i])


def own_a_state(out):
    for i in range(len(out)):
        state = np.full(3, i, np.uint16)
        while draw(state) < 0.9:
            out[i] += state[1]


def test_a_pure_function_runs_in_parallel_and_its_address_is_not_in_the_source():
    in_parallel(apply_bessel, (reals(), np.zeros(500)))
    lifted = parallel_loop("i", device="cpu")(apply_bessel)
    lifted(reals(), np.zeros(500))
    assert str(address(LIBRARY.j0)) not in lifted.kernel_source("cpu", reals(), np.zeros(500))


@pytest.mark.slow
def test_it_stays_on_cpu_whatever_device_is_asked_for():
    lifted = parallel_loop("i", device="opencl")(apply_bessel)
    compare(apply_bessel, lifted, (reals(), np.zeros(500)))
    (loop,) = lifted.last_report.loops
    assert (loop.device, loop.parallel) == ("cpu", True)
    assert "native code of `bessel`" in loop.reason


@pytest.mark.parametrize("zero_at", [None, 300])
def test_effects_keep_their_order_and_are_undone_at_a_fault(zero_at):
    divisors = np.arange(500) != zero_at
    arguments = np.array([1, 2, 3], np.uint16), np.zeros(500), divisors
    in_order(share_a_state, arguments, "`state`")


def test_effects_on_an_array_of_the_iteration_run_in_parallel():
    in_parallel(own_a_state, (np.zeros(200),))


def test_the_interpreter_calls_them_too():
    with interpreting():
        in_parallel(apply_bessel, (reals(20), np.zeros(20)))
        in_parallel(own_a_state, (np.zeros(20),))
