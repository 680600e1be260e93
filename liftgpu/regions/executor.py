"""The Python executor of host programs, which translates each block into a Python function.

A function gets the program's slots and a `Machine`, and returns the label to which it has jumped.
So the translation nests no deeper than the calls do, however deep the control flow is.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from liftgpu.ir.core import TERMINATORS, Block, Const, Label, Op, Value
from liftgpu.ir.kernel import Array
from liftgpu.ir.operators import MATH, PRIMITIVES, evaluate
from liftgpu.ir.program import LibraryCall, Offload, Outline, Program, Target
from liftgpu.ir.types import Scalar, Type
from liftgpu.regions.inner_loops import plain
from liftgpu.regions.steps import SideExit
from liftgpu.specialise.core.guards import Constants

_Array = NDArray[Any]
Results = tuple[Sequence[Target], Sequence[Any]]

# Python's own spelling of the usual primitives. All others go to `evaluate`, which is far slower.
_SIGNS = {"add": "+", "sub": "-", "mul": "*"}
_WRAPPED = "({{}} {} {{}} + 0x8000000000000000 & 0xFFFFFFFFFFFFFFFF) - 0x8000000000000000"
_FOR_ANY_REAL = {
    "lt": "{} < {}",
    "le": "{} <= {}",
    "eq": "{} == {}",
    "ne": "{} != {}",
    "max": "{1} if {0} < {1} else {0}",
    "min": "{1} if {1} < {0} else {0}",
}
_SPELLINGS: dict[Type, dict[str, str]] = {
    Type.BOOL: {"and": "{} and {}", "or": "{} or {}", "not": "not {}"},
    Type.F64: _FOR_ANY_REAL | {"add": "{} + {}", "sub": "{} - {}", "mul": "{} * {}", "neg": "-{}"},
    Type.I64: {
        **_FOR_ANY_REAL,
        **{name: _WRAPPED.format(sign) for name, sign in _SIGNS.items()},
        **{
            f"can_{name}": f"{Type.I64.low} <= {{}} {sign} {{}} <= {Type.I64.high}"
            for name, sign in _SIGNS.items()
        },
        "not": "~{}",
        "wrap": "{0} + {1} if {0} < 0 else {0}",
        "clamp": "max({0} + {1}, 0) if {0} < 0 else min({0}, {1})",
    },
}
_DIVISIONS = {(Type.F64, "div"): "/", (Type.I64, "floordiv"): "//", (Type.I64, "mod"): "%"}
_OF_MATH = {row.name: row.python for row in MATH if row.python and row.approximate}
_MISFITS = (ArithmeticError, IndexError, TypeError, ValueError)


class Note(NamedTuple):
    """An operation as it has run."""

    op: Op
    operands: Sequence[Any]
    results: Sequence[Any]
    array: Any  # that it has loaded from


class Machine(Protocol):
    """What a program runs on. Any method may raise `SideExit`."""

    def allocate(
        self, array: Array, order: tuple[int, ...], lengths: tuple[int, ...]
    ) -> _Array: ...

    def release(self, array: _Array | None) -> None: ...

    def launch(self, outline: Outline, scalars: list[Scalar], arrays: list[_Array]) -> bool: ...

    def offload(self, loop: Offload, objects: list[Any]) -> Sequence[Scalar]: ...

    def load(self, element: _Array) -> Scalar: ...

    def library(self, call: LibraryCall, arguments: list[Any]) -> Any: ...

    def adopt(self, array: Array, result: Any) -> _Array: ...

    def append(self, target: list[Any], item: Any) -> None: ...

    def iterations(self, span: range | None) -> Iterable[int]:
        """Yield those of a loop that the host runs, which has no span if it is a `while` loop."""


class Executable:
    def __init__(self, program: Program, noted: Container[Op] = ()) -> None:
        """Each of the operations that are `noted` adds a `Note` to the machine's `trace`."""
        translator = _Translator(program, noted)
        self._entry = translator.function(program.body)
        self._blank = [None] * (len(translator.slots) - translator.given)

    def run(
        self, machine: Machine, scalars: Sequence[Scalar], arrays: Sequence[_Array], inputs: Any
    ) -> Results:
        """Run one step. `inputs` has the object for each source of the signature."""
        results: Results = self._entry([*scalars, *arrays, *self._blank], machine, inputs)
        return results


