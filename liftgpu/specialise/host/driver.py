"""Specialising one step of a loop, or a run of statements, as a host program.

The walk and the lowerings are those of a kernel. What differs is that arrays can outlive the step,
that NumPy itself can be called, and that what is not supported ends only the path that reaches it.
"""

from __future__ import annotations

import contextlib
import inspect
import operator
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, cast

import numpy as np

from liftgpu.errors import Declined, Obstacle, Reason, Unsupported
from liftgpu.frontend.graph import RESULT
from liftgpu.ir.core import LOOPS, TRUE, Block, Function, Op, Value
from liftgpu.ir.kernel import OPEN, Array
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.ir.program import ITEM, Attribute, Program, Target
from liftgpu.ir.types import NUMBERS, Type
from liftgpu.packing.columns import ITEMS, By, Slot
from liftgpu.specialise.activation import Activation
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import NOTHING, AbstractValue, AllocSite, Lazy, Packed, Static
from liftgpu.specialise.core.assumptions import Assumptions, Restart
from liftgpu.specialise.core.inputs import Inputs
from liftgpu.specialise.core.paths import PathEnds
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.signature import FRAME, read_local
from liftgpu.specialise.core.specialiser import NONE, Context
from liftgpu.specialise.driver import STALE_VIEW, Driver
from liftgpu.specialise.host import libraries, offloads, products, reductions, selections
from liftgpu.specialise.host.objects import Boxer, ask, number_in
from liftgpu.specialise.host.stand_ins import is_any_stale
from liftgpu.specialise.library import packed, short_lists
from liftgpu.specialise.library.ndarrays import (
    arrays,
    indexing,
    program_recipes,
    strides,
    ufuncs,
    updates,
)

_CHEAP = 12  # additions for an element of an expression, which are repeated to spare storing it
_LOAD = 2  # additions
_ASSIGNED = "assigned attributes"


def specialise_step(
    function: Function, inputs: Inputs, context: Context, head_start: set[Hashable]
) -> Program:
    """`function` is a lifted loop, of whose body the program is made.

    What it learns is left in `head_start`. That spares most walks if it is typed again, for a
    variable whose class has changed or because it has missed its deadline.
    """
    assumptions = Assumptions([*strides.ALWAYS_TRACKED, *head_start])
    try:
        while True:  # or until the budget runs out
            with contextlib.suppress(Restart):
                return HostDriver(inputs, context, assumptions, function).program()
    finally:
        head_start |= assumptions.about_the_code()


