"""CPython 3.12."""

from __future__ import annotations

from typing import Any

from liftgpu.frontend.instructions import Do, Instruction, apply, null, opaque
from liftgpu.frontend.versions import common, lossless

_INTRINSICS = {
    "INTRINSIC_UNARY_POSITIVE": [apply("pos", 1)],
    "INTRINSIC_LIST_TO_TUPLE": [apply("freeze", 1)],
    "INTRINSIC_STOPITERATION_ERROR": [],  # it starts the handler that every generator has
    **{
        f"INTRINSIC_{name}": [opaque("type parameters")]
        for name in ("TYPEVAR", "PARAMSPEC", "TYPEVARTUPLE")
    },
    "INTRINSIC_TYPEALIAS": [opaque("a `type` statement")],
}


def _intrinsic(intrinsic: Any) -> list[Instruction]:
    return _INTRINSICS.get(intrinsic.name, [opaque(f"the operation {intrinsic.name}")])


PY312 = common.Version(
    decoders={
        **common.COMMON,
        "POP_JUMP_IF_TRUE": common.branch(True),
        "POP_JUMP_IF_FALSE": common.branch(False),
        "POP_JUMP_IF_NONE": common.branch_on_none(True),
        "POP_JUMP_IF_NOT_NONE": common.branch_on_none(False),
        "LOAD_FAST_CHECK": common.load,
        "LOAD_FAST_AND_CLEAR": lambda name: [Instruction(Do.SAVE, getattr(name, "name", name))],
        "LOAD_ATTR": lambda argument: [
            apply("attribute", 1, attribute=argument[1]),
            *null(argument[0]),
        ],
        "KW_NAMES": common.keywords,
        "CALL_INTRINSIC_1": _intrinsic,
        "RETURN_CONST": lambda value: [*common.constant(value), Instruction(Do.RETURN)],
    },
    lossless=lossless.COMMON,
    split={},
    call=(("CALL", 0),),
    to_bool=(),
    jump_if_false="POP_JUMP_IF_FALSE",
    jump_if_none="POP_JUMP_IF_NONE",
    load_checked="LOAD_FAST_CHECK",
    loop_end=1,
    locals_are_copied=True,
)
