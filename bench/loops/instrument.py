"""Rewrites a function so that running it records a graph of every value it computes.

Values stay as they are. Each rewritten expression also leaves one node on the tracer's stack,
having taken off those of its operands.
"""

from __future__ import annotations

import ast
import copy
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FunctionType
from typing import Any

OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.And: "and",
    ast.Or: "or",
}


class Untraceable(Exception):
    """A loop did something whose reads and writes the tracer cannot see."""


def rewritten(function: FunctionType, tree: ast.FunctionDef, tracer: object) -> Callable[..., Any]:
    if inspect.isgeneratorfunction(function):
        raise Untraceable(f"{tree.name} is a generator")
    if any(isinstance(each, ast.Name) and each.id.startswith("_T") for each in ast.walk(tree)):
        raise Untraceable(f"{tree.name} uses a name reserved for the tracer")
    parameters = copy.deepcopy(tree.args)
    parameters.defaults, parameters.kw_defaults = [], [None] * len(parameters.kwonlyargs)
    for parameter in ast.walk(parameters):
        if isinstance(parameter, ast.arg):
            parameter.annotation = None
    lines = [
        f"def _build(_T, {', '.join(function.__code__.co_freevars)}):",
        f"    def _traced({ast.unparse(parameters)}):",
        *_indent(_indent(_Rewriter().block(tree.body))),
        "    return _traced",
    ]
    scope: dict[str, Any] = {}
    exec("\n".join(lines), function.__globals__, scope)
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    traced: FunctionType = scope["_build"](tracer, *cells)
    traced.__defaults__, traced.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    return traced


def _indent(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _jumps(statements: Iterable[ast.AST]) -> tuple[str, ...]:
    """The ways in which control can leave the statements other than at their end."""
    found: set[str] = set()
    for each in statements:
        if isinstance(each, ast.Break | ast.Continue | ast.Return | ast.Raise):
            found.add("return" if isinstance(each, ast.Raise) else type(each).__name__.lower())
        elif isinstance(each, ast.For | ast.While):
            found.update({"return"}.intersection(_jumps(each.body)), _jumps(each.orelse))
        elif isinstance(each, ast.If | ast.Try | ast.ExceptHandler | ast.With):
            found.update(_jumps(ast.iter_child_nodes(each)))
    return tuple(sorted(found))


def _assignments(statements: Iterable[ast.stmt]) -> Iterator[tuple[ast.expr, ast.expr]]:
    for each in statements:
        if isinstance(each, ast.Assign) and len(each.targets) == 1:
            target, value = each.targets[0], each.value
            if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
                yield from zip(target.elts, value.elts, strict=False)
            else:
                yield target, value


class _Substitution(ast.NodeTransformer):
    def __init__(self, pairs: Iterable[tuple[ast.expr, ast.expr]]) -> None:
        self.values = {ast.unparse(target): value for target, value in pairs}
        self.used: set[str] = set()

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Name | ast.Subscript) and ast.unparse(node) in self.values:
            self.used.add(ast.unparse(node))
            return self.values[ast.unparse(node)]
        return self.generic_visit(node)

    def into(self, node: ast.expr) -> Any:
        return self.visit(copy.deepcopy(node))


def _orderings(test: ast.expr) -> Iterator[tuple[ast.expr, ast.expr, str]]:
    """Each (x, y, "min" or "max") for which the test means that y is that extremum of the two."""
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
        for each in test.values:
            yield from _orderings(each)
    elif isinstance(test, ast.Compare) and len(test.ops) == 1:
        left, right = test.left, test.comparators[0]
        if isinstance(test.ops[0], ast.Lt | ast.LtE):
            yield from ((left, right, "max"), (right, left, "min"))
        elif isinstance(test.ops[0], ast.Gt | ast.GtE):
            yield from ((left, right, "min"), (right, left, "max"))


