"""Lists and arrays that outlive the branch or the iteration which made them.

A local array has one place in memory. So where such an object is passed to a jump, its contents
move to a *berth* that is made in front of the scope or the loop. Nothing else can still refer to
the original, unless the same jump passes it twice, and then the copies may not be changed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Const, Value
from liftgpu.ir.kernel import OPEN
from liftgpu.specialise.core import shapes
from liftgpu.specialise.core.paths import Luggage
from liftgpu.specialise.core.shapes import Lazy, List, Object, Shape, Storage, Tuple, View, Window
from liftgpu.specialise.core.walk import Walk
from liftgpu.specialise.library import arrays, lists, sequences, strides, views
from liftgpu.specialise.library.views import Layout


class Form(NamedTuple):
    """Of a berth."""

    place: Hashable  # among a jump's objects
    kind: type
    lengths: tuple[Value, ...] | None  # of an array
    storage: Storage | None = None


_Berths = dict[Form, Layout | List]


def _identity(shape: Shape) -> Hashable:
    """Of an object that an iteration has made."""
    if isinstance(shape, View):
        return shape.array if shape.array.local else None
    return shape.birth if isinstance(shape, List | Lazy | Window) else None


def _thing(berth: Layout | List) -> Hashable:
    return berth.birth if isinstance(berth, List) else berth.array


def _contents(value: Object, place: Hashable) -> Iterator[tuple[Hashable, Object]]:
    for _, case in shapes.cases(value):
        if isinstance(case.shape, Tuple):
            for k, part in enumerate(shapes.parts(case)):
                yield from _contents(part, (place, k))
        else:
            yield place, case


class Moves:
    """The `Porter` of one scope or loop."""

    def __init__(self, m: Walk, is_loop: bool) -> None:
        self._m = m
        self._key = "berths", m.origin, is_loop
        self._since = m.now()
        self._is_root = is_loop and not m.depth
        self._is_loop = is_loop
        self._berths = self._made("berth")
        # Where one iteration's objects are read to make the next's, those wait here meanwhile.
        self._quays = self._made("quay") if is_loop else {}

    def _made(self, role: str) -> _Berths:
        m, made = self._m, dict[Form, Layout | List]()
        for form in m.facts.shapes.get(self._key, ()):
            if form.lengths is None:
                made[form] = lists.make(m, None, form.kind, (self._key, role, form))
            else:
                made[form] = berth = views.allocate(m, form.kind, form.lengths)
                strides.store(m, berth.view(), form.storage)
        return made

    def _is_inside(self, shape: Shape) -> bool:
        things = filter(None, map(_identity, shapes.within(shape)))
        times = (x.time if isinstance(x, shapes.Birth) else self._m.born[x] for x in things)
        return any(time > self._since for time in times)

    def _form(self, place: Hashable, value: Object) -> Form | None:
        """None if it can stay where it is."""
        m, shape = self._m, value.shape
        if not self._is_inside(shape):
            return None
        if isinstance(shape, List | Window):
            form = Form(place, shape.kind, None)
        elif arrays.is_array(value):
            known = (
                x if isinstance(x, Const) or x in m.inputs.params else OPEN
                for x in arrays.extents(value)
            )
            lengths = tuple(views.length(m, x) for x in known)
            form = Form(place, arrays.kind_of(m, value), lengths, strides.moved(m, value))
        else:
            raise Unsupported(f"{shapes.describe(shape)} that outlives the branch that made it")
        own = (x for other, x in self._berths.items() if other.place == place)
        at_home = _identity(shape) in map(_thing, own)
        return None if at_home and self._is_plain(value) else form

    @staticmethod
    def _is_plain(value: Object) -> bool:
        return not isinstance(value.shape, View) or set(value.shape.picks) <= {
            shapes.Pick.WHOLE,
            shapes.Pick.PREFIX,
        }

    def _forms(self, luggage: Luggage) -> Iterator[tuple[Form, Object]]:
        for key, value in luggage.items():
            if value.leaves or isinstance(value.shape, View | List | Tuple | shapes.Compound):
                for place, part in _contents(value, key):
                    if form := self._form(place, part):
                        yield form, part

    def inspect(self, luggage: Luggage) -> None:
        if forms := [form for form, _ in self._forms(luggage)]:
            if self._is_root:
                raise Unsupported("a list or an array that one iteration makes for the next")
            known = self._m.facts.shapes.get(self._key, ())
            self._m.facts.settle(self._key, tuple(dict.fromkeys((*known, *forms))))

    def carry(self, luggage: Luggage) -> Luggage:
        m = self._m
        for value in luggage.values() if self._is_loop else ():
            for part in shapes.within(value.shape):
                if isinstance(part, Tuple) and part.origin:
                    m.spoil(part.origin)  # so it cannot be handed over
        if not self._berths:
            return {}
        places = {(p, _identity(x.shape)) for k, v in luggage.items() for p, x in _contents(v, k)}
        for thing, times in Counter(thing for _, thing in places if thing).items():
            if (
                times > 1
                and (thing.time if isinstance(thing, shapes.Birth) else m.born[thing]) > self._since
            ):
                m.spoil(thing)
        own = set(map(_thing, self._berths.values()))
        moving = {form.place for form, _ in self._forms(luggage) if form in self._berths}
        reads_own = any(not own.isdisjoint(m.memories(x.shape)) for _, x in self._forms(luggage))
        moved = {k: x for k, x in luggage.items() if any(p in moving for p, _ in _contents(x, k))}
        for berths in [self._quays] * (reads_own and self._is_loop) + [self._berths]:
            moved = {k: self._moved(x, k, berths) for k, x in moved.items()}
        return moved

    def _moved(self, value: Object, place: Hashable, berths: _Berths) -> Object:
        if not self._is_inside(value.shape):
            return value
        if isinstance(value.shape, shapes.Choice):
            action: Callable[[Object], list[Object]] = lambda x: [self._moved(x, place, berths)]  # noqa: E731
            return self._m.paths.switch(shapes.cases(value), action)[0]
        if isinstance(value.shape, Tuple):
            parts = (self._moved(x, (place, k), berths) for k, x in enumerate(shapes.parts(value)))
            return shapes.with_parts(value.shape, list(parts))
        form = self._form(place, value)
        return self._copy(value, berths[form]) if form and form in berths else value

    def _copy(self, value: Object, berth: Layout | List) -> Object:
        m = self._m
        m.consult(value, repeatedly=False)
        (m.renew if m.is_fresh(_identity(value.shape)) else m.spoil)(_thing(berth))
        if isinstance(berth, List):
            (m.renew if lists.take_displays(m, value.shape) else m.spoil)(("displays", berth.birth))
            lists.copy_into(m, berth, run := sequences.run(m, value))
            lists.resize(m, berth, views.length(m, run.extent))
            return Object(berth)
        arrays.copy_into(m, berth := views.resized(berth, arrays.extents(value)), value)
        return berth.view()
