"""Blocks of operations as C statements that keep the user's names and line numbers."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from liftgpu.codegen.dialects import Dialect
from liftgpu.codegen.expressions import Expression, literal, primitive
from liftgpu.ir.kernel import Array, Kernel, Poll, Sum
from liftgpu.ir.model import Block, Const, Label, Op, Position, Value, integer
from liftgpu.ir.types import Type

_LONGEST_EXPRESSION = 72


class Names:
    """Every name ends in an underscore, as no keyword, macro or function of any dialect does."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._tried: Counter[str] = Counter()

    def new(self, hint: str) -> str:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", hint).strip("_")[:40]
        stem = stem if stem[:1].isalpha() else f"t{stem}"
        name = f"{stem}_"
        while name in self._taken:
            self._tried[stem] += 1
            name = f"{stem}{self._tried[stem] + 1}_"
        self._taken.add(name)
        return name


def comment(text: object) -> str:
    return "/* " + re.sub(r"[^A-Za-z0-9 ,._<>]", "_", str(text)) + " */"


class Statements:
    """`parallel` gives, for each collapsed loop, the number of the one iteration to run."""

    def __init__(self, kernel: Kernel, dialect: Dialect, parallel: Mapping[Label, str]) -> None:
        self.lines: list[str] = []
        self.names = Names()
        self.arrays: dict[Array, str] = {}
        self.cells = {output: f"lg_output{k}" for k, output in enumerate(kernel.outputs)}
        self._dialect = dialect
        self._parallel = parallel
        self._depth = 0
        self._position = Position()
        self._values: dict[Value, Expression] = {}
        self._uses = Counter(x for op in kernel.body.walk() for x in op.operands)
        self._waiting: dict[Value, None] = {}  # expressions that their one use will contain
        self._merged: dict[Label, Sequence[Value]] = {}
        self._labels: dict[Label, str] = {}
        self._loops: list[Label | None] = []

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    @contextlib.contextmanager
    def braces(self, head: str = "") -> Iterator[None]:
        if head == "else":
            self.lines[-1] += " else {"
        else:
            self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def variable(self, value: Value) -> str:
        self._values[value] = Expression(self.names.new(value.name))
        return self._values[value].text

    def goto(self, label: Label, stem: str) -> str:
        return "goto " + self._labels.setdefault(label, f"{stem}{len(self._labels)}") + ";"

    def place(self, label: Label) -> None:
        if label in self._labels:
            self.line(f"{self._labels[label]}:;")

    def ops(self, ops: Sequence[Op], onward: Label | None) -> None:
        """Falling off the end is the same as a jump to `onward`."""
        local = Counter(x for op in ops for x in op.operands)
        for op in ops:
            if op.results and not op.bodies:
                self._define(op, inline=local[op.result] == self._uses[op.result] == 1)
                continue
            operands = self._take(op.operands)
            if op.kind == "store" or op.bodies:
                self._settle()
            self._statement(op, operands, onward)

    def _take(self, values: Iterable[Value]) -> list[Expression]:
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
        operands = self._take(op.operands)
        if op.kind == "load":
            text = self._element(op.attribute, operands)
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
            self._declare(value, self._take([value])[0].text)

    def _element(self, array: Array, indices: Sequence[Expression]) -> str:
        name = self.arrays[array]
        terms = [
            indices[axis].term
            if axis not in strided_axes(array)
            else indices[axis].times(f"{name}stride{axis}")
            for axis in array.order
        ]
        return f"{name}[{' + '.join([f'{name}offset', *terms])}]"

    def _statement(self, op: Op, operands: list[Expression], onward: Label | None) -> None:
        if op.kind == "jump":
            self._jump(op, operands, onward)
            return
        self._locate(op)
        match op.kind:
            case "store":
                self.line(f"{self._element(op.attribute, operands)} = {operands[-1].text};")
            case "check":
                self.line(f"if ({operands[0].negated}) goto fault;")
            case "fault":
                self.line("goto fault;")
            case "poll":
                leave = self.goto(next(iter(self._parallel)), "next")
                due = "++lg_ticks % 4096 == 0 && " * (op.attribute is Poll.SELDOM)
                self.line(f"if ({due}lg_poll(lg_status, lg_mark, &lg_steps, lg_budget)) {leave}")
            case "accumulate":
                output: Sum = op.attribute
                how = (
                    "real"
                    if op.operands[0].type.is_float
                    else "exact"
                    if output.kind is int
                    else "wrapping"
                )
                self.line(f"lg_add_{how}(&{self.cells[output]}, {operands[0].text});")
            case "record":
                texts = ", ".join(x.text for x in operands)
                self.line(f"lg_record(&{self.cells[op.attribute]}, lg_key, {texts});")
            case "if":
                self._if(op, operands[0], onward)
            case "scope":
                for result in op.results:
                    self.line(f"{result.type} {self.variable(result)};")
                self._merged[op.attribute] = op.results
                self._labelled(op)
            case "for" if op.attribute in self._parallel:
                self.iteration(op, operands)
                self._labelled(op)
            case _:
                self._loop(op, operands)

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
        start, _, step = operands or self._take(loop.operands)
        number = self._parallel[loop.attribute]
        text = number if loop.operands[2] == integer(1) else step.times(number)
        self._declare(
            loop.body.params[0],
            text if loop.operands[0] == integer(0) else f"{start.side} + {text}",
        )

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
        inits = operands[len(operands) - len(op.carried) :]
        for param, init in zip(op.carried, inits, strict=True):
            self.line(f"{param.type} {self.variable(param)} = {init.text};")
        self._values.update(
            {r: self._values[p] for r, p in zip(op.results, op.carried, strict=False)}
        )
        self._merged[label] = op.carried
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


def strided_axes(array: Array) -> tuple[int, ...]:
    """The axes whose strides a kernel takes as arguments, slowest first."""
    return array.order[:-1] if array.dense else array.order


def _is_idle(block: Block, onward: Label | None) -> bool:
    first = block.ops[0]
    return first.kind == "jump" and first.attribute is onward and not first.operands
