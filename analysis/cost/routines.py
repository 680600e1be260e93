"""What NumPy does for the loops that stand for its routines.

A kernel fuses an expression of whole arrays into one nest of loops. NumPy makes a call and a pass
through memory for each operation in it, and hands a product to its BLAS.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from liftgpu.ir.core import LOOPS, Label, Op, Value
from liftgpu.ir.kernel import EXTERN_CALLS, Array
from liftgpu.ir.operators import MATH, PRIMITIVES
from liftgpu.ir.types import Type

_FUNCTIONS = frozenset(row.name for row in MATH if row.approximate)
_UNWRITTEN = frozenset(
    {"convert", "wrap", "clamp", "bits", "real", "imag", "complex"}
)  # in the source
# The time of a call on small arrays, as a multiple of a ufunc's.
_VIEW, _ASSIGNMENT, _PRODUCT, _REDUCTION = 0.25, 0.5, 1.5, 3.0
# What NumPy spends on a row, and on an element of `where`, in operations on Python's numbers.
_ROW, _REDUCED_ROW, _CHOICE = 0.25, 1.0, 0.2
# The time of a step of a matrix product, as a multiple of that for doubles.
_BLAS_WEIGHTS = {Type.F32: 0.5, Type.F64: 1.0}
_COMPLEX_STEPS = 6  # operations on the parts, in a product of two complex numbers

Steps = tuple[int, ...] | None  # along each axis of an array, if they are known
StepsIn = Callable[[Op, Label, bool], Steps]  # of an access in a loop, given whether it gathers


class Sweep(NamedTuple):
    """A pass through an array, which takes one element in each iteration of a loop."""

    parameter: str  # that prices its bytes
    itemsize: int
    array: Array | None = None  # None for a temporary that only NumPy has
    steps: tuple[Steps, ...] = ()  # for that loop and those around it in the nest, innermost first
    gathers: bool = False  # its subscripts are the elements of another array


@dataclass
class Work:
    """NumPy's work for one iteration of a loop in a nest."""

    counts: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    sweeps: list[Sweep] = field(default_factory=list)


