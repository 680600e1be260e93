"""CPython 3.13."""

from __future__ import annotations

from dataclasses import replace

from liftgpu.frontend.instructions import Do, Instruction, apply
from liftgpu.frontend.versions import common
from liftgpu.frontend.versions.py312 import PY312


def pair(first: common.Decoder, second: common.Decoder) -> common.Decoder:
    return lambda names: [*first(names[0]), *second(names[1])]


PY313 = replace(
    PY312,
    decoders={
        **PY312.decoders,
        "LOAD_FAST_LOAD_FAST": pair(common.load, common.load),
        "STORE_FAST_STORE_FAST": pair(common.store, common.store),
        "MAKE_FUNCTION": common.always(apply("function", 1)),
        "SET_FUNCTION_ATTRIBUTE": common.function_parts,
        "TO_BOOL": common.always(apply("truth", 1)),
        "CALL_KW": lambda count: [Instruction(Do.KEYWORDS), Instruction(Do.CALL, count)],
    },
    split={"STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST")},
    to_bool=(("TO_BOOL",),),
    loop_end=2,
    locals_are_copied=False,
)
