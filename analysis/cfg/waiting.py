"""Inner loops that poll a flag, such as `while not stop.is_set()`.

A kernel reads its inputs once, so within one iteration it never sees the flag change. Such a loop
shows by an exit test that the loop itself can never change, or by having no exit at all.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from liftgpu.ir.core import LOOPS, Block, Const, Op, Value
from liftgpu.ir.kernel import WRITES, Kernel, array_of
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.ir.types import Type

_ARITHMETIC = PRIMITIVES.keys() - {"and", "or"}


def may_wait(kernel: Kernel) -> bool:
    """Whether one iteration of its outermost loop may wait for another thread or a handler."""
    inner = [op for op in kernel.loop.body.walk() if op.kind in LOOPS]
    counted = _from_index(kernel.loop)
    if any(_exits_on_a_flag(loop, counted) for loop in inner):
        return True
    # A `return` is a fault. So are many checks, but few of those are the same in every iteration.
    fault_tests = [test for loop in inner for test in _tests_before(loop.body, _is_fault)]
    return _has_a_flag(fault_tests, kernel.loop, counted)


def _from_index(loop: Op) -> set[Value]:
    """What is worked out from the loop's index with no load between, and so is no flag."""
    found = set(loop.body.params[:1])
    for op in loop.body.walk():
        if op.kind in _ARITHMETIC and not found.isdisjoint(op.operands):
            found.add(op.result)
    return found


def _exits_on_a_flag(loop: Op, counted: set[Value]) -> bool:
    if loop.kind == "loop" and not loop.has_exit:
        return True
    exits = loop.body.escapes() - {loop.attribute}
    tests = _tests_before(loop.body, lambda end: end.kind == "jump" and end.attribute in exits)
    return _has_a_flag(tests, loop, counted)


def _is_fault(end: Op) -> bool:
    return end.kind in ("fault", "return")


def _tests_before(body: Block, is_exit: Callable[[Op], bool]) -> list[Value]:
    """The conditions of the branches that have an arm which ends in an exit."""
    branches = (op for op in body.walk() if op.kind == "if")
    return [op.operands[0] for op in branches if any(is_exit(arm.ops[-1]) for arm in op.bodies)]


def _has_a_flag(tests: Sequence[Value], loop: Op, counted: set[Value]) -> bool:
    """Whether one is invariant in the loop, or a logical combination with something that is."""
    if not tests:
        return False
    definitions, varying = loop.body.definitions(), _varying(loop)

    def is_flag(value: Value) -> bool:
        if isinstance(value, Const) or value.type is not Type.BOOL:
            return False
        if value not in varying:
            return value not in counted
        return value in definitions and any(map(is_flag, definitions[value].operands))

    return any(map(is_flag, tests))


def _varying(loop: Op) -> set[Value]:
    """The values that the loop itself changes from one iteration to the next.

    Storing a constant does not count as a change, since that is how a loop clears its own flag.
    """
    stores = [op for op in loop.body.walk() if op.kind in WRITES]
    stores = [op for op in stores if op.results or not isinstance(op.operands[-1], Const)]
    varying = set(loop.body.params)
    for op in loop.body.walk():
        is_overwritten = op.kind == "load" and any(_may_meet(op, store) for store in stores)
        if op.bodies or op.kind in WRITES or is_overwritten or not varying.isdisjoint(op.operands):
            varying.update(op.results)
        for body in op.bodies:
            varying.update(body.params)
    return varying


def _may_meet(load: Op, store: Op) -> bool:
    if array_of(store) is not load.attribute:
        return False
    if store.kind == "address_of":
        return True
    subscripts = zip(load.operands, store.operands[:-1], strict=True)
    return not any(isinstance(a, Const) and isinstance(b, Const) and a != b for a, b in subscripts)
