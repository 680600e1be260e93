"""Runs a function as `instrument` rewrites it, and records a graph of every value it computes."""

from __future__ import annotations

import ast
import contextlib
import inspect
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import numpy as np

from bench.loops.instrument import Untraceable, rewritten
from bench.loops.suite import Array

TEXT = "<traced text>"

EXTREMA = (("min", (min, np.minimum, np.fmin)), ("max", (max, np.maximum, np.fmax)))
MUTABLE = (list, dict, set, bytearray)


@dataclass(eq=False, slots=True)
class Node:
    """A value, an access ("read", "write") or a decision ("test", "exit")."""

    op: str
    inputs: Sequence[Node]
    value: Any
    statement: int
    time: int
    guard: Node | None = None  # the latest decision that let this happen
    location: Hashable = None  # an element's address, or a variable's (frame, name)
    source: Node | None = None  # the previous write to the location
    name: str = ""
    role: str = ""  # of a write: "min" or "max" as in `best = x`, "companion" as in `where = i`
    leaves: Sequence[Entry] = ()  # of an exit: the loops that it could have ended


@dataclass(eq=False)
class Entry:
    """One run of a loop, as times in the list of nodes."""

    line: int
    variable: str
    statement: int
    starts: list[int] = field(default_factory=list)
    end: int | None = None
    exhausted: bool = False  # otherwise the last iteration was cut short


@dataclass
class Frame:
    number: int
    locals: frozenset[str]
    aliases: dict[str, str] = field(default_factory=dict)
    loops: list[Entry] = field(default_factory=list)
    result: Node | None = None


