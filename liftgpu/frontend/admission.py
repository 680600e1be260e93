"""Which code objects can be read at all. This is asked before the compiler is imported."""

from __future__ import annotations

import dis
import inspect
from types import CodeType
from typing import TYPE_CHECKING, TypeGuard

from liftgpu.errors import Declined
from liftgpu.frontend import versions

if TYPE_CHECKING:
    from liftgpu.frontend.versions.common import Version


MAX_CODE_BYTES = 200_000

BACKWARD_JUMPS = {
    opcode
    for name, opcode in dis.opmap.items()
    if "BACKWARD" in name and opcode < 256 and name != "JUMP_BACKWARD_NO_INTERRUPT"
}
_COMPUTING = {
    dis.opmap[x] for x in ("BINARY_OP", "COMPARE_OP", "CALL", "CALL_KW") if x in dis.opmap
}
_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>")
SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def check_plain(code: CodeType) -> None:
    if code.co_flags & SUSPENDS:
        raise Declined("It is a generator or a coroutine.", "Move the loop to a plain function.")


def is_comprehension(constant: object) -> TypeGuard[CodeType]:
    """Whether it is the code of a comprehension, which CPython 3.11 does not inline."""
    return type(constant) is CodeType and constant.co_name in _COMPREHENSIONS


def with_comprehensions(code: CodeType) -> list[CodeType]:
    """Return all the code objects that hold a function's own loops, outermost first."""
    inner = filter(is_comprehension, code.co_consts)
    return [code, *(x for each in inner for x in with_comprehensions(each))]


def has_loops(code: CodeType) -> bool:
    return not BACKWARD_JUMPS.isdisjoint(code.co_code[::2])


def computes(code: CodeType) -> bool:
    """Whether it has an operator or a call, as any array statement does."""
    return not _COMPUTING.isdisjoint(code.co_code[::2])


def _check_size(code: CodeType) -> None:
    if len(code.co_code) > MAX_CODE_BYTES:
        raise Declined(
            f"It has over {MAX_CODE_BYTES} bytes of bytecode.", "Move the loop to its own function."
        )


def check(code: CodeType) -> None:
    """Raise `Declined` unless the function's loops could be compiled. This imports nothing."""
    versions.check_known()
    _check_size(code)
    check_plain(code)


def version_for(code: CodeType) -> Version:
    """What the code is to be read as. Raises `Declined` if it cannot be read."""
    version = versions.current()
    _check_size(code)
    return version