def _subscript(target: ast.expr) -> str | None:
    """The part of a target that could vary from one iteration to the next."""
    if isinstance(target, ast.Subscript) and not isinstance(target.slice, ast.Constant):
        return ast.unparse(target.slice)
    return None


class _Rewriter:
    """Turns statements into the lines of their traced form, in which `_T` is the tracer."""

    def __init__(self) -> None:
        self.numbers = itertools.count(1)
        self.roles: dict[ast.expr, str] = {}

    def temporary(self) -> str:
        return f"_T{next(self.numbers)}"

    def block(self, statements: Sequence[ast.stmt]) -> list[str]:
        lines = []
        for position, each in enumerate(statements):
            if isinstance(each, ast.If):
                self.find_selection(each, statements[:position])
                self.find_common_steps(each)
            at = f"_T.at({next(self.numbers)})"
            lines += [at, *self.statement(each, at)]
        return lines

    def find_selection(self, node: ast.If, earlier: Sequence[ast.stmt]) -> None:
        """A branch selects if its assignments turn one side of its comparison into the other."""
        pairs = list(_assignments(node.body))
        for incumbent, candidate, op in _orderings(node.test):
            change = _Substitution(pairs)
            sides = change.into(incumbent), candidate
            expand = _Substitution(
                (target, value)
                for target, value in _assignments(earlier)
                if isinstance(target, ast.Name) and target.id not in change.values
            )
            if change.used and len({ast.unparse(expand.into(side)) for side in sides}) == 1:
                kept = [target for target, _ in pairs if ast.unparse(target) in change.used]
                for target, _ in pairs:
                    if target in kept:
                        self.roles[target] = op
                    elif _subscript(target) in (None, *map(_subscript, kept)):
                        self.roles[target] = "companion"
                self.roles[incumbent] = "incumbent"
                return

    def find_common_steps(self, node: ast.If) -> None:
        """An update of a variable that both branches make does not depend on the test."""
        for one, other in itertools.product(node.body, node.orelse):
            if ast.dump(one) == ast.dump(other):
                for each in (*ast.iter_child_nodes(one), *ast.iter_child_nodes(other)):
                    if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store):
                        self.roles.setdefault(each, "always")

    def statement(self, node: ast.stmt, at: str) -> list[str]:
        match node:
            case ast.Assign(targets, value):
                return self.assignment(targets, self.expression(value))
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                return self.assignment([target], self.expression(value))
            case ast.AugAssign(target=ast.Name() | ast.Subscript()):
                return self.update(node)
            case ast.If():
                return self.branch(node, at)
            case ast.For() | ast.While():
                return self.loop(node)
            case ast.Try():
                return self.attempt(node)
            case ast.With(items, body):
                return [f"with {', '.join(map(ast.unparse, items))}:", *_indent(self.block(body))]
            case ast.Return(ast.expr() as value):
                return [f"return _T.give({self.expression(value)})"]
            case ast.Expr(value):
                return [self.expression(value), "_T.stack.pop()"]
            case ast.Assert(test):
                return [f"assert {self.expression(test)}", "_T.stack.pop()"]
            case ast.Pass() | ast.Break() | ast.Continue() | ast.Return() | ast.Raise():
                return [ast.unparse(node)]
            case ast.Global() | ast.AnnAssign() | ast.Import() | ast.ImportFrom():
                return [ast.unparse(node)]
        if any(isinstance(each, ast.For | ast.While | ast.Nonlocal) for each in ast.walk(node)):
            raise Untraceable(f"the {type(node).__name__} statement on line {node.lineno}")
        return [f"_T.refuse({type(node).__name__!r})", *ast.unparse(node).splitlines()]

    def assignment(self, targets: Sequence[ast.expr], source: str) -> list[str]:
        value, node = self.temporary(), self.temporary()
        lines = [f"{value} = {source}", f"{node} = _T.stack.pop()"]
        return lines + [line for target in targets for line in self.bind(target, value, node)]

    def bind(self, target: ast.expr, value: str, node: str) -> list[str]:
        role = self.roles.get(target, "")
        match target:
            case ast.Name(name):
                return [f"{name} = _T.set({name!r}, {value}, {node}, {role!r})"]
            case ast.Subscript():
                return [f"_T.store(_T.mark(), {self.place(target)}, {value}, {node}, {role!r})"]
            case ast.Tuple(parts) | ast.List(parts):
                values = [self.temporary() for _ in parts]
                nodes = [self.temporary() for _ in parts]
                lines = [f"[{', '.join(values)}] = {value}"]
                lines += [f"{n} = _T.part({node}, {k}, {len(parts)})" for k, n in enumerate(nodes)]
                return lines + list(itertools.chain(*map(self.bind, parts, values, nodes)))
            case ast.Attribute():
                return ["_T.refuse('a store to an attribute')", f"{ast.unparse(target)} = {value}"]
        raise Untraceable(f"the assignment on line {target.lineno}")

    def update(self, node: ast.AugAssign) -> list[str]:
        mark, value, result, saved, place = (self.temporary() for _ in range(5))
        op = OPERATORS.get(type(node.op), "other")
        operand = ast.Name(self.expression(node.value))
        compute = [
            ast.unparse(ast.AugAssign(ast.Name(value), node.op, operand)),
            f"_T.apply({op!r}, {mark}, {value})",
            f"{result} = _T.stack.pop()",
        ]
        if isinstance(node.target, ast.Subscript):
            return [
                f"{mark} = _T.mark()",
                f"{place} = {self.place(node.target)}",
                f"{saved} = _T.stack[{mark}:]",
                f"{value} = _T.load({mark}, *{place})",
                *compute,
                f"_T.stack += {saved}",
                f"_T.store({mark}, *{place}, {value}, {result}, '')",
            ]
        return [
            f"{mark} = _T.mark()",
            f"{value} = {self.expression(node.target)}",
            f"{saved} = _T.stack[-1]",
            *compute,
            f"_T.updated({value}, {saved}, {result})",
            *self.bind(node.target, value, result),
        ]

    def branch(self, node: ast.If, at: str) -> list[str]:
        before = self.temporary()

        def arm(own: list[ast.stmt], other: list[ast.stmt]) -> list[str]:
            leaves = other and isinstance(other[-1], ast.Break | ast.Return | ast.Raise)
            first = f"_T.join({before}, {_jumps(other)})" if leaves else "pass"
            return _indent([first, *self.block(own)])

        return [
            f"{before} = _T.guard",
            f"if _T.test({self.expression(node.test)}):",
            *arm(node.body, node.orelse),
            "else:",
            *arm(node.orelse, node.body),
            at,
            f"_T.join({before}, {_jumps([node])})",
        ]

    def attempt(self, node: ast.Try) -> list[str]:
        mark = self.temporary()
        lines = [f"{mark} = _T.mark()", "try:", *_indent(self.block(node.body))]
        lines += ["except _T.refusal:", "    raise"]
        for handler in node.handlers:
            lines.append(ast.unparse(handler).strip().splitlines()[0])
            lines += _indent([f"del _T.stack[{mark}:]", *self.block(handler.body)])
        for word, block in (("else:", node.orelse), ("finally:", node.finalbody)):
            lines += [word, *_indent(self.block(block))] if block else []
        return lines

    def loop(self, node: ast.For | ast.While) -> list[str]:
        before, entry = self.temporary(), self.temporary()
        lines = [f"{before} = _T.guard"]
        if isinstance(node, ast.For):
            items, item = self.temporary(), self.temporary()
            variable = ast.unparse(node.target)
            lines.append(f"{items} = _T.test({self.iterable(node.iter)})")
            head = [f"for {item} in _T.iterate({entry}, {items}):"]
            head += _indent(self.assignment([node.target], item))
        else:
            names = [each for each in ast.walk(node) if isinstance(each, ast.Name)]
            stored = {each.id for each in names if isinstance(each.ctx, ast.Store)}
            tested = (each.id for each in ast.walk(node.test) if isinstance(each, ast.Name))
            variable = next((name for name in tested if name in stored), "")
            head = [f"while _T.again({entry}) or _T.proceed({self.expression(node.test)}):"]
        leave = f"_T.leave({entry}, {before}, {_jumps([node])})"
        body = [*_indent(self.block(node.body)), "else:"]
        body += _indent([leave, *self.block(node.orelse)])
        lines.append(f"{entry} = _T.enter({node.lineno}, {variable!r})")
        return [*lines, "try:", *_indent(head + body), "finally:", f"    {leave}"]

    def iterable(self, node: ast.expr) -> str:
        match node:
            case ast.Call(ast.Name("enumerate" | "zip" | "reversed") as function, args, keywords):
                parts = [*map(self.iterable, args), *map(self.keyword, keywords)]
                return f"_T.call(_T.mark(), {self.expression(function)}, {', '.join(parts)})"
        return f"_T.elements({self.expression(node)})"

    def keyword(self, node: ast.keyword) -> str:
        return (f"{node.arg}=" if node.arg else "**") + self.expression(node.value)

    def place(self, node: ast.Subscript) -> str:
        return f"{self.expression(node.value)}, _T.key[{self.index(node.slice)}]"

    def index(self, node: ast.expr) -> str:
        if isinstance(node, ast.Tuple) and node.elts:
            return "".join(f"{self.index(each)}, " for each in node.elts)
        if isinstance(node, ast.Slice):
            bounds = (node.lower, node.upper, node.step)
            return ":".join(self.expression(each) if each else "" for each in bounds)
        return self.expression(node)

    def expression(self, node: ast.expr) -> str:
        text = self.plain(node)
        if self.roles.get(node) == "incumbent":
            return f"_T.apply('incumbent', _T.mark(), {text})"
        return text

    def plain(self, node: ast.expr) -> str:
        op = "other"
        match node:
            case ast.Name(name):
                return f"_T.get({name!r}, {name})"
            case ast.Subscript():
                return f"_T.load(_T.mark(), {self.place(node)})"
            case ast.Call(function, args, keywords):
                parts = [*map(self.expression, (function, *args)), *map(self.keyword, keywords)]
                return f"_T.call(_T.mark(), {', '.join(parts)})"
            case ast.Starred(value):
                return f"*{self.expression(value)}"
            case ast.NamedExpr(ast.Name(name), value):
                return f"({name} := _T.set({name!r}, {self.expression(value)}, _T.stack[-1]))"
            case ast.IfExp(test, body, orelse):
                op, sides = "choose", (ast.dump(orelse), ast.dump(body))
                for x, y, extremum in _orderings(test):
                    if isinstance(test, ast.Compare) and (ast.dump(x), ast.dump(y)) == sides:
                        op = f"choose {extremum}"
            case ast.BinOp(op=operator) | ast.BoolOp(op=operator):
                op = OPERATORS.get(type(operator), "other")
            case ast.Tuple():
                op = "tuple"
            case ast.Attribute():
                op = "shape"
            case ast.Constant() | ast.UnaryOp() | ast.Compare() | ast.List():
                pass
            case _:
                refusal = f"_T.refuse({type(node).__name__!r})"
                return f"_T.apply('other', _T.mark(), {refusal} or ({ast.unparse(node)}))"
        rewritten = copy.copy(node)
        for name, child in ast.iter_fields(node):
            if isinstance(child, ast.expr):
                setattr(rewritten, name, ast.Name(self.expression(child)))
            elif isinstance(child, list) and name != "ops":
                setattr(rewritten, name, [ast.Name(self.expression(each)) for each in child])
        return f"_T.apply({op!r}, _T.mark(), ({ast.unparse(rewritten)}))"
