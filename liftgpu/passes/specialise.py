"""Specialisation: typing and inlining in one walk, for the values that the guard sees.

The lifted loop is interpreted on shapes. What depends on classes alone is decided now, including
which function a call reaches and which branches are dead, and the rest is emitted as a kernel.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from types import CodeType

from liftgpu.errors import Declined, Unsupported
from liftgpu.ir.builder import Builder, constant
from liftgpu.ir.kernel import Kernel
from liftgpu.ir.model import LOOPS, Block, Const, Function, Label, Op, Value, integer
from liftgpu.ir.operators import OPERATORS
from liftgpu.ir.types import NUMBERS, Type
from liftgpu.passes import inputs, outputs, shapes
from liftgpu.passes.calls import Calls, Context
from liftgpu.passes.objects import Objects
from liftgpu.passes.offers import Offers
from liftgpu.passes.paths import MAX_ROUNDS, Iteration, PathEnds, Paths, Target, fresh, leaves
from liftgpu.passes.scalars import Raises
from liftgpu.passes.scratch import Scratch, allocates
from liftgpu.passes.shapes import NOTHING, Choice, Number, Object, Shape, describe

MAX_STEPS = 100_000


def specialise(function: Function, values: inputs.Inputs, context: Context) -> Kernel:
    """A list's items get the shape of all that is stored in it, which may take several walks."""
    items: dict[Op, Shape] = {}
    for _ in range(MAX_ROUNDS):
        before, specialiser = dict(items), _Specialiser(values, context, items)
        body = specialiser.paths.block(partial(specialiser.run, function.body, _Call()))
        if items == before:
            break
    else:
        raise Declined("It has a list whose items' type grows with every store.")
    body = Block(tuple(values.params), body.ops)
    kernel = Kernel(function.name, tuple(values.arrays), body, specialiser.provisional)
    specialiser.offers.verify(kernel)
    return kernel


@dataclass
class _Call:
    """One activation: of the decorated function, or of a helper that is being inlined."""

    source: int = inputs.FRAME
    callers: tuple[CodeType, ...] = ()
    returns: Target | None = None
    objects: dict[Value, Object] = field(default_factory=dict)
    targets: dict[Label, Target] = field(default_factory=dict)


