"""Diversions, which let a call go to another function than the one that the code names.

Once the callee is on the stack, the diverted code does this:

    if diversion: callee = diversion[callee]

The other function behaves as the callee does, so `decode` passes over these opcodes.
"""

from __future__ import annotations

import dis
import weakref
from collections.abc import Callable, Mapping
from types import CodeType
from typing import Any

_TO_BOOL = ["TO_BOOL"] if "TO_BOOL" in dis.opmap else []
_JUMP_IF_FALSE = next(
    x for x in ("POP_JUMP_FORWARD_IF_FALSE", "POP_JUMP_IF_FALSE") if x in dis.opmap
)
_HAS_SUBSCRIPT_OPCODE = "BINARY_SUBSCR" in dis.opmap
# Whether the NULL of a call that is not to a method lies beneath the callee, and not above it.
_IS_NULL_BENEATH = "CALL_KW" not in dis.opmap
_HAS_METHOD_FLAG = "PRECALL" not in dis.opmap  # in `LOAD_ATTR`
OPCODES = 5 + len(_TO_BOOL)  # in a diversion


class Diversion(list[bool]):
    """A constant of the diverted code, which has an item while it is on.

    A code object is never collected as part of a cycle, so this holds its target weakly.
    """

    __slots__ = ("_choose",)
    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__

    def __init__(self, choose: Callable[[Any], Any]) -> None:
        """`choose` is a method, from the callee to the function that is called in its place."""
        super().__init__([True])
        self._choose = weakref.WeakMethod(choose)

    def __getitem__(self, callee: Any) -> Any:
        choose = self._choose()
        return choose(callee) if choose else callee

    def __reduce__(self) -> tuple[Any, ...]:
        return list, ()  # which is never on


def divert(code: CodeType, diversions: Mapping[int, Diversion]) -> CodeType:
    """Return a copy with diversions, by the number of the opcode that ends each one's callee."""
    import bytecode

    items = bytecode.Bytecode.from_code(code)
    indices = [k for k, item in enumerate(items) if isinstance(item, bytecode.Instr)]
    for number in sorted(diversions, reverse=True):
        load, done, diversion = items[indices[number]], bytecode.Label(), diversions[number]
        assert isinstance(load, bytecode.Instr)
        plain, null = _apart(load.name, load.arg)
        subscript = (
            ("BINARY_SUBSCR",)
            if _HAS_SUBSCRIPT_OPCODE
            else ("BINARY_OP", bytecode.BinaryOp["SUBSCR"])
        )
        test = [("LOAD_CONST", diversion), *zip(_TO_BOOL), (_JUMP_IF_FALSE, done)]
        choice = [("LOAD_CONST", diversion), ("SWAP", 2), subscript]
        new: list[Any] = [plain, *test, *choice, done, *null]
        items[indices[number] : indices[number] + 1] = [
            x if x is done else bytecode.Instr(*x, location=load.location) for x in new
        ]
    return items.to_code()


def _apart(name: str, argument: Any) -> tuple[tuple[Any, ...], list[tuple[Any, ...]]]:
    """Split an opcode into one that leaves the callee on top, and any that then push its NULL."""
    null = [("PUSH_NULL",), ("SWAP", 2)] if _IS_NULL_BENEATH else [("PUSH_NULL",)]
    if name == "LOAD_METHOD":
        return ("LOAD_ATTR", argument), null
    is_paired = type(argument) is tuple and argument[0] is True
    if is_paired and (name == "LOAD_ATTR" or not _IS_NULL_BENEATH):
        return (name, (False, argument[1])), null
    return (name, argument), []


def pushes_two(load: dis.Instruction) -> bool:
    """Whether the opcode that loads a callee also pushes its NULL, or a method's object."""
    has_flag = load.opname == "LOAD_GLOBAL" or (load.opname == "LOAD_ATTR" and _HAS_METHOD_FLAG)
    return load.opname == "LOAD_METHOD" or (has_flag and bool((load.arg or 0) & 1))
