"""Outlining: the loops over elements in a host program become kernels, which the host launches.

A kernel gets the program's integer arithmetic again in its set-up, so that its analyses see how
slices relate. All else that it uses is a parameter. The arrays that the program makes are ordinary
arguments to it.

A loop of the user's with array statements inside is kept in both forms: as one kernel, and as a
loop of the host's with a kernel for each statement. Its sizes decide when it is launched.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from liftgpu.errors import Declined
from liftgpu.ir.core import LOOPS, Block, Const, Label, Op, Position, Value, integer
from liftgpu.ir.kernel import OPEN, OPERATIONS, Array, Kernel, array_of
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.ir.program import OUTLINED, Outline, Program
from liftgpu.ir.rewrite import rewrite, splice
from liftgpu.ir.types import Type
from liftgpu.passes.cleanup import clean_block
from liftgpu.passes.statement_fusion import fuse_statements

_IN_KERNELS = frozenset({*PRIMITIVES, *OPERATIONS} - {"return"})


def outline(program: Program) -> Program:
    outliner = _Outliner(program)
    fused = clean_block(fuse_statements(clean_block(program.body)))
    body = clean_block(_without_dead_stores(outliner.block(fused)))
    if any(op.kind == "allocate" and OPEN in op.operands for op in body.walk()):
        raise Declined("It makes a list, or an array whose length depends on the path.")
    if any(
        op.kind == "allocate" and op.attribute not in program.kinds
        for op in body.walk()
        if op.attribute not in outliner.cells
    ):
        raise Declined("It makes a list beside its array statements.")
    orders = program.orders | {array: array.order for array in outliner.cells}
    kinds = program.kinds | {array: array.type.dtype.type for array in outliner.cells}
    return replace(program, body=_with_releases(body, program.escaping), orders=orders, kinds=kinds)


def _within(op: Op) -> Iterator[Op]:
    return Block((), (op,)).walk()


def _has_statements(op: Op) -> bool:
    """Whether there are array statements within a loop or a scope."""
    inner = (x for body in op.bodies for x in body.walk())
    return any(x.kind in LOOPS and x.position.routine for x in inner)


def _can_be_kernel(op: Op) -> bool:
    """Whether it is a loop that nothing leaves by a jump, or the scope by which one is left."""
    is_loop = op.kind == "for" and not op.has_exit
    if op.kind == "scope" and op.body.escapes() <= {op.attribute}:
        is_loop = any(x.kind in LOOPS and x.has_exit for x in op.body.ops)
    return is_loop and _IN_KERNELS.issuperset(x.kind for x in _within(op))


class _Outliner:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._definitions: dict[Value, Op] = {}  # of the integers that a kernel computes again
        self._numbers = itertools.count()
        self.cells: list[Array] = []  # through which kernels return scalars

    def block(self, block: Block) -> Block:
        return Block(block.params, tuple(new for op in block.ops for new in self._op(op)))

    def _op(self, op: Op) -> Iterable[Op]:
        if op.kind in PRIMITIVES and all(map(_is_whole, (*op.operands, op.result))):
            self._definitions[op.result] = op
        if op.kind != "store" and not _can_be_kernel(op):
            return [self._on_host(op)]
        if op.position.routine or not _has_statements(op):
            return self._launch(op, op.results, is_optional=False)
        label, position = Label(), op.position
        results, others = ([Value(x.type, x.name) for x in op.results] for _ in range(2))
        launching = self._launch(op, results, is_optional=True)
        at = next(k for k, x in enumerate(launching) if x.kind == "launch") + 1
        arms = (
            Block((), (*launching[at:], Op("jump", tuple(results), attribute=label))),
            Block((), (self._on_host(op, others), Op("jump", tuple(others), attribute=label))),
        )
        branch = Op("if", launching[at - 1].results, bodies=arms, position=position)
        return [
            Op("scope", (), op.results, label, (Block((), (*launching[:at], branch)),), position)
        ]

    def _on_host(self, op: Op, results: Sequence[Value] | None = None) -> Op:
        bodies = tuple(map(self.block, op.bodies))
        kinds = (x.kind for body in bodies for x in body.walk())
        if op.kind in LOOPS and {"launch", "offload", "library"}.isdisjoint(kinds):
            raise Declined(
                f"Its loop at {op.position} can be no kernel, and has no array statement."
            )
        return replace(op, bodies=bodies, results=tuple(op.results if results is None else results))

    def _launch(self, op: Op, results: Sequence[Value], is_optional: bool) -> list[Op]:
        """Return the operations that run it as a kernel, and give these results."""
        position = op.position
        cells = [
            Array(x.name or "result", x.type, (integer(1),), (0,), True, True) for x in results
        ]
        self.cells += cells
        is_single = op.kind != "for" or bool(op.carried)
        root = _once(op, cells) if is_single else op
        free, setup = self._free_values(root)
        shared, inner = self._arrays(root), _relabelled(root)
        arguments = {array: self._argument(array) for array in shared}
        lengths = (length for array in arguments.values() for length in array.shape)
        body = Block((*free, *lengths), (*setup, inner, Op("return", position=position)))
        kernel = Kernel(
            self._program.name,
            tuple(arguments.values()),
            rewrite(body, lambda x: [_redirected(x, arguments)]),
            trapped=self._program.trapped,
        )
        lines = sorted({(x.position.helper, x.position.line) for x in _within(op)} - {("", 0)})
        positions = tuple(Position(line, helper) for helper, line in lines)
        attribute = Outline(
            kernel, tuple(shared), is_optional, is_single, next(self._numbers), positions
        )
        return [
            *(Op("allocate", cell.shape, attribute=cell, position=position) for cell in cells),
            Op("launch", tuple(free), (Value(Type.BOOL),), attribute, position=position),
            *(
                Op("load", (integer(0),), (result,), cell, position=position)
                for cell, result in zip(cells, results, strict=True)
            ),
        ]

    def _free_values(self, root: Op) -> tuple[list[Value], list[Op]]:
        """Return the parameters that a loop needs, and the operations of its set-up."""
        ops = list(_within(root))
        known = {x for op in ops for x in op.results}
        known.update(x for op in ops for body in op.bodies for x in body.params)
        free, setup = list[Value](), list[Op]()

        def need(value: Value) -> None:
            if isinstance(value, Const) or value in known:
                return
            known.add(value)
            if definition := self._definitions.get(value):
                for operand in definition.operands:
                    need(operand)
                setup.append(definition)
            else:
                free.append(value)

        for op in ops:
            for operand in op.operands:
                need(operand)
        return free, setup

    @staticmethod
    def _arrays(root: Op) -> list[Array]:
        own = {op.attribute for op in _within(root) if op.kind == "allocate"}
        used = dict.fromkeys(filter(None, map(array_of, _within(root))))
        return [array for array in used if array not in own]

    def _argument(self, array: Array) -> Array:
        name = array.name
        return Array(
            name,
            array.type,
            tuple(Value(Type.I64, f"{name}_len{k}") for k in range(len(array.shape))),
            self._program.orders.get(array, array.order),
            array.dense,
            owner=array.owner or name,
            made=array.local,
        )


def _is_whole(value: Value) -> bool:
    return value.type in (Type.I64, Type.BOOL)


def _once(op: Op, cells: Sequence[Array]) -> Op:
    """Return a loop of one iteration, which runs the operation and stores its results."""
    label, position = Label(), replace(op.position, in_bulk=False, routine="")
    stores = (
        Op("store", (integer(0), result), attribute=cell, position=position)
        for cell, result in zip(cells, op.results, strict=True)
    )
    body = Block((Value(Type.I64, "once"),), (op, *stores, Op("jump", attribute=label)))
    return Op("for", (integer(0), integer(1), integer(1)), (), label, (body,), position)


def _relabelled(root: Op) -> Op:
    label = Label(OUTLINED)

    def rule(op: Op) -> Iterable[Op]:
        return [replace(op, attribute=label) if op.attribute is root.attribute else op]

    return rewrite(Block((), (root,)), rule).ops[0]


def _redirected(op: Op, arguments: dict[Array, Array]) -> Op:
    array = array_of(op)
    return replace(op, attribute=arguments[array]) if array in arguments else op


def _without_dead_stores(body: Block) -> Block:
    """Remove the arrays that nothing reads, with the kernels that do no more than write them."""
    dead: set[Op] = set()
    uses = Counter(array for op in body.walk() if not op.bodies for array in _read(op))
    for op in reversed(list(body.walk())):
        if op.kind == "launch" and not (op.attribute.is_optional or op.attribute.kernel.can_fault):
            written = op.attribute.written
            if (
                all(array.local and not uses[array] for array in written)
                and not op.attribute.is_single
            ):
                dead.add(op)
                uses.subtract(_read(op))
    body = splice(body, dict.fromkeys(dead, ()))
    used = {x for op in body.walk() if not op.bodies and op.kind != "allocate" for x in _used(op)}
    idle = (op for op in body.walk() if op.kind == "allocate" and op.attribute not in used)
    return splice(body, dict.fromkeys(idle, ()))


def _read(op: Op) -> list[Array]:
    if op.kind == "launch":
        outline: Outline = op.attribute
        return outline.read
    return [op.attribute] if op.kind in ("load", "whole") else []


def _with_releases(block: Block, escaping: frozenset[Array]) -> Block:
    """Release each array after the last operation of its own block that uses it."""
    last: dict[Array, int] = {}
    for k, op in enumerate(block.ops):
        if op.kind in ("allocate", "adopt") and op.attribute not in escaping:
            last[op.attribute] = k
        # An object is made some operations before the call that reads it.
        is_call = any(x.kind in ("library", "offload") for x in _within(op))
        lent = [x for x, at in last.items() if is_call and block.ops[at].kind == "whole"]
        last |= {array: k for array in (*_used(op), *lent) if array in last}
    ending: dict[int, list[Array]] = {}
    for array, k in last.items():
        ending.setdefault(k, []).append(array)
    ops: list[Op] = []
    for k, op in enumerate(block.ops):
        if op.bodies:
            op = replace(op, bodies=tuple(_with_releases(body, escaping) for body in op.bodies))
        ops.append(op)
        if k < len(block.ops) - 1:  # or else the end of the step releases it
            ops += (Op("release", attribute=x, position=op.position) for x in ending.get(k, ()))
    return Block(block.params, tuple(ops))


def _used(op: Op) -> Iterator[Array]:
    for inner in _within(op):
        if inner.kind == "launch":
            yield from inner.attribute.arrays
        elif array := array_of(inner):
            yield array
