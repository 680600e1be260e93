"""Times, sizes and counts for people to read."""

from __future__ import annotations

from collections.abc import Sequence

_SECONDS = (("s", 1.0), ("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9), ("ps", 1e-12), ("fs", 1e-15))


def format_seconds(seconds: float) -> str:
    """Format a time to three figures."""
    if seconds <= 0:
        return "0"
    unit, size = next((pair for pair in _SECONDS if seconds >= pair[1] * 0.9995), _SECONDS[-1])
    return f"{seconds / size:,.0f} {unit}" if seconds >= 999.5 else f"{seconds / size:.3g} {unit}"


def format_bytes(count: float) -> str:
    for unit, size in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} B"


def format_count(count: float) -> str:
    for unit, size in (("billion", 1e9), ("million", 1e6)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count:,.0f}"


def table(rows: Sequence[Sequence[str]], left: Sequence[int] = (0,)) -> list[str]:
    """Lines whose columns align, to the right unless they are among `left`."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligned = (
        (
            cell.ljust(widths[k]) if k in left else cell.rjust(widths[k])
            for k, cell in enumerate(row)
        )
        for row in rows
    )
    return ["  ".join(cells).rstrip() for cells in aligned]
