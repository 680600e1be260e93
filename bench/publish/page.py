"""`docs/performance.md`, from its template. This needs only the standard library."""

from __future__ import annotations

import re
import string
import textwrap
from pathlib import Path

from bench.publish import (
    comparisons,
    compilers,
    detection,
    groups,
    idioms,
    large_models,
    model,
    movement,
    never_slower,
    npbench,
    overhead,
    reductions,
    scaling,
    steps,
    suite,
    warm_calls,
    wavefronts,
)
from bench.publish.table import Slots

TEMPLATE = Path(__file__).with_name("performance.md")
_NOTICE = (
    "<!-- `make paper` writes this page from bench/publish/performance.md and bench/results. -->"
)
_SUBJECTS = (
    suite,
    comparisons,
    compilers,
    steps,
    wavefronts,
    npbench,
    large_models,
    model,
    overhead,
    warm_calls,
    movement,
    reductions,
    groups,
    scaling,
    idioms,
    never_slower,
    detection,
)
_WIDTH = 100


def slots(folder: Path) -> Slots:
    found = [pair for subject in _SUBJECTS for pair in subject.slots(folder).items()]
    assert len(dict(found)) == len(found), "two subjects fill the same slot"
    return dict(found)


def render(template: str, values: Slots) -> str:
    """Fill each `$name`, drop the template's comments, and wrap the prose again."""
    text = re.sub(r"(?s)<!--.*?-->\n?", "", template)
    blocks = map(string.Template, re.split(r"\n{2,}", text.strip()))
    measured = (x for x in blocks if all(values[name] is not None for name in x.get_identifiers()))
    return "\n\n".join([_NOTICE, *(_wrap(x.substitute(values)) for x in measured)]) + "\n"


def _wrap(block: str) -> str:
    if block.startswith(("#", "|", "![", "```")):
        return block
    items = re.split(r"\n(?=- )", block)
    return "\n".join(
        textwrap.fill(
            " ".join(item.split()),
            _WIDTH,
            subsequent_indent="  " if item.startswith("- ") else "",
            break_long_words=False,
            break_on_hyphens=False,
        )
        for item in items
    )
