"""Python's expression for each operation that has one, and the tidying of whole expressions."""

from __future__ import annotations

import ast
import builtins
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from liftgpu.errors import LiftError
from liftgpu.models import support
from liftgpu.models.steps import Hole, load, negation

ARITHMETIC: dict[str, ast.operator] = {
    "py.add": ast.Add(),
    "py.sub": ast.Sub(),
    "py.mul": ast.Mult(),
    "py.div": ast.Div(),
    "py.floordiv": ast.FloorDiv(),
    "py.mod": ast.Mod(),
    "py.pow": ast.Pow(),
    "py.matmul": ast.MatMult(),
    "py.shl": ast.LShift(),
    "py.shr": ast.RShift(),
    "py.and": ast.BitAnd(),
    "py.or": ast.BitOr(),
    "py.xor": ast.BitXor(),
}
_COMPARISONS: dict[str, ast.cmpop] = {
    "py.lt": ast.Lt(),
    "py.le": ast.LtE(),
    "py.gt": ast.Gt(),
    "py.ge": ast.GtE(),
    "py.eq": ast.Eq(),
    "py.ne": ast.NotEq(),
    "py.is": ast.Is(),
    "py.in": ast.In(),
}
_UNARY: dict[str, ast.unaryop] = {
    "py.neg": ast.USub(),
    "py.pos": ast.UAdd(),
    "py.invert": ast.Invert(),
    "py.not": ast.Not(),
}
_CALLED: dict[str, Callable[..., Any]] = {
    "py.iter": iter,
    "py.include": support.include,
    "py.keywords": support.keywords,
    "py.matches": support.matches,
    "py.exit": support.exit_with,
    "py.special": support.special,
    "py.import_from": support.import_from,
    "py.is_sequence": support.is_sequence,
    "py.is_mapping": support.is_mapping,
    "py.match_keys": support.match_keys,
    "py.match_class": support.match_class,
}
LOAD = ast.Load()

# Gives the expression by which code reads an object, whatever the globals are.
Hide = Callable[[Any], ast.expr]


def constant(value: Any) -> ast.expr:
    """The compiler takes no slice as a constant, though from 3.14 it makes them."""
    if type(value) is slice:
        return ast.Slice(*map(constant, (value.start, value.stop, value.step)))
    if type(value) is tuple:
        items = list(map(constant, value))
        if not all(isinstance(item, ast.Constant) for item in items):
            return ast.Tuple(items, LOAD)
    return ast.Constant(value)


def call(function: ast.expr, *arguments: ast.expr) -> ast.expr:
    return ast.Call(function, list(arguments), [])


def expression(kind: str, attribute: Any, given: Sequence[ast.expr], hide: Hide) -> ast.expr:
    """It evaluates each operand once, in order, before all else."""
    operands = list(given)
    starred: list[ast.expr] = [ast.Starred(x, LOAD) for x in operands]
    if kind in ARITHMETIC:
        return ast.BinOp(operands[0], ARITHMETIC[kind], operands[1])
    if kind in _COMPARISONS:
        return ast.Compare(operands[0], [_COMPARISONS[kind]], operands[1:])
    if kind in _UNARY:
        return ast.UnaryOp(_UNARY[kind], operands[0])
    if kind in _CALLED:
        return call(
            hide(_CALLED[kind]), *operands, *([ast.Constant(attribute)] if attribute else [])
        )
    match kind.removeprefix("py."):
        case "load" | "global":
            return load(attribute)
        case "builtin":
            if not hasattr(builtins, attribute):
                raise LiftError(f"There is no built-in `{attribute}`.")
            return hide(getattr(builtins, attribute))
        case "truth":
            return negation(negation(operands[0]))
        case "attribute":
            return ast.Attribute(operands[0], attribute, LOAD)
        case "getitem":
            return ast.Subscript(operands[0], operands[1], LOAD)
        case "slice":
            return ast.Slice(*operands)
        case "tuple":
            return ast.Tuple(operands, LOAD)
        case "list":
            return ast.List(operands, LOAD)
        case "set":
            return ast.Set(operands)
        case "dict":
            return ast.Dict([*operands[::2]], operands[1::2])
        case "freeze":
            return ast.Tuple(starred, LOAD)
        case "extend":
            return ast.List(starred, LOAD)
        case "update":
            return ast.Dict([None, None], operands)
        case "call":
            count = len(operands) - len(attribute)
            keywords = list(map(ast.keyword, attribute, operands[count:]))
            return ast.Call(operands[0], operands[1:count], keywords)
        case "spread":
            return ast.Call(operands[0], starred[1:2], [ast.keyword(None, x) for x in operands[2:]])
        case "convert":
            return ast.FormattedValue(operands[0], ord(attribute), None)
        case "format":
            return ast.FormattedValue(operands[0], -1, *operands[1:])
        case "concat":
            return ast.JoinedStr(operands)
        case "import":
            return call(hide(support.import_module), ast.Constant(attribute), *operands)
        case "yield":
            return ast.Yield(operands[0])
    assert kind == "py.delegate"
    return ast.YieldFrom(operands[0])


class Tidier(ast.NodeTransformer):
    """Closes the holes, and restores displays, `and`, `or` and chained comparisons."""

    def __init__(self, reads: Counter[str]) -> None:
        self._reads = reads

    def visit_Hole(self, node: Hole) -> Any:
        return self.visit(node.value)

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return node

    def visit_List(self, node: ast.List | ast.Tuple) -> ast.expr:
        self.generic_visit(node)
        node.elts = [item for x in node.elts for item in _spliced(x)]
        return node

    visit_Tuple = visit_List

    def visit_Dict(self, node: ast.Dict) -> ast.expr:
        self.generic_visit(node)
        if node.keys[:1] == [None] and isinstance(first := node.values[0], ast.Dict):
            node.keys[:1], node.values[:1] = first.keys, first.values
        return node

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self.generic_visit(node)
        match node:
            case ast.IfExp(ast.NamedExpr(value=ast.BoolOp() | ast.IfExp())):
                # In `(a or b) or c`, 3.11 tests `a` only once, and 3.14 outside any `try`.
                return node
            case ast.IfExp(ast.NamedExpr(ast.Name(name), first), rest, ast.Name(again)) if (
                self._is_only(name, again)
            ):
                return self._chained(ast.BoolOp(ast.And(), [first, rest]))
            case ast.IfExp(ast.NamedExpr(ast.Name(name), first), ast.Name(again), rest) if (
                self._is_only(name, again)
            ):
                return ast.BoolOp(ast.Or(), [first, rest])
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        return self._chained(node)

    def _chained(self, node: ast.BoolOp) -> ast.expr:
        match node:
            case ast.BoolOp(
                ast.And(),
                [
                    ast.Compare(left, before, [*earlier, ast.NamedExpr(ast.Name(name), middle)]),
                    ast.Compare(ast.Name(again), after, later),
                ],
            ) if self._is_only(name, again):
                return ast.Compare(left, before + after, [*earlier, middle, *later])
        return node

    def _is_only(self, kept: str, read: str) -> bool:
        """Whether a temporary is kept just for this second reading."""
        return kept == read and self._reads[kept] == 2


def _spliced(item: ast.expr) -> list[ast.expr]:
    if isinstance(item, ast.Starred) and isinstance(item.value, ast.List | ast.Tuple):
        return item.value.elts
    return [item]
