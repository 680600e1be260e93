"""CPython 3.14."""

from __future__ import annotations

from dataclasses import replace

from liftgpu.frontend.instructions import Do, Instruction
from liftgpu.frontend.versions import common
from liftgpu.frontend.versions.py313 import PY313, pair

PY314 = replace(
    PY313,
    decoders={
        **PY313.decoders,
        "LOAD_FAST_BORROW": common.load,
        "LOAD_FAST_BORROW_LOAD_FAST_BORROW": pair(common.load, common.load),
        "LOAD_SMALL_INT": common.constant,
        "NOT_TAKEN": common.nothing,
        "POP_ITER": common.always(Instruction(Do.POP)),
    },
)
