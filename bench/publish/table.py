"""A table of text that Markdown and Typst can both set."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    """A cell may have `code` within it, and may be **bold** as a whole."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: Sequence[int] = (0,)  # the columns of words; those of numbers align to the right

    def __post_init__(self) -> None:
        assert all(len(row) == len(self.header) for row in self.rows), self.header

    def __str__(self) -> str:
        rule = ["---" if k in self.left else "---:" for k in range(len(self.header))]
        return "\n".join(_line(row) for row in (self.header, rule, *self.rows))


# None is for what was not measured. The documents leave out the paragraphs that have it.
Slots = dict[str, str | Table | None]


def bold(cell: str) -> str:
    return f"**{cell}**" if cell else cell


def _line(cells: Sequence[str]) -> str:
    return "|" + "".join(f" {cell} |" if cell else " |" for cell in cells)
