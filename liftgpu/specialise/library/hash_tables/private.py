"""The dicts and sets that an iteration makes, whose vectors are lists of its own."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import FALSE, Value, integer
from liftgpu.ir.kernel import Array
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, List, Number, whole_number
from liftgpu.specialise.core.specialiser import NONE, Specialiser
from liftgpu.specialise.library import lists, sequences
from liftgpu.specialise.library.hash_tables import keys
from liftgpu.specialise.library.hash_tables.table import NOWHERE, Table, as_table
from liftgpu.specialise.library.loops import each, either, fold, up_to
from liftgpu.specialise.library.moves import Aggregate
from liftgpu.specialise.library.ndarrays.views import ONE, ZERO

_FIRST_BUCKETS = integer(16)
# Buckets for each entry, when the chains are made anew. That is done once there are as many entries
# as buckets, and gaps count among those.
_GROWTH, _GROWTH_WITH_GAPS = 4, 2

# The lists, each with the class of its items if that is fixed. "gaps" has their number as its one
# item. It and "removed" stay empty unless the kernel removes keys from such a table.
_LISTS: dict[str, type | None] = {
    "heads": np.int32,
    "links": np.int32,
    "hashes": np.uint64,
    "keys": None,
    "values": None,
    "removed": bool,
    "gaps": int,
}


@dataclass(frozen=True)
class Private(Aggregate):
    """Its items are the `_LISTS`, and then the `default_factory`."""

    kind: type

    def python_class(self) -> type:
        return self.kind


def make(ctx: Specialiser, kind: type, factory: AbstractValue = NONE) -> AbstractValue:
    """Make an empty table."""
    if ctx.on_host:
        raise Unsupported(f"a new `{kind.__name__}` beside array statements")
    made = [
        lists.make(ctx, None, origin=(ctx.origin, name), item=Number(item) if item else None)
        for name, item in _LISTS.items()
    ]
    value = abstract.compound(Private, [*map(AbstractValue, made), factory], kind)
    PrivateTable(ctx, value).clear()
    return value


@as_table.register(Private)
class PrivateTable(Table):
    def __init__(self, ctx: Specialiser, value: AbstractValue) -> None:
        assert isinstance(value.shape, Private)
        *vectors, self._factory = abstract.parts(value)
        self._lists = {
            name: x.shape
            for name, x in zip(_LISTS, vectors, strict=True)
            if isinstance(x.shape, List)
        }
        super().__init__(ctx, value.shape.kind, self._lists["keys"].alloc_site)
        if not ctx.is_fresh(("own", self.identity)):
            raise Unsupported(
                f"a `{self.kind.__name__}` that is used after it has been put in a dict"
            )
        self._has_gaps = ("removes from", self.kind) in ctx.assumptions

    def _size(self, name: str) -> Value:
        return sequences.list_length(self.ctx, self._lists[name])

    def _item(self, name: str, index: Value) -> AbstractValue:
        return sequences.run(self.ctx, AbstractValue(self._lists[name])).at(index)

    def _changeable(self, name: str) -> List:
        return lists.changeable(self.ctx, AbstractValue(self._lists[name]))

    def _store(self, name: str, index: Value, item: AbstractValue) -> None:
        lists.store(self.ctx, self._changeable(name), index, item)

    def vector(self, name: str) -> Array:
        return self._lists[name].arrays[0]

    def buckets(self) -> Value:
        return self._size("heads")

    def span(self) -> tuple[Value, Value]:
        return ZERO, self._size("keys")

    def length(self) -> Value:
        gaps = self._load("gaps", ZERO) if self._has_gaps else ZERO
        return self.ctx.builder.apply("sub", self._size("keys"), gaps)

    def is_gap(self, entry: Value) -> Value:
        return self._load("removed", entry) if self._has_gaps else FALSE

    @property
    def is_always_empty(self) -> bool:
        return self._lists["keys"].item is None

    def key(self, entry: Value) -> AbstractValue:
        return self._item("keys", entry)

    def value(self, entry: Value) -> AbstractValue:
        return self._item("values", entry)

    def assign(self, entry: Value, value: AbstractValue) -> None:
        lists.hand_over(self.ctx, value.shape)
        self._store("values", entry, value)

    def factory(self) -> AbstractValue:
        return self._factory

    def clear(self) -> None:
        self._resize()
        self._set_count(ZERO)
        self._empty_buckets(_FIRST_BUCKETS)

    def give_up_as_empty(self) -> None:
        """Let an empty object of the host's take its place. It cannot be used any more."""
        if not (self.is_always_empty and self.ctx.mark_escaped(("own", self.identity))):
            raise Unsupported(f"a `{self.kind.__name__}` with entries, put in a dict that is read")

    def _set_count(self, count: Value) -> None:
        """Give all lists that have an item for each entry this length."""
        names = ["links", "hashes", "keys"]
        names += ["values"] if issubclass(self.kind, dict) else []
        names += ["removed"] if self._has_gaps else []
        for name in names:
            lists.resize(self.ctx, self._changeable(name), count)

    def _empty_buckets(self, count: Value) -> None:
        """Call this once no gaps are left."""
        each(self.ctx, [count], lambda k: self._point("heads", k, NOWHERE))
        lists.resize(self.ctx, self._changeable("heads"), count)
        if self._has_gaps:
            self._store("gaps", ZERO, whole_number(ZERO))
            lists.resize(self.ctx, self._lists["gaps"], ONE)

    def _append(self, key: AbstractValue, hash: Value) -> Value:
        apply = self.ctx.builder.apply
        self.ctx.paths.when(apply("le", self.buckets(), self._size("keys")), self._rebuild)
        entry = self._size("keys")
        self._store("keys", entry, key)
        self._store("hashes", entry, keys.as_word(hash))
        if self._has_gaps:
            self._store("removed", entry, abstract.literal(False))
        self._set_count(apply("add", entry, ONE))
        return entry

    def _vacate(self, entry: Value) -> None:
        self.ctx.assumptions.need(("removes from", self.kind))
        self._store("removed", entry, abstract.literal(True))
        gaps = self.ctx.builder.apply("add", self._load("gaps", ZERO), ONE)
        self._store("gaps", ZERO, whole_number(gaps))

    def _rebuild(self) -> None:
        """Close the gaps, and chain the entries anew among more buckets."""
        ctx, apply = self.ctx, self.ctx.builder.apply
        if self._has_gaps:
            self._close_gaps()
        count, growth = self._size("keys"), _GROWTH_WITH_GAPS if self._has_gaps else _GROWTH
        self._empty_buckets(apply("max", apply("mul", count, integer(growth)), _FIRST_BUCKETS))
        each(ctx, [count], lambda entry: self.link(entry, self._load("hashes", entry)))

    def _close_gaps(self) -> None:
        ctx, builder = self.ctx, self.ctx.builder
        arrays = [x for name in ("hashes", "keys", "values") for x in self._lists[name].arrays]

        def move(entry: Value, target: Value) -> AbstractValue:
            for array in [*arrays, self.vector("removed")]:
                builder.store(array, [target], builder.load(array, [entry]))
            return whole_number(builder.apply("add", target, ONE))

        def step(entry: Value, kept: AbstractValue) -> AbstractValue:
            return either(ctx, self.is_gap(entry), lambda: kept, partial(move, entry, *kept.leaves))

        span = up_to(self._size("keys"))
        (kept,) = fold(ctx, span, [whole_number(ZERO)], lambda k, carried: [step(k, *carried)])
        self._set_count(kept.leaves[0])
