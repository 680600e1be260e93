"""CPython 3.14."""

from __future__ import annotations

from dataclasses import replace

from liftgpu.frontend.instructions import Do, Instruction
from liftgpu.frontend.versions import common
from liftgpu.frontend.versions.py313 import PY313, pair

# A call such as `any(x for x in y)` becomes a loop, behind a test that `any` is the built-in one.
_CONSTANTS = {f"BUILTIN_{f.__name__.upper()}": f for f in (all, any, tuple)}

PY314 = replace(
    PY313,
    decoders={
        **PY313.decoders,
        "LOAD_FAST_BORROW": common.load,
        "LOAD_FAST_BORROW_LOAD_FAST_BORROW": pair(common.load, common.load),
        "LOAD_SMALL_INT": common.constant,
        "LOAD_COMMON_CONSTANT": lambda which: common.constant(_CONSTANTS.get(which.name, Ellipsis)),
        "CALL_FUNCTION_EX": common.always(Instruction(Do.SPREAD, 2)),  # a dict would be opaque
        "NOT_TAKEN": common.nothing,
        "POP_ITER": common.always(Instruction(Do.POP)),
    },
)
