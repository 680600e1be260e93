"""A tile on a GPU with no shared memory. A thread keeps a few neighbouring items in registers."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from liftgpu.codegen.expressions import Expression
from liftgpu.codegen.tiles.lanes import Lanes
from liftgpu.codegen.tiles.lockstep import Segment
from liftgpu.codegen.tiles.tile import WIDEST_ACCESS, Bundle

_WORDS = {4: "u32", 8: "u64", WIDEST_ACCESS: "uint4"}


class GroupLanes(Lanes):
    """What all tiles on a GPU have in common."""

    @property
    def _turns(self) -> str:
        return "u32 lg_tile = LG_GROUP; lg_tile < (u32)lg_items; lg_tile += LG_GROUPS"

    def _thread(self, k: int) -> str:
        """Return the thread's place among those of the tile, along an axis."""
        columns = self._tile.threads[self._axes[-1]]
        if len(self._axes) == 1:
            return "(i32)LG_LANE"
        return f"(i32)((u32)LG_LANE {'%' if k == self._axes[-1] else '/'} {columns})"

    @contextlib.contextmanager
    def _unrolled(self, axes: Sequence[int]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for k in axes:
                lane, count = self._lanes[k], self._tile.each[k]
                head = f"LG_UNROLL for (i32 {lane} = 0; {lane} < {count}; ++{lane})"
                stack.enter_context(self._out.braces(head))
                self._lane(k, lane)
            yield

    def _lane(self, k: int, lane: str) -> None:
        self._number(k, f"lg_from{k} + {lane}")


class ThreadLanes(GroupLanes):
    """A thread whose items reach an end, or a margin, runs them one by one."""

    def _work(self) -> None:
        out, each, margins = self._out, self._tile.each, self._item.margins
        if self._stage.kernel.polls:
            self._skip_if_stopped()
        for k in self._axes:
            out.line(f"lg_from{k} += {self._thread(k)}{f' * {each[k]}' * (each[k] > 1)};")
        if self._tile.items == self._tile.group and not (any(margins) or self._tile.bundles):
            self._alone()
            return
        tests = [f"lg_from{k} >= {margin}" for k, margin in enumerate(margins) if margin]
        reaches = ((k, each[k] + margins[k]) for k in self._nest if k in self._axes or margins[k])
        tests += (f"lg_from{k} + {reach} <= (i32)lg_count{k}" for k, reach in reaches)
        with out.braces(f"if ({' && '.join(tests)})"):
            self._together()
        with out.braces("else"):
            for k in self._nest:
                out.line(f"const i32 lg_to{k} = lg_min_i32(lg_from{k} + {each[k]}, lg_count{k});")
            self._one_by_one()

    def _alone(self) -> None:
        self._out.line(f"const i32 {', '.join(f'lg_n{k} = lg_from{k}' for k in self._nest)};")
        inside = " && ".join(f"lg_n{k} < (i32)lg_count{k}" for k in self._axes)
        with self._out.braces(f"if ({inside})"):
            self._items.one()

    def _body(self) -> None:
        names = [self._declare(bundle) for bundle in self._tile.bundles]
        self._transfer(names, "load", "lg_fetch")
        super()._body()
        self._transfer(names, "store", "lg_flush")

    def _declare(self, bundle: Bundle) -> str:
        """Each row's elements, which are also a few words."""
        out, array, width = self._out, bundle.ops[0].attribute, len(bundle.ops)
        *rows, column = self._axes
        count = width * self._tile.each[column]
        word = min(size := count * array.type.dtype.itemsize, WIDEST_ACCESS)
        members = f"{array.type} items[{count}]; {_WORDS[word]} words[{size // word}];"
        name = out.names.new(f"{array.name}_{'in' if bundle.ops[0].results else 'out'}")
        out.line(f"union {{ {members} }} {name}{''.join(f'[{self._tile.each[k]}]' for k in rows)};")
        name += "".join(f"[{self._lanes[k]}]" for k in rows)
        for offset, place in enumerate(bundle.places):
            index = f"lg_column * {width} + {offset}" if width > 1 else "lg_column"
            out.bind(place, Expression(f"{name}.items[{index}]"))
        return f"{array.type}, {_WORDS[word]}, {name}"

    def _transfer(self, names: Sequence[str], kind: str, helper: str) -> None:
        *rows, column = self._axes
        for name, ((first, *_), _) in zip(names, self._tile.bundles, strict=True):
            if first.kind == kind:
                with self._unrolled(rows) if rows else self._out.braces():
                    indices = first.operands[: len(first.attribute.shape)]
                    start = self._evaluate(indices, {column: f"lg_from{column}"})
                    element = self._out.effects.element(first.attribute, start)
                    self._out.line(f"{helper}({name}, {element});")

    def _over(self, run: Segment) -> contextlib.AbstractContextManager[None]:
        return self._unrolled([k for k in self._axes if k in run.variance])
