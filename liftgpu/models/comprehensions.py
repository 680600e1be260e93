"""From the statements of a comprehension's body back to its clauses."""

from __future__ import annotations

import ast
from collections.abc import Set

from liftgpu.models.steps import has_walrus


def comprehension(
    makes: str, statements: list[ast.stmt], own: Set[str], source: str, iterable: ast.expr
) -> ast.expr | None:
    """None if they are no nest of loops and tests around one `yield`.

    `own` has the variables that they may bind, and they read the iterable as `source`.
    """
    match statements:
        case [ast.For(iter=ast.Name(name)), ast.Return()] if name == source:
            body = statements[:1]
        case _:
            return None
    clauses: list[ast.comprehension] = []
    while True:
        match body:
            case [ast.For(target, items, body, [])]:
                clauses.append(ast.comprehension(target, items, [], 0))
            case [ast.Assign([target], value), *body]:
                clauses.append(ast.comprehension(target, ast.List([value], ast.Load()), [], 0))
            case [ast.If(test, body, [])]:
                clauses[-1].ifs.append(test)
            case [ast.Expr(ast.Yield(ast.expr() as item))]:
                break
            case _:
                return None
    if not _keeps_to_itself(clauses, item, own):
        return None
    clauses[0].iter = iterable
    if makes == "dict":
        assert isinstance(item, ast.Tuple)
        return ast.DictComp(item.elts[0], item.elts[1], clauses)
    kinds = {"list": ast.ListComp, "set": ast.SetComp, "generator": ast.GeneratorExp}
    return kinds[makes](item, clauses)


def _keeps_to_itself(clauses: list[ast.comprehension], item: ast.expr, own: Set[str]) -> bool:
    """A target is always the comprehension's own variable, and that of a `:=` never is."""
    targets = [node for clause in clauses for node in ast.walk(clause.target)]
    if any(isinstance(node, ast.Attribute | ast.Subscript) for node in targets):
        return False
    bound = {node.id for node in targets if isinstance(node, ast.Name)}
    nodes = [node for tree in (item, *clauses) for node in ast.walk(tree)]
    kept = {node.target.id for node in nodes if isinstance(node, ast.NamedExpr)}
    return bound <= own and kept.isdisjoint(own) and not any(has_walrus(x.iter) for x in clauses)
