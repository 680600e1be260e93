"""The outputs that the lanes of a CPU's vectors keep apart, through all the tiles of a group.

A row is cut into blocks, and `lg_slot` is a lane's place in its block. Each place has an `lg_cell`
for each output, with every field in an array of its own so that vectors can load it. The cells are
merged into the group's at the end.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from liftgpu.codegen.expressions import Expression
from liftgpu.codegen.text import Text
from liftgpu.ir.core import Const, Op
from liftgpu.ir.kernel import LastPrivate, Output

SLOTS = 64
_EACH_SLOT = f"for (i32 lg_slot = 0; lg_slot < {SLOTS}; ++lg_slot)"
# The type of each, and its value in an empty cell. They are in the order of the structure.
_FIELDS = {
    "rank": ("i64", "0"),
    "key": ("i64", "0"),
    "high": ("i64", "0"),
    "low": ("u64", "0"),
    "real": ("f64", "-0.0"),
}
_RECORDED = {"rank": 0, "high": 2, "low": 3, "real": 4}  # the operand of `record` that sets each


class LaneTallies:
    def __init__(self, ops: Iterable[Op], out: Text, literal: Callable[[Const], str]) -> None:
        """Declare empty cells for the outputs of these operations."""
        self._out = out
        self._cells = defaultdict[Output, dict[str, str]](dict)
        self._constants: dict[Output, dict[str, str]] = {}  # the fields that need no array
        by_output = defaultdict[Output, list[Op]](list)
        for op in ops:
            by_output[op.attribute].append(op)
        for output, tallies in by_output.items():
            constants = _constant_fields(tallies)
            self._constants[output] = {field: literal(x) for field, x in constants.items()}
            for field in (x for x in _fields(output) if x not in constants):
                name, (type, empty) = out.names.new(f"{output.variable}_{field}"), _FIELDS[field]
                self._cells[output][field] = f"{name}[lg_slot]"
                out.line(f"{type} {name}[{SLOTS}];")
                out.line(f"{_EACH_SLOT} {name}[lg_slot] = {empty};")

    def __contains__(self, op: Op) -> bool:
        return op.attribute in self._cells

    def emit(self, op: Op, operands: Sequence[Expression]) -> None:
        """Emit the operation for the present lane."""
        output, cell = op.attribute, self._cells[op.attribute]
        if op.kind == "record":
            self._record(output, [x.text for x in operands])
            return
        how = "real" if output.is_float else "exact" if output.kind is int else "wrapping"
        fields = ", ".join(f"&{field}" for field in cell.values())
        self._out.line(f"lg_add_{how}_in_lane({fields}, {operands[0].text});")

    def _record(self, output: Output, operands: Sequence[str]) -> None:
        out, cell, (rank, early, option, *_) = self._out, self._cells[output], operands
        with out.braces():
            out.line(
                f"const i64 lg_rank = {rank}, lg_offer = lg_blend_i64({early}, -lg_key, lg_key);"
            )
            contest = f"lg_rank, lg_offer, {cell.get('rank', 'lg_rank')}, {cell['key']}"
            out.line(f"const bool lg_wins = ((i64)({option}) >= 0) & lg_outranks({contest});")
            offered = {field: operands[k] for field, k in _RECORDED.items()}
            offered |= {"rank": "lg_rank", "key": "lg_offer"}
            for field, place in cell.items():
                blend = f"lg_blend_{_FIELDS[field][0]}"
                out.line(f"{place} = {blend}(lg_wins, {offered[field]}, {place});")

    def merge(self, output: Output, target: str) -> None:
        """Merge the cells of an output, if it has any, into the group's."""
        if output not in self._cells:
            return
        empty = {field: value for field, (_, value) in _FIELDS.items()}
        fields = ", ".join((empty | self._constants[output] | self._cells[output]).values())
        how = "last" if isinstance(output, LastPrivate) else "add" + "_real" * output.is_float
        self._out.line(f"{_EACH_SLOT} {target} = lg_merge_{how}({target}, (lg_cell){{{fields}}});")


def _fields(output: Output) -> Sequence[str]:
    if isinstance(output, LastPrivate):
        return [*_FIELDS]
    if output.is_float:
        return "key", "high", "real"
    return ("key", "high", "low") if output.kind is int else ("key", "low")


def _constant_fields(tallies: Sequence[Op]) -> dict[str, Const]:
    """Return the fields to which all of an output's records give one literal."""
    records = [op for op in tallies if op.kind == "record"]
    offers = {field: {op.operands[k] for op in records} for field, k in _RECORDED.items()}
    single = {field: next(iter(values)) for field, values in offers.items() if len(values) == 1}
    return {field: value for field, value in single.items() if isinstance(value, Const)}
