"""The outermost call of a recursion, which stands for a loop of one iteration."""

from __future__ import annotations

from functools import partial
from typing import Any

from liftgpu.implicit import loops
from liftgpu.implicit.sites import ImplicitCall


def outermost(call: ImplicitCall, /, *args: Any, **kwargs: Any) -> Any:
    function, out = partial(call.callee, *args, **kwargs), list[Any]()
    for chunk in call.run(loops.every_call, iter(range(1)), function=function, out=out):
        for _ in chunk:
            out.append(call.callee(*args, **kwargs))
    return out[0]
