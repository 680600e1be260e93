"""The parameters of a hand-written kernel, read from its source.

No driver tells as much: CUDA knows only their sizes, and a C library not even their number. What
only a preprocessor could settle counts as unknown, and is never guessed.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from liftgpu.runtime.devices.errors import BuildError

_NOT_CODE = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.S)
_DIRECTIVE = re.compile(r"^[ \t]*#(?:.*\\\n)*.*", re.M)
_MACRO = re.compile(r"#[ \t]*(?:define|undef)[ \t]+(?P<name>\w+)(?P<meaning>(?:.*\\\n)*.*)")
_TYPEDEF = re.compile(r"\btypedef\s+(?P<meaning>[^;{}]*?)\b(?P<name>\w+)\s*;")
_USING = re.compile(r"\busing\s+(?P<name>\w+)\s*=(?P<meaning>[^;]*);")
_PARAMETER = re.compile(r"([\w\s*:<>]*[\s*])([A-Za-z_]\w*)\s*(\[[^][]*\])?")
_NESTED = r"(?:[^(){};]|\((?:[^(){};]|\([^(){};]*\))*\))*"

RESTRICT = ("restrict", "__restrict", "__restrict__")
_CONSTANT, _LOCAL = {"constant", "__constant"}, {"local", "__local"}
_QUALIFIERS = {"const", "volatile", "register", "global", "__global", "private", "__private"}
_OF_INTEGERS = {"signed", "unsigned", "char", "short", "int", "long"}
_NAMED: dict[str, type[Any]] = {
    **{f"{x}{n}_t": getattr(np, f"{x}{n}") for x in ("int", "uint") for n in (8, 16, 32, 64)},
    "uchar": np.uint8,
    "ushort": np.uint16,
    "uint": np.uint32,
    "ulong": np.uint64,
    **dict.fromkeys(("size_t", "uintptr_t"), np.uintp),
    **dict.fromkeys(("ssize_t", "ptrdiff_t", "intptr_t"), np.intp),
    **dict.fromkeys(("bool", "_Bool"), np.bool_),
    **dict.fromkeys(("half", "__half", "_Float16"), np.float16),
    "float": np.float32,
    "double": np.float64,
}


class Parameter(NamedTuple):
    name: str
    type: str  # as it is written
    dtype: np.dtype[Any] | None  # of the number, or of those that it points to, if that is known
    is_pointer: bool
    is_written: bool
    in_constant_memory: bool

    def __str__(self) -> str:
        return f"{self.type}{' ' * (not self.type.endswith('*'))}{self.name}"


class Definition(NamedTuple):
    """A function's definition, by places in the source."""

    start: int
    name: int
    body: int  # after its opening brace
    is_extern: bool
    parameters: list[Parameter]


def definitions(source: str, entry: str, language: str) -> list[Definition]:
    """There may be several, in the branches of an `#if`."""
    text = _NOT_CODE.sub(_blank, source)
    code = _DIRECTIVE.sub(_blank, text)
    found = []
    for head in re.finditer(rf"\b{re.escape(entry)}\s*\(({_NESTED})\)\s*\{{", code):
        aliases = _aliases(text[: head.start()])
        listed = text[head.start(1) : head.end(1)].strip()
        declared = [] if listed in ("", "void") else listed.split(",")
        parameters = [_parameter(" ".join(x.split()), aliases, language) for x in declared]
        before = code[max(code.rfind(x, 0, head.start()) for x in ";{}") + 1 : head.start()]
        start, is_extern = head.start() - len(before.lstrip()), "extern" in _words(before, aliases)
        found.append(Definition(start, head.start(), head.end(), is_extern, parameters))
    return found


def functions(source: str) -> list[str]:
    """The names of those that could be kernels."""
    code = _DIRECTIVE.sub("", _NOT_CODE.sub(_blank, source))
    heads = re.findall(rf"\bvoid\s+(?:\w+\s*\({_NESTED}\)\s*)?(\w+)\s*\({_NESTED}\)\s*\{{", code)
    return list(dict.fromkeys(heads))


def _blank(found: re.Match[str]) -> str:
    return re.sub(r"[^\n]", " ", found[0])


def _aliases(text: str) -> dict[str, str]:
    """What each macro and name of a type stands for, or "?" where that cannot be told."""
    meanings = defaultdict(set)
    for pattern in (_MACRO, _TYPEDEF, _USING):
        for found in pattern.finditer(text):
            meaning = " ".join(found["meaning"].replace("\\\n", " ").split())
            # In `const pointer p`, it is not the numbers that are constant.
            hides_pointer = pattern is not _MACRO and "*" in meaning
            meanings[found["name"]].add("?" if hides_pointer else meaning)
    return {name: known.pop() if len(known) == 1 else "?" for name, known in meanings.items()}


def _words(text: str, aliases: Mapping[str, str]) -> list[str]:
    words = []
    for word in re.findall(r"\w+|\S", text.replace("std::", "")):
        if word in aliases:
            words += _words(aliases[word], {x: aliases[x] for x in aliases if x != word})
        else:
            words.append(word)
    return words


def _parameter(declared: str, aliases: Mapping[str, str], language: str) -> Parameter:
    if not (found := _PARAMETER.fullmatch(declared)) or found[2] in _OF_INTEGERS | _NAMED.keys():
        raise BuildError(f"The parameter `{declared}` is not a plain type and a name.")
    type = found[1].strip() + (" *" if found[3] else "")
    words = _words(type, aliases)
    stars = words.count("*")
    base = words[: words.index("*")] if stars else words
    dtype = _dtype([x for x in base if x not in _QUALIFIERS | _CONSTANT], language)
    if _LOCAL.intersection(base):
        raise BuildError(f"The parameter `{declared}` is local memory. Declare it in the kernel.")
    if stars > 1 or (not stars and (dtype is None or dtype == np.float16)):
        raise BuildError(
            f"The parameter `{declared}` is neither a number nor a pointer to an array. The name "
            "of a number's type must be built in, or defined once in the source."
        )
    constant = bool(_CONSTANT.intersection(base))
    written = bool(stars) and not constant and "const" not in base
    return Parameter(found[2], type, dtype, bool(stars), written, constant)


def _dtype(words: list[str], language: str) -> np.dtype[Any] | None:
    if len(words) == 1 and words[0] in _NAMED:
        return np.dtype(_NAMED[words[0]])
    if not words or not _OF_INTEGERS.issuperset(words):
        return None
    long = 8 if language == "opencl" or words.count("long") > 1 else np.dtype("l").itemsize
    size = 1 if "char" in words else 2 if "short" in words else long if "long" in words else 4
    return np.dtype(f"{'u' if 'unsigned' in words else 'i'}{size}")
