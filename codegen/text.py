"""Indented lines of C, and the names in them."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Iterator


class Names:
    """Every name ends in an underscore, as no keyword, macro or function of any dialect does."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._tried: Counter[str] = Counter()

    def new(self, hint: str) -> str:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", hint).strip("_")[:40]
        stem = stem if stem[:1].isalpha() else f"t{stem}"
        name = f"{stem}_"
        while name in self._taken:
            self._tried[stem] += 1
            name = f"{stem}{self._tried[stem] + 1}_"
        self._taken.add(name)
        return name


def comment(text: object) -> str:
    return "/* " + re.sub(r"[^A-Za-z0-9 ,._<>]", "_", str(text)) + " */"


class Text:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names = Names()
        self._depth = 0

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    @contextlib.contextmanager
    def braces(self, head: str = "") -> Iterator[None]:
        if head == "else":
            self.lines[-1] += " else {"
        else:
            self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")