class Routine:
    """The calls behind one nest, and the work behind each of its loops.

    A sum has several nests with copies of the same terms. So each of the `calls` has a key, which
    its copies share.
    """

    def __init__(self, nest: Op, source: Container[Op], steps: StepsIn) -> None:
        """`source` has the operations that are not there for checks alone."""
        self.gathers: set[Op] = set()  # the accesses whose subscripts are elements of an array
        self.calls: dict[Hashable, float] = {}
        self.work = defaultdict[Label, Work](Work)
        self._source = source
        self._steps = steps
        self._is_product = nest.position.routine == "product"
        self._elements: dict[Value, int] = {}  # of arrays, each with a hash of its expression
        self._running: set[Value] = set()  # what depends on a reduction's state
        self._nan_tests: set[Value] = set()  # which are steps of one ufunc, such as `maximum`
        ops = list(nest.body.walk())
        reduces = any(op.kind in LOOPS and op.carried for op in (nest, *ops))
        if reduces:
            read = frozenset(op.attribute for op in ops if op.kind == "load")
            self.calls[self._is_product, read] = _PRODUCT if self._is_product else _REDUCTION
        if reduces or any(op.kind == "store" for op in ops):  # or else it only looks for faults
            self._loop(nest, ())

    def _loop(self, loop: Op, around: tuple[Label, ...]) -> None:
        nest, work = (loop.attribute, *around), self.work[loop.attribute]
        self._running.update(loop.carried, loop.results)
        ufuncs: list[Op] = []
        inner: list[Op] = []
        pending = list(reversed(loop.body.ops))
        while pending:
            op = pending.pop()
            if op.kind in LOOPS:
                inner.append(op)
                self._loop(op, nest)
            elif op.bodies:
                pending += (x for body in op.bodies for x in reversed(body.ops))
            elif op in self._source and op.kind in ("load", "store"):
                self._access(op, nest)
            elif op.kind in EXTERN_CALLS:  # NumPy calls the same function, or one as quick
                work.counts["ufunc function"] += op.attribute.cost / PRIMITIVES["exp"].cost
            elif op in self._source and op.kind in PRIMITIVES and self._is_ufunc(op):
                ufuncs.append(op)
        if self._is_product and loop.carried and ufuncs:
            type = ufuncs[-1].result.type
            is_complex = loop.carried[0].type.is_complex
            del ufuncs[-(_COMPLEX_STEPS if is_complex else 1) :]
            self._multiply(type, is_complex, work, len(nest))
        elif inner and not (loop.carried or self._is_product or any(x.has_exit for x in inner)):
            work.counts["operation"] += _REDUCED_ROW if any(x.carried for x in inner) else _ROW
        for op in ufuncs:
            self._apply(op, work)

    def _access(self, op: Op, nest: tuple[Label, ...]) -> None:
        array, work = op.attribute, self.work[nest[0]]
        indices = op.operands[: len(array.shape)]
        if op.kind == "load":
            self._elements[op.result] = hash(array)
        if array.boxed:
            work.counts["operation"] += 2
            return
        if op.kind == "store" and (array.local or array.made):
            # The call that computes the elements also makes the array. If none does, one copies.
            if op.operands[-1] not in self._running:
                self.calls[self._elements.get(op.operands[-1], array)] = 1.0
            return
        self.calls[op.kind, array] = _VIEW if op.kind == "load" else _ASSIGNMENT
        if gathers := any(index in self._elements for index in indices):
            self.gathers.add(op)
        steps = tuple(self._steps(op, label, gathers) for label in nest)
        work.sweeps.append(Sweep("sweep", array.type.dtype.itemsize, array, steps, gathers))

    def _is_ufunc(self, op: Op) -> bool:
        """Follow elements through a primitive, and say whether NumPy makes a call for it."""
        result = op.result
        if self._running.intersection(op.operands):
            self._running.add(result)
            return False
        keys = [self._elements[x] for x in op.operands if x in self._elements]
        if not keys and not (op.kind == "convert" and result.type.is_float):  # as for `arange`
            return False
        self._elements[result] = hash((op.kind, *keys))
        tests_nan = op.kind == "isnan" or (op.kind in ("eq", "ne") and len(set(op.operands)) == 1)
        if tests_nan or self._nan_tests.intersection(op.operands):
            if result.type is Type.BOOL:
                self._nan_tests.add(result)
            return False
        return op.kind not in _UNWRITTEN

    def _apply(self, op: Op, work: Work) -> None:
        """A ufunc writes a temporary, which the next one reads."""
        self.calls[self._elements[op.result]] = 1.0
        itemsize, cost = op.result.type.dtype.itemsize, PRIMITIVES[op.kind].cost
        work.sweeps.append(Sweep("sweep", itemsize))
        if op.kind in ("sin", "cos") and op.result.type is Type.F64:
            work.counts["ufunc sine"] += 1
        elif op.kind in _FUNCTIONS:
            work.counts["ufunc function"] += cost / PRIMITIVES["exp"].cost * itemsize / 8
        elif op.kind == "select":
            work.counts["operation"] += _CHOICE
        elif cost >= PRIMITIVES["div"].cost:
            work.counts["ufunc divide"] += itemsize / 8

    def _multiply(self, type: Type, is_complex: bool, work: Work, depth: int) -> None:
        """Count a step of a product, whose nest has three loops if both factors are matrices."""
        halves = any(x.array and x.array.type is Type.F16 for x in work.sweeps)
        if type not in _BLAS_WEIGHTS or halves:
            work.counts["plain product"] += 1
            return
        work.sweeps = [x._replace(parameter="vector product") for x in work.sweeps]
        if depth > 2:
            work.counts["matrix product"] += _BLAS_WEIGHTS[type] * (4 if is_complex else 1)
