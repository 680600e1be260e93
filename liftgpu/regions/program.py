"""The code of a region between its kernels, as closures over the real Python values.

What each operation may do is up to a `World`. It does nothing that cannot be undone, and raises
`SideExit` where CPython would have to act.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, Protocol

from liftgpu.ir.core import LOOPS, Block, Const, Function, Label, Op, Value
from liftgpu.ir.items import Span
from liftgpu.ir.types import UNBOUND


class SideExit(Exception):
    """CPython has to run the present iteration."""

    line = 0  # of the decorated function


class Loops(Protocol):
    def offload(
        self, site: int, names: Sequence[str], values: Sequence[Any], span: Span | None
    ) -> Mapping[str, Any] | None:
        """Run a loop as a kernel, and return what it assigns. None to have its body interpreted."""

    def tick(self) -> None:
        """Call this before each iteration of a loop that is interpreted."""


class World(Loops, Protocol):
    operations: Mapping[str, Callable[..., Any]]  # by kind; each takes the attribute first

    def span(self, iterable: Any) -> Span: ...


# The world, and then each value of the model.
Slots = list[Any]
# Returns the label to which it has jumped, if any.
_Step = Callable[[Slots], Label | None]

_RETURN = Label()
_NEVER = frozenset(
    {"fault", "py.opaque", "py.list", "py.extend", "py.append", "py.freeze", "py.setattr"}
    | {"py.function", "py.define", "py.spread", "py.matmul"}
)


class Program:
    def __init__(self, function: Function) -> None:
        self._numbers: dict[Value, int] = {}
        self._blank: Slots = [None, None]  # the second is for what a function returns
        self._targets: dict[Label, Sequence[Value]] = {}
        self._function = function
        self._params = {param.name: self._slot(param) for param in function.body.params}
        self._enter: Op | None = None

    def slots(self, world: World, variables: Mapping[str, Any]) -> Slots:
        slots = [world, *self._blank[1:]]
        for name, k in self._params.items():
            slots[k] = variables.get(name, UNBOUND)
        return slots

    def _slot(self, value: Value) -> int:
        if value not in self._numbers:
            self._numbers[value] = len(self._blank)
            self._blank.append(value.value if isinstance(value, Const) else None)
        return self._numbers[value]

    def _getter(self, values: Sequence[Value]) -> Callable[[Slots], Sequence[Any]]:
        numbers = list(map(self._slot, values))
        if len(numbers) > 1:
            return itemgetter(*numbers)
        return itemgetter(slice(numbers[0], numbers[0] + 1) if numbers else slice(0))

    def _setter(self, values: Sequence[Value]) -> Callable[[Slots, Sequence[Any]], None]:
        numbers = list(map(self._slot, values))

        def assign(slots: Slots, new: Sequence[Any]) -> None:
            for k, value in zip(numbers, new, strict=False):
                slots[k] = value

        return assign

    def _block(self, block: Block) -> _Step:
        lines = {step: op.position.line for op in block.ops if (step := self._op(op))}
        steps, is_helper = list(lines), isinstance(self, HelperProgram)

        def run(slots: Slots) -> Label | None:
            for step in steps:
                try:
                    if label := step(slots):
                        return label
                except SideExit as leaving:
                    leaving.line = leaving.line or (0 if is_helper else lines[step])
                    raise
            return None

        return run

    def _op(self, op: Op) -> _Step | None:
        kind, label, operands = op.kind, op.attribute, self._getter(op.operands)
        if kind == "py.enter":
            self._enter = op
        if kind in ("py.enter", "py.rebind"):
            return None
        if kind in LOOPS:
            return self._loop(op)
        if kind == "jump":
            assign = self._setter(self._targets[label])
            return lambda slots: assign(slots, operands(slots)) or label
        if kind == "return":
            return lambda slots: slots.__setitem__(1, operands(slots)) or _RETURN
        if kind == "scope":
            self._targets[label] = op.results
            body = self._block(op.body)
            return lambda slots: None if (end := body(slots)) is label else end
        if kind == "if":
            then, otherwise = map(self._block, op.bodies)
            return lambda slots: (
                then if slots[0].operations["py.truth"](None, *operands(slots)) else otherwise
            )(slots)
        return self._operation(op)

    def _operation(self, op: Op) -> _Step:
        kind, attribute, operands = op.kind, op.attribute, self._getter(op.operands)
        if kind == "py.bound":
            k = self._slot(op.operands[0])
            return lambda slots: _leave() if slots[k] is UNBOUND else None
        if kind in _NEVER or (kind == "py.unpack" and attribute):
            return lambda _: _leave()
        if kind == "py.unpack" or not op.results:
            assign, count = self._setter(op.results), len(op.results)
            return lambda slots: assign(
                slots, slots[0].operations[kind](count, *operands(slots)) or ()
            )
        result = self._slot(op.result)

        def step(slots: Slots) -> None:
            slots[result] = slots[0].operations[kind](attribute, *operands(slots))

        return step

    def _loop(self, op: Op) -> _Step:
        label, enter, self._enter = op.attribute, self._enter, None
        self._targets[label] = op.carried
        body, inits, carried = (
            self._block(op.body),
            self._getter(op.inits),
            self._getter(op.carried),
        )
        start, finish = self._setter(op.carried), self._setter(op.results)
        names, seen = (enter.attribute, self._getter(enter.operands)) if enter else ((), None)
        carried_names = [param.name for param in op.carried]
        is_for = op.kind == "py.for"
        iterable, index = map(self._slot, (op.operands[0], op.body.params[0])) if is_for else (0, 0)

        def run(slots: Slots) -> Label | None:
            world, values = slots[0], inits(slots)
            span = world.span(slots[iterable]) if is_for else None
            assigned = world.offload(label.site, names, seen(slots), span) if seen else None
            if assigned:
                values = list(map(assigned.get, carried_names, values))
            if assigned is not None and is_for:
                return finish(slots, values)
            if is_for and type(span) is not range:
                raise SideExit
            start(slots, values)  # a `while` loop that has been offloaded now fails its test
            for item in itertools.count() if span is None else span:
                world.tick()
                if is_for:
                    slots[index] = item
                if (end := body(slots)) is not label:
                    return end
            return finish(slots, carried(slots))

        return run


class HelperProgram(Program):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._body = self._block(function.body)

    def call(self, world: World, variables: Mapping[str, Any]) -> Any:
        self._body(slots := self.slots(world, variables))
        return slots[1][0]


class LoopProgram(Program):
    """Runs the iterations of a region's outermost loop, one at a time."""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        loop = next(op for op in function.body.ops if op.kind in LOOPS)
        self._label = loop.attribute
        self._targets[self._label] = loop.carried
        self._index = self._slot(loop.body.params[0]) if loop.kind == "py.for" else 1
        self._start, self._carried = self._setter(loop.carried), self._getter(loop.carried)
        self._body = self._block(loop.body)

    def iterate(self, slots: Slots, item: int, values: Sequence[Any]) -> Sequence[Any]:
        """Run one iteration, and return the carried variables. The loop's end is a side exit."""
        slots[self._index] = item
        self._start(slots, values)
        if self._body(slots) is not self._label:
            raise SideExit
        return self._carried(slots)


def _leave() -> None:
    raise SideExit
