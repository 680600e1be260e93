"""Give one value to a variable that starts as an int, and that items make a float.

After `best = 0`, the loop carries a float and a *flag* that says if it is still the int.
Each use then has a form for either class, which hides that it is a sum or an extreme:

    select(flag, 0.0 < x, best < x)        becomes        best < x

That is right if the float starts as the number that the int's form has. Only the variable's class
after the loop then needs the flag.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from liftgpu.analysis.recurrences.carried import Merges
from liftgpu.analysis.workgroups.threads import is_items
from liftgpu.ir.builder import Builder
from liftgpu.ir.core import FALSE, TRUE, Block, Const, Op, Value
from liftgpu.ir.kernel import Kernel
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.ir.rewrite import rewrite, substitute
from liftgpu.passes.cleanup import clean

_BOUNDS = 3  # the operands of a `for` loop before its initial values


class _Unfit(Exception):
    """The loop does more with the float than this pass understands."""


class _Merger(NamedTuple):
    start: Const  # the float's new initial value
    forms: dict[Value, Value]  # the float's form of each use, by the select that it replaces


def merge_classes(kernel: Kernel) -> Kernel:
    forms: dict[Value, Value] = {}

    def rule(loop: Op) -> Iterable[Op]:
        inits = loop.inits if is_items(loop) else ()
        flags = [k for k, init in enumerate(inits) if init == TRUE]
        floats = [k for k, init in enumerate(inits) if init.type.is_float]
        after = []
        for flag, place in itertools.product(flags, floats):
            try:
                merger = _Uses(loop, flag, place).merger()
            except _Unfit:
                continue
            forms.update(merger.forms)
            # While the flag is set, the code after the loop still gets the old initial value.
            old, new = loop.results[place], Value(merger.start.type, loop.results[place].name)
            after.append(Op("select", (loop.results[flag], inits[place], new), (old,)))
            operands = _with(loop.operands, _BOUNDS + place, merger.start)
            loop = replace(loop, operands=operands, results=_with(loop.results, place, new))
        return loop, *after

    body = rewrite(kernel.body, rule)
    return clean(replace(kernel, body=substitute(body, forms))) if forms else kernel


def _with(values: Sequence[Value], position: int, new: Value) -> tuple[Value, ...]:
    return (*values[:position], new, *values[position + 1 :])


class _Uses:
    """Those of the float that a loop carries at a `place`, beside a `flag` at another."""

    def __init__(self, loop: Op, flag: int, place: int) -> None:
        """Raises `_Unfit`."""
        self._flags = _Copies(loop, flag, place).flags
        self._users = Merges(loop.body).users
        self._definitions = loop.body.definitions()
        # What each copy of a carried int is, by that copy and the flag that says so.
        self._ints: dict[tuple[Value, Value], Const] = {}
        for k, init in enumerate(loop.inits):
            if isinstance(init, Const) and init.type.is_integer:
                with contextlib.suppress(_Unfit):
                    self._ints |= dict.fromkeys(_Copies(loop, flag, k).flags.items(), init)

    def merger(self) -> _Merger:
        """Raises `_Unfit` unless every use has two forms, and the int's all have one number."""
        starts, forms = set[Value](), {}
        for copy, flag in self._flags.items():
            for select, form in self._selects(copy, flag):
                starts.update(self._under(flag, x) for x in self._counterparts(copy, select))
                forms[select.result] = form
        match list(starts):
            case [Const() as start]:
                return _Merger(start, forms)
        raise _Unfit

    def _selects(self, copy: Value, flag: Value) -> Iterator[tuple[Op, Value]]:
        """Yield the selects between the two forms of a copy's uses, each with the float's form."""
        for use in self._users[copy]:
            if use.kind == "jump":
                continue
            if use.kind not in PRIMITIVES:
                raise _Unfit
            if use.result in self._flags:  # it only makes another copy
                continue
            form = copy if use.kind == "select" else use.result
            for select in [use] if form is copy else self._users[form]:
                if select.kind != "select" or select.operands[::2] != (flag, form):
                    raise _Unfit
                yield select, form

    def _counterparts(self, copy: Value, select: Op) -> Iterator[Value]:
        """Yield what the int's form has in the places of the copy. All else must be the same."""
        _, for_int, for_float = select.operands
        if for_float is copy:
            yield for_int
            return
        int_form, float_form = self._definitions.get(for_int), self._definitions[for_float]
        if not int_form or int_form.kind != float_form.kind:
            raise _Unfit
        for counterpart, operand in zip(int_form.operands, float_form.operands, strict=True):
            if operand is copy:
                yield counterpart
            elif counterpart != operand:
                raise _Unfit

    def _under(self, flag: Value, value: Value) -> Value:
        """Return the value as it is where this flag is set, and so an int is still what it was."""
        op = self._definitions.get(value)
        if op and op.kind == "convert" and (op.operands[0], flag) in self._ints:
            return Builder().convert(self._ints[op.operands[0], flag], value.type)
        return value


class _Copies:
    """Follows a carried value through the branches of a loop, to the values that may still be it.

    Each such *copy* has one of the `flags`, which says that the carried flag was set, and that the
    value has not been replaced since.
    """

    def __init__(self, loop: Op, flag: int, place: int) -> None:
        """Raises `_Unfit` unless each change to the value at the `place` clears the `flag`."""
        self.flags = {loop.carried[place]: loop.carried[flag]}
        self._loop, self._flag, self._place = loop, flag, place
        self._scopes = {op.attribute for op in loop.body.walk() if op.kind == "scope"}
        self._follow(loop.body)

    def _follow(self, block: Block) -> None:
        for op in block.ops:
            for body in op.bodies:
                self._follow(body)
            if op.kind == "scope":
                self._after_scope(op)
            elif op.kind == "select":
                self._after_select(op, block)
            elif op.kind == "jump" and op.attribute not in self._scopes:
                self._check_jump(op)

    def _after_scope(self, scope: Op) -> None:
        columns = zip(*(x.operands for x in scope.body.jumps_to(scope.attribute)), strict=True)
        ways: dict[Value, Sequence[Value]] = dict(zip(scope.results, columns, strict=False))
        for result in ways:
            self._merge(result, ways)

    def _after_select(self, select: Op, block: Block) -> None:
        """One on the copy's own flag is a use. Any other merges, as all on its condition do."""
        condition, _, otherwise = select.operands
        if self.flags.get(otherwise) is not condition:
            twins = (x for x in block.ops if x.kind == "select" and x.operands[0] is condition)
            self._merge(select.result, {x.result: x.operands[1:] for x in twins})

    def _merge(self, result: Value, ways: Mapping[Value, Sequence[Value]]) -> None:
        """`ways` has what the result and those merged with it are on each way there."""
        if self.flags.keys().isdisjoint(ways[result]):
            return
        for flag, inputs in ways.items():
            if all(map(self._is_flag_of, inputs, ways[result])):
                self.flags[result] = flag
        if result not in self.flags:
            raise _Unfit

    def _check_jump(self, jump: Op) -> None:
        """A loop may get a copy only in the value's own place, with its flag beside it."""
        others = list(jump.operands)
        if jump.attribute is self._loop.attribute:
            value = others.pop(self._place)
            if not self._is_flag_of(jump.operands[self._flag], value):
                raise _Unfit
        if not self.flags.keys().isdisjoint(others):
            raise _Unfit

    def _is_flag_of(self, flag: Value, value: Value) -> bool:
        """That of a value which is no copy is always clear."""
        return self.flags.get(value, FALSE) == flag