class _Translator:
    def __init__(self, program: Program, noted: Container[Op]) -> None:
        self._noted = noted
        self._program = program
        given: list[Value | Array] = [*program.body.params, *program.arrays]
        self.slots = {each: k for k, each in enumerate(given)}
        self.given = len(self.slots)
        self._namespace = Constants(
            leave=_leave, make=_make, unbox=_unbox, choose=_choose, Note=Note
        )
        self._targets: dict[Label, Sequence[Value]] = {}

    def function(self, block: Block) -> Callable[..., Any]:
        lines = [f" {line}" for op in block.ops for line in self._with_note(op)]
        exec("\n".join(["def function(s, machine, inputs):", *lines]), self._namespace)
        function: Callable[..., Any] = self._namespace.pop("function")
        return function

    def _call(self, block: Block) -> str:
        return f"{self._name(self.function(block))}(s, machine, inputs)"

    def _name(self, constant: object) -> str:
        return self._namespace.name(constant)

    def _slot(self, value: Value | Array) -> str:
        if isinstance(value, Const):
            return self._name(value.value)
        return f"s[{self.slots.setdefault(value, len(self.slots))}]"

    def _list(self, values: Iterable[Value | Array]) -> str:
        return "".join(f"{self._slot(value)}, " for value in values)

    def _assign(self, targets: Sequence[Value], values: Sequence[Value]) -> list[str]:
        return [f"{self._list(targets)} = {self._list(values)}"] if targets else []

    def _with_note(self, op: Op) -> list[str]:
        if op not in self._noted:
            return self._op(op)
        operands = "" if op.kind == "jump" else self._list(op.operands)
        array = self._slot(op.attribute) if op.kind == "load" else None
        note = f"Note({self._name(op)}, [{operands}], [{self._list(op.results)}], {array})"
        noting = [f"machine.trace.append({note})"]
        return noting + self._op(op) if op.kind in TERMINATORS else self._op(op) + noting

    def _op(self, op: Op) -> list[str]:
        operands, line = self._list(op.operands), self._name(op.position)
        if op.kind in PRIMITIVES:
            return [f"{self._slot(op.result)} = {self._primitive(op)}"]
        match op.kind:
            case "check" | "deferred_check":
                return [f"if not {self._slot(op.operands[0])}: leave({line})"]
            case "fault":
                return [f"leave({line})"]
            case "return":
                return [f"return {self._name(op.attribute)}, [{operands}]"]
            case "jump":
                assignment = self._assign(self._targets[op.attribute], op.operands)
                return [*assignment, f"return {self._name(op.attribute)}"]
            case "if":
                then, otherwise = map(self._call, op.bodies)
                return [f"return {then} if {self._slot(op.operands[0])} else {otherwise}"]
            case "scope" | "for" | "loop":
                return self._labelled(op)
        return self._effect(op, operands)

    def _labelled(self, op: Op) -> list[str]:
        self._targets[op.attribute] = op.merged
        run = f"if (end := {self._call(op.body)}) is not {self._name(op.attribute)}: return end"
        if op.kind == "scope":
            return [run]
        heading = "for _ in machine.iterations(None):"
        if op.kind == "for":
            index, span = self._slot(op.body.params[0]), self._list(op.operands[:3])
            heading = f"for {index} in machine.iterations(range({span})):"
        start, end = self._assign(op.carried, op.inits), self._assign(op.results, op.carried)
        return [*start, heading, f" {run}", *end]

    def _effect(self, op: Op, operands: str) -> list[str]:
        attribute, results = self._name(op.attribute), self._list(op.results).removesuffix(", ")
        array = self._slot(op.attribute) if isinstance(op.attribute, Array) else ""
        match op.kind:
            case "allocate" | "resize":
                order = self._program.orders[op.attribute]
                new = f"machine.allocate({attribute}, {order}, ({operands}))"
                return [f"machine.release({array})", f"{array} = {new}"]
            case "adopt":
                new = f"machine.adopt({attribute}, {operands})"
                return [
                    f"machine.release({array})",
                    f"{array} = {new}",
                    f"{results}, = {array}.shape",
                ]
            case "release":
                return [f"machine.release({array})", f"{array} = None"]
            case "launch":
                arrays = self._list(op.attribute.arrays)
                return [f"{results} = machine.launch({attribute}, [{operands}], [{arrays}])"]
            case "offload":
                call = f"machine.offload({attribute}, [{operands}])"
                return [f"{results} = {call}" if results else call]
            case "append":
                column, item = map(self._slot, op.operands)
                return [f"machine.append({column}.objects[0], {item})"]
        expression = {
            "load": f"machine.load({array}[{operands}...])",
            "input": f"inputs[{attribute}]",
            "whole": array,
            "make": f"make({attribute}, {operands})",
            "choose": f"choose({operands})",
            "library": f"machine.library({attribute}, [{operands}])",
            "unbox": f"unbox({attribute}, {operands})",
        }
        return [f"{results} = {expression[op.kind]}"]

    def _primitive(self, op: Op) -> str:
        operands, types = list(map(self._slot, op.operands)), [x.type for x in op.operands]
        if op.kind == "select":
            return "{1} if {0} else {2}".format(*operands)
        if (op.kind, types, op.result.type) == ("convert", [Type.I64], Type.F64):
            return f"float({operands[0]})"
        if spelling := _SPELLINGS.get(types[0], {}).get(op.kind):
            return spelling.format(*operands)
        function = partial(evaluate, op.kind, types, op.result.type)
        if op.kind in _OF_MATH and op.result.type is Type.F64:
            function = partial(_as_math_does, _OF_MATH[op.kind], function)
        general = f"{self._name(function)}({', '.join(operands)})"
        if sign := _DIVISIONS.get((types[0], op.kind)):
            return f"{operands[0]} {sign} {operands[1]} if {operands[1]} > 0 else {general}"
        return general


def _as_math_does(function: Callable[..., float], otherwise: Any, *operands: float) -> Any:
    """NumPy's version of it may differ in the last bits."""
    try:
        return function(*operands)
    except (ValueError, OverflowError):
        return otherwise(*operands)


def _leave(position: Any) -> None:
    leaving = SideExit()
    leaving.line = position.line
    raise leaving


def _make(function: Callable[..., Any], *operands: Any) -> Any:
    try:
        return function(*operands)
    except _MISFITS:
        raise SideExit from None


def _choose(*flags_and_objects: Any) -> Any:
    count = len(flags_and_objects) // 2
    return flags_and_objects[count + flags_and_objects[:count].index(True)]


def _unbox(kind: type, number: Any) -> Any:
    if type(number) is not kind:
        raise SideExit
    return plain(number)
