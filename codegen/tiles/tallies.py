"""The outputs that the lanes of a CPU's vectors keep apart, through all the tiles of a group.

A row is cut into blocks, and `lg_slot` is a lane's place in its block. Each place has an `lg_cell`
for each output, with every field in an array of its own so that vectors can load it. The cells are
merged into the group's at the end.

Each array costs a store for every vector, so a cell has only the fields that can differ by lane.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from liftgpu.codegen.expressions import Expression
from liftgpu.codegen.text import Text
from liftgpu.codegen.tiles.lockstep import Lockstep, is_lanewise
from liftgpu.ir.core import Const, Op, Value
from liftgpu.ir.kernel import Kernel, LastPrivate, Output, Reduction
from liftgpu.ir.types import KINDS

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
_LOWEST = "INT64_MIN"
# The fields that each way of adding takes, after the key.
_SUMMED = {"real": ("high", "real"), "exact": ("high", "low"), "wrapping": ("low",)}
_RECORDED = {"rank": 0, "high": 2, "low": 3, "real": 4}  # the operand of `record` that sets each


class LaneTallies:
    def __init__(
        self, lockstep: Lockstep, kernel: Kernel, out: Text, literal: Callable[[Const], str]
    ) -> None:
        """Declare empty cells for the outputs that its lanes can keep apart.

        The `kernel` is that of all items, and so of those in the margins too.
        """
        block, by_output = lockstep.item.block, defaultdict[Output, list[Op]](list)
        for op in filter(is_lanewise, block.walk()):
            by_output[op.attribute].append(op)
        unconditional = {op for run in lockstep.runs for op in run.ops}
        definitions = {**block.definitions(), **kernel.body.definitions()}
        self._cells: dict[Output, _Sums | _Offers | _Ranks] = {}
        for output, ops in by_output.items():
            if isinstance(output, Reduction):
                self._cells[output] = _Sums(output, out, unconditional.issuperset(ops))
                continue
            constants = {field: literal(x) for field, x in _constant_fields(ops).items()}
            rivals = [op for op in kernel.find("record") if op.attribute == output]
            if (sign := _sign_of_ranks([*ops, *rivals], definitions)) is None:
                self._cells[output] = _Offers(output, out, constants)
            else:
                self._cells[output] = _Ranks(output, out, constants, sign)

    def __contains__(self, op: Op) -> bool:
        return op.attribute in self._cells

    def emit(self, op: Op, operands: Sequence[Expression]) -> None:
        """Emit the operation for the present lane."""
        self._cells[op.attribute].emit([x.text for x in operands])

    def merge(self, output: Output, target: str) -> None:
        """Merge the cells of an output, if it has any, into the group's."""
        if output in self._cells:
            self._cells[output].merge(target)


class _Sums:
    def __init__(self, output: Reduction, out: Text, is_unconditional: bool) -> None:
        """If it `is_unconditional`, one key says for all lanes that there has been a term."""
        self._output, self._out = output, out
        if is_unconditional:
            out.line(f"i64 {(key := out.names.new(f'{output.variable}_key'))} = 0;")
        else:
            key = _declare(out, output, "key")
        self._how = "real" if output.is_float else "exact" if output.kind is int else "wrapping"
        self._cell = {"key": key} | {x: _declare(out, output, x) for x in _SUMMED[self._how]}

    def emit(self, operands: Sequence[str]) -> None:
        fields = ", ".join(f"&{field}" for field in self._cell.values())
        self._out.line(f"lg_add_{self._how}_in_lane({fields}, {operands[0]});")

    def merge(self, target: str) -> None:
        merge = "lg_merge_add_real" if self._output.is_float else "lg_merge_add"
        self._out.line(f"{_EACH_SLOT} {target} = {merge}({target}, {_cell(self._cell)});")


class _Offers:
    """Each lane keeps the offer for a last value that has won there."""

    def __init__(self, output: LastPrivate, out: Text, constants: Mapping[str, str]) -> None:
        self._out, self._constants = out, constants
        self._cell = {x: _declare(out, output, x) for x in _FIELDS if x not in constants}

    def emit(self, operands: Sequence[str]) -> None:
        out, cell, (rank, early, option, *_) = self._out, self._cell, operands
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

    def merge(self, target: str) -> None:
        cell = _cell({**self._constants, **self._cell})
        self._out.line(f"{_EACH_SLOT} {target} = lg_merge_last({target}, {cell});")


class _Ranks:
    """An extreme whose bits follow from its rank, so that it does not matter which of equals wins.

    Each lane keeps only its highest rank, and a key that says that it has had an offer.
    """

    def __init__(
        self, output: LastPrivate, out: Text, constants: Mapping[str, str], sign: str
    ) -> None:
        """The `sign` is the operator that gives the bits of a rank."""
        self._out, self._constants, self._sign = out, constants, sign
        self._rank = _declare(out, output, "rank", empty=_LOWEST)
        self._key = _declare(out, output, "key")

    def emit(self, operands: Sequence[str]) -> None:
        self._out.line(f"{self._rank} = lg_max_i64({self._rank}, {operands[0]}), {self._key} = 1;")

    def merge(self, target: str) -> None:
        out, best = self._out, f"lg_best = lg_max_i64(lg_best, {self._rank})"
        fields = {"rank": "lg_best", "key": "lg_any", "low": f"(u64){self._sign}lg_best"}
        with out.braces():
            out.line(f"i64 lg_best = {_LOWEST}, lg_any = 0;")
            out.line(f"{_EACH_SLOT} {best}, lg_any |= {self._key};")
            out.line(f"{target} = lg_merge_last({target}, {_cell({**self._constants, **fields})});")


def _declare(out: Text, output: Output, field: str, empty: str = "") -> str:
    """Declare the array of a field, and return the present lane's element of it."""
    name, (type, usual) = out.names.new(f"{output.variable}_{field}"), _FIELDS[field]
    out.line(f"{type} {name}[{SLOTS}];")
    out.line(f"{_EACH_SLOT} {name}[lg_slot] = {empty or usual};")
    return f"{name}[lg_slot]"


def _cell(fields: Mapping[str, str]) -> str:
    """Return an `lg_cell` that has these fields, and is otherwise empty."""
    texts = (fields.get(field, empty) for field, (_, empty) in _FIELDS.items())
    return f"(lg_cell){{{', '.join(texts)}}}"


def _constant_fields(records: Sequence[Op]) -> dict[str, Const]:
    """Return the fields to which all of an output's records give one literal."""
    offers = {field: {op.operands[k] for op in records} for field, k in _RECORDED.items()}
    single = {field: next(iter(values)) for field, values in offers.items() if len(values) == 1}
    return {field: value for field, value in single.items() if isinstance(value, Const)}


def _sign_of_ranks(records: Sequence[Op], definitions: Mapping[Value, Op]) -> str | None:
    """Return the operator of C that makes each offer's bits of its rank, if all else is fixed."""
    constants, signs = _constant_fields(records), set[str | None]()
    if constants.keys() != {"high", "real"} or not 0 <= constants["high"].value < len(KINDS):
        return None
    for op in records:
        rank, bits = op.operands[_RECORDED["rank"]], op.operands[_RECORDED["low"]]
        maker = definitions.get(rank)
        is_inverse = maker and (maker.kind, maker.operands) == ("not", (bits,))
        signs.add("" if rank is bits else "~" if is_inverse else None)
    return signs.pop() if len(signs) == 1 else None
