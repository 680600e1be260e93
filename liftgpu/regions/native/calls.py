"""The calls to NumPy that a driver makes, for numbers that only NumPy can give with its bits."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

from liftgpu.ir.program import LibraryCall
from liftgpu.regions.library import Library
from liftgpu.regions.native.tape import Words, word_of

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_int64)


class _Call(NamedTuple):
    call: LibraryCall
    arguments: list[Any]
    kind: type  # of its result


class Calls:
    def __init__(self, library: Library, words: Words) -> None:
        """A call's result goes into the `words`, after its operands."""
        self._library = library
        self._words = words
        self._calls: list[_Call] = []
        self._callback = _CALLBACK(self._make)  # which lasts as long as it is held
        self.address = ctypes.cast(self._callback, ctypes.c_void_p).value or 0

    def add(self, call: LibraryCall, arguments: Sequence[Any], result: Any) -> int:
        """Return the number by which a tape asks for it."""
        self._calls.append(_Call(call, list(arguments), type(result)))
        return len(self._calls) - 1

    @property
    def arguments(self) -> list[list[Any]]:
        return [x.arguments for x in self._calls]

    def _make(self, number: int) -> bool:
        """If it fails, the Python executor gets the step, and so meets the exception itself."""
        call, arguments, kind = self._calls[number]
        try:
            result = self._library.on_host(call, arguments)
            self._words.array[len(arguments)] = word_of(result)
        except Exception:  # which could not pass through C
            return False
        return type(result) is kind

    def close(self) -> None:
        """It is part of a cycle, which would keep the arrays alive."""
        vars(self).clear()
