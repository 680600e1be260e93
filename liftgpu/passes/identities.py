"""Keep the identity of a NaN that is copied to a list or an attribute.

A number that a kernel stores there becomes a new object. Containers compare their items by identity
first, so for a NaN that changes `==`, `in` and `count`. Such a store is a fault.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterable
from dataclasses import replace

from liftgpu.analysis.recurrences.carried import Merges
from liftgpu.ir.builder import Builder
from liftgpu.ir.core import Const, Op, Value
from liftgpu.ir.kernel import Array, Kernel, array_of
from liftgpu.ir.rewrite import splice


def check_copied_nans(kernel: Kernel, buffers: Container[Array]) -> Kernel:
    """The `buffers` give Python's numbers, but hold no objects."""

    def accesses(kind: str) -> list[Op]:
        floats = (op for op in kernel.find(kind) if op.attribute.type.is_float)
        return [op for op in floats if op.attribute.boxed and array_of(op) not in buffers]

    if not (stores := accesses("store")):
        return kernel
    existing = [*kernel.body.params, *(op.result for op in accesses("load"))]
    copies = _copies(kernel, {*existing, *_nan_constants(kernel)})
    checked = {}
    for store in stores:
        if (value := store.operands[-1]) in copies:
            builder = Builder(store.position)
            builder.check(builder.apply("not", builder.apply("isnan", value)))
            checked[store] = [*builder.ops, store]
    return replace(kernel, body=splice(kernel.body, checked))


def _copies(kernel: Kernel, originals: set[Value]) -> set[Value]:
    """The values that may be one of these, also after a stay in a list that an iteration makes."""
    merges, copies = Merges(kernel.body), set[Value]()
    while originals:
        copies |= merges.holders(originals, through={"select"})
        stores = (op for op in kernel.find("store") if op.operands[-1] in copies)
        lists = {op.attribute for op in stores if op.attribute.local}
        originals = {op.result for op in kernel.find("load") if op.attribute in lists} - copies
    return copies


def _nan_constants(kernel: Kernel) -> Iterable[Value]:
    operands = (x for op in kernel.body.walk() for x in op.operands)
    return (x for x in operands if isinstance(x, Const) and x.type.is_float and math.isnan(x.value))
