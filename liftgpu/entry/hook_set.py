"""Which loops of a function have hooks, and the copy of the function with just those.

Under `auto` a hook has to pay its way. One whose loop's account runs out is switched off at once,
and the next call runs code without it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import CodeType, FunctionType

from liftgpu.dispatch.sites import Site
from liftgpu.entry.call import ENTRY_SECONDS, DispatchConfig
from liftgpu.entry.hooks import Hook
from liftgpu.frontend.admission import with_comprehensions
from liftgpu.frontend.graph import Graph
from liftgpu.frontend.splice import splice


class HookSet:
    def __init__(
        self,
        function: FunctionType,
        graphs: Sequence[Graph],
        config: DispatchConfig,
        on_removal: Callable[[], None],
    ) -> None:
        """`graphs` are those of the function's code and of its comprehensions, outermost first."""
        self._original = function
        self._graphs = graphs
        self._config = config
        self._sites = config.sites
        self._on_removal = on_removal
        self._hooks: dict[int, Hook] = {}
        self._copies: dict[frozenset[int], FunctionType] = {}
        self.function: FunctionType | None = None  # the copy to call, until a hook comes or goes
        self.renew()

    def renew(self) -> None:
        """Catch up with the configuration's segments, after a cut."""
        sites = {n: self._sites[n] for n in self._config.devices if n not in self._hooks}
        new = {n: Hook(n, x.is_exposed, bool(x.compiler.changing)) for n, x in sites.items()}
        self._hooks = self._hooks | new
        for number in self._hooks:
            if self._sites[number].is_superseded:
                self.discard(number)

    @property
    def active(self) -> frozenset[int]:
        return frozenset(n for n, hook in self._hooks.items() if hook.switch)

    @property
    def missing(self) -> list[Site]:
        """The loops that have none."""
        sites = (self._sites[n] for n, hook in self._hooks.items() if not hook.switch)
        return [site for site in sites if not site.loop.is_segment]

    def missing_from(self, function: object) -> list[Site]:
        """Return the loops that have no hook in one of the copies, or have lost theirs since."""
        built = next(numbers for numbers, copy in list(self._copies.items()) if copy is function)
        return [self._sites[n] for n, x in self._hooks.items() if not (n in built and x.switch)]

    @property
    def codes(self) -> list[CodeType]:
        """Of all the copies, any of which may still be running."""
        return [
            x for copy in list(self._copies.values()) for x in with_comprehensions(copy.__code__)
        ]

    def add(self, number: int) -> None:
        hook = self._hooks.get(number)
        if hook is not None and not (hook.switch or self._sites[number].is_superseded):
            hook.switch[:] = [True]
            self.function = None

    def remove(self, number: int) -> None:
        """Take out a hook that does not pay, unless it was asked for."""
        if number in self._config.optional:
            self.discard(number)

    def discard(self, number: int) -> None:
        if self._hooks[number].switch:
            self._hooks[number].switch.clear()
            self.function = None
            if (site := self._sites[number]).is_offloaded:
                site.leave(site.precautions.debt, is_settled=True)
            self._on_removal()

    def was_idle(self) -> None:
        """Charge for a call that has reached no hook."""
        for number in self.active.intersection(self._config.optional):
            account = self._sites[number].account
            account.add(-ENTRY_SECONDS)
            if account.balance < 0:
                self.remove(number)

    def refresh(self) -> FunctionType:
        """Return the copy that has the active hooks, and make it the one to call."""
        if (active := self.active) not in self._copies:
            self._copies.setdefault(active, self._spliced(active))  # another thread may be quicker
        function = self.function = self._copies[active]
        return function

    def _spliced(self, active: frozenset[int]) -> FunctionType:
        spliced: dict[int, CodeType] = {}
        loops = [self._sites[n].loop for n in sorted(active)]
        for graph in reversed(self._graphs):
            hooked = (x for x in loops if x.graph.code is graph.code)
            code = splice(graph, {x: self._hooks[x.site] for x in hooked})
            constants = tuple(spliced.get(id(x), x) for x in code.co_consts)
            code = spliced[id(graph.code)] = code.replace(co_consts=constants)
        original = self._original
        copy = FunctionType(code, original.__globals__, closure=original.__closure__)
        copy.__defaults__, copy.__kwdefaults__ = original.__defaults__, original.__kwdefaults__
        return copy
