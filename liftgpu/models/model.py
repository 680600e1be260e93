"""`code_model`, and the model that it returns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from types import FunctionType, MethodType
from typing import Any

from liftgpu.decorated.function import decorated
from liftgpu.errors import Declined, LiftError
from liftgpu.ir import core as ir
from liftgpu.models.building import Rule, fresh_body, transformed_body
from liftgpu.models.control import Control
from liftgpu.models.dot import draw
from liftgpu.models.lifting.lowering import lower
from liftgpu.models.lifting.operations import Definition, globals_in
from liftgpu.models.rules import Broken, is_name, verify
from liftgpu.models.text.describer import Describer, lift
from liftgpu.models.text.reader import read
from liftgpu.models.text.resolver import resolve
from liftgpu.models.text.table import Contents
from liftgpu.models.text.writer import write
from liftgpu.models.views import Block, Body, Frozen, Operation, Value, Values


class _NoBytecode(LiftError, TypeError):
    """It is the wrong kind of argument, and also something that cannot be modelled."""


def code_model(function: Callable[..., Any]) -> CodeModel:
    """The model of a function, a method or a lambda, from its bytecode.

    Raises `LiftError`, with the construct and its line, if no model would behave as it does.
    """
    plain: Any = function.__func__ if isinstance(function, staticmethod | classmethod) else function
    receiver: tuple[object, ...] = ()
    if isinstance(plain, MethodType):
        plain, receiver = plain.__func__, (plain.__self__,)
    if state := decorated(plain):
        plain = state._original
    if not isinstance(plain, FunctionType):
        raise _NoBytecode(f"code_model needs a Python function, not {type(plain).__name__!r}")
    try:
        code = lift(plain)
    except Declined as declined:
        raise LiftError(f"{plain.__qualname__} cannot be modelled. {declined}") from None
    describer = Describer(Contents((), (), {}, plain.__code__.co_filename), plain.__globals__)
    describer.root(plain, code, receiver)
    return CodeModel(describer.contents())


class CodeModel(Frozen):
    """A function as an immutable tree: operations hold bodies, and bodies hold blocks.

    Models are equal if their texts are, apart from source lines and the names of values.
    """

    _contents: Contents

    def __init__(self, contents: Contents) -> None:
        if not isinstance(contents, Contents):
            raise TypeError("use code_model, CodeModel.from_text or CodeModel.build to get a model")
        self._set(_contents=contents)

    @classmethod
    def build(cls, name: str, parameters: Sequence[str], fill: Callable[..., object]) -> CodeModel:
        """A new function. `fill` is called with a builder, and a value for each parameter."""
        if isinstance(parameters, str):
            raise TypeError("the parameters are a sequence of names, not one string")
        if not callable(fill):
            raise TypeError(f"`fill` is a function, not {type(fill).__name__!r}")
        parameters = tuple(parameters)
        for word in (name, *parameters):
            if not is_name(word):
                raise LiftError(f"{word!r} cannot name a function or a parameter.")
        if len(set(parameters)) < len(parameters):
            raise LiftError(f"Two parameters of {name} have one name.")
        describer = Describer(Contents(()), None)
        body = fresh_body(describer, fill, parameters)
        code = ir.Op("py.function", (), (ir.Value(),), Definition(name, parameters), (body,))
        return _checked(code, describer.contents())

    @classmethod
    def from_text(cls, text: str) -> CodeModel:
        """Runs and imports nothing. Bad text raises a `ValueError` with a `line` and a `column`."""
        if not isinstance(text, str):
            raise TypeError(f"the text of a model is a str, not {type(text).__name__!r}")
        return cls(read(text))

    @property
    def name(self) -> str:
        return str(dict(self._contents.function.named).get("name", self._code.attribute.name))

    @cached_property
    def body(self) -> Body:
        return Body(self._code.body, None, Values(self._contents))

    @property
    def parameters(self) -> tuple[Value, ...]:
        return self.body.blocks[0].parameters

    def walk(self) -> Iterator[Operation]:
        """Every operation, each before those in its bodies."""
        return self.body.walk()

    def uses(self, value: Value) -> tuple[Operation, ...]:
        """The operations that have the value as an operand, in the order of `walk`."""
        if not isinstance(value, Value):
            raise TypeError(f"only a value has uses, not {type(value).__name__!r}")
        if not value.is_constant:
            self._place(value)
        return tuple(self._users.get(value, ()))

    def dominates(
        self, first: Operation | Block | Value, second: Operation | Block | Value
    ) -> bool:
        """Whether every path to the second passes the first. A value stands for its owner."""
        return self._control.dominates(self._place(first), self._place(second))

    def transform(self, rule: Rule) -> CodeModel:
        """A copy, for which `rule(operation, builder)` decides what each operation becomes.

        The rule returns None to keep the operation, or the values that replace its results.
        """
        if not callable(rule):
            raise TypeError(f"a rule is a function, not {type(rule).__name__!r}")
        space = self._contents.live.get(self._contents.function.parts[1].number)
        describer = Describer(self._contents, space)
        body = transformed_body(describer, self.body, rule)
        if space is not None:
            describer.globals(space, globals_in(body))
        return _checked(replace(self._code, bodies=(body,)), describer.contents())

    def lower(self) -> CodeModel:
        """A copy whose loops, branches and scopes have become flat blocks."""
        return _checked(replace(self._code, bodies=(lower(self._code.body),)), self._contents)

    def to_text(self) -> str:
        return write(self._contents)

    def to_dot(self) -> str:
        """A drawing, for Graphviz."""
        return draw(self.name, self.body, self._control)

    def to_function(self, namespace: Mapping[str, Any] | None = None) -> Callable[..., Any]:
        """A Python function. `namespace` supplies or replaces globals, cells and defaults."""
        if not isinstance(namespace, Mapping | None):
            raise TypeError(f"a namespace is a mapping, not {type(namespace).__name__!r}")
        return resolve(self._contents, namespace or {})

    def __eq__(self, other: object) -> bool:
        return self._essence == other._essence if isinstance(other, CodeModel) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._essence)

    def __reduce__(self) -> tuple[Any, ...]:
        return CodeModel.from_text, (self.to_text(),)

    def __copy__(self) -> CodeModel:
        return self

    def __deepcopy__(self, memo: object) -> CodeModel:
        return self

    def __str__(self) -> str:
        return self.to_text()

    def __repr__(self) -> str:
        return f"<code model of {self.name}>"

    @property
    def _code(self) -> ir.Op:
        return self._contents.codes[0]

    @cached_property
    def _essence(self) -> str:
        return write(self._contents, plain=True)

    @cached_property
    def _control(self) -> Control:
        return Control(self.body)

    @cached_property
    def _users(self) -> dict[Value, list[Operation]]:
        users = defaultdict(list)
        for op in self.walk():
            for operand in dict.fromkeys(op.operands):
                users[operand].append(op)
        return users

    def _place(self, thing: Operation | Block | Value) -> Operation | Block:
        place = thing.owner if isinstance(thing, Value) else thing
        if place is None or place not in self._control.numbers:
            raise LiftError(f"{thing!r} has no place in this model of {self.name}.")
        return place


def _checked(code: ir.Op, contents: Contents) -> CodeModel:
    try:
        verify(code)
    except Broken as broken:
        where = f" ({broken.op.position})" if broken.op.position.line else ""
        raise LiftError(
            f"The model of {code.attribute.name} is invalid: {broken}{where}."
        ) from None
    return CodeModel(replace(contents, codes=(code, *contents.codes[1:])))
