"""Numbers and lists as both documents print them."""

from __future__ import annotations

import math
from collections.abc import Iterable


def figures(value: float, count: int = 3) -> str:
    """To so many significant figures, with no exponent."""
    if not value:
        return "0"
    rounded = float(f"{value:.{count}g}")
    places = count - 1 - math.floor(math.log10(abs(rounded)))
    return f"{rounded:,.{max(places, 0)}f}"


def ms(seconds: float | None) -> str:
    """Empty for what was not measured."""
    return "" if seconds is None else figures(seconds * 1e3)


def ratio(value: float) -> str:
    return f"{value:.2f}" if 0.1 <= value < 9.995 else figures(value, 2 if value < 1 else 3)


def over(above: float | None, below: float | None) -> str:
    """Empty if either was not measured."""
    return ratio(above / below) if above and below else ""


def listed(items: Iterable[str]) -> str:
    *others, last = list(items) or ["none"]
    return f"{', '.join(others)} and {last}" if others else last
