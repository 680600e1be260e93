"""Lists and arrays that outlive the branch or the iteration which made them.

A local array has one place in memory. So where such an object is passed to a jump, its contents
move to a *berth* that is made in front of the scope or the loop. Nothing else can still refer to
the original, unless the same jump passes it twice, and then the copies may not be changed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Const, Value
from liftgpu.ir.kernel import OPEN
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import (
    AbstractType,
    AbstractValue,
    Lazy,
    List,
    Storage,
    Tuple,
    View,
    Window,
)
from liftgpu.specialise.core.paths import Luggage, Redo
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.library import lists, sequences
from liftgpu.specialise.library.ndarrays import arrays, strides, views
from liftgpu.specialise.library.ndarrays.views import Layout


class Aggregate(abstract.Compound):
    """An object that is no more than its parts, as a dict is its lists. Those move one by one."""


class Form(NamedTuple):
    """Of a berth."""

    place: Hashable  # among a jump's objects
    kind: type
    lengths: tuple[Value, ...] | None  # of an array
    storage: Storage | None = None


_Berths = dict[Form, Layout | List]


def identity(shape: AbstractType) -> Hashable:
    """Return what identifies an object that an iteration has made."""
    if isinstance(shape, View):
        return shape.array if shape.array.local else None
    return shape.alloc_site if isinstance(shape, List | Lazy | Window) else None


def _thing(berth: Layout | List) -> Hashable:
    return berth.alloc_site if isinstance(berth, List) else berth.array


def contents(value: AbstractValue, place: Hashable) -> Iterator[tuple[Hashable, AbstractValue]]:
    """Yield what it may be or hold, other than tuples, each with its place within the value."""
    for _, case in abstract.cases(value):
        if isinstance(case.shape, Tuple | Aggregate):
            for k, part in enumerate(abstract.parts(case)):
                yield from contents(part, (place, k))
        else:
            yield place, case


def _timeless(key: Hashable) -> Hashable:
    if isinstance(key, tuple):
        return tuple(map(_timeless, key))
    alloc_site = getattr(key, "alloc_site", key)
    return alloc_site.origin if isinstance(alloc_site, abstract.AllocSite) else key


def _by_place(luggage: Luggage) -> Luggage:
    """Give a jump's objects, in their order, keys that will be the same in the next walk.

    The key of a cell or an attribute tells when that was made, and each new berth makes it later.
    """
    taken, placed = Counter[Hashable](), dict[Hashable, AbstractValue]()
    for key, value in luggage.items():
        name = _timeless(key)
        placed[name, taken[name]] = value
        taken[name] += 1
    return placed


class Moves:
    """The `EscapeHoister` of one scope or loop."""

    def __init__(self, ctx: Specialiser, is_loop: bool, since: int | None = None) -> None:
        """It moves what is made from now on, or else what has been made `since` that time."""
        self._ctx = ctx
        self._key = "berths", ctx.origin, is_loop
        self._since = since or ctx.now()
        self._is_root = is_loop and not ctx.depth
        self._is_loop = is_loop
        self._is_on_host = ctx.on_host  # where a berth can get its memory at each jump
        self._origin, self._changed = ctx.origin, {} if is_loop else dict(ctx.changed)
        self._berths = self._made("berth")
        # Forms that a jump had no berth for. By the block's end, the same value may have another.
        self._missed: list[Form] = []
        # Where one iteration's objects are read to make the next's, those wait here meanwhile.
        self._quays = self._made("quay") if is_loop else {}

    def _made(self, role: str) -> _Berths:
        ctx, made = self._ctx, dict[Form, Layout | List]()
        for form in ctx.assumptions.shapes.get(self._key, ()):
            if form.lengths is None:
                item = ctx.assumptions.shapes.get((self._key, form))
                made[form] = lists.make(ctx, None, form.kind, (self._key, role, form), item)
            else:
                is_resized = self._is_on_host and OPEN in form.lengths
                made[form] = berth = views.allocate(ctx, form.kind, form.lengths, empty=is_resized)
                strides.store(ctx, berth.view(), form.storage)
                ctx.berths.add(berth.array)
        return made

    def _is_inside(self, shape: AbstractType) -> bool:
        things = filter(None, map(identity, abstract.within(shape)))
        times = (x.time if isinstance(x, abstract.AllocSite) else self._ctx.born[x] for x in things)
        return any(time > self._since for time in times)

    def _form(self, place: Hashable, value: AbstractValue) -> Form | None:
        """None if it can stay where it is."""
        ctx, shape = self._ctx, value.shape
        if not self._is_inside(shape):
            return None
        if isinstance(shape, List | Window):
            form = Form(place, shape.kind, None)
        elif arrays.is_array(value):
            known = (
                x if isinstance(x, Const) or x in ctx.inputs.params else OPEN
                for x in arrays.extents(value)
            )
            lengths = tuple(views.length(ctx, x) for x in known)
            form = Form(place, arrays.kind_of(ctx, value), lengths, strides.moved(ctx, value))
        else:
            ctx.make_lasting(shape)
            raise Unsupported(f"{shape.describe()} that outlives the branch that made it")
        own = (x for other, x in self._berths.items() if other.place == place)
        at_home = identity(shape) in map(_thing, own)
        return None if at_home and self._is_plain(value) else form

    @staticmethod
    def _is_plain(value: AbstractValue) -> bool:
        return not isinstance(value.shape, View) or set(value.shape.picks) <= {
            abstract.Pick.WHOLE,
            abstract.Pick.PREFIX,
        }

    def _forms(self, luggage: Luggage) -> Iterator[tuple[Form, AbstractValue]]:
        for key, value in luggage.items():
            if value.leaves or isinstance(value.shape, View | List | Tuple | abstract.Compound):
                for place, part in contents(value, key):
                    if form := self._form(place, part):
                        yield form, part

    def can_keep(self, key: Hashable, value: AbstractValue) -> bool:
        """A short list of the block's own is another in each walk, so no berth can be for it.

        Mostly it is dead by now. If not, its next use finds its items gone, and gives it memory.
        """
        is_own = isinstance(key, abstract.ShortList) and key.alloc_site.time > self._since
        return not (is_own and self._is_inside(value.shape))

    def inspect(self, luggage: Luggage) -> None:
        luggage = _by_place(luggage)
        places = {place for key, value in luggage.items() for place, _ in contents(value, key)}
        missed = (form for form in self._missed if form.place in places)
        homeless = list(self._forms(luggage))
        for form, value in homeless:
            self._note_item(form, value.shape)
        if forms := [*(form for form, _ in homeless), *missed]:
            if self._is_root:
                raise Unsupported("a list or an array that one iteration makes for the next")
            ctx, known = self._ctx, self._ctx.assumptions.shapes.get(self._key, ())
            needed = tuple(dict.fromkeys((*known, *forms)))
            if not (self._is_loop or needed == tuple(self._berths)):  # sooner than a whole walk
                ctx.assumptions.shapes[self._key] = needed
                ctx.origin, ctx.changed = self._origin, self._changed
                raise Redo
            ctx.assumptions.settle(self._key, needed)
            raise Unsupported("an array that outlives the block that made it, in several forms")

    def _note_item(self, form: Form, shape: AbstractType) -> None:
        """Spare the walk that would find out which numbers a berth holds. A dict needs many."""
        if isinstance(shape, List) and isinstance(shape.item, abstract.Number):
            self._ctx.assumptions.shapes.setdefault((self._key, form), shape.item)

    def carry(self, luggage: Luggage) -> Luggage:
        ctx = self._ctx
        for value in luggage.values() if self._is_loop else ():
            for part in abstract.within(value.shape):
                if isinstance(part, Tuple) and part.origin:
                    ctx.mark_escaped(part.origin)  # so it cannot be handed over
        if not self._berths:
            return {}
        placed = _by_place(luggage)
        keys = dict(zip(placed, luggage, strict=True))
        return {keys[place]: value for place, value in self._to_berths(placed).items()}

    def _to_berths(self, luggage: Luggage) -> Luggage:
        """Return the objects that have moved."""
        ctx = self._ctx
        places = {(p, identity(x.shape)) for k, v in luggage.items() for p, x in contents(v, k)}
        for thing, times in Counter(thing for _, thing in places if thing).items():
            if (
                times > 1
                and (thing.time if isinstance(thing, abstract.AllocSite) else ctx.born[thing])
                > self._since
            ):
                ctx.mark_escaped(thing)
        own = set(map(_thing, self._berths.values()))
        forms = [form for form, _ in self._forms(luggage)]
        self._missed += (form for form in forms if form not in self._berths)
        moving = {form.place for form in forms if form in self._berths}
        reads_own = any(not own.isdisjoint(ctx.memories(x.shape)) for _, x in self._forms(luggage))
        moved = {k: x for k, x in luggage.items() if any(p in moving for p, _ in contents(x, k))}
        for berths in ([self._quays] if reads_own and self._is_loop else []) + [self._berths]:
            moved = {k: self._moved(x, k, berths) for k, x in moved.items()}
        return moved

    def _moved(self, value: AbstractValue, place: Hashable, berths: _Berths) -> AbstractValue:
        if not self._is_inside(value.shape):
            return value
        if isinstance(value.shape, abstract.Choice):
            cases = abstract.cases(value)
            return self._ctx.paths.switch(cases, lambda x: [self._moved(x, place, berths)])[0]
        if isinstance(value.shape, Tuple | Aggregate):
            parts = (
                self._moved(x, (place, k), berths) for k, x in enumerate(abstract.parts(value))
            )
            return abstract.with_parts(value.shape, list(parts))
        form = self._form(place, value)
        return self._copy(value, berths[form]) if form and form in berths else value

    def _copy(self, value: AbstractValue, berth: Layout | List) -> AbstractValue:
        ctx = self._ctx
        ctx.consult(value, repeatedly=False)
        if not ctx.appended.isdisjoint({identity(value.shape), _thing(berth)}):
            raise Unsupported("an array that is both appended to a list and kept for later")
        if ctx.is_program and isinstance(value.shape, Lazy) and strides.stored(ctx, value).is_view:
            ctx.materialise(value.shape.alloc_site)  # so that what it stands for stays unwritten
        (ctx.renew if ctx.is_fresh(identity(value.shape)) else ctx.mark_escaped)(_thing(berth))
        if isinstance(berth, List):
            (ctx.renew if lists.take_displays(ctx, value.shape) else ctx.mark_escaped)(
                ("displays", berth.alloc_site)
            )
            lists.copy_into(ctx, berth, run := sequences.run(ctx, value))
            lists.resize(ctx, berth, views.length(ctx, run.extent))
            return AbstractValue(berth)
        if self._is_on_host and OPEN in berth.array.shape:
            lengths = [views.length(ctx, n) for n in arrays.extents(value)]
            ctx.builder.emit("resize", lengths, attribute=berth.array)
        ctx.pass_pins(identity(value.shape), berth.array)
        arrays.copy_into(ctx, berth := views.resized(berth, arrays.extents(value)), value)
        return berth.view()
