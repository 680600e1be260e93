"""CPython 3.11."""

from __future__ import annotations

from liftgpu.frontend.instructions import Do, Instruction, apply, null
from liftgpu.frontend.versions import common, lossless


def _jump_or_pop(when: bool) -> common.Decoder:
    keep, drop = Instruction(Do.COPY, 1), Instruction(Do.POP)
    return lambda label: [keep, *common.branch(when)(label), drop]


def _attribute(name: str) -> list[Instruction]:
    return [apply("attribute", 1, attribute=name)]


_CONDITIONS = {
    "TRUE": common.branch(True),
    "FALSE": common.branch(False),
    "NONE": common.branch_on_none(True),
    "NOT_NONE": common.branch_on_none(False),
}

PY311 = common.Version(
    decoders={
        **common.COMMON,
        **{
            f"POP_JUMP_{direction}_IF_{condition}": decoder
            for direction in ("FORWARD", "BACKWARD")
            for condition, decoder in _CONDITIONS.items()
        },
        "JUMP_IF_TRUE_OR_POP": _jump_or_pop(True),
        "JUMP_IF_FALSE_OR_POP": _jump_or_pop(False),
        "LOAD_ATTR": _attribute,
        "LOAD_METHOD": lambda name: [*_attribute(name), *null()],
        "KW_NAMES": common.keywords,
        "PRECALL": common.nothing,
        "UNARY_POSITIVE": common.always(apply("pos", 1)),
    },
    lossless=lossless.COMMON,
    split={},
    call=(("PRECALL", 0), ("CALL", 0)),
    to_bool=(),
    jump_if_false="POP_JUMP_FORWARD_IF_FALSE",
    jump_if_none="POP_JUMP_FORWARD_IF_NONE",
    load_checked="LOAD_FAST",
    loop_end=0,
    locals_are_copied=True,
)
