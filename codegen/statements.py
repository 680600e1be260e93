"""Blocks of operations as C statements that keep the user's names and line numbers."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from liftgpu.codegen.dialects import Dialect
from liftgpu.codegen.effects import Effects
from liftgpu.codegen.expressions import Expression, literal, primitive
from liftgpu.codegen.schedule import Stage
from liftgpu.codegen.text import Text, comment
from liftgpu.ir.kernel import WRITES, Poll
from liftgpu.ir.model import Block, Const, Label, Op, Position, Value, integer
from liftgpu.ir.types import Type

_LONGEST_EXPRESSION = 72


class Statements(Text):
    """`numbers` has, for the kernel's loop and those collapsed into it, the iteration to run."""

    def __init__(self, stage: Stage, dialect: Dialect, numbers: Mapping[Label, str]) -> None:
        super().__init__()
        self.effects = Effects(stage, dialect, self, lambda value: self.take([value])[0])
        # Where an item goes when it faults, and when it has been told to stop.
        self.on_fault = self.on_stop = Label()
        self._dialect = dialect
        self._numbers = numbers
        self._position = Position()
        self._values: dict[Value, Expression] = {}
        self._uses = stage.kernel.body.uses()
        for op in stage.kernel.find("allocate"):  # whose operands are written at every access
            self._uses.update(op.operands)
        self._waiting: dict[Value, None] = {}  # expressions that their one use will contain
        self._merged: dict[Label, Sequence[Value]] = {}
        self._labels: dict[Label, str] = {}
        self._loops: list[Label | None] = []

    def variable(self, value: Value) -> str:
        self._values[value] = Expression(self.names.new(value.name))
        return self._values[value].text

    def goto(self, label: Label, stem: str) -> str:
        return "goto " + self._labels.setdefault(label, f"{stem}{len(self._labels)}") + ";"

    def reaches(self, label: Label) -> bool:
        return label in self._labels

    def place(self, label: Label) -> None:
        if self.reaches(label):
            self.line(f"{self._labels[label]}:;")

    def ops(self, ops: Sequence[Op], onward: Label | None) -> None:
        """Falling off the end is the same as a jump to `onward`."""
        local = Counter(x for op in ops for x in op.operands)
        for op in ops:
            if op.results and not op.bodies:
                self._define(op, inline=local[op.result] == self._uses[op.result] == 1)
                continue
            operands = self.take(op.operands)
            if op.kind in WRITES or op.bodies:
                self._settle()
            self._statement(op, operands, onward)

    def take(self, values: Iterable[Value]) -> list[Expression]:
        found = []
        for value in values:
            self._waiting.pop(value, None)
            found.append(
                literal(value, self._dialect) if isinstance(value, Const) else self._values[value]
            )
        return found

    def _locate(self, op: Op) -> None:
        if op.position != self._position and op.position.line:
            self._position = op.position
            self.line(comment(op.position))

    def _declare(self, value: Value, text: str) -> None:
        self.line(f"const {value.type} {self.variable(value)} = {text};")

    def _define(self, op: Op, inline: bool) -> None:
        operands = self.take(op.operands)
        if op.kind == "load":
            text = self.effects.element(op.attribute, operands)
            expression = Expression(
                f"({text} != 0)" if op.result.type is Type.BOOL else text, reads_memory=True
            )
        else:
            expression = primitive(op, operands, self._dialect)
        if inline and not op.result.name and len(expression.text) <= _LONGEST_EXPRESSION:
            self._values[op.result] = expression
            self._waiting[op.result] = None
        else:
            self._locate(op)
            self._declare(op.result, expression.text)

    def _settle(self) -> None:
        """A load must not move past a store."""
        for value in [x for x in self._waiting if self._values[x].reads_memory]:
            self._declare(value, self.take([value])[0].text)

    def _statement(self, op: Op, operands: list[Expression], onward: Label | None) -> None:
        if op.kind == "jump":
            self._jump(op, operands, onward)
            return
        self._locate(op)
        match op.kind:
            case "check":
                self.line(f"if ({operands[0].negated}) {self._fault()}")
            case "fault":
                self.line(self._fault())
            case "poll":
                leave = self.goto(self.on_stop, "next")
                due = "++lg_ticks % 4096 == 0 && " * (op.attribute is Poll.SELDOM)
                self.line(f"if ({due}lg_poll(lg_status, lg_mark, &lg_steps, lg_budget)) {leave}")
            case "if":
                self._if(op, operands[0], onward)
            case "scope":
                for result in op.results:
                    self.line(f"{result.type} {self.variable(result)};")
                self._merged[op.attribute] = op.results
                self._labelled(op)
            case "for" if op.attribute in self._numbers:
                self.iteration(op, operands)
                self._labelled(op)
            case "for" | "loop":
                self._loop(op, operands)
            case _:
                self.line(self.effects.statement(op, operands, self._fault))

    def _fault(self) -> str:
        return self.goto(self.on_fault, "fault")

    def _labelled(self, op: Op) -> None:
        with self.braces():
            self.ops(op.body.ops, op.attribute)
        self.place(op.attribute)

    def _if(self, op: Op, condition: Expression, onward: Label | None) -> None:
        (then, otherwise), test = op.bodies, condition.text
        if _is_idle(then, onward):
            then, otherwise, test = otherwise, then, condition.negated
        with self.braces(f"if ({test})"):
            self.ops(then.ops, onward)
        if not _is_idle(otherwise, onward):
            with self.braces("else"):
                self.ops(otherwise.ops, onward)

    def _jump(self, op: Op, operands: list[Expression], onward: Label | None) -> None:
        label = op.attribute
        names = (self._values[x].text for x in self._merged.get(label, ()))
        moves = [
            (x, name, new.text)
            for x, name, new in zip(op.operands, names, operands, strict=True)
            if name != new.text
        ]
        # All take effect at once, so a variable that a later one reads is assigned last.
        late = []
        for k, (value, name, text) in enumerate(moves):
            if any(re.search(rf"\b{name}\b", later) for _, _, later in moves[k + 1 :]):
                temporary = self.names.new(f"next_{name}")
                self.line(f"const {value.type} {temporary} = {text};")
                late.append(f"{name} = {temporary};")
            else:
                self.line(f"{name} = {text};")
        for assignment in late:
            self.line(assignment)
        if label is not onward:
            self.line("continue;" if self._loops[-1:] == [label] else self.goto(label, "next"))

    def iteration(self, loop: Op, operands: Sequence[Expression] = ()) -> None:
        """Define the index of a collapsed loop."""
        start, _, step = operands or self.take(loop.operands[:3])
        number = self._numbers[loop.attribute]
        text = number if loop.operands[2] == integer(1) else step.times(number)
        self._declare(
            loop.body.params[0],
            text if loop.operands[0] == integer(0) else f"{start.side} + {text}",
        )

    def carry(self, loop: Op, inits: Sequence[Expression]) -> None:
        """Declare the variables that a loop carries."""
        for param, init in zip(loop.carried, inits, strict=True):
            self.line(f"{param.type} {self.variable(param)} = {init.text};")
        ends = zip(loop.results, loop.carried, strict=False)
        self._values.update({result: self._values[param] for result, param in ends})
        self._merged[loop.attribute] = loop.carried

    def _loop(self, op: Op, operands: list[Expression]) -> None:
        label = op.attribute
        head = "for (;;)"
        if op.kind == "for":
            start, stop, step = operands[:3]
            if stop.reads_memory or step.reads_memory:
                names = [self.names.new(hint) for hint in ("stop", "step")]
                self.line(f"const i64 {names[0]} = {stop.text}, {names[1]} = {step.text};")
                stop, step = map(Expression, names)
            index = self.variable(op.body.params[0])
            up, down = f"{index} < {stop.side}", f"{index} > {stop.side}"
            known = op.operands[2]
            test = (
                (up if known.value > 0 else down)
                if isinstance(known, Const)
                else f"{step.side} > 0 ? {up} : {down}"
            )
            head = f"for (i64 {index} = {start.text}; {test}; {index} += {step.text})"
        self.carry(op, operands[len(operands) - len(op.carried) :])
        self._loops.append(label)
        with self.braces(head):
            if any(
                inner.body.jumps_to(label)
                for inner in op.body.walk()
                if inner.kind in ("for", "loop")
            ):
                self._labelled(op)
            else:
                self.ops(op.body.ops, label)
        self._loops.pop()


def _is_idle(block: Block, onward: Label | None) -> bool:
    first = block.ops[0]
    return first.kind == "jump" and first.attribute is onward and not first.operands
