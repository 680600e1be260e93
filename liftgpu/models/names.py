"""The names that a function gains when it is made from a model."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from liftgpu.ir.core import Op
from liftgpu.models.lifting.operations import Definition
from liftgpu.models.steps import load
from liftgpu.models.text.literals import Reference


class Names:
    def __init__(self, function: Op, resolve: Callable[[Reference], Any]) -> None:
        self.resolve = resolve
        self.temporaries: set[str] = set()
        self.hidden: dict[str, Any] = {}  # objects that it reads from cells of its own
        self.defined: dict[str, tuple[str, str]] = {}  # the real name and qualname of each `def`
        self._cells: dict[int, str] = {}
        self._taken: set[object] = set()
        self._count = 0
        for op in (function, *function.body.walk()):
            if isinstance(op.attribute, Definition):
                self._taken.update(op.attribute.arguments, op.attribute.cells)
            else:
                self._taken.update(op.attribute if type(op.attribute) is tuple else [op.attribute])

    def _fresh(self) -> str:
        while True:
            self._count += 1
            if (name := f"_{self._count}") not in self._taken:
                return name

    def temporary(self) -> str:
        self.temporaries.add(name := self._fresh())
        return name

    def hide(self, thing: Any) -> ast.expr:
        if id(thing) not in self._cells:
            name = self._cells[id(thing)] = self._fresh()
            self.hidden[name] = thing
        return load(self._cells[id(thing)])