class _Specialiser:
    def __init__(self, values: inputs.Inputs, context: Context, items: dict[Op, Shape]) -> None:
        self._builder = Builder()
        self.paths = Paths(self._builder)
        self._objects = Objects(self._builder, values, context.exact)
        self._inputs = values
        self._calls = Calls(self.paths, self._objects, values, context, self._inline)
        self._scratch = Scratch(self._builder, self._objects, values, items)
        self.offers = Offers(self.paths, self._objects)
        self.provisional = False
        self._in_order = context.in_order
        self._steps = 0
        self._loop_depth = 0

    def run(self, block: Block, call: _Call, arguments: Sequence[Object] = ()) -> None:
        call.objects.update(zip(block.params, arguments, strict=False))
        for op in block.ops:
            self._steps += 1
            if self._steps > MAX_STEPS:
                raise Declined(
                    f"With its helpers inlined, it takes over {MAX_STEPS} steps to type."
                )
            self._builder.position = op.position
            try:
                results = self._op(op, call, [self._object(x, call) for x in op.operands])
            except Unsupported as what:
                raise Declined(f"It uses {what} ({op.position}), which is not supported.") from None
            for value, result in zip(op.results, results, strict=True):
                call.objects[value] = result
                for leaf in result.leaves:
                    if not leaf.name and not isinstance(leaf, Const):
                        leaf.name = value.name

    def _inline(
        self, body: Block, source: int, callers: tuple[CodeType, ...], arguments: list[Object]
    ) -> list[Object]:
        return self.paths.scope(lambda end: self.run(body, _Call(source, callers, end), arguments))

    def _object(self, value: Value, call: _Call) -> Object:
        if isinstance(value, Const):
            return shapes.literal(value.value)
        if value in call.objects:
            return call.objects[value]
        return self._inputs.get(inputs.read_local, inputs.FRAME, value.name, value.name)

    def _op(self, op: Op, call: _Call, operands: list[Object]) -> Sequence[Object]:
        """Operations that take their operands as they are, choices and all."""
        match op.kind:
            case "jump":
                self.paths.jump(call.targets[op.attribute], operands)
            case "return" if call.returns:
                self.paths.jump(call.returns, [shapes.bound(operands[0])])
            case "return" | "fault":
                self._builder.emit(op.kind)
                raise PathEnds
            case "scope":
                return self.paths.scope(partial(self._body, op, call, ()))
            case "loop":
                return self._loop(op, call, (), operands)
            case "py.for":
                iterate = partial(self._for, op, call, operands[1:])
                return self.paths.switch(shapes.cases(shapes.bound(operands[0])), iterate)
            case "py.opaque":
                raise Unsupported(op.attribute)
            case (
                "py.slice"
                | "py.append"
                | "py.freeze"
                | "py.setattr"
                | "py.function"
                | "py.define"
                | "py.spread"
                | "py.matmul"
                | "py.rebind"
            ):
                raise Unsupported("a slice" if op.kind == "py.slice" else f"`{op.kind}`")
            case "py.bound":
                for flag, case in shapes.cases(operands[0]):
                    if case.shape == NOTHING:
                        shapes.bound(operands[0])
                        self._builder.check(self._builder.apply("not", flag))
                return []
            case "py.record":
                value, start = operands
                outputs.record(self._builder, op.attribute, value, outputs.Standing(), start.shape)
                return []
            case "py.aside":
                self.offers.aside(op.attribute, partial(self.run, op.body, call))
            case "py.contend":
                self.offers.contend(*op.attribute, *map(shapes.bound, operands))
                return []
            case "py.list":
                return [self._scratch.display(op, [shapes.bound(x) for x in operands])]
            case "py.tuple":
                return [shapes.pack([shapes.bound(x) for x in operands])]
            case "if":
                (truth,) = self._split(op, call, [shapes.bound(operands[0])])
                then, otherwise = (partial(self.run, arm, call) for arm in op.bodies)
                self.paths.branch(truth.leaves[0], then, otherwise)
        return self._split(op, call, [shapes.bound(x) for x in operands])

    def _split(self, op: Op, call: _Call, operands: list[Object]) -> Sequence[Object]:
        """Branch until no operand is a choice, other than among numbers."""
        inlined = op.kind == "py.call" and isinstance(operands[0].shape, shapes.Helper)
        for k, operand in enumerate([] if inlined else operands):
            cases = shapes.cases(operand)
            numbers = [case for case in cases if isinstance(case[1].shape, Number)]
            if len(cases) > 1 and len(numbers) < len(cases):
                cases = [case for case in cases if case not in numbers]
                cases += [(numbers[0][0], shapes.gather(numbers))] if numbers else []
                return self.paths.switch(cases, partial(self._with_operand, op, call, operands, k))
        return self._operate(op, call, operands)

    def _with_operand(
        self, op: Op, call: _Call, operands: list[Object], k: int, operand: Object
    ) -> Sequence[Object]:
        return self._split(op, call, [*operands[:k], operand, *operands[k + 1 :]])

    def _operate(self, op: Op, call: _Call, operands: list[Object]) -> Sequence[Object]:
        objects = self._objects
        match name := op.kind.removeprefix("py."):
            case "global":
                found = self._inputs.get(
                    inputs.read_global, call.source, op.attribute, op.attribute
                )
                return [shapes.bound(found)]
            case "attribute":
                return [objects.attribute(operands[0], op.attribute)]
            case "getitem" if isinstance(operands[0].shape, shapes.List):
                return [self._scratch.get_item(*operands)]
            case "setitem" if isinstance(operands[1].shape, shapes.List):
                self._scratch.set_item(*operands)
            case "extend":
                return [self._scratch.extended(op, *operands)]
            case "mul" if any(isinstance(x.shape, shapes.List) for x in operands):
                return [self._scratch.repeated(op, *operands)]
            case "call" if allocates(operands[0]):
                return [self._scratch.array(op, operands[0], operands[1:], op.attribute)]
            case "getitem":
                return [objects.get_item(*operands)]
            case "setitem":
                objects.set_item(*operands)
            case "accumulate":
                variable, operator, place = op.attribute
                outputs.accumulate(self.paths, variable, operator, place, *operands)
            case "extreme":
                variable, place = op.attribute
                self.offers.extreme(variable, place, operands[0], operands[1:])
            case "latch":
                self.offers.latch(*op.attribute, *operands)
            case "steady":
                self.offers.steady(op.attribute, operands[0])
            case "unset":
                self.offers.unset(op.attribute, operands[0])
            case "never":
                self._builder.check(objects.negation(operands[0]).leaves[0])
            case "unpack":
                if len(items := objects.items(operands[0])) != len(op.results):
                    raise Raises
                return items
            case "if" | "truth":
                return [shapes.number(bool, objects.truth(operands[0]))]
            case "not":
                return [objects.negation(operands[0])]
            case "is":
                return [objects.identical(*operands)]
            case "in":
                return [objects.contains(*operands)]
            case "call":
                return self._calls.call(call.callers, operands[0], operands[1:], op.attribute)
            case _:
                assert name in OPERATORS, name
                return [objects.operator(name, *operands)]
        return []

    # Loops

    def _body(
        self,
        op: Op,
        call: _Call,
        first: Sequence[Object],
        target: Target,
        carried: Sequence[Object] = (),
    ) -> None:
        call.targets[op.attribute] = target
        self._loop_depth += op.kind in LOOPS
        try:
            self.run(op.body, call, [*first, *carried])
        finally:
            self._loop_depth -= op.kind in LOOPS

    def _for(self, op: Op, call: _Call, inits: list[Object], iterable: Object) -> Sequence[Object]:
        if not isinstance(iterable.shape, shapes.Range):
            raise Unsupported(f"a loop over {describe(iterable.shape)}")
        return self._loop(op, call, iterable.leaves, inits)

    def _loop(
        self, op: Op, call: _Call, span: Sequence[Value], inits: Sequence[Object], peel: bool = True
    ) -> Sequence[Object]:
        """`span` is the start, stop and step of a `for` loop, and empty for any other."""
        index = [Value(Type.I64, op.body.params[0].name)] if span else []
        names = [param.name for param in op.carried]
        body = partial(self._body, op, call, [shapes.number(int, x) for x in index])
        loop = self.paths.iteration(op.attribute.site, [x.shape for x in inits], names, body)
        if peel and self._loop_depth and _settles(loop):
            return self._peeled(op, call, span, inits)
        settled = list(map(_settled, inits, loop.shapes))
        if settled != list(inits) and not (self._loop_depth or self._in_order or self.provisional):
            self.provisional = True
            return self._loop(op, call, span, settled)
        block = Block((*index, *loop.body.params), loop.body.ops)
        results = fresh(loop.shapes, names) if span else []
        operands = [*span, *leaves(inits, loop.shapes)]
        self._builder.emit("for" if span else "loop", operands, results, loop.target.label, [block])
        if not span:
            raise PathEnds
        return shapes.unpack(loop.shapes, results)

    def _peeled(
        self, op: Op, call: _Call, span: Sequence[Value], inits: Sequence[Object]
    ) -> Sequence[Object]:
        """Run the first iteration apart, so that a sum from `0` is a float in all the others."""
        apply = self._builder.apply

        def run() -> Sequence[Object]:
            first = partial(self._body, op, call, [shapes.number(int, x) for x in span[:1]])
            carried = self.paths.scope(lambda target: first(target, inits))
            rest = [apply("add", span[0], span[2]), *span[1:]] if span else []
            return self._loop(op, call, rest, carried, peel=False)

        if not span:
            return run()
        start, stop, step = span
        rising = apply("lt", integer(0), step)
        entered = apply("select", rising, apply("lt", start, stop), apply("lt", stop, start))
        jump = self.paths.jump
        return self.paths.scope(
            lambda end: self.paths.branch(
                entered, lambda: jump(end, run()), lambda: jump(end, inits)
            )
        )


def _settled(start: Object, carried: Shape) -> Object:
    """A stand-in for the start of a variable that the loop gives one other class of number."""
    match [option for option in shapes.options(carried) if option != start.shape]:
        case [Number(kind) as shape] if start.shape != NOTHING:
            return Object(shape, (constant(0, NUMBERS[kind]),))
    return start


def _settles(loop: Iteration) -> bool:
    """Whether an innermost loop needs fewer machine types after its first iteration."""

    def types(found: Sequence[Shape]) -> int:
        return sum(max(len(x.number_types) - 1, 0) for x in found if isinstance(x, Choice))

    innermost = not any(op.kind in LOOPS for op in loop.body.walk())
    return (
        innermost
        and bool(loop.target.arrivals)
        and types(loop.target.shapes()) < types(loop.shapes)
    )
