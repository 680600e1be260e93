"""Statements on their way to Python, which may still jump, and the expressions that they regain.

Each operation starts as an assignment to a temporary. A step lists its *holes*: the operands that
it evaluates first, in order. If the step before it assigns one of them, that expression moves into
the hole, which keeps the order of evaluation. `and`, `or` and conditional expressions come back in
the same way, from tests that jump to one place.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from liftgpu.ir.core import Label

_MAX_HEIGHT = 40  # of an expression, since compilers recurse
_MAX_DISSOLVED = 24  # scopes in one block, each of which nests what follows it


class Hole(ast.expr):
    """An operand. It reads `name` until an expression has moved in."""

    _fields = ("value",)
    value: ast.expr
    name = ""
    plain = False  # the grammar allows no `:=` here


@dataclass
class Step:
    holes: list[Hole] = field(default_factory=list, kw_only=True)
    height: int = field(default=0, kw_only=True)


@dataclass
class Plain(Step):
    statement: ast.stmt


@dataclass
class Assign(Step):
    """To a temporary."""

    name: str
    value: ast.expr
    is_choice: bool = False


@dataclass
class Goto(Step):
    label: Label


@dataclass
class If(Step):
    test: ast.expr
    then: list[Step]
    otherwise: list[Step]


@dataclass
class Scope(Step):
    label: Label
    body: list[Step]


@dataclass
class Loop(Step):
    label: Label
    body: list[Step]
    head: ast.For | ast.While  # with no body yet


@dataclass
class Try(Step):
    body: list[Step]
    handler: list[Step]
    head: ast.ExceptHandler  # with no body yet


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def store(name: str) -> ast.Name:
    return ast.Name(name, ast.Store())


def assign(name: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([store(name)], value)


def negation(test: ast.expr) -> ast.expr:
    return ast.UnaryOp(ast.Not(), test)


def has_walrus(tree: ast.AST) -> bool:
    return any(isinstance(node, ast.NamedExpr) for node in ast.walk(tree))


class Joiner:
    """Puts steps together. Its counts must be complete for any step that it is given."""

    def __init__(self) -> None:
        self.reads: Counter[str] = Counter()
        self.writes: Counter[str] = Counter()
        self.jumps: Counter[Label] = Counter()

    def append(self, steps: list[Step], step: Step) -> None:
        self.absorb(steps, step.body[0] if isinstance(step, Scope) else step)
        steps.append(step)

    def absorb(self, steps: list[Step], step: Step) -> None:
        """Move expressions from the end of `steps` into the step that is to follow them."""
        while isinstance(step, Scope):
            step = step.body[0]
        # A test may keep a value that is read again, so that no statement splits `a < b < c`.
        keeps = isinstance(step, If) or (isinstance(step, Assign) and step.is_choice)
        while steps and isinstance(last := steps[-1], Assign):
            at = next((k for k, hole in enumerate(step.holes) if hole.name == last.name), None)
            if at is None or self.writes[last.name] != 1 or last.height >= _MAX_HEIGHT:
                return
            hole, is_shared = step.holes[at], self.reads[last.name] > 1
            if (is_shared and not keeps) or (hole.plain and (is_shared or has_walrus(last.value))):
                return
            hole.value = ast.NamedExpr(store(last.name), last.value) if is_shared else last.value
            for inner in last.holes:
                inner.plain |= hole.plain
            step.holes[at:] = last.holes
            step.height = max(step.height, last.height + 1)
            steps.pop()

    def sequence(self, steps: Iterable[Step]) -> list[Step]:
        joined: list[Step] = []
        for step in steps:
            self.append(joined, step)
        return joined

    def branch(self, step: If) -> list[Step]:
        match step.then, step.otherwise:
            case [Assign() as a, Goto() as jump], [Assign() as b, Goto(label)] if (
                a.name == b.name and jump.label is label and max(a.height, b.height) < _MAX_HEIGHT
            ):
                self.writes[a.name] -= 1
                self.jumps[label] -= 1
                value = ast.IfExp(step.test, a.value, b.value)
                height = max(step.height, a.height, b.height) + 1
                return [Assign(a.name, value, True, holes=step.holes, height=height), jump]
            case [If() as inner], [Goto(label)] if found := _other_arm(inner, label):
                test, arm = found
                both = ast.BoolOp(ast.And(), [step.test, test])
                return self._merged(step, inner, If(both, arm, step.otherwise), label)
            case [Goto(label)], [If() as inner] if found := _other_arm(inner, label):
                test, arm = found
                either = ast.BoolOp(ast.Or(), [step.test, _opposite(test)])
                return self._merged(step, inner, If(either, step.then, arm), label)
        return [step]

    def _merged(self, outer: If, inner: If, merged: If, label: Label) -> list[Step]:
        self.jumps[label] -= 1
        merged.holes, merged.height = outer.holes, max(outer.height, inner.height) + 1
        return self.branch(merged)

    def scope(self, steps: list[Step], label: Label, body: list[Step]) -> None:
        """Append it, or just its body if that is left only at its end."""
        if self.jumps[label] == 1 and _goes_to(body[-1:], label):
            for step in body[:-1]:
                self.append(steps, step)
        else:
            self.append(steps, Scope(label, body))

    def settle(self, steps: list[Step]) -> list[Step]:
        """Once a block is complete: what follows a scope with one jump takes that jump's place."""
        scopes = [
            k for k, x in enumerate(steps) if isinstance(x, Scope) and self.jumps[x.label] == 1
        ]
        for at in reversed(scopes[-_MAX_DISSOLVED:]):
            scope = steps[at]
            assert isinstance(scope, Scope)
            if body := self._replace(scope.body, scope.label, steps[at + 1 :]):
                steps[at:] = body
        return self.sequence(steps) if scopes else steps

    def _replace(self, steps: list[Step], label: Label, rest: list[Step]) -> list[Step] | None:
        *before, last = steps
        if _goes_to([last], label):
            return self.sequence([*before, *rest])
        if not isinstance(last, If):
            return None
        if arm := self._replace(last.then, label, rest):
            last.then = arm
        elif arm := self._replace(last.otherwise, label, rest):
            last.otherwise = arm
        else:
            return None
        return self.sequence([*before, *self.branch(last)])


def _goes_to(steps: list[Step], label: Label) -> bool:
    return len(steps) == 1 and isinstance(steps[0], Goto) and steps[0].label is label


def _other_arm(step: If, label: Label) -> tuple[ast.expr, list[Step]] | None:
    """If one arm only jumps to the label: when the other one runs, and that arm."""
    if step.height >= _MAX_HEIGHT:
        return None
    if _goes_to(step.otherwise, label):
        return step.test, step.then
    return (negation(step.test), step.otherwise) if _goes_to(step.then, label) else None


def _opposite(test: ast.expr) -> ast.expr:
    """As a condition."""
    is_negation = isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not)
    return test.operand if is_negation else negation(test)  # type: ignore[attr-defined]
