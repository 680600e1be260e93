"""From a `py.function` to a Python function, by way of CPython's own compiler."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import CellType, CodeType, FunctionType
from typing import Any

from liftgpu.errors import LiftError
from liftgpu.ir.core import Const, Op
from liftgpu.models.frames import Around, definition_of, function
from liftgpu.models.names import Names
from liftgpu.models.nesting import nest
from liftgpu.models.text.literals import Reference, is_literal, spell
from liftgpu.warning_filters import tried_first


def assemble(
    op: Op,
    space: dict[str, Any],
    cells: Mapping[str, CellType],
    resolve: Callable[[Reference], Any],
    filename: str,
) -> FunctionType:
    names = Names(op, resolve)
    try:
        code = _compile(op, names, filename)
    except (SyntaxError, UnicodeError, RecursionError) as error:
        why = "it nests too deeply" if isinstance(error, RecursionError) else error.args[0]
        raise LiftError(f"Python cannot compile the model of {op.attribute.name}: {why}.") from None
    constants = (
        x.value for inner in op.body.walk() for x in inner.operands if isinstance(x, Const)
    )
    sets = {spell(x): x for x in constants if type(x) is frozenset}
    code = _restored(code, names, sets, "")
    every = {**cells, **{name: CellType(thing) for name, thing in names.hidden.items()}}
    return FunctionType(code, space, closure=tuple(every[name] for name in code.co_freevars))


def _compile(op: Op, names: Names, filename: str) -> CodeType:
    """Within a function that is never run, whose parameters are its cells."""
    tree = function(replace(op, bodies=(nest(op.body),)), [], Around(names))
    cells = [ast.arg(name) for name in (*op.attribute.cells, *names.hidden)]
    outer = definition_of("outer", ast.arguments([], cells, None, [], [], None, []), [tree])
    module = ast.fix_missing_locations(ast.Module([outer], []))
    with tried_first(("ignore", None, SyntaxWarning, None, 0)):
        code = compile(module, filename, "exec", dont_inherit=True, optimize=0)
    for name in ("outer", tree.name):
        (code,) = (x for x in code.co_consts if isinstance(x, CodeType) and x.co_name == name)
    return code


def _restored(
    code: CodeType, names: Names, sets: Mapping[str, frozenset[Any]], parent: str
) -> CodeType:
    """With its real names, and with the model's own sets, whose order the compiler may change."""
    anonymous = code.co_name, f"{parent}.<locals>.{code.co_name}"
    name, qualname = names.defined.get(code.co_name, anonymous)

    def restore(constant: Any) -> Any:
        if isinstance(constant, CodeType):
            return _restored(constant, names, sets, qualname)
        if type(constant) is frozenset and is_literal(constant):
            items = sorted(map(spell, constant))
            return next((x for x in sets.values() if sorted(map(spell, x)) == items), constant)
        return constant

    constants = tuple(map(restore, code.co_consts))
    return code.replace(co_name=name, co_qualname=qualname, co_consts=constants)
