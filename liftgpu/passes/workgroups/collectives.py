"""Replace what a loop over items carries by operations across the threads of its group.

Each thread leaves what its items found in *registers*, which are local arrays of one element. After
the loop, `across` combines the running values and `latest` picks the last ones. For a scan the loop
is cut in two: its head finds the terms, and its body starts from what `across` makes of them.

Threads combine in the order of their numbers, which is that of the items unless they take turns.
Where that order shows, such a loop goes in *tiles* of one item for each thread.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from liftgpu.analysis.ranges.ranges import Ranges
from liftgpu.analysis.recurrences.carried import Merges
from liftgpu.analysis.workgroups.threads import Nest
from liftgpu.ir.builder import Builder, constant
from liftgpu.ir.core import FALSE, LOOPS, TRUE, Block, Const, Label, Op, Value, integer
from liftgpu.ir.kernel import Array, Kernel, array_of
from liftgpu.ir.operators import identity
from liftgpu.ir.rewrite import clone, rewrite, substitute
from liftgpu.ir.types import Type
from liftgpu.passes.cleanup import clean
from liftgpu.passes.workgroups.carried import Carried, classify, scanned, without_carried

_SCALE = 2.0**-64  # by which a float sum is taken again, so that it overflows in no order


def add_collectives(
    kernel: Kernel, ranges: Ranges, nests: Sequence[Nest]
) -> tuple[Kernel, list[Nest]]:
    """Also return the nests that it then has, none of whose outermost loops carries anything."""
    by_label = {nest[0].label: nest for nest in nests}
    found = {
        op.attribute: classify(op, by_label[op.attribute], ranges, exact=False)
        for op in kernel.find("for")
        if op.attribute in by_label and op.carried
    }
    same: dict[Value, Value] = {}
    lengths: dict[Value, Value] = {}  # for those in a local array's shape, which passes leave alone

    def rule(op: Op) -> Iterable[Op]:
        if op.kind == "allocate":
            pairs = zip(op.attribute.shape, op.operands, strict=True)
            lengths.update((a, b) for a, b in pairs if a != b and not isinstance(a, Const))
        if op.kind != "for" or op.attribute not in found:
            return (op,)
        builder = Builder(op.position)
        spreader = _Spreader(builder, by_label[op.attribute], found[op.attribute])
        same.update(zip(op.results, spreader.loop(op), strict=True))
        by_label.update((nest[0].label, nest) for nest in spreader.nests)
        return substitute(Block((), tuple(builder.ops)), lengths).ops

    body = substitute(rewrite(kernel.body, rule), same)
    return clean(replace(kernel, body=body)) if found else kernel, list(by_label.values())


class _Spreader:
    def __init__(self, builder: Builder, nest: Nest, carried: Carried) -> None:
        self.nests = [nest]  # the loop's own, and that of its head
        self._builder = builder
        self._carried = carried
        self._totals: list[Value] = []  # of the scans, the first being the running values'

    def loop(self, loop: Op) -> Sequence[Value]:
        """Emit what stands for the loop, and return its results."""
        axis = self.nests[0][0]
        if not (self._carried.is_ordered and axis.strided and axis.trips is None):
            return self._at_once(loop)
        self.nests = [(axis._replace(strided=False),)]
        builder, (start, stop, step), label = self._builder, loop.operands[:3], Label()
        assert isinstance(step, Const)
        first, stride = Value(Type.I64), integer(step.value * axis.threads)
        so_far, results = ([Value(x.type, x.name) for x in loop.carried] for _ in range(2))

        def tile() -> None:
            nearer = "min" if step.value > 0 else "max"
            end = builder.apply(nearer, builder.apply("add", first, stride), stop)
            ends = self._at_once(replace(loop, operands=(first, end, step, *so_far)))
            builder.emit("jump", ends, attribute=label)

        body = builder.block(tile, (first, *so_far))
        builder.emit("for", (start, stop, stride, *loop.inits), results, label, [body])
        return results

    def _at_once(self, loop: Op) -> Sequence[Value]:
        carried, inits = self._carried, loop.inits
        endings: dict[int, Callable[[], Value]] = {}
        starts = {k: inits[k] for k in carried.last}
        for k in carried.last:
            loop = _with_flag(loop, k)
            flag = len(loop.carried) - 1
            starts[flag] = FALSE
            loop, endings[k] = self._last(loop, k, flag)
        for k, operator in carried.operators.items():
            if carried.is_scanned and operator == "add" and inits[k].type.is_float:
                loop, endings[k] = self._last(loop, k, None)  # which has been kept from overflow
            elif carried.is_scanned:
                endings[k] = partial(self._totals.__getitem__, list(carried.operators).index(k))
            else:
                starts[k] = _neutral(operator, inits[k].type)
                loop, endings[k] = self._reduced(loop, k, operator)
        loop = without_carried(loop, starts)
        if not carried.is_scanned:
            self._emit(loop)
        elif any(inits[k].type.is_integer for k in carried.operators):
            self._guarded(self._scanned(loop))
        else:
            self._emit(self._scanned(loop))
        return [endings[k]() for k in range(len(inits))]

    def _emit(self, loop: Op) -> None:
        self._builder.ops.append(loop)
        self._builder.forget_loads()

    def _guarded(self, loop: Op) -> None:
        """Emit it with every subscript checked, and leave the group if an item has faulted.

        Items after that one start from integers that CPython would never reach, and checks may
        have been dropped because it would not.
        """
        builder, under_way = self._builder, self._register("under_way", FALSE)

        def rule(op: Op) -> Iterable[Op]:
            guard, array = Builder(op.position), array_of(op)
            if array and op.kind not in ("allocate", "claim"):
                for index, length in zip(op.operands, array.shape, strict=False):
                    guard.check(guard.apply("le", integer(0), index))
                    guard.check(guard.apply("lt", index, length))
            return (*guard.ops, op)

        loop = _at_each_end(loop, lambda builder, _: builder.store(under_way, (), FALSE))
        ops = (Op("store", (TRUE,), (), under_way), *rewrite(loop.body, rule).ops)
        self._emit(replace(loop, bodies=(Block(loop.body.params, ops),)))
        builder.check(builder.apply("not", self._across("or", builder.load(under_way, ()), FALSE)))

    def _register(self, name: str, start: Value) -> Array:
        register = Array(name or "own", start.type, (), (), dense=True, local=True)
        self._builder.emit("allocate", attribute=register)
        self._builder.store(register, (), start)
        return register

    def _across(self, operator: str, term: Value, start: Value) -> Value:
        results = [Value(term.type) for _ in range(3)]
        return self._builder.emit("across", (term, start), results, operator).results[-1]

    def _last(self, loop: Op, position: int, flag: int | None) -> tuple[Op, Callable[[], Value]]:
        """Return the loop with stores to registers, and a function that emits the result."""
        builder, init, name = self._builder, loop.inits[position], loop.carried[position].name
        own, is_set = self._register(name, init), self._register("is_set", FALSE)

        def keep(builder: Builder, ends: Sequence[Value]) -> None:
            builder.store(own, (), ends[position])
            builder.store(is_set, (), TRUE if flag is None else ends[flag])

        def ending() -> Value:
            operands = builder.load(own, ()), builder.load(is_set, ()), init
            return builder.emit("latest", operands, [Value(init.type, name)]).result

        return _at_each_end(loop, keep), ending

    def _reduced(self, loop: Op, position: int, operator: str) -> tuple[Op, Callable[[], Value]]:
        init, name = loop.inits[position], loop.carried[position].name
        if operator == "add" and init.type.is_float:
            return self._float_sum(loop, position)
        own = self._register(name, _neutral(operator, init.type))

        def keep(builder: Builder, ends: Sequence[Value]) -> None:
            builder.store(own, (), builder.apply(operator, builder.load(own, ()), ends[position]))

        return (
            _at_each_end(loop, keep),
            lambda: self._across(operator, self._builder.load(own, ()), init),
        )

    def _float_sum(self, loop: Op, position: int) -> tuple[Op, Callable[[], Value]]:
        """It is taken in doubles. Where that may overflow and has, its scaled terms are added."""
        builder, init, name = self._builder, loop.inits[position], loop.carried[position].name
        zero, scale = constant(-0.0, Type.F64), constant(_SCALE, Type.F64)
        plain, scaled = self._register(name, zero), self._register(f"{name}_scaled", zero)
        adds_often = _adds_often(loop, position, self.nests[0])

        def keep(builder: Builder, ends: Sequence[Value]) -> None:
            if adds_often:  # so the item's own part may have overflowed
                builder.check(builder.apply("not", builder.apply("isinf", ends[position])))
            term = builder.convert(ends[position], Type.F64)
            for own, part in ((plain, term), (scaled, builder.apply("mul", term, scale))):
                builder.store(own, (), builder.apply("add", builder.load(own, ()), part))

        def ending() -> Value:
            start = builder.convert(init, Type.F64)
            total = self._across("add", builder.load(plain, ()), start)
            if init.type is not Type.F64:
                return builder.convert(total, init.type)
            label, result = Label(), Value(Type.F64, name)

            def again() -> None:
                small = builder.load(scaled, ()), builder.apply("mul", start, scale)
                whole = builder.apply("div", self._across("add", *small), scale)
                builder.emit("jump", [whole], attribute=label)

            arms = Block((), (Op("jump", (total,), attribute=label),)), builder.block(again)
            test = Op("if", (builder.apply("isfinite", total),), bodies=arms)
            return builder.emit("scope", (), [result], label, [Block((), (test,))]).result

        return _at_each_end(loop, keep), ending

    def _scanned(self, loop: Op) -> Op:
        """Emit the head as a loop of its own, and the scans. Return the loop with the rest."""
        builder, (*setup, loop) = self._builder, scanned(loop)
        builder.ops += setup
        scans = [op for op in loop.body.ops if op.kind == "scan"]
        head = Block((), loop.body.ops[: loop.body.ops.index(scans[0])])
        rest = Block(loop.body.params, loop.body.ops[len(head.ops) + len(scans) :])
        owns = [self._register("term", _neutral(op.attribute, op.results[0].type)) for op in scans]
        stores = (Op("store", op.operands[:1], (), x) for op, x in zip(scans, owns, strict=True))
        ops = (*head.ops, *stores, Op("jump", attribute=loop.attribute))
        (first,) = clone([replace(loop, bodies=(Block(loop.body.params, ops),))], {})
        self._emit(first)
        self.nests.append((self.nests[0][0]._replace(label=first.attribute),))
        made, terms = head.definitions(), dict[Value, Value]()
        for op, own in zip(scans, owns, strict=True):
            (term, start), loaded = op.operands, builder.load(own, ())
            self._totals.append(total := Value(term.type, op.results[0].name))
            builder.emit("across", (loaded, start), (*op.results, total), op.attribute)
            terms |= {term: loaded} if term in made else {}
        return replace(loop, bodies=(substitute(rest, terms),))


def _neutral(operator: str, type: Type) -> Value:
    return constant(identity(operator, type), type)


def _at_each_end(loop: Op, fill: Callable[[Builder, Sequence[Value]], None]) -> Op:
    """`fill` emits what is to come last in an iteration, given the values that it passes on."""

    def rule(op: Op) -> Iterable[Op]:
        builder = Builder(op.position)
        if op.kind == "jump" and op.attribute is loop.attribute:
            fill(builder, op.operands)
        return (*builder.ops, op)

    return replace(loop, bodies=(rewrite(loop.body, rule),))


def _adds_often(loop: Op, position: int, nest: Nest) -> bool:
    """Whether a thread may add several terms in one iteration."""
    held = Merges(loop.body).holders([loop.carried[position]], ("add", "sub", "select"))
    once = {axis.label for axis in nest if not axis.strided}
    ops = [op for op in loop.body.walk() if not held.isdisjoint(op.operands)]
    repeats = any(op.kind in LOOPS and op.attribute not in once for op in ops)
    return repeats or sum(op.kind in ("add", "sub") for op in ops) > 1


def _with_flag(loop: Op, position: int) -> Op:
    """Have it carry one more value: whether the one at this position has been replaced."""
    merges = Merges(loop.body)
    flags = {x: Value(Type.BOOL) for x in merges.holders([loop.carried[position]], ("select",))}

    def extended(values: Sequence[Value], merged: Sequence[Value]) -> tuple[Value, ...]:
        pairs = zip(values, merged, strict=False)
        return (*values, *(flags.get(x, TRUE) for x, target in pairs if target in flags))

    def widened(op: Op) -> Op:
        bounds, indices = LOOPS[op.kind]
        params = (*op.body.params[:indices], *extended(op.carried, op.carried))
        return replace(
            op,
            operands=(*op.operands[:bounds], *extended(op.inits, op.carried)),
            results=extended(op.results, op.carried),
            bodies=(Block(params, op.body.ops),),
        )

    def rule(op: Op) -> Iterable[Op]:
        if op.kind == "jump":
            target = loop if op.attribute is loop.attribute else merges.targets[op.attribute]
            return (replace(op, operands=extended(op.operands, target.merged)),)
        if op.kind == "scope":
            return (replace(op, results=extended(op.results, op.results)),)
        if op.kind == "select" and op.result in flags:
            operands = (op.operands[0], *(flags.get(x, TRUE) for x in op.operands[1:]))
            return op, replace(op, operands=operands, results=(flags[op.result],))
        return (widened(op) if op.kind in LOOPS else op,)

    return widened(replace(loop, bodies=(rewrite(loop.body, rule),)))
