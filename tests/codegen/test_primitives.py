"""Each primitive on each device, against the table that defines it."""

import itertools

import numpy as np
import pytest

from liftgpu.analysis.ranges.preconditions import Preconditions
from liftgpu.analysis.ranges.ranges import analyse
from liftgpu.codegen.plan import Plan
from liftgpu.codegen.schedule import Stage
from liftgpu.ir.builder import Builder
from liftgpu.ir.core import Label, Value, integer
from liftgpu.ir.interpreter import interpret
from liftgpu.ir.kernel import Array, Kernel
from liftgpu.ir.operators import MATH, PRIMITIVES
from liftgpu.ir.types import Type
from liftgpu.ir.verifier import verify
from liftgpu.runtime.devices import registry
from liftgpu.runtime.launch.execute import execute
from liftgpu.runtime.launch.runner import Progress
from liftgpu.runtime.memory.job import Job, JobSizes
from tests.specialise.test_scalars import samples

INTEGERS = [type for type in Type if type.is_integer]
FLOATS = [Type.F16, Type.F32, Type.F64]
COMMON = "add sub mul neg floordiv mod lt le eq ne"
# The table has no value for these where Python raises, and they are never used there.
INSTRUMENTED = {row.name for row in MATH if not row.numpy}


def names(type):
    if type is Type.F16:
        return []
    if type.is_float:
        library = [row.name for row in MATH if type is Type.F64 or row.numpy]
        return [
            *f"{COMMON} div isnan isinf isfinite".split(),
            *(x for x in library if x != "scale"),
        ]
    checks = "can_add can_sub can_mul can_shl can_ipow isqrt" * (type is Type.I64)
    return f"{COMMON} and or xor not shl shr ipow {'abs' * type.is_signed} {checks}".split()


def kernel_of(type):
    """For each i, every primitive of a[i] and b[i], each into an array of its own."""
    builder, label = Builder(), Label()
    length, index = Value(Type.I64, "n"), Value(Type.I64, "i")
    arrays = [Array(name, type, (length,), (0,), True) for name in "ab"]

    def body():
        a, b = (builder.emit("load", [index], [Value(type)], x).result for x in arrays)
        results = {
            name: builder.apply(name, *(a, b, a)[: PRIMITIVES[name].arity]) for name in names(type)
        }
        for target in FLOATS + INTEGERS * type.is_integer:
            results[f"to_{target}"] = builder.convert(a, target)
        for name, value in results.items():
            arrays.append(Array(name, value.type, (length,), (0,), True))
            builder.emit("store", [index, value], attribute=arrays[-1])
        builder.emit("jump", attribute=label)

    def whole():
        builder.emit(
            "for", [integer(0), length, integer(1)], (), label, [builder.block(body, [index])]
        )
        builder.emit("return")

    block = builder.block(whole, [length])
    return Kernel("primitives", tuple(arrays), block)


def run(kernel, a, b, device):
    arrays = [a, b, *(np.zeros(len(a), array.type.dtype) for array in kernel.arrays[2:])]
    if device is None:
        interpret(kernel, [len(a)], dict(zip(kernel.arrays, arrays)), len(a))
        return arrays
    ranges = analyse(kernel, Preconditions(kernel.body.params, [len(a)]))
    plan = Plan(kernel, [Stage(kernel, (kernel.loop.attribute,), (0,))], ranges, "close")
    execute(Job(JobSizes(plan, [len(a)]), arrays), registry.find(device), progress := Progress())
    assert progress.done == len(a)
    return arrays


@pytest.mark.parametrize("type", INTEGERS + FLOATS, ids=str)
def test_primitives_match_their_definitions(type, device):
    kernel = kernel_of(type)
    verify(kernel)
    values = samples(type.dtype.type)
    if type is Type.I64:
        values += [3037000499, 3037000500, 2**62, 62, 63, -2, 3037000499**2 - 1]
    a, b = (np.array(column, type.dtype) for column in zip(*itertools.product(values, repeat=2)))
    for array, expected, got in zip(
        kernel.arrays, run(kernel, a, b, None), run(kernel, a, b, device)
    ):
        keep = (
            np.isfinite(expected) & np.isfinite(a) & np.isfinite(b) & (a != 0)
            if array.name in INSTRUMENTED
            else slice(None)
        )
        expected, got = expected[keep], got[keep]
        if array.name in PRIMITIVES and PRIMITIVES[array.name].approximate:
            limits = np.finfo(type.dtype)
            np.testing.assert_allclose(
                got, expected, 16 * limits.eps, 4 * limits.tiny, err_msg=array.name
            )
        else:
            unsigned = array.name == "copysign"  # of a NaN's sign, which is unspecified
            wrong = [
                k for k, pair in enumerate(zip(got, expected)) if repr(pair[0]) != repr(pair[1])
            ]
            wrong = [k for k in wrong if not (unsigned and np.isnan(b[k]))]
            assert not wrong, (
                array.name,
                a[keep][wrong],
                b[keep][wrong],
                got[wrong],
                expected[wrong],
            )


def test_every_half_converts_both_ways(device):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(
            run(kernel_of(Type.F16), halves, halves, device)[-1], halves.astype(float)
        )
        finite = np.sort(halves[np.isfinite(halves)]).astype(float)
        ties = np.append((finite[1:] + finite[:-1]) / 2, [65519.9, 65520.0])
        doubles = np.concatenate([finite, ties, np.nextafter(ties, 1e9), np.nextafter(ties, -1e9)])
        got = run(kernel_of(Type.F64), doubles, doubles, device)[-3]
        np.testing.assert_array_equal(
            got.view(np.uint16), doubles.astype(np.float16).view(np.uint16)
        )
