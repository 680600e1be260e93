"""Replace short branches by selects, which vectorise and are never mispredicted.

Every path through a scope is computed, so all that it does must be harmless where the path would
not have been taken.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from liftgpu.analysis.ranges.ranges import Ranges
from liftgpu.analysis.ranges.symbolic import Poly
from liftgpu.ir.builder import Builder
from liftgpu.ir.core import TRUE, Block, Label, Op, Value
from liftgpu.ir.kernel import Array, Kernel, truncates
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.ir.rewrite import substitute
from liftgpu.ir.types import Type
from liftgpu.passes.cleanup import clean

_MOST_WORK = 64  # additions, on all paths together

_Element = tuple[Array, tuple[Value, ...]]


class _Branchy(Exception):
    """The scope has to keep its branches."""


class _Path(NamedTuple):
    taken: Value
    stored: Mapping[_Element, Value]  # put off until the paths have met


def convert_branches(kernel: Kernel, ranges: Ranges) -> Kernel:
    same: dict[Value, Value] = {}

    def converted(op: Op) -> Iterable[Op]:
        if op.kind == "scope" and not Block((), (op,)).escapes():
            try:
                flat = _Flattener(op, ranges)
            except _Branchy:
                pass
            else:
                same.update((x, flat.value(x)) for x in op.results)
                return flat.builder.ops
        return [replace(op, bodies=tuple(map(visit, op.bodies))) if op.bodies else op]

    def visit(block: Block) -> Block:
        return Block(block.params, tuple(new for op in block.ops for new in converted(op)))

    return clean(replace(kernel, body=substitute(visit(kernel.body), same)))


class _Flattener:
    def __init__(self, scope: Op, ranges: Ranges) -> None:
        self.builder = Builder(scope.position)
        self._ranges = ranges
        self._bounds = ranges.places[scope.attribute]
        self._inside = scope.body.definitions()
        self._values: dict[Value, Value] = {}
        self._arrivals: defaultdict[Label, list[tuple[_Path, list[Value]]]] = defaultdict(list)
        costs = (PRIMITIVES[x.kind].cost for x in scope.body.walk() if x.kind in PRIMITIVES)
        if sum(costs) > _MOST_WORK:
            raise _Branchy
        for (array, indices), value in self._scope(scope, _Path(TRUE, {})).stored.items():
            self.builder.store(array, indices, value)

    def value(self, old: Value) -> Value:
        return self._values.get(old, old)

    def _block(self, block: Block, path: _Path) -> None:
        builder, apply = self.builder, self.builder.apply
        for op in block.ops:
            operands, builder.position = list(map(self.value, op.operands)), op.position
            match op.kind:
                case "jump":
                    self._arrivals[op.attribute].append((path, operands))
                case "if":
                    tests = operands[0], apply("not", operands[0])
                    for arm, test in zip(op.bodies, tests, strict=True):
                        self._block(arm, path._replace(taken=apply("and", path.taken, test)))
                case "scope":
                    path = self._scope(op, path)
                case "deferred_check":
                    builder.check(
                        apply("or", apply("not", path.taken), operands[0]), "deferred_check"
                    )
                case "store" if all(array is not op.attribute for array, _ in path.stored):
                    element = op.attribute, tuple(operands[:-1])
                    path = path._replace(stored={**path.stored, element: operands[-1]})
                case "load" if self._may_load(op, path):
                    self._values[op.result] = builder.load(op.attribute, operands)
                case kind if kind in PRIMITIVES and kind != "wrap" and not truncates(op):
                    self._values[op.result] = apply(kind, *operands, type=op.result.type)
                case _:
                    raise _Branchy

    def _scope(self, op: Op, path: _Path) -> _Path:
        """The paths that arrive must all have stored to the same elements."""
        self._block(op.body, path)
        if not (arrivals := self._arrivals[op.attribute]):
            raise _Branchy
        apply, (*others, (last, values)) = self.builder.apply, arrivals
        taken, stored = last.taken, dict(last.stored)
        for other, theirs in reversed(others):
            if other.stored.keys() != stored.keys():
                raise _Branchy
            values = [apply("select", other.taken, *x) for x in zip(theirs, values, strict=True)]
            stored = {
                k: apply("select", other.taken, other.stored[k], x) for k, x in stored.items()
            }
            taken = apply("or", other.taken, taken)
        for result, value in zip(op.results, values, strict=True):
            self._values[result] = value
        return _Path(taken if Block((), (op,)).escapes() else path.taken, stored)

    def _may_load(self, load: Op, path: _Path) -> bool:
        """Whether its element is within the array, and its footprint, on every path."""
        if any(array is load.attribute for array, _ in path.stored):
            return False
        forms, proves = self._ranges.accesses[load].indices, self._bounds.proves
        lengths = map(self._ranges.form, load.attribute.shape)
        return all(
            self._plain_form(index) == form and proves(form) and proves(length - form - 1)
            for index, form, length in zip(load.operands, forms, lengths, strict=True)
        )

    def _plain_form(self, value: Value) -> Poly | None:
        """Its form, where that owes nothing to the scope's branches."""
        if not (op := self._inside.get(value)):
            return self._ranges.form(value)
        if op.kind not in ("add", "sub", "mul") or value.type is not Type.I64:
            return None
        a, b = map(self._plain_form, op.operands)
        if a is None or b is None:
            return None
        return a * b if op.kind == "mul" else a + b if op.kind == "add" else a - b
