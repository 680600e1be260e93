"""CPython 3.12."""

from __future__ import annotations

from typing import Any

from liftgpu.frontend.instructions import Do, Instruction, apply, opaque
from liftgpu.frontend.versions import common


def _intrinsic(intrinsic: Any) -> list[Instruction]:
    positive = intrinsic.name == "INTRINSIC_UNARY_POSITIVE"
    return [apply("pos", 1) if positive else opaque(f"the operation {intrinsic.name}")]


PY312 = common.Version(
    decoders={
        **common.COMMON,
        "POP_JUMP_IF_TRUE": common.branch(True),
        "POP_JUMP_IF_FALSE": common.branch(False),
        "POP_JUMP_IF_NONE": common.branch_on_none(True),
        "POP_JUMP_IF_NOT_NONE": common.branch_on_none(False),
        "LOAD_FAST_CHECK": common.load,
        "LOAD_FAST_AND_CLEAR": lambda name: [*common.load(name), opaque("a comprehension")],
        "LOAD_ATTR": lambda argument: [apply("attribute", 1, attribute=argument[1])],
        "KW_NAMES": common.keywords,
        "CALL_INTRINSIC_1": _intrinsic,
        "RETURN_CONST": lambda value: [*common.constant(value), Instruction(Do.RETURN)],
    },
    split={},
    call=(("CALL", 0),),
    to_bool=(),
    jump_if_false="POP_JUMP_IF_FALSE",
    jump_if_none="POP_JUMP_IF_NONE",
    load_checked="LOAD_FAST_CHECK",
    loop_end=1,
    locals_are_copied=True,
)
