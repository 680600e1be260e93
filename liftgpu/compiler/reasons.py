"""Findings of the analyses, in the user's terms.

A remedy is given only where following it keeps the program's meaning, or says when it does.
"""

from __future__ import annotations

from collections.abc import Sequence

from liftgpu.analysis.dependence.dependence import (
    Dependence,
    has_only_anti_dependences,
    is_only_stored,
)
from liftgpu.analysis.ranges.ranges import Access, Ranges
from liftgpu.errors import MOST_LISTED, Obstacle, Reason, UnsupportedUse, listed
from liftgpu.ir.core import Label
from liftgpu.ir.kernel import Array, Reduction


def obstacles(found: Sequence[Obstacle]) -> Reason:
    """Name each once, with the first place at which it was met."""
    uses: dict[str, UnsupportedUse] = {}
    for obstacle in found:
        if isinstance(obstacle, UnsupportedUse):
            uses.setdefault(obstacle.what, obstacle)
    causes = list(dict.fromkeys(x.reason.cause for x in found if not isinstance(x, UnsupportedUse)))
    if len(uses) > 1:
        phrases = [f"{use.what} ({use.where})" for use in uses.values()]
        causes.insert(
            0, f"It uses these, which are not supported: {listed(phrases, '; ', '; and ')}."
        )
    else:
        causes[:0] = (use.reason.cause for use in uses.values())
    remedies = dict.fromkeys(filter(None, (obstacle.reason.remedy for obstacle in found)))
    return Reason(_first_few(causes, "obstacle"), " ".join(remedies))


def _first_few(sentences: Sequence[str], noun: str) -> str:
    text, rest = " ".join(sentences[:MOST_LISTED]), len(sentences) - MOST_LISTED
    if rest <= 0:
        return text
    return f"{text} It has {rest} more {noun}{'s' if rest > 1 else ''}."


def conflicts(found: Sequence[Dependence], ranges: Ranges, loop: Label, variable: str) -> Reason:
    """Explain the dependences that keep a loop in order. `variable` is its own, if any."""
    causes = dict.fromkeys(_met(x, variable) if x.distance else _undecided(x) for x in found)
    arrays, remedy = [x.first.array for x in found], ""
    if all(x.owner and has_only_anti_dependences(ranges, loop, x) for x in arrays):
        remedy = _read_from_copies(arrays)
    colliding = all(is_only_stored(array, ranges) for array in arrays)
    return Reason(_first_few(list(causes), "dependence"), remedy, colliding=colliding)


def _read_from_copies(arrays: Sequence[Array]) -> str:
    names = list(dict.fromkeys(f"`{array.owner}`" for array in arrays))
    depth = "deep " if any(array.boxed for array in arrays) else ""
    copies = f"{depth}copies" if len(names) > 1 else f"a {depth}copy"
    return f"To run it in parallel, read from {copies} of {listed(names)}, made before the loop."


def unproved(found: Dependence, variable: str) -> Reason:
    """Explain a dependence that only claims could rule out, where those cannot be made."""
    if found.distance:
        return Reason(_met(found, variable))
    return Reason(_undecided(found), "If they never are, pass `assume_independent=True`.")


def refuted(found: Dependence, ranges: Ranges, variable: str) -> Reason:
    """Explain a dependence that was undecided until a run showed a conflict."""
    cause = f"{_pair(found)}, and with these values they meet in the same element."
    colliding = is_only_stored(found.first.array, ranges)
    return Reason(_met(found, variable) if found.distance else cause, colliding=colliding)


def _undecided(found: Dependence) -> str:
    return f"{_pair(found)}, which may be the same element."


def _pair(found: Dependence) -> str:
    return f"One iteration {_access(found.first)} and another {_access(found.second)}"


def _met(found: Dependence, variable: str) -> str:
    first, second = found.first, found.second
    if first.is_opaque:
        return f"Each iteration has native code change `{first.array.owner}` ({first.op.position})."
    # The reason serves later calls too, in which a distance that depends on the arguments differs.
    gaps = (a - b for a, b in zip(first.indices, second.indices, strict=True))
    fixed = all(symbol.varies for gap in gaps for monomial in gap.terms for symbol in monomial)
    early = f"Iteration {variable}" if variable else "One iteration"
    late = f"iteration {variable} + {found.distance}" if fixed and variable else "a later iteration"
    again = f"it as {text}" if (text := _written(second)) else "it"
    return f"{early} {_access(first)} and {late} {_verb(second)} {again} ({second.op.position})."


def _verb(access: Access) -> str:
    return "writes" if access.writes else "reads"


def _written(access: Access) -> str:
    """The access as the source has it. Empty if it is implied, as in arithmetic on whole arrays."""
    position = access.op.position
    return position.target if position.stores == access.writes else ""


def _access(access: Access) -> str:
    array = f"`{access.array.owner}`" if access.array.owner else "an array"
    return f"{_verb(access)} {_written(access) or f'an element of {array}'} ({access.op.position})"


def overflow(product: Reduction) -> Reason:
    limit = "64 bits" if product.kind is int else "the range of floats"
    return Reason(f"The product `{product.variable}` goes beyond {limit}, where its order matters.")


UNSETTLED = Reason(
    "A running value starts with another type than the loop gives it.",
    "Start it with the type that it ends with, such as `np.float64(0)`.",
    passing=True,
)


ENDS_EARLY = Reason("It can end before its last iteration.")


def passed_between_items(variables: Sequence[str]) -> Reason:
    name = next((f"`{x}`" for x in variables if x), "a list or a value")
    return Reason(
        f"Its items hand {name} on, to the next item or to what follows the loop.",
        "To run it in parallel, keep that in an array which the group's body makes, with an "
        "element for each item or one that all add to.",
    )


def combined_by_items(array: str) -> Reason:
    return Reason(
        f"Several items update one element of `{array}`, which other groups may use too.",
        "To run it in parallel, update an array that the group's body makes, and combine that "
        f"into `{array}` after the loop.",
    )


def untiled(tile: Sequence[int]) -> Reason:
    return Reason(
        f"{tuple(tile)} needs a perfect nest of {len(tile)} parallel "
        f"loop{'s' * (len(tile) > 1)}, with no running total, product of floats or `items`."
    )


def overlap(written: Array, other: Array, both_written: bool) -> Reason:
    if written is other:
        return Reason(
            f"It writes `{written.owner}`, whose strides may put two elements in one place."
        )
    remedy = f"If it is not meant to read what it writes, pass a copy of `{other.owner}`."
    return Reason(
        f"It writes `{written.owner}`, which shares memory with `{other.owner}`.",
        "" if both_written else remedy,
    )
