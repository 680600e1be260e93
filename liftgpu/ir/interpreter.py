"""The reference interpreter, which defines what a kernel means.

It is slow and has one thread. If it agrees with CPython and a device does not, the fault is in code
generation or the runtime; otherwise it is in the front end or a pass.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.ir.core import Block, Const, Label, Op, Value
from liftgpu.ir.externs import Extern
from liftgpu.ir.kernel import Array, Kernel, Output
from liftgpu.ir.operators import evaluate
from liftgpu.ir.types import Scalar


class Fault(Exception):
    """The kernel gave up on an iteration, after making that iteration's earlier stores."""

    def __init__(self, iteration: int) -> None:
        super().__init__(iteration)
        self.iteration = iteration  # of the outermost loop, counted from 0


class Conflict(Exception):
    """Two iterations claimed one element of the array, and at least one of them to write it."""

    def __init__(self, array: Array) -> None:
        super().__init__(array.name)
        self.array = array


@dataclass(frozen=True)
class _Jump:
    label: Label | None
    values: list[Any]


def interpret(
    kernel: Kernel,
    scalars: Sequence[Scalar],
    arrays: Mapping[Array, NDArray[Any]],
    count: int,
    backwards: Container[Label] = (),
    compiled: Callable[[Extern], int] | None = None,
) -> dict[Output, list[list[Scalar]]]:
    """Run `count` iterations in place, and return the operands of each output's operations.

    A collapsed nest with no scan may be run `backwards`, which must make no difference. A kernel
    that calls helpers in C needs `compiled`, which gives the address of each.
    """
    interpreter = _Interpreter(kernel, count, arrays, backwards, compiled)
    interpreter.block(kernel.body, scalars)
    return {
        output: [operands for _, operands in sorted(events, key=lambda event: event[0])]
        for output, events in interpreter.outputs.items()
    }


class _Interpreter:
    def __init__(
        self,
        kernel: Kernel,
        count: int,
        arrays: Mapping[Array, NDArray[Any]],
        backwards: Container[Label],
        compiled: Callable[[Extern], int] | None,
    ) -> None:
        self._compiled = compiled
        self._loop = kernel.loop
        self._count = count
        self._outermost = min(count, 1) if kernel.is_strip_mined else count
        self._iteration = 0
        self._backwards = backwards
        self._item: tuple[int, ...] = ()  # from the end of each loop that runs backwards, so <= 0
        self.outputs: dict[Output, list[tuple[tuple[int, ...], list[Scalar]]]] = {}
        self._arrays = dict(arrays)
        self._scanned: dict[Op, Scalar] = {}
        self._claims: dict[int, dict[int, bool]] = {}  # by place and iteration: whether it wrote
        self._values: dict[Value, Any] = {}

    def block(self, block: Block, arguments: Sequence[Any] = ()) -> _Jump:
        self._values.update(zip(block.params, arguments, strict=True))
        for op in block.ops:
            operands = [x.value if isinstance(x, Const) else self._values[x] for x in op.operands]
            outcome = self._op(op, operands)
            if isinstance(outcome, _Jump):
                return outcome
            self._values.update(zip(op.results, outcome, strict=True))
        raise AssertionError("a block has no terminator")

    def _op(self, op: Op, operands: list[Any]) -> _Jump | list[Any]:
        match op.kind:
            case "jump" | "return":
                return _Jump(op.attribute, operands)
            case "if":
                return self.block(op.bodies[not operands[0]])
            case "scope":
                jump = self.block(op.body)
                return jump.values if jump.label is op.attribute else jump
            case "loop":
                while (jump := self.block(op.body, operands)).label is op.attribute:
                    operands = jump.values
                return jump
            case "for":
                return self._for(op, range(*operands[:3]), operands[3:])
            case "load":
                return [self._arrays[op.attribute][_inside(operands)].item()]
            case "keep" if any(self._item):
                pass
            case "store" | "keep":
                self._arrays[op.attribute][_inside(operands[:-1])] = operands[-1]
            case "allocate":
                self._arrays[op.attribute] = np.zeros(operands, op.attribute.type.dtype)
            case "address_of":
                array = self._arrays[op.attribute]
                return [array.ctypes.data + int(np.dot(_inside(operands), array.strides))]
            case "call_pure_extern" | "call_extern":
                if op.attribute.helper:
                    assert self._compiled
                    operands.insert(0, self._compiled(op.attribute))
                return [op.attribute.evaluate(*operands)][: len(op.results)]
            case "update":
                array, at = self._arrays[op.attribute.array], _inside(operands[:-1])
                array[at] = _combined(op.attribute.operator, op, array[at].item(), operands[-1])
            case "scan":
                before = self._scanned.get(op, operands[1])
                self._scanned[op] = _combined(op.attribute, op, before, operands[0])
                return [before, self._scanned[op]]
            case "claim":
                claims = self._claims.setdefault(operands[0], {})
                owner = (*operands[2:], self._iteration)[0]
                claims[owner] = claims.get(owner) or operands[1]
                if len(claims) > 1 and any(claims.values()):
                    raise Conflict(op.attribute)
            case "accumulate" | "record":
                self.outputs.setdefault(op.attribute, []).append((self._item, operands))
            case "check" | "deferred_check" | "fault":
                if not (operands and operands[0]):
                    raise Fault(self._iteration)
            case "strip":
                return [self._count]
            case "poll":
                pass
            case _:
                return [evaluate(op.kind, [x.type for x in op.operands], op.result.type, *operands)]
        return []

    def _for(self, op: Op, indices: range, carried: list[Any]) -> _Jump | list[Any]:
        indices = indices[: self._outermost] if op is self._loop else indices
        reverse, outer = op.attribute in self._backwards, self._item
        for step, index in enumerate(indices[::-1] if reverse else indices):
            self._item = (*outer, -step) if reverse else outer
            if op is self._loop:
                self._iteration = indices.index(index)
            jump = self.block(op.body, [index, *carried])
            if jump.label is not op.attribute:
                return jump
            carried = jump.values
        self._item = outer
        return carried


def _combined(operator: str, op: Op, a: Scalar, b: Scalar) -> Scalar:
    type = op.operands[-1].type
    return evaluate(operator, (type, type), type, a, b)


def _inside(indices: list[int]) -> tuple[int, ...]:
    """NumPy catches an index that is too large, but would accept a negative one."""
    if min(indices, default=0) < 0:
        raise IndexError(f"a kernel uses the negative index {indices}")
    return tuple(indices)
