"""Which code objects can be read at all. This is asked before the compiler is imported."""

from __future__ import annotations

import inspect
from types import CodeType
from typing import TYPE_CHECKING

from liftgpu.errors import Declined
from liftgpu.frontend import versions

if TYPE_CHECKING:
    from liftgpu.frontend.versions.common import Version


MAX_CODE_BYTES = 200_000


_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def check_plain(code: CodeType) -> None:
    if code.co_flags & _SUSPENDS:
        raise Declined("It is a generator or a coroutine.", "Move the loop to a plain function.")


def version_for(code: CodeType) -> Version:
    """What the code is to be read as. Raises `Declined` if it cannot be read."""
    version = versions.current()
    if len(code.co_code) > MAX_CODE_BYTES:
        raise Declined(
            f"It has over {MAX_CODE_BYTES} bytes of bytecode.", "Move the loop to its own function."
        )
    return version
