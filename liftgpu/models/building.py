"""Making operations, afresh or as copies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from liftgpu.analysis.cfg.flow import Flow
from liftgpu.errors import LiftError
from liftgpu.ir import core as ir
from liftgpu.models.lifting.operations import (
    FORMS,
    MAX_DEPTH,
    Takes,
    flat,
    parameter_counts,
    successors,
    targets,
)
from liftgpu.models.rules import form_problem, result_count
from liftgpu.models.text.describer import Describer
from liftgpu.models.text.literals import Reference, is_literal
from liftgpu.models.views import Block, Body, Operation, Value

Rule = Callable[[Operation, "Builder"], Any]
Results = Any  # one value, or a tuple if there are none or several


class Builder:
    """Adds operations to the block that is being built.

    An operand is a value or a constant. A value of the old model stands for what replaced it.
    """

    def __init__(
        self, describer: Describer, rule: Rule | None = None, old: Body | None = None
    ) -> None:
        self._describer = describer
        # Only the old model's own references mean anything in the table that is being extended.
        self._known = {id(x._value) for op in (old.walk() if old else ()) for x in op.operands}
        self._depth = 0
        self._rule = rule
        self._ops: list[ir.Op] = []
        self._values: dict[ir.Value, ir.Value] = {}
        self._labels: dict[ir.Label, ir.Label] = {}
        self._copied: set[Operation] = set()
        self._line = 0

    def constant(self, thing: Any) -> Value:
        """A literal, or any other object, which the model then refers to."""
        self._check_open()
        _check_constant(thing)
        part = thing if is_literal(thing) else self._describer.reference(thing)
        return Value(ir.Const(part), constant=thing)

    def label(self) -> ir.Label:
        """For a new `scope`, `loop` or `py.for`, and for the jumps to it."""
        return ir.Label()

    def emit(
        self,
        kind: str,
        *operands: Any,
        attribute: Any = None,
        results: int | None = None,
        bodies: Sequence[Callable[..., object]] = (),
    ) -> Results:
        """Each of `bodies` is called with the builder and with that body's parameters."""
        if not isinstance(kind, str):
            raise TypeError(f"the kind of an operation is a str, not {type(kind).__name__!r}")
        if not isinstance(bodies, Sequence) or not all(map(callable, bodies)):
            raise TypeError("the bodies are a sequence of functions")
        if results is not None and (type(results) is not int or results < 0):
            raise TypeError(f"`results` is a count, not {results!r}")
        if attribute is None and kind in FORMS and FORMS[kind].takes is Takes.NAMES:
            attribute = ()
        if problem := form_problem(kind, len(operands), attribute):
            raise LiftError(f"`{kind}` {problem}.")
        counts = parameter_counts(kind, len(operands), attribute)
        if len(bodies) != len(counts):
            raise LiftError(f"`{kind}` cannot have {len(bodies)} bodies.")
        if results is None and kind == "py.unpack" and attribute is None:
            raise LiftError("`py.unpack` needs `results`, the number of its targets.")
        if results is None:
            results = result_count(kind, len(operands), attribute) or 0
        given = tuple(map(self._operand, operands))
        blocks = [self._fresh(fill, [""] * n) for fill, n in zip(bodies, counts, strict=True)]
        made = tuple(ir.Value() for _ in range(results))
        return self._add(ir.Op(kind, given, made, attribute, tuple(blocks)))

    def copy(self, op: Operation, *operands: Any) -> Results:
        """With other operands, if any are given. Its bodies go through the rule."""
        if not isinstance(op, Operation):
            raise TypeError(f"only an operation can be copied, not {type(op).__name__!r}")
        given, attribute = tuple(map(self._operand, operands or op.operands)), op.attribute
        if op.bodies and isinstance(attribute, ir.Label):
            self._labels[op.attribute] = attribute = ir.Label()
        bodies = tuple([self._transformed(body) for body in op.bodies])
        made = self._renew(op.results)
        self._copied.add(op)
        return self._add(ir.Op(op.kind, given, made, attribute, bodies))

    def _check_open(self) -> None:
        if not self._depth:
            raise LiftError("This builder's model is complete, so nothing can be added to it.")

    def _add(self, op: ir.Op) -> Results:
        self._check_open()
        if labels := tuple(self._labels.get(label, label) for label in targets(op)):
            op = replace(op, attribute=labels[0] if op.kind == "jump" else labels)
        self._ops.append(replace(op, position=ir.Position(self._line)))
        return Value(op.result) if len(op.results) == 1 else tuple(map(Value, op.results))

    def _operand(self, operand: Any) -> ir.Value:
        if not isinstance(operand, Value):
            return self.constant(operand)._value
        if operand.is_constant and not isinstance(operand.constant, Reference):
            return self.constant(operand.constant)._value  # it may be from another model's table
        if operand.is_constant and id(operand._value) not in self._known:
            raise LiftError("An object that only another model's text names cannot be an operand.")
        return self._values.get(operand._value, operand._value)

    def _renew(self, old: Sequence[Value]) -> tuple[ir.Value, ...]:
        new = {value._value: ir.Value(name=value.name) for value in old}
        self._values.update(new)
        return tuple(new.values())

    def _block(self, params: tuple[ir.Value, ...], fill: Callable[[], object]) -> ir.Block:
        if self._depth > MAX_DEPTH:
            raise LiftError(f"The model's bodies are nested more than {MAX_DEPTH} deep.")
        outer = self._ops, self._line, self._depth
        self._ops, self._depth = [], self._depth + 1
        try:
            fill()
            return ir.Block(params, tuple(self._ops))
        finally:
            self._ops, self._line, self._depth = outer

    def _fresh(self, fill: Callable[..., object], names: Sequence[str]) -> ir.Block:
        params = tuple(ir.Value(name=name) for name in names)
        return self._block(params, partial(fill, self, *map(Value, params)))

    def _transformed(self, body: Body) -> ir.Block:
        labels = {block.label: ir.Label() for block in body.blocks if block.label}
        self._labels.update(labels)
        blocks = [
            self._block(self._renew(block.parameters), partial(self._apply, block))
            for block in body.blocks
        ]
        if not labels:
            return blocks[0]
        labelled = list(zip(labels.values(), blocks, strict=True))
        reached = Flow(successors(flat(dict(labelled))), 0).rank
        return flat(dict(pair for number, pair in enumerate(labelled) if number in reached))

    def _apply(self, block: Block) -> None:
        for op in block.operations:
            self._line = op.line
            self._copied.discard(op)
            given = self._rule(op, self) if self._rule else None
            if given is None or given is op or _are_results(given, op):
                if op not in self._copied:
                    self.copy(op)
                continue
            values = given if isinstance(given, tuple | list) else (given,)
            if values and len(values) != len(op.results):
                counts = f"{len(values)} values for the {len(op.results)} results"
                raise LiftError(f"The rule gives {counts} of `{op.kind}` (line {op.line}).")
            for old, new in zip(op.results, values, strict=False):
                self._values[old._value] = self._operand(new)


def _are_results(given: object, op: Operation) -> bool:
    values = given if isinstance(given, tuple | list) else (given,)
    return bool(values) and list(map(id, values)) == list(map(id, op.results))


def _check_constant(thing: object) -> None:
    """A part of a model would otherwise become an object that the function gets as it is."""
    pending, seen = [thing], set()
    while pending:
        part = pending.pop()
        if isinstance(part, Value | Operation | Block | Body | ir.Label | Reference):
            remedy = "" if part is thing else " Emit a `py.tuple`, `py.list` or `py.dict` instead."
            raise TypeError(f"{part!r} cannot be a constant, nor part of one.{remedy}")
        if isinstance(part, tuple | list | set | frozenset | dict) and id(part) not in seen:
            seen.add(id(part))
            pending += [*part, *part.values()] if isinstance(part, dict) else part


def fresh_body(describer: Describer, fill: Callable[..., object], names: Sequence[str]) -> ir.Block:
    return Builder(describer)._fresh(fill, names)


def transformed_body(describer: Describer, body: Body, rule: Rule) -> ir.Block:
    return Builder(describer, rule, body)._transformed(body)
