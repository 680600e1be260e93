"""Lowering a host program to its *driver*: a kernel that runs its steps in order.

The driver has the program's scalar code and control flow. All that has to do with objects, such as
a launch, becomes an *event*. The driver stores the event's operands in an array of words, and has
the tape do whatever the Python executor once did for the same. It then loads the results.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field

from liftgpu.ir.builder import Builder, constant
from liftgpu.ir.core import LOOPS, Block, Label, Op, Value, integer
from liftgpu.ir.kernel import Array, Kernel
from liftgpu.ir.program import Program
from liftgpu.ir.rewrite import rewrite, substitute
from liftgpu.ir.types import NUMBERS, Type

BEGIN = 0  # the number of the event that gives a step its parameters
UNKNOWN = -1  # that of one which no tape has
IN_A_WORD = frozenset({Type.BOOL, Type.I32, Type.I64, Type.F32, Type.F64})

_EVENTS = frozenset(
    {
        "allocate",
        "resize",
        "launch",
        "offload",
        "load",
        "make",
        "choose",
        "library",
        "unbox",
        "append",
        "return",
    }
)
_FROM_DATA = frozenset({"load", "offload", "library"})
_NEVER = frozenset({"adopt"})


@dataclass(frozen=True, eq=False)
class Driver:
    kernel: Kernel  # its parameter is the tape's machine, and its arrays are both the words
    events: dict[Op, int]  # with their numbers
    words: int
    body: Block  # the program's
    _moving: dict[tuple[int, ...], set[Value]] = field(default_factory=dict)

    def moving(self, places: tuple[int, ...]) -> Container[Value]:
        """Find the values that may differ from step to step, if these parameters do."""
        if places not in self._moving:
            found = {self.body.params[k] for k in places}
            for op in self.body.walk():
                if op.bodies or op.kind in _FROM_DATA or not found.isdisjoint(op.operands):
                    found.update(op.results, *(body.params for body in op.bodies))
            self._moving[places] = found
        return self._moving[places]


def lower_to_driver(program: Program) -> Driver | None:
    """Return None if a step's parameters do not fit words."""
    if not IN_A_WORD.issuperset(x.type for x in program.body.params):
        return None
    return _Lowering(program).driver()


class _Lowering:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._machine = Value(Type.I64, "machine")
        self._integers, self._reals = (
            Array(name, type, (integer(0),), (0,), dense=True)
            for name, type in (("integers", Type.I64), ("reals", Type.F64))
        )
        self._loops = {op.attribute for op in program.body.walk() if op.kind in LOOPS}
        self._step = Label()
        self._builder = Builder()
        self._events: dict[Op, int] = {}
        self._bits: dict[Value, Value] = {}  # of the objects that may be numbers
        self._same: dict[Value, Value] = {}
        self._words = 0

    def driver(self) -> Driver:
        self._event(BEGIN, (), self._program.body.params)
        ops = (*self._builder.ops, *rewrite(self._program.body, self._op).ops)
        body = substitute(Block((Value(Type.I64, "step"),), ops), self._same)
        loop = Op("for", (integer(0), integer(1), integer(1)), (), self._step, (body,))
        arrays = self._integers, self._reals
        kernel = Kernel(self._program.name, arrays, Block((self._machine,), (loop, Op("return"))))
        return Driver(kernel, self._events, self._words, self._program.body)

    def _op(self, op: Op) -> Iterable[Op]:
        builder = self._builder = Builder(op.position)
        # So that the tape bounds the iterations of the host's loops.
        is_round = op.kind == "jump" and op.attribute in self._loops
        if op.kind in ("release", "input", "whole"):
            return ()
        if op.kind not in _EVENTS | _NEVER and not is_round:
            return (op,)
        scalars = [x for x in (*op.operands, *op.results) if x.type is not Type.OBJECT]
        if not is_round and (op.kind in _NEVER or any(x.type not in IN_A_WORD for x in scalars)):
            return self._leave(op)
        if op.kind == "make" and op.attribute in NUMBERS:
            self._bits[op.result] = self._word(op.operands[0])
            return builder.ops
        self._events[op] = number = len(self._events) + 1
        self._event(number, () if is_round else op.operands, op.results)
        if op.kind == "choose":
            self._choose(op)
        ending = [Op("jump", attribute=self._step)] if op.kind == "return" else [op] * is_round
        return (*builder.ops, *ending)

    def _leave(self, op: Op) -> Iterable[Op]:
        self._events[op] = UNKNOWN
        self._builder.emit("event", [self._machine], attribute=UNKNOWN)
        for x in op.results:
            if x.type is not Type.OBJECT:
                self._same[x] = constant(0, x.type)
        return self._builder.ops

    def _event(self, number: int, operands: Sequence[Value], results: Sequence[Value]) -> None:
        builder = self._builder
        for k, operand in enumerate(operands):
            builder.store(self._integers, [integer(k)], self._word(operand))
        builder.emit("event", [self._machine], attribute=number)
        for k, result in enumerate(results, len(operands)):
            array = self._reals if result.type.is_float else self._integers
            word = builder.emit("load", [integer(k)], [Value(array.type, "word")], array).result
            if result.type is Type.OBJECT:
                self._bits[result] = word
            else:
                self._same[result] = builder.convert(word, result.type)
        self._words = max(self._words, len(operands) + len(results))

    def _choose(self, op: Op) -> None:
        count = len(op.operands) // 2
        word = integer(0)
        for flag, case in reversed(list(zip(op.operands, op.operands[count:], strict=False))):
            word = self._builder.apply("select", flag, self._word(case), word)
        self._bits[op.result] = word

    def _word(self, value: Value) -> Value:
        builder = self._builder
        if value.type is Type.OBJECT:
            return self._bits.get(value, integer(0))
        if value.type.is_float:
            return builder.apply("bits", builder.convert(value, Type.F64), type=Type.I64)
        return builder.convert(value, Type.I64)
