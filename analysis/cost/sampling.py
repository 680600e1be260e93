"""Trip counts that depend on data, estimated by running a few iterations.

The kernel is cut down to what decides its loops and branches, and that slice becomes a Python
function. It reads the caller's arrays and keeps its stores to itself. Where a loop's iterations do
not affect each other it takes one of them, which then stands for all.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

from liftgpu.analysis.cfg.liveness import is_pure, live_operations, live_values
from liftgpu.ir.core import LOOPS, Block, Const, Label, Op, Value
from liftgpu.ir.kernel import Array, Kernel
from liftgpu.ir.operators import MATH, evaluate
from liftgpu.ir.types import Scalar, Type

_SAMPLES = 256
# In lines of the slice, each of which takes some 30 ns: for one sample, and for all of them.
_FUEL, _LEAST_LINES, _MOST_LINES = 150_000, 20_000, 400_000
_SHARE = 0.02  # of the lines that the whole loop would take
_SLOW_LINE = 150  # lines' worth, for an operation that only the reference interpreter has
_UNFINISHED = 16  # times as long as it was let run, is the guess for a sample that runs out
# Multiples of each are spread evenly over the unit interval, and independently of the others'.
_STRIDES = [math.sqrt(prime) % 1 for prime in (5, 2, 3, 7, 11, 13, 17, 19)]

_FUNCTIONS = {row.name: row.python for row in MATH if row.python}
_SYMBOLS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "floordiv": "//",
    "mod": "%",
    "and": "&",
    "or": "|",
    "xor": "^",
    "lt": "<",
    "le": "<=",
    "eq": "==",
    "ne": "!=",
    "shr": ">>",
}
_TEMPLATES = {
    **{name: f"{{0}} {symbol} {{1}}" for name, symbol in _SYMBOLS.items()},
    "shl": "{0} << min({1}, 64)",
    "neg": "-{0}",
    "abs": "abs({0})",
    "max": "max({0}, {1})",
    "min": "min({0}, {1})",
    "select": "{1} if {0} else {2}",
    "wrap": "{0}",
}
_MAY_WRAP = frozenset({"add", "sub", "mul", "shl", "neg", "convert"})


class _OutOfFuel(Exception):
    pass


class Sampler:
    def __init__(self, kernel: Kernel, labels: Sequence[Label]) -> None:
        self._loops = len(labels)
        writer = _Writer(kernel, labels)
        self._sample: Callable[..., None] | None = None
        if not writer.needs_native_code:
            with contextlib.suppress(SyntaxError, RecursionError):  # it nests too deeply for Python
                self._sample = writer.function()
        self._step = writer.cost  # which is at most all of the slice

    def runs(
        self, scalars: Sequence[Scalar], arrays: Sequence[NDArray[Any]], count: int, items: int
    ) -> list[float] | None:
        """Estimate each loop's iterations within one of the outermost loop's `count`.

        None if every sample would fault.
        """
        if not self._sample:
            return None
        totals, taken, steps = [0.0] * self._loops, 0, 0
        most = max(_FUEL // self._step, 8)
        for number in range(min(_SAMPLES, items)):
            counts, fuel, factor = [0.0] * self._loops, iter(range(most)), 1
            try:
                self._sample(number + 0.5, counts, fuel, *arrays, *scalars)
            except _OutOfFuel:
                factor = _UNFINISHED
            except (ArithmeticError, LookupError, ValueError):  # where the kernel would fault
                factor = 0
            totals = [total + factor * x for total, x in zip(totals, counts, strict=True)]
            taken, steps = taken + bool(factor), steps + next(fuel, most) + 1
            affordable = _SHARE * count * sum(totals) / max(taken, 1) * self._step
            if steps * self._step > min(max(affordable, _LEAST_LINES), _MOST_LINES):
                break
        return [1.0, *(total / taken for total in totals[1:])] if taken else None


class _Writer:
    """Scopes and loops all become loops, and `going` says which of them a `break` is bound for."""

    def __init__(self, kernel: Kernel, labels: Sequence[Label]) -> None:
        self._kernel = kernel
        self._counters = {label: k for k, label in enumerate(labels)}
        self._targets = {op.attribute: op for op in kernel.body.walk() if op.bodies}
        self._loaded: set[Array] = set()
        size = -1
        while size != (size := len(self._loaded)):
            self._kept = live_operations(kernel.body, self._matters)
            self._loaded = {op.attribute for op in self._kept if op.kind == "load"}
        self._live = live_values(kernel.body, self._matters)
        self._stored = self._loaded & kernel.written
        # Whether it needs a native call that would change the caller's arrays, or has no address.
        helpers = (op for op in kernel.find("call_pure_extern") if op.attribute.helper)
        self.needs_native_code = any(
            op.attribute in self._loaded or not self._live.isdisjoint(op.results)
            for op in (*kernel.find("address_of", "call_extern"), *helpers)
        )
        self._names: dict[object, str] = {}
        self._namespace: dict[str, Any] = {"OutOfFuel": _OutOfFuel}
        self._lines: list[str] = []
        self._indent = 0
        self.cost = 1  # of all its lines

    def _matters(self, op: Op) -> bool:
        return op.kind in ("if", "scan") or (op.kind == "store" and op.attribute in self._loaded)

    def function(self) -> Callable[..., None]:
        kernel = self._kernel
        parameters = map(self._name, (*kernel.arrays, *kernel.body.params))
        with self._suite(f"def sample(number, counts, fuel, {', '.join(parameters)}):"):
            self._line("going = 0")
            for array in self._loaded:
                self._line(f"{self._name(array)}_stores = {{}}")
            self._block(kernel.body, None, "1")
        exec("\n".join(self._lines), self._namespace)
        function: Callable[..., None] = self._namespace["sample"]
        return function

    def _name(self, thing: object) -> str:
        name = self._names.setdefault(thing, f"v{len(self._names)}")
        if isinstance(thing, Const | Label) or callable(thing):
            self._namespace[name] = thing.value if isinstance(thing, Const) else thing
        return name

    def _line(self, text: str) -> None:
        self._lines.append(" " * self._indent + text)

    @contextlib.contextmanager
    def _suite(self, head: str) -> Iterator[None]:
        self._line(head)
        self._indent += 1
        yield
        self._indent -= 1

    def _assign(self, targets: Sequence[Value], values: Sequence[Value]) -> None:
        pairs = [pair for pair in zip(targets, values, strict=False) if pair[0] in self._live]
        if pairs:
            self._line(" = ".join(", ".join(map(self._name, x)) for x in zip(*pairs, strict=True)))

    def _block(self, block: Block, inside: Op | None, weight: str) -> None:
        for op in block.ops:
            if op.kind == "if":
                heads = f"if {self._name(op.operands[0])}:", "else:"
                for head, arm in zip(heads, op.bodies, strict=True):
                    with self._suite(head):
                        self._block(arm, inside, weight)
            elif op.kind == "jump":
                self._assign(self._targets[op.attribute].merged, op.operands)
                self._go(op.attribute, inside)
            elif op.kind in ("fault", "return"):
                self._line("return")
            elif op.bodies:
                self._nested(op, inside, weight)
            elif op in self._kept:
                self._line(self._statement(op))
                self.cost += 1

    def _go(self, label: Label, inside: Op | None) -> None:
        assert inside
        if label is not inside.attribute:
            self._line(f"going = {self._name(label)}; break")
        else:
            self._line(f"going = 0; {'continue' if inside.kind in LOOPS else 'break'}")

    def _nested(self, op: Op, inside: Op | None, weight: str) -> None:
        if op.kind in LOOPS:
            self._loop(op, weight)
        else:
            with self._suite("while True:"):
                self._block(op.body, op, weight)
        if inside and op.has_exit:
            with self._suite(f"if going is {self._name(inside.attribute)}:"):
                self._go(inside.attribute, inside)
            self._line("if going: break")

    def _loop(self, op: Op, weight: str) -> None:
        counter = f"counts[{self._counters[op.attribute]}]"
        self._assign(op.carried, op.inits)
        span = f"range({', '.join(map(self._name, op.operands[:3]))})"
        index = self._name(op.body.params[0]) if op.kind == "for" else ""
        if op is self._kernel.loop or self._is_alike(op):
            each, stride = f"{index}_weight", _STRIDES[self._indent % len(_STRIDES)]
            self._line(f"span = {span}")
            self._line(f"{each} = {'1' if op is self._kernel.loop else f'{weight} * len(span)'}")
            self._line(f"{counter} += {each}")
            self._line(f"at = int(number * {stride} % 1 * len(span))")
            with self._suite(f"for {index} in span[at : at + 1]:"):
                self._block(op.body, op, each)
        else:
            with self._suite(f"for {index} in {span}:" if index else "while True:"):
                self._line("if next(fuel, None) is None: raise OutOfFuel")
                self._line(f"{counter} += {weight}")
                self._block(op.body, op, weight)
        self._assign(op.results, op.carried)

    def _is_alike(self, loop: Op) -> bool:
        """Whether one iteration can stand for all."""
        if loop.kind != "for" or loop.has_exit or self._live.intersection(loop.carried):
            return False
        stores = (op for op in loop.body.walk() if op.kind == "store" and op in self._kept)
        return not any(op.attribute.local for op in stores)

    def _statement(self, op: Op) -> str:
        operands = list(map(self._name, op.operands))
        if op.kind == "scan":
            return " = ".join([*map(self._name, op.results), operands[1]])
        if op.kind == "store":
            place = "".join(f"{x}," for x in operands[:-1])
            return f"{self._name(op.attribute)}_stores[({place})] = {operands[-1]}"
        assert is_pure(op)
        return f"{self._name(op.result)} = {self._expression(op, operands)}"

    def _expression(self, op: Op, operands: list[str]) -> str:
        listed, type = "".join(f"{x}," for x in operands), op.result.type
        if op.kind == "load":
            array = self._name(op.attribute)
            held = "0" if op.attribute.local else f"{array}.item({listed})"
            return (
                f"{array}_stores.get(({listed}), {held})" if op.attribute in self._stored else held
            )
        if op.kind == "call_pure_extern":
            self.cost += _SLOW_LINE
            return f"{self._name(op.attribute.evaluate)}({listed})"
        if op.kind in _FUNCTIONS:
            return f"{self._name(_FUNCTIONS[op.kind])}({listed})"
        if op.kind == "not" and type is Type.BOOL:
            return f"not {operands[0]}"
        if op.kind == "convert" and (type.is_float or type.is_integer) and type is not Type.BOOL:
            text = f"{'float' if type.is_float else 'int'}({listed})"
        elif op.kind in _TEMPLATES:
            text = _TEMPLATES[op.kind].format(*operands)
        else:
            self.cost += _SLOW_LINE
            slow = functools.partial(evaluate, op.kind, [x.type for x in op.operands], type)
            return f"{self._name(slow)}({listed})"
        if type.is_integer and op.kind in _MAY_WRAP and type is not Type.BOOL:
            return f"(({text}) - {type.low}) % {1 << type.bits} + {type.low}"
        return text
