"""Build a parallel kernel again with what ranges tell: settled tests go, and short loops unroll.

The builder shares common expressions on the way. Hints are dropped, for the next analysis to give.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace

from liftgpu.analysis.ranges.ranges import Ranges
from liftgpu.ir.builder import Builder
from liftgpu.ir.core import LOOPS, TERMINATORS, Block, Const, Label, Op, Value, integer
from liftgpu.ir.kernel import WRITES, Kernel
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.ir.types import Type
from liftgpu.passes.cleanup import clean

_SHORT = 12  # iterations
_MOST_UNROLLED = 640  # additions that one loop may become
_MOST_IN_ALL = 1000  # beyond which a compiler takes seconds over vector loops
_COMPARISONS = ("lt", "le", "eq", "ne")

_Application = tuple[str, list[Value]]


def simplify(kernel: Kernel, ranges: Ranges, rolled: Container[Label]) -> Kernel:
    """The `rolled` loops stay loops. Each `for` loop without an exit then has one jump back."""
    return clean(replace(kernel, body=Copier(kernel, ranges, rolled).body))


class Copier:
    def __init__(self, kernel: Kernel, ranges: Ranges, rolled: Container[Label]) -> None:
        self._ranges = ranges
        self._rolled = rolled
        self._written = kernel.written
        self._builder = Builder()
        self._values: dict[Value, Value] = {param: param for param in kernel.body.params}
        self._targets: dict[Label, tuple[Label, dict[Op, Sequence[Value]]]] = {}
        self._makers: dict[Value, _Application] = {}
        self._chosen: dict[Op, int] = {}  # the loops to unroll, with their iterations
        self._room = _MOST_IN_ALL - sum(1 for _ in kernel.body.walk())
        self._seen: set[Label] = set()
        self.body = self._block(kernel.body.ops, kernel.body.params)

    def _block(self, ops: Sequence[Op], params: Sequence[Value] = ()) -> Block:
        return self._builder.block(lambda: self._ops(ops), params)

    def _ops(self, ops: Sequence[Op]) -> None:
        for op in ops:
            self._builder.position = op.position
            operands = [x if isinstance(x, Const) else self._values[x] for x in op.operands]
            for old, new in zip(op.results, self._op(op, operands), strict=False):
                self._values[old] = new
                if not (new.name or isinstance(new, Const)):
                    new.name = old.name
            if self._has_ended:
                return

    @property
    def _has_ended(self) -> bool:
        return bool(self._builder.ops) and self._builder.ops[-1].kind in TERMINATORS

    def _op(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        builder, array = self._builder, op.attribute
        match op.kind:
            case "if":
                self._if(op, operands[0])
            case "jump":
                label, jumps = self._targets[op.attribute]
                jumps[builder.emit("jump", operands, attribute=label)] = operands
            case "scope":
                return self._scope(op)
            case "for" if self._unrolls(op):
                return self._unrolled(op, operands)
            case "for" | "loop":
                return self._loop(op, operands)
            case "load":
                return [builder.load(array, operands, steady=array not in self._written)]
            case "check" | "deferred_check":
                if op not in self._ranges.needless:
                    builder.check(operands[0], op.kind)
            case kind if kind in PRIMITIVES:
                return [self._primitive(op, operands)]
            case _:
                results = [Value(x.type) for x in op.results]
                builder.emit(op.kind, operands, results, op.attribute)
                if op.kind in WRITES:
                    builder.forget_loads()
                return results
        return ()

    def _truth(self, op: Op, condition: Value) -> bool | None:
        if isinstance(condition, Const):
            return bool(condition.value)
        # A test of arguments alone may change with every step of a time loop, and with it the
        # kernel. Only freeing a loop is worth that.
        loops = any(inner.kind in LOOPS for body in op.bodies for inner in body.walk())
        if self._ranges.is_fixed(op.operands[0]) and not loops:
            return None
        return self._ranges.logic.truth(op.operands[0], self._ranges.places[op])

    def _if(self, op: Op, condition: Value) -> None:
        if (truth := self._truth(op, condition)) is None:
            self._builder.emit("if", [condition], bodies=[self._block(x.ops) for x in op.bodies])
        else:
            self._ops(op.bodies[not truth].ops)

    def _primitive(self, op: Op, operands: list[Value]) -> Value:
        if op.kind == "select" and (truth := self._truth(op, operands[0])) is not None:
            return operands[2 - truth]
        if op.kind in ("mod", "wrap") and op.result.type.is_integer:
            bounds, (a, b) = self._ranges.places[op], map(self._ranges.form, op.operands)
            if bounds.proves(a) and bounds.proves(b - a - 1):
                return operands[0]
        if simpler := self._without_sign(op.kind, operands):
            return simpler
        kind, operands = self._at_own_width(op.kind, operands, op.result.type)
        result = self._builder.apply(kind, *operands, type=op.result.type)
        if result not in operands:
            self._makers.setdefault(result, (kind, operands))
        return result

    def _without_sign(self, kind: str, operands: list[Value]) -> Value | None:
        """Skip what the rank of a float does about its sign, if it is an absolute value."""
        match kind, operands:
            case "add", [real, zero] if zero == Const(0.0, Type.F64) and self._is_absolute(real):
                return real
            case "shr", [bits, shift] if shift == integer(63) and self._is_absolute(bits, "bits"):
                return integer(0)
            case "xor", [bits, mask] if mask == integer(0):
                return bits
        return None

    def _is_absolute(self, value: Value, through: str = "convert") -> bool:
        """Whether it is the absolute value of a float, or what that primitive makes of one."""
        kind, operands = self._makers.get(value, ("", []))
        if kind == through:
            return self._is_absolute(operands[0])
        return kind == "fabs"

    def _at_own_width(self, kind: str, operands: list[Value], type: Type) -> _Application:
        """Python widens small integers to compare or store them, which would slow vectors."""
        made = [self._makers.get(x, ("", [x])) for x in operands]
        if kind == "convert" and made[0][0] == "select":
            test, *arms = made[0][1]
            if all(isinstance(x, Const) for x in arms):
                return "select", [test, *(self._builder.convert(x, type) for x in arms)]
        sources = [
            x[0] if how == "convert" else y for (how, x), y in zip(made, operands, strict=True)
        ]
        types = {x.type for x in sources if not isinstance(x, Const)}
        if kind in _COMPARISONS and len(types) == 1 and operands[0].type is Type.I64:
            small = types.pop()
            values = (x.value for x in sources if isinstance(x, Const))
            if (
                small.is_integer
                and small.bits < 64
                and all(small.low <= x <= small.high for x in values)
            ):
                return kind, [self._builder.convert(x, small) for x in sources]
        return kind, operands

    def _scope(self, op: Op) -> list[Value]:
        """The operation's body once, with its jumps leading to what follows."""
        label, jumps = self._targets[op.attribute] = Label(), {}
        return self._builder.scope(label, self._block(op.body.ops), jumps)

    def _loop(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        builder = self._builder
        label = replace(op.attribute) if op.attribute in self._seen else op.attribute
        self._seen.add(label)
        params = [Value(x.type, x.name) for x in op.body.params]
        self._values.update(zip(op.body.params, params, strict=True))

        def fill() -> None:
            if op.kind == "loop" or op.has_exit:
                self._targets[op.attribute] = label, {}
                self._ops(op.body.ops)
                return
            following = self._scope(op)
            if not self._has_ended:
                builder.emit("jump", following, attribute=label)

        builder.forget_loads()
        results = [Value(x.type, x.name) for x in op.results]
        body = builder.block(fill, params)
        builder.emit(op.kind, operands, results, label, [body])
        builder.forget_loads()
        if len(jumps := body.jumps_to(label)) != 1 or not self._ranges.always_runs(op):
            return results
        # Such as the flag that says of a sum which class it has by now.
        ends = zip(results, jumps[0].operands, strict=False)
        return [last if isinstance(last, Const) else result for result, last in ends]

    def _unrolled(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        apply, (start, _, step, *carried) = self._builder.apply, operands
        for number in range(self._chosen[op]):
            index = apply("add", start, apply("mul", step, integer(number)))
            self._values.update(zip(op.body.params, (index, *carried), strict=True))
            carried = self._scope(op)
            if self._has_ended:
                break
        return carried

    def _unrolls(self, loop: Op) -> bool:
        """A loop does so with all those inside it. Their lengths become preconditions."""
        if loop not in self._chosen:
            trips: dict[Op, int] = {}
            size = self._size(Block((), (loop,)), trips)
            if size is not None and size <= min(_MOST_UNROLLED, self._room):
                holds, loops = self._ranges.preconditions.holds, self._ranges.loops
                excess = ((loops[op.attribute].last + 1 - n, n) for op, n in trips.items())
                if all(holds(-x) and (n == 0 or holds(x)) for x, n in excess):
                    self._chosen |= trips
                    self._room -= size
        return loop in self._chosen

    def _size(self, block: Block, trips: dict[Op, int]) -> int | None:
        """With its loops unrolled, whose iterations are added to `trips`. None if one is long."""
        preconditions, total = self._ranges.preconditions, 0
        for op in block.ops:
            if op.kind in LOOPS:
                loop = self._ranges.loops[op.attribute]
                counted = loop.counter and loop.last.fixed and op.attribute not in self._rolled
                if not (counted and preconditions.holds(-loop.last + _SHORT - 1)):
                    return None
                trips[op] = max(preconditions.value(loop.last) + 1, 0)
            for body in op.bodies:
                if (size := self._size(body, trips)) is None:
                    return None
                total += trips.get(op, 1) * size
            total += PRIMITIVES[op.kind].cost if op.kind in PRIMITIVES else op.kind != "jump"
        return total
