"""HTML in which a string is text, unless `tag` made it."""

from __future__ import annotations

import html
from collections.abc import Iterable

from liftgpu.reports.summary import printable


class Markup(str):
    pass


def tag(name: str, *children: str | Iterable[str], **attributes: object) -> Markup:
    """Make an element. Underscores in an attribute's name become hyphens, except at its end."""
    listed = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escaped(_plain(value))}"'
        for key, value in attributes.items()
    )
    flat = (x for child in children for x in ([child] if isinstance(child, str) else child))
    return Markup(f"<{name}{listed}>{''.join(map(_escaped, flat))}</{name}>")


def _plain(value: object) -> str:
    return f"{value:.1f}" if isinstance(value, float) else str(value)


def _escaped(text: str) -> str:
    return text if isinstance(text, Markup) else html.escape(printable(text))
