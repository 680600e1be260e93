"""From steps that jump to Python's statements, which cannot.

Nearly every jump is the end of a block, a `continue` or a `break`. Any other sets a flag and leaves
the innermost scope or loop, after which a test of the flag takes it further.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from liftgpu.ir.core import Label
from liftgpu.models.steps import (
    Assign,
    Goto,
    If,
    Loop,
    Plain,
    Scope,
    Step,
    Try,
    assign,
    load,
    negation,
)


class _Reach(NamedTuple):
    """The labels that can be reached in each way."""

    by_ending: frozenset[Label] = frozenset()
    by_continue: frozenset[Label] = frozenset()
    by_break: frozenset[Label] = frozenset()


def statements(steps: list[Step], temporary: Callable[[], str]) -> list[ast.stmt]:
    return _Eliminator(temporary).block(steps, _Reach())


def leaves(statements: list[ast.stmt]) -> bool:
    """Whether the last of them is sure not to go on."""
    exits = ast.Return | ast.Raise | ast.Continue | ast.Break
    return bool(statements) and isinstance(statements[-1], exits)


class _Eliminator:
    def __init__(self, temporary: Callable[[], str]) -> None:
        self._temporary = temporary

    def block(self, steps: list[Step], reach: _Reach) -> list[ast.stmt]:
        done: list[ast.stmt] = []
        pending = steps[::-1]
        while pending:
            match step := pending.pop():
                case Plain(statement):
                    done.append(statement)
                case Assign(name, value):
                    done.append(ast.copy_location(assign(name, value), value))
                case Goto(label) if label not in reach.by_ending:
                    assert label in reach.by_continue | reach.by_break
                    done.append(ast.Continue() if label in reach.by_continue else ast.Break())
                case If(test, then, otherwise):
                    done += _conditional(
                        test, self.block(then, reach), self.block(otherwise, reach)
                    )
                case Try(body, handler, head):
                    head.body = self.block(handler, reach) or [ast.Pass()]
                    done.append(ast.Try(self.block(body, reach) or [ast.Pass()], [head], [], []))
                case Scope():
                    done += self._scope(step, pending, reach)
                case Loop():
                    done += self._loop(step, pending, reach)
        return done

    def _scope(self, scope: Scope, pending: list[Step], reach: _Reach) -> list[ast.stmt]:
        """`pending` is what follows, last first, and may be changed."""
        if len(pending) == 1 and isinstance(pending[0], Goto):
            pending[:] = _redirect(scope.body, {scope.label: [pending[0]]})[::-1]
            return []
        inside = reach._replace(by_ending=frozenset({scope.label}))
        strays = [x for x in _escapes(scope) if not any(x in labels for labels in inside)]
        return self.block(self._flagged(scope.body, strays, scope.label, pending), inside)

    def _loop(self, loop: Loop, pending: list[Step], reach: _Reach) -> list[ast.stmt]:
        exits, head, body = _escapes(loop), loop.head, loop.body
        before: list[Step] = []
        if exits and reach.by_ending.issuperset(exits):
            head.orelse = self.block(pending[::-1], reach)
            pending.clear()
        elif len(exits) == 1 and pending in ([], [Goto(exits[0])]):
            pending[:] = [Goto(exits[0])]
        elif exits:
            flagged = self._flagged(body, exits, after := Label(), pending)
            before, body, exits = flagged[:1], flagged[1:], [after]
        again = frozenset({loop.label})
        head.body = self.block(body, _Reach(again, again, frozenset(exits))) or [ast.Pass()]
        return [*self.block(before, reach), head]

    def _flagged(
        self, body: list[Step], strays: list[Label], after: Label, pending: list[Step]
    ) -> list[Step]:
        """The body, with a flag that it first clears, and jumps to `after` for the strays."""
        if not strays:
            return body
        flag = self._temporary()
        detours: dict[Label, list[Step]] = {}
        for number, label in enumerate(strays, 1):
            detours[label] = [Plain(assign(flag, ast.Constant(number))), Goto(after)]
            test = ast.Compare(load(flag), [ast.Eq()], [ast.Constant(number)])
            pending[:] = [If(test, [Goto(label)], pending[::-1]) if pending else Goto(label)]
        return [Plain(assign(flag, ast.Constant(0))), *_redirect(body, detours)]


def _conditional(test: ast.expr, then: list[ast.stmt], otherwise: list[ast.stmt]) -> list[ast.stmt]:
    """An arm that leaves comes first, so that the other need not be nested."""
    shorter = not leaves(then) or len(otherwise) < len(then)
    if otherwise and (not then or (leaves(otherwise) and shorter)):
        test, then, otherwise = ast.copy_location(negation(test), test), otherwise, then
    if leaves(then):
        return [ast.copy_location(ast.If(test, then, []), test), *otherwise]
    return [ast.copy_location(ast.If(test, then or [ast.Pass()], otherwise), test)]


def _arms(step: Step) -> dict[str, list[Step]]:
    names = {If: ("then", "otherwise"), Try: ("body", "handler"), Scope: ("body",), Loop: ("body",)}
    return {name: getattr(step, name) for name in names.get(type(step), ())}


def _walk(step: Step) -> Iterator[Step]:
    pending = [step]
    while pending:
        yield (step := pending.pop())
        pending += (inner for arm in _arms(step).values() for inner in arm)


def _escapes(step: Step) -> list[Label]:
    steps = list(_walk(step))
    own = {x.label for x in steps if isinstance(x, Scope | Loop)}
    return list(dict.fromkeys(x.label for x in steps if isinstance(x, Goto) and x.label not in own))


def _redirect(steps: list[Step], detours: Mapping[Label, list[Step]]) -> list[Step]:
    redirected: list[Step] = []
    for step in steps:
        if isinstance(step, Goto) and step.label in detours:
            redirected += detours[step.label]
        else:
            arms = {name: _redirect(arm, detours) for name, arm in _arms(step).items()}
            redirected.append(replace(step, **arms) if arms else step)  # type: ignore[arg-type]
    return redirected
