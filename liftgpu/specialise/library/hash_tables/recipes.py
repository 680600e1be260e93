"""What dicts, sets and counters do as a whole, written in the Python that liftgpu lifts."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

# `views.py` has the lowerings of these.


def entries(table: Any) -> range:
    """The numbers of its entries, with those that have been removed."""
    raise NotImplementedError


def is_gap(table: Any, entry: int) -> bool:
    raise NotImplementedError


def part_of(table: Any, entry: int, part: str) -> Any:
    """What the view with that name, such as "items", has for an entry."""
    raise NotImplementedError


def present_time() -> int:
    """The time in the walk of specialisation."""
    raise NotImplementedError


def check_same_keys(table: Any, since: int) -> None:
    """Decline the loop if any path has added or removed a key since that time."""
    raise NotImplementedError


def in_order_of_entry(table: Any, part: str = "keys") -> Iterator[Any]:
    """For a set that the kernel has changed, this is not CPython's order."""
    since = present_time()
    for entry in entries(table):
        if not is_gap(table, entry):
            yield part_of(table, entry, part)
            check_same_keys(table, since)


# Dicts


def assign_pairs(table: Any, pairs: Any) -> None:
    for key, value in pairs:
        table[key] = value


def assign_to_keys(table: Any, keys: Any, value: Any) -> None:
    for key in keys:
        table[key] = value


def copy_of(table: Any) -> Any:
    return dict(table)


def equal_dicts(a: Any, b: Any) -> bool:
    if len(a) != len(b):
        return False
    for key, value in a.items():  # noqa: SIM110
        if key not in b or value not in (b[key],):
            return False
    return True


# Counters


def count_items(counter: Any, items: Any) -> None:
    for item in items:
        counter[item] = counter.get(item, 0) + 1


def add_counts(counter: Any, counts: Any) -> None:
    was_empty = not counter
    for key, count in counts.items():
        counter[key] = count if was_empty else count + counter.get(key, 0)


def _count_of(item: Any) -> Any:
    return item[1]


def most_common(counter: Any, n: Any) -> Any:
    ranked = sorted(counter.items(), key=_count_of, reverse=True)
    return ranked if n is None else ranked[: max(n, 0)]


def sum_of(result: Any, a: Any, b: Any) -> None:
    """This and the next two are `+`, `-` and `&`, which keep only positive counts."""
    for key, count in a.items():
        if (total := count + b[key]) > 0:
            result[key] = total
    for key, count in b.items():
        if key not in a and count > 0:
            result[key] = count


def difference_of(result: Any, a: Any, b: Any) -> None:
    for key, count in a.items():
        if (rest := count - b[key]) > 0:
            result[key] = rest
    for key, count in b.items():
        if key not in a and count < 0:
            result[key] = 0 - count


def least_of(result: Any, a: Any, b: Any) -> None:
    for key, count in a.items():
        if (least := count if count < b[key] else b[key]) > 0:
            result[key] = least


def equal_counters(a: Any, b: Any) -> bool:
    """A missing key counts as zero."""
    return all(a[key] == b[key] for key in a) and all(a[key] == b[key] for key in b)


# Sets


def add_items(target: Any, items: Any) -> None:
    for item in items:
        target.add(item)


def discard_items(target: Any, items: Any) -> None:
    for item in items:
        target.discard(item)


def add_common(target: Any, items: Any, other: Any) -> None:
    for item in items:
        if item in other:
            target.add(item)


def intersect_sets(target: Any, a: Any, b: Any) -> None:
    """Of equal items, such as 1 and 1.0, CPython takes the smaller set's."""
    if len(b) > len(a):
        add_common(target, in_order_of_entry(a), b)
    else:
        add_common(target, in_order_of_entry(b), a)


def add_absent(target: Any, a: Any, b: Any) -> None:
    for item in in_order_of_entry(a):
        if item not in b:
            target.add(item)


def add_unshared(target: Any, a: Any, b: Any) -> None:
    add_absent(target, a, b)
    add_absent(target, b, a)


def as_set(items: Any) -> Any:
    """A call of its own keeps its items' type apart from that of another set made by the caller."""
    return set(items)


def has_all(table: Any, items: Any) -> bool:
    return all(item in table for item in items)


def has_none(table: Any, items: Any) -> bool:
    return not any(item in table for item in items)


def is_subset(a: Any, b: Any) -> bool:
    return len(a) <= len(b) and has_all(b, in_order_of_entry(a))