class Tracer:
    """Rewritten code calls these methods. `entries` has the outermost function's loops."""

    key = np.s_
    refusal = Untraceable

    def __init__(self, definitions: Mapping[int, ast.FunctionDef] | None = None) -> None:
        self.nodes: list[Node] = []
        self.entries: list[Entry] = []
        self.stack: list[Node] = []
        self.guard: Node | None = None
        self._definitions = definitions or {}
        self._statement = 0
        self._frames: list[Frame] = []
        self._written: dict[Hashable, Node] = {}
        self._rewritten: dict[FunctionType, Callable[..., Any] | None] = {}
        self._maps: dict[int, tuple[Array, Array]] = {}

    def run(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        if not self._rewrite(function):
            raise Untraceable(f"no source for {function!r}")
        for value in (function, *arguments):
            self.apply("constant", self.mark(), value)
        return self.call(0, function, *arguments)

    @property
    def started(self) -> bool:
        return self._statement > 0

    def mark(self) -> int:
        return len(self.stack)

    def at(self, statement: int) -> None:
        """All that a helper does belongs to the statement that called it."""
        if len(self._frames) == 1:
            self._statement = statement

    def refuse(self, what: str) -> None:
        if self._looping():
            raise Untraceable(f"{what} in a loop")

    def apply(self, op: str, mark: int, value: Any) -> Any:
        inputs = self._take(mark)
        if op in ("choose min", "choose max"):
            op, inputs = op.removeprefix("choose "), list(inputs[0].inputs)
        if op not in ("tuple", "choose", "shape") and (elements := self._contents(inputs)):
            op, inputs = "other", inputs + elements
        self.stack.append(self._node(op, inputs, value))
        return value

    def get(self, name: str, value: Any) -> Any:
        alias = self._frames[-1].aliases.get(name, name)
        self.stack.append(self._read(self._variable(name), alias, (), value))
        return value

    def set(self, name: str, value: Any, node: Node, role: str = "") -> Any:
        self._write(self._variable(name), name, (node,), value, role)
        return value

    def load(self, mark: int, base: Any, index: Any) -> Any:
        value = base[index]
        if not isinstance(base, np.ndarray):
            if not isinstance(base, (tuple, str, bytes, range, *MUTABLE)):
                self.refuse(f"a load from a {type(base).__name__}")
            return self.apply("other", mark, value)
        inputs = self._take(mark)
        inputs += self._contents(inputs[1:])
        name = inputs[0].name
        if isinstance(value, np.ndarray) and np.may_share_memory(value, base):
            node = self._node("other", inputs, value)
            node.name = name
        else:
            reads = [self._read(at, name, inputs, None) for at in self._addresses(base, index)]
            node = self._node("other", reads, value) if np.ndim(value) else reads[0]
        self.stack.append(node)
        return value

    def store(self, mark: int, base: Any, index: Any, value: Any, node: Node, role: str) -> None:
        base[index] = value
        place = self._take(mark)
        if not isinstance(base, np.ndarray):
            self.refuse(f"a store into a {type(base).__name__}")
            return
        inputs = [node, *place, *self._contents([node, *place[1:]])]
        for address in self._addresses(base, index):
            self._write(address, place[0].name, inputs, None, role)

    def updated(self, value: Any, before: Node, node: Node) -> None:
        """`a += x` changes an array in place."""
        if isinstance(value, np.ndarray):
            for address in self._addresses(value, ...):
                self._write(address, before.name, (node,), None, "")
        elif isinstance(value, MUTABLE):
            self.refuse(f"an update of a {type(value).__name__}")

    def part(self, node: Node, position: int, count: int) -> Node:
        if node.op == "tuple" and len(node.inputs) == count:
            return node.inputs[position]
        if node.op == "return":
            part = self.part(node.inputs[0], position, count)
            return self._node("return", (part,), part.value, node.guard)
        return self._node("other", (node, *self._contents([node])), None)

    def call(self, mark: int, function: Any, /, *args: Any, **keywords: Any) -> Any:
        rewritten = self._rewrite(function)
        if rewritten is None:
            return self._call_opaque(mark, function, args, keywords)
        given = self._take(mark)[1:]
        code = function.__code__
        frame = Frame(len(self.nodes), frozenset(code.co_varnames + code.co_cellvars))
        names = (*code.co_varnames[: min(len(args), code.co_argcount)], *keywords)
        if len(given) != len(names):
            self.refuse("a call with a variable number of arguments")
        before = self.guard
        self._frames.append(frame)
        try:
            for name, node in zip(names, given, strict=False):
                self.set(name, node.value, node)
                if isinstance(node.value, np.ndarray) and node.name:
                    frame.aliases[name] = node.name
            value = rewritten(*args, **keywords)
        finally:
            self._frames.pop()
            self.guard = before
        self.stack.append(frame.result or self._node("constant", (), None))
        return value

    def give(self, value: Any) -> Any:
        self._frames[-1].result = self._node("return", (self.stack.pop(),), value, self.guard)
        return value

    def test(self, value: Any) -> Any:
        inputs = [self.stack.pop()]
        self.guard = self._node("test", inputs + self._contents(inputs), None, self.guard)
        return value

    def join(self, before: Node | None, jumps: Sequence[str]) -> None:
        """What follows a branch still depends on it if the branch could have jumped away."""
        inner, self.guard = self.guard, before
        if jumps and inner:
            loops = self._frames[-1].loops
            leaves = loops[:] if "return" in jumps else loops[-1:] if "break" in jumps else []
            self.guard = self._node("exit", (inner,), None, before)
            self.guard.leaves = leaves[:-1] if "continue" in jumps else leaves

    def enter(self, line: int, variable: str) -> Entry:
        entry = Entry(line, variable, self._statement)
        self._frames[-1].loops.append(entry)
        if len(self._frames) == 1:
            self.entries.append(entry)
        return entry

    def leave(self, entry: Entry, before: Node | None, jumps: Sequence[str]) -> None:
        if entry.end is None:
            entry.end = len(self.nodes)
            self._frames[-1].loops.pop()
            self.at(entry.statement)
            self.join(before, jumps)

    def again(self, entry: Entry) -> None:
        self.at(entry.statement)
        entry.starts.append(len(self.nodes))

    def proceed(self, value: Any) -> Any:
        before = self.guard
        self.test(value)
        self.join(before, ("break",))
        return value

    def iterate(self, entry: Entry, iterable: Iterable[Any]) -> Iterator[Any]:
        header, iterator = self.guard, iter(iterable)
        assert header is not None
        while True:
            self.again(entry)
            mark = self.mark()
            try:
                item = next(iterator)
            except StopIteration:
                del self.nodes[entry.starts.pop() :], self.stack[mark:]
                entry.exhausted = True
                return
            self.stack.append(self._node("other", (header, *self._take(mark)), None))
            yield item

    def elements(self, iterable: Any) -> Any:
        """An array is read an element at a time, as the loop over it advances."""
        if isinstance(iterable, Iterator):
            raise Untraceable(f"a loop over a {type(iterable).__name__}")
        if not isinstance(iterable, np.ndarray):
            return iterable
        node = self.stack.pop()
        self.stack.append(self._node("other", (node,), None))
        return _Elements(self, iterable, node)

    def _call_opaque(self, mark: int, function: Any, args: Any, keywords: Any) -> Any:
        owner = getattr(function, "__self__", None)
        operands = (owner, *args, *keywords.values())
        arrays = [each for each in operands if isinstance(each, np.ndarray)]
        value = function(*args, **keywords)
        fills = value is None or any(value is array for array in arrays)
        foreign = not _in_library(function)
        if isinstance(owner, MUTABLE) or function is next or (arrays and (fills or foreign)):
            self.refuse(f"a call of {getattr(function, '__name__', function)}")
        for node in self.stack[mark:]:
            if node.op == "tuple" or (node.value is function and isinstance(owner, np.ndarray)):
                self.stack += self._contents(node.inputs)
        op = next((op for op, family in EXTREMA if function in family), "other")
        return self.apply("shape" if function is len else op, mark, value)

    def _rewrite(self, function: Any) -> Callable[..., Any] | None:
        if not isinstance(function, FunctionType) or _in_library(function):
            return None
        if function not in self._rewritten:
            code = function.__code__
            if code.co_filename == TEXT:
                tree = self._definitions.get(code.co_firstlineno)
            else:
                tree = _definition(function)
            self._rewritten[function] = rewritten(function, tree, self) if tree else None
        return self._rewritten[function]

    def _looping(self) -> bool:
        return bool(self._frames and self._frames[0].loops)

    def _take(self, mark: int) -> list[Node]:
        taken = self.stack[mark:]
        del self.stack[mark:]
        return taken

    def _node(self, op: str, inputs: Sequence[Node], value: Any, guard: Node | None = None) -> Node:
        node = Node(op, inputs, value, self._statement, len(self.nodes), guard)
        self.nodes.append(node)
        return node

    def _variable(self, name: str) -> Hashable:
        frame = self._frames[-1]
        return (frame.number if name in frame.locals else None, name)

    def _read(self, location: Hashable, name: str, inputs: Sequence[Node], value: Any) -> Node:
        node = self._node("read", inputs, value)
        node.location, node.name, node.source = location, name, self._written.get(location)
        return node

    def _write(
        self, location: Hashable, name: str, inputs: Sequence[Node], value: Any, role: str
    ) -> None:
        node = self._node("write", inputs, value, self.guard)
        node.location, node.name, node.source = location, name, self._written.get(location)
        if role == "always" and self.guard:
            node.guard = self.guard.guard
        else:
            node.role = role
        self._written[location] = node

    def _contents(self, nodes: Sequence[Node]) -> list[Node]:
        """Reads every element of the nodes that are whole arrays."""
        return [
            self._read(address, node.name, (node,), None)
            for node in nodes
            if isinstance(node.value, np.ndarray) and self._looping()
            for address in self._addresses(node.value, ...)
        ]

    def _addresses(self, array: Array, index: Any) -> list[int]:
        if id(array) not in self._maps:
            addresses = np.full(array.shape, array.ctypes.data, dtype=np.int64)
            positions = np.indices(array.shape, sparse=True)
            for axis, stride in enumerate(array.strides):
                addresses += positions[axis] * stride
            self._maps[id(array)] = array, addresses  # kept alive, so no address is reused
        found = self._maps[id(array)][1][index]
        return found.ravel().tolist() if isinstance(found, np.ndarray) else [int(found)]


@dataclass
class _Elements:
    tracer: Tracer
    array: Array
    node: Node

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, index: int) -> Any:
        if index >= len(self.array):
            raise IndexError(index)
        self.tracer.stack.append(self.node)
        return self.tracer.load(self.tracer.mark() - 1, self.array, index)


def _in_library(function: Any) -> bool:
    if not isinstance(function, FunctionType):
        return type(function).__module__.partition(".")[0] in ("builtins", "numpy")
    package = (function.__module__ or "").partition(".")[0]
    return package == "numpy" or package in sys.stdlib_module_names


def _definition(function: FunctionType) -> ast.FunctionDef | None:
    with contextlib.suppress(OSError, SyntaxError):
        lines, first = inspect.getsourcelines(function.__code__)
        indented = lines[0][0].isspace()
        module = ast.parse("if 1:\n" * indented + "".join(lines))
        ast.increment_lineno(module, first - 1 - indented)
        tree = module.body[0].body[0] if isinstance(module.body[0], ast.If) else module.body[0]
        if isinstance(tree, ast.FunctionDef) and tree.name == function.__code__.co_name:
            return tree
    return None
