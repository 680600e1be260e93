"""What the text and the page both say of a loop."""

from __future__ import annotations

from typing import Any, NamedTuple

from liftgpu.reports.record import LoopRecord
from liftgpu.reports.units import format_bytes, format_count, format_seconds

# As a measurement can tell them apart: the predicted parts that make up each.
PARTS = {
    "host": ("guard", "checkpoints", "launches"),
    "copies": ("packing", "copies"),
    "kernel": ("compute", "memory"),
}
MEASURED = "measured"
_BASES = {
    "guessed": "guessed",
    "brief": "briefly calibrated",
    "full": "calibrated",
    MEASURED: "from earlier calls",
}


class Row(NamedTuple):
    name: str
    seconds: float
    parts: dict[str, float]
    note: str
    chosen: bool = False


def verdict(loop: LoopRecord) -> str:
    if loop.parallel:
        return f"ran in parallel on {loop.device}"
    if loop.device == "python":
        return "ran in CPython"
    if not loop.launches:  # a region, whose launches are those of the loops inside it
        return f"ran in order, with its inner loops on {loop.device}"
    return f"ran compiled, on one thread of {loop.device}"


def has_own_figures(loop: LoopRecord) -> bool:
    """Whether the model was asked about it, and not only about a loop around it."""
    return loop.kernel is not None


def predicted(loop: LoopRecord) -> list[Row]:
    def row(name: str, found: dict[str, Any]) -> Row:
        note = _BASES.get(found["basis"], found["basis"])
        if found["assumed"]:
            note += ", if it has a GPU"
        if setup := found["setup_seconds"]:
            note += f", and {format_seconds(setup)} to set up"
        return Row(name, found["seconds"], found["parts"], note, found["chosen"])

    return [row(name, found) for name, found in loop.predictions.items()]


def measured(loop: LoopRecord) -> Row:
    seconds = max(loop.measured_seconds - loop.setup_seconds, 0.0)
    copies = loop.seconds_to_device + loop.seconds_from_device
    kernel = loop.kernel_seconds if loop.launches else seconds
    parts = {"host": max(seconds - copies - kernel, 0.0), "copies": copies, "kernel": kernel}
    note = f"and {format_seconds(loop.setup_seconds)} to set up" if loop.setup_seconds else ""
    return Row(MEASURED, seconds, parts, note)


def grouped(row: Row) -> dict[str, float]:
    if row.name == MEASURED:
        return row.parts
    return {group: sum(row.parts[name] for name in names) for group, names in PARTS.items()}


def arrays(sizes: dict[str, int]) -> str:
    return ", ".join(f"{name} ({format_bytes(size)})" for name, size in sizes.items()) or "nothing"


def activity(loop: LoopRecord) -> str:
    sent, returned = format_bytes(loop.bytes_to_device), format_bytes(loop.bytes_from_device)
    return f"launches {loop.launches}, replays {loop.replays}, {sent} in, {returned} out"


def shares(loop: LoopRecord) -> list[str]:
    """A line for each device or worker, if it ran on several."""
    whole = max(sum(share["iterations"] for share in loop.shares.values()), 1)
    return [
        f"{name}{f' on {device}' * (device != name)}: {count / whole:.0%} of the iterations "
        f"({format_count(count)}), kernels {format_seconds(seconds)}, "
        f"{format_bytes(sent)} in, {format_bytes(returned)} out"
        for name, share in loop.shares.items()
        for device, count, seconds, sent, returned in [share.values()]
    ]


def break_even(loop: LoopRecord) -> str:
    if not (scaling := loop.scaling) or not scaling["break_even"]:
        return ""
    pays = [f"{format_count(n)} on {name}" for name, n in scaling["break_even"].items() if n]
    own = f"It had {format_count(scaling['iterations'])}."
    if not pays:
        return f"Offloading does not pay with any number of iterations. {own}"
    pays[0] = pays[0].replace(" on ", f" iteration{'s' * (not pays[0].startswith('1 on'))} on ", 1)
    overtaking = (
        f" From {format_count(count)}, {name} is faster than all else here."
        for name, count in scaling["fastest_from"].items()
        if count and name.partition("@")[0] != "cpu"
    )
    return f"Offloading pays from {', '.join(pays)}. {own}{''.join(overtaking)}"


def printable(text: str) -> str:
    """Escape what a terminal would obey or a file could not hold."""
    return "".join(x if x.isprintable() or x == "\n" else ascii(x)[1:-1] for x in text.expandtabs())