class HostDriver(Driver):
    def __init__(
        self, inputs: Inputs, context: Context, assumptions: Assumptions, function: Function
    ) -> None:
        super().__init__(inputs, context, assumptions)
        self.is_program = self.on_host = True
        self.depth = 1
        self._function = function
        self._loop = next(op for op in function.body.ops if op.kind in LOOPS)
        self._entries = offloads.entries(function.body)
        self._unreachable: set[Op] = set()  # past the tests of `while` loops that have ended
        self._readers = defaultdict[AllocSite, set[Hashable]](set)  # of each lazy array
        self._costs: dict[arrays.Element, int] = {}  # by what gives a lazy array's elements
        self._escaping: set[Array] = set()
        self._growing: set[int] = set()  # the inputs that are lists which grow
        self._converts = False
        self._obstacles: dict[int, Reason] = {}  # by line

    def program(self) -> Program:
        body = self._walk(self._run_step)
        if self._obstacles and not any(op.kind == "return" for op in body.walk()):
            raise Declined(next(iter(self._obstacles.values())))
        if is_any_stale(body, self.pinned):
            raise Declined(STALE_VIEW)
        self._check_objects()
        made = [op.attribute for op in body.walk() if op.kind in ("allocate", "adopt")]
        return Program(
            self._function.name,
            tuple(self.inputs.arrays),
            Block(tuple(self.inputs.params), body.ops),
            {x: self.storage[x].order if x in self.storage else x.order for x in made},
            {x: self.inputs.elements[x] for x in made if x in self.inputs.elements},
            frozenset(self._escaping),
            frozenset(self._growing),
            self._converts,
            self._obstacles,
            self.builder.trapped,
        )

    def _run_step(self) -> None:
        for attribute in self.assumptions.shapes.get(_ASSIGNED, ()):
            self.paths.state[attribute] = packed.single(self, *attribute)
            self.paths.state[_ASSIGNED, attribute] = abstract.literal(False)
        names = [self._loop.body.params[0].name] if self._loop.kind == "py.for" else []
        item = [self.inputs.get(read_local, FRAME, ITEM, name) for name in names]
        self._run(self._loop.body, self._call, item)

    def _check_objects(self) -> None:
        inputs = self.inputs
        if inputs.stacks or inputs.buffers or any(array.boxed for array in inputs.arrays):
            raise Declined("Beside its array statements, it goes through lists or objects.")
        read = {use.source for use in inputs.signature.claims}
        self.assumptions.need(*(("is read", source) for source in read & self._growing))
        assigned = {x.source for x in self.assumptions.shapes.get(_ASSIGNED, ())}
        if any(use.source in assigned and use.slot == ITEMS for use in inputs.signature.claims):
            raise Declined("Beside its array statements, it indexes a list that it assigns to.")

    # The ends of a step

    def _step(self, op: Op, call: Activation) -> None:
        if op.kind == "py.enter":
            return
        if op in self._unreachable:
            raise Raises
        if call.entry and not call.position:  # so that reports name only the user's lines
            call.position = self.builder.position
        if op.kind == "jump" and op.attribute is self._loop.attribute:
            self._finish(op, call)
        if op.kind == "return" and not call.returns:  # CPython ends the loop
            raise Raises
        super()._step(op, call)

    def _finish(self, jump: Op, call: Activation) -> None:
        self.origin, self.builder.position = jump, jump.position
        assigned: dict[Target, AbstractValue] = {
            param.name: self._object(value, call)
            for param, value in zip(self._loop.carried, jump.operands, strict=True)
            if value is not param
        }
        for attribute in self.assumptions.shapes.get(_ASSIGNED, ()):
            (is_assigned,) = self.paths.state[_ASSIGNED, attribute].leaves
            cases = [(is_assigned, self.paths.state[attribute]), (TRUE, AbstractValue(NOTHING))]
            assigned[attribute] = abstract.choose(self.builder, cases)
        try:
            kept = [selections.gathered(self, x) for x in assigned.values()]
            objects, _ = self._kept(kept)
        except Unsupported as what:
            line = jump.position.line if RESULT in assigned else 0  # of the `return`
            self._leave(Reason(f"It uses {what}.", line=line))
        self.builder.emit("return", objects, attribute=tuple(assigned))
        raise PathEnds

    def _kept(self, values: Sequence[AbstractValue]) -> tuple[list[Value], set[Array]]:
        boxer = Boxer(self, is_kept=True)
        objects = list(map(boxer.box, values))
        self._escaping |= boxer.arrays
        return objects, boxer.arrays

    def _results(
        self, op: Op, call: Activation, operands: list[AbstractValue]
    ) -> Sequence[AbstractValue]:
        try:
            return super()._results(op, call, operands)
        except Obstacle as obstacle:
            if call.position or not self.on_host:  # what is around it may yet turn to NumPy
                raise
            if op.kind == "py.for":
                self.assumptions.need(("on host", op))
            self._leave(replace(obstacle.reason, line=op.position.line))

    def _leave(self, obstacle: Reason) -> NoReturn:
        """Make this path a side exit."""
        self.restart_unrolled()
        self._obstacles.setdefault(self.builder.position.line, obstacle)
        raise Raises

    # Inner loops

    def _for(
        self, op: Op, call: Activation, inits: list[AbstractValue], iterable: AbstractValue
    ) -> Sequence[AbstractValue]:
        results = self._offloaded(op, call, iterable)
        return super()._for(op, call, inits, iterable) if results is None else results

    def _while(
        self, op: Op, call: Activation, inits: list[AbstractValue]
    ) -> Sequence[AbstractValue]:
        """After its kernel, the host makes the test that leaves the loop."""
        if (results := self._offloaded(op, call, None)) is None:
            return super()._while(op, call, inits)
        self._unreachable |= (unreachable := set(offloads.past_the_test(op.body, op.attribute)))
        try:
            self._run(op.body, call, results)
        finally:
            self._unreachable -= unreachable
        raise PathEnds

    def _offloaded(
        self, op: Op, call: Activation, iterable: AbstractValue | None
    ) -> Sequence[AbstractValue] | None:
        """Return None if the program is to take the loop in."""
        if not (self.on_host and op in self._entries):
            return None
        if (outcomes := offloads.outcomes_of(self, op)) is None:
            return None
        entry, unchanging = self._entries[op], set(self._function.body.params)
        variables = {
            name: None if x in unchanging and x.name == name else self._object(x, call)
            for name, x in zip(entry.attribute, entry.operands, strict=True)
        }
        variables |= {
            x.name: self._object(y, call) for x, y in zip(op.carried, op.inits, strict=True)
        }
        gathered = {name: x and selections.gathered(self, x) for name, x in variables.items()}
        return offloads.offload(self, op, iterable, gathered, outcomes)

    def _is_sequential(self, op: Op) -> bool:
        inner = (x for x in op.body.walk() if x in self._entries) if op in self._entries else ()
        has_offloads = any(offloads.outcomes_of(self, x) is not None for x in inner)
        return has_offloads or super()._is_sequential(op) or ("on host", op) in self.assumptions

    # Lazy arrays

    def _op(
        self, op: Op, call: Activation, operands: list[AbstractValue]
    ) -> Sequence[AbstractValue]:
        if op.kind in ("py.getitem", "py.setitem"):
            *item, a, subscript = operands
            if arrays.is_array(a) and abstract.is_tuple(subscript.shape) and subscript.shape.items:
                view, parts = indexing.within_subarray(self, a, abstract.parts(subscript))
                operands = operands if view is a else [*item, view, *parts]
        if any(map(selections.holds_one, operands)):
            results = selections.lower(self, op, operands) if self.on_host else None
            if results is not None:
                return results
            operands = [selections.gathered(self, x) for x in operands]
        if op.kind == "if" and self.on_host and any(raising := [*map(_only_raises, op.bodies)]):
            # What follows a test that raises is then in no branch, so its arrays need not move.
            holds = self.truth(abstract.bound(operands[0]))
            self.builder.check(self.builder.apply("not", holds) if raising[0] else holds)
            self._run(op.bodies[raising[0]], call)
        results = super()._op(op, call, operands)
        if op.kind == "py.call" and self.on_host and not call.position:
            self._converts |= any(
                isinstance(x.shape, abstract.View) and not x.shape.array.local for x in results
            )
        return results

    def consult(self, value: AbstractValue, repeatedly: bool = True) -> AbstractValue:
        if isinstance(shape := value.shape, Lazy) and self.on_host and repeatedly:
            (readers := self._readers[shape.alloc_site]).add(self.origin)
            if len(readers) > 1:
                self.spare(value)
        return super().consult(value, repeatedly)

    def spare(self, value: AbstractValue) -> None:
        if not (self.on_host and isinstance(value.shape, Lazy)):
            return
        if ("eager", value.shape.alloc_site.origin) in self.assumptions:
            return
        if self._element_cost(value) > _CHEAP:
            self.materialise(site := value.shape.alloc_site)
            axes = tuple(range(value.shape.rank))
            lengths = tuple(arrays.extents(value))
            self.to_be_made.setdefault(
                site, Array("", NUMBERS[value.shape.kind], lengths, axes, True)
            )

    def _element_cost(self, value: AbstractValue) -> int:
        """Try the code that a kernel would have for one element. Raises as that would."""
        shape = value.shape
        assert isinstance(shape, Lazy)
        if shape.element not in self._costs:
            indices = [Value(Type.I64) for _ in arrays.extents(value)]
            trial = self.try_out(partial(arrays.element, self, value, indices))
            self._costs[shape.element] = sum(map(_cost, trial.walk()))
        return self._costs[shape.element]

    # The library

    def call(
        self, callee: AbstractValue, /, *arguments: AbstractValue, **keywords: AbstractValue
    ) -> AbstractValue:
        function = callee.shape.value if isinstance(callee.shape, Static) else None
        if libraries.is_numpys(function):
            arguments = tuple(short_lists.all_as_now(self, x) for x in arguments)
            keywords = {name: short_lists.all_as_now(self, x) for name, x in keywords.items()}
        if not (self.on_host and libraries.is_offered(function)):
            return super().call(callee, *arguments, **keywords)

        def settled(values: list[AbstractValue]) -> list[AbstractValue]:
            named = dict(zip(keywords, values[len(arguments) :], strict=True))
            return [self._library(function, values[: len(arguments)], named)]

        return self.split([*arguments, *keywords.values()], settled)[0]

    def _library(
        self, function: Any, given: list[AbstractValue], keywords: dict[str, AbstractValue]
    ) -> AbstractValue:
        """Fuse the function if a kernel can, and is the better at it."""
        if recipe := self._recipe(function, given, keywords):
            with contextlib.suppress(Unsupported, Obstacle):
                return self.apply(recipe, *given, **keywords)
        is_whole = len(given) == 1 and not keywords and arrays.extents(given[0])
        if is_whole and reductions.is_reduction(function):
            return reductions.reduce(self, function, given[0])
        if (axis := reductions.axis_of_a_sum(self, function, given, keywords)) is not None:
            return reductions.sum_along(self, function, given[0], axis)
        if "out" in keywords and libraries.can_store(self, function, keywords["out"]):
            return self._into(function, given, keywords)
        if ufuncs.has_output(function, given, keywords):
            return ufuncs.into(self, function, given, keywords)
        if not keywords and products.is_fusable(self, function, given):
            return products.fused(self, function, *given)
        if not keywords and products.is_inner(self, function, given):
            return products.inner(self, function, *given)
        is_along_an_axis = function is np.linalg.norm and keywords.get("axis", NONE) != NONE
        if is_along_an_axis or not libraries.is_preferred(function):
            with contextlib.suppress(Unsupported, Obstacle):
                result = super().call(AbstractValue(Static(function)), *given, **keywords)
                if isinstance(result.shape, Lazy):
                    self._element_cost(result)
                return result
        return libraries.call(self, function, given, keywords)

    def _into(
        self, function: Any, given: list[AbstractValue], keywords: dict[str, AbstractValue]
    ) -> AbstractValue:
        """Lower a call whose `out` is just like the array that it would otherwise make."""
        out, others = keywords["out"], {k: x for k, x in keywords.items() if k != "out"}
        updates.store_like(self, out, self._library(function, given, others))
        return out

    def _recipe(
        self, function: Any, given: list[AbstractValue], keywords: dict[str, AbstractValue]
    ) -> Any:
        """Return the function's recipe, if it has one that takes these arguments."""
        if function not in program_recipes.RECIPES or self.context.exact or self.builder.trapped:
            return None
        recipe, allowed = program_recipes.RECIPES[function]
        try:
            bound = inspect.signature(recipe).bind(*given, **keywords).arguments
        except TypeError:
            return None
        return recipe if all(self._sort(x) in allowed[k] for k, x in bound.items()) else None

    def _sort(self, value: AbstractValue) -> object:
        if arrays.is_array(value):
            return arrays.kind_of(self, value), len(arrays.extents(value))
        return value.shape.value if isinstance(value.shape, Static) else value.shape.python_class()

    def _operate(
        self, name: str, attribute: object, count: int, operands: list[AbstractValue]
    ) -> Sequence[AbstractValue]:
        indexer = operands and libraries.INDEXERS.get(operands[0].shape.python_class())
        if self.on_host and name == "getitem" and indexer:
            return [libraries.call(self, indexer, operands[1:], {})]
        if self.on_host and operands and arrays.is_array(operands[0]):
            method = vars(np.ndarray).get(str(attribute)) if name == "attribute" else None
            if libraries.is_offered(method):
                return [
                    abstract.compound(abstract.Method, [AbstractValue(Static(method)), *operands])
                ]
            if described := self._description(name, attribute, operands):
                return [described]
            if name == "getitem":
                operands = [operands[0], self._with_arrays(operands[1])]
            if name == "getitem" and (pickers := _pickers(operands[1])):
                if all(arrays.kind_of(self, x) is not np.bool_ for x in pickers):
                    with contextlib.suppress(Unsupported):
                        return super()._operate(name, attribute, count, operands)
                if selection := selections.select(self, *operands):
                    return [selection]
                return [libraries.call(self, libraries.picked, operands, {})]
        if self.on_host and name == "getitem" and (number := number_in(self, *operands)):
            return [number]
        return super()._operate(name, attribute, count, operands)

    def _with_arrays(self, subscript: AbstractValue) -> AbstractValue:
        """Return it with an array for each list among its parts, as NumPy takes those."""
        if not abstract.is_tuple(subscript.shape):
            return subscript
        parts = abstract.parts(subscript)
        are_lists = [x.shape.python_class() is list for x in parts]
        pairs = zip(parts, are_lists, strict=True)
        return abstract.pack([arrays.as_array(self, x) if is_list else x for x, is_list in pairs])

    def _description(
        self, name: str, attribute: object, operands: list[AbstractValue]
    ) -> AbstractValue | None:
        """Answer a question about an array as an object, which only a real one can."""
        if name == "is" and arrays.is_array(operands[1]):
            return ask(self, operator.is_, bool, operands)
        if name != "attribute" or attribute not in ("strides", "base"):
            return None
        (a,) = operands
        if attribute == "strides":
            axes = range(len(arrays.extents(a)))
            return abstract.pack([ask(self, partial(_stride, k), int, [a]) for k in axes])
        array, storage = arrays.as_view(self, a).array, strides.stored(self, a)
        is_view = storage.is_view or storage.may_have_base
        is_unknown = is_view or array in self.adopted or OPEN in array.shape
        if is_unknown or not array.local:
            raise Unsupported("the attribute `base` of this array")
        whole = AbstractValue(abstract.View.of(array))
        return NONE if isinstance(a.shape, Lazy) or a == whole else whole

    # Objects that the program is given

    def assign_slot(self, holder: AbstractValue, slot: Hashable, item: AbstractValue) -> bool:
        """An attribute is one more variable of the program, as is an item that is already there."""
        shape, slot = holder.shape, cast(Slot, slot)
        assert isinstance(shape, Packed)
        is_there = slot.by is By.ATTRIBUTE or (
            slot.name is not None and packed.get(self, holder, slot).shape != NOTHING
        )
        if shape.rank or not is_there:
            raise Unsupported("such a change to a list or a dict, beside array statements")
        attribute, known = Attribute(shape.source, slot), self.assumptions.shapes.get(_ASSIGNED, ())
        self.assumptions.settle(_ASSIGNED, tuple(dict.fromkeys((*known, attribute))))
        self.paths.state[attribute] = item
        self.paths.state[_ASSIGNED, attribute] = abstract.literal(True)
        return True

    def append_to(self, target: AbstractValue, item: AbstractValue) -> bool:
        shape = target.shape
        assert isinstance(shape, Packed)
        if shape.rank or shape.kind is not list:
            raise Unsupported("a change to a list in a list, beside array statements")
        if ("is read", shape.source) in self.assumptions:
            raise Unsupported("`append` on a list that it also reads, beside array statements")
        self._growing.add(shape.source)
        column = self.builder.emit("input", (), [Value(Type.OBJECT)], shape.source).result
        objects, kept = self._kept([item])
        self.appended |= kept
        self.builder.emit("append", [column, *objects])
        return True


def _only_raises(block: Block) -> bool:
    return block.ops[-1].kind == "fault" and not any(op.bodies for op in block.ops)


def _stride(axis: int, array: Any) -> int:
    return int(array.strides[axis])


def _cost(op: Op) -> int:
    if op.kind in PRIMITIVES:
        return 0 if op.result.type is Type.I64 else PRIMITIVES[op.kind].cost
    return _LOAD if op.kind == "load" else _CHEAP * (op.kind in LOOPS)


def _pickers(subscript: AbstractValue) -> list[AbstractValue]:
    """Return the arrays in a subscript."""
    parts = abstract.parts(subscript) if abstract.is_tuple(subscript.shape) else [subscript]
    return [x for x in parts if arrays.extents(x)]
