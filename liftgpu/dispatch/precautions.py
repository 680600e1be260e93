"""When `auto` lets CPython go on with a loop for a while, before it spends any time on it.

CPython is making progress meanwhile, so a precaution that was needless costs only a little gain.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator
from concurrent.futures import Future

from liftgpu.account import ANALYSIS, Account
from liftgpu.clock import thread_time
from liftgpu.codegen.plan import Plan
from liftgpu.ir.budget import Overdue, deadline
from liftgpu.runtime.cost.profile import PYTHON
from liftgpu.runtime.devices import builds
from liftgpu.runtime.devices.device import Device
from liftgpu.runtime.placement.decision import Decision
from liftgpu.runtime.support.backoff import Backoff

_LEAST_ANALYSIS = 0.12  # seconds that one gets, even if that overdraws the account
_CHEAP_PACKING = 2e-4  # seconds
_GAMBLES, _RICH = 2, 20  # packings that do not wait, given so many times their cost
_UNPROMISING = 0.3  # seconds in the accounts, for a loop that will probably be declined
_LEAST_ITERATION = 30e-9  # seconds in CPython
_WORTH_A_TRIAL, _TIMING = 0.05, 0.01  # seconds in CPython: of a job, and to measure its pace
# Seconds in a loop's account: that earn it a hook at first and at most, and that it then keeps.
_FIRST_PROBATION, _LAST_PROBATION, _PROBATION = 4e-4, 0.2, 1e-3
_LARGE_DATA = 1 << 20  # bytes
_HOT = 0.015  # seconds in CPython
_TIMINGS = 3  # that are tried for one loop, since its entries may end sooner

COMPILING = "Its kernel was still being compiled."
_TIMED = "CPython was being timed on it, for a comparison with its kernel."
_IN_DEBT = "Kernels have not saved as much time on it as they have cost."
_PACKING = "It ends sooner than its lists and objects could be packed for a kernel."
_UNAFFORDABLE = "It has not run for long enough to repay analysing it."


class Postponed(Exception):
    """CPython is to run the loop for so many `seconds`, or else until the `build` is done."""

    def __init__(
        self,
        reason: str,
        seconds: float = math.inf,
        build: Future[None] | None = None,
        is_imminent: bool = False,
    ) -> None:
        """If a launch `is_imminent`, the loops inside wait too."""
        super().__init__(reason)
        self.reason = reason
        self.seconds = seconds
        self.build = build
        self.is_imminent = is_imminent

    @property
    def is_settled(self) -> bool:
        """Whether it rests on something that was found, and not just on a lack of time so far."""
        return not self.is_imminent and self.reason != _UNAFFORDABLE


class Precautions:
    """Those of one loop. Each check raises `Postponed`."""

    def __init__(self, account: Account, budget: Account | None) -> None:
        """Only a loop that has a `budget` waits for an analysis or a compiler in CPython."""
        self._account = account
        self._budget = budget
        self._needed = 0.0  # seconds in the accounts, before the next analysis
        self._is_timed = False
        self.is_launch_due = False  # the latest turn chose a kernel, and has had to wait for it
        self._build: Future[None] | None = None
        self._attempted: set[tuple[str, builds.Buildable]] = set()
        self._timings = Backoff(tries=_TIMINGS)
        self._gambles = Backoff(tries=_GAMBLES)
        self._probations = Backoff(longest=round(_LAST_PROBATION / _FIRST_PROBATION))
        self.debt = _IN_DEBT  # the reason for it
        self._proven: set[tuple[str, Plan]] = set()  # the ways that have kept up with CPython
        self.paces: dict[Plan, float] = {}  # CPython's seconds for a unit of an even plan's work
        self.repaid: int | None = None  # the rough length of its latest entry, if that was a gain

    @property
    def is_building(self) -> bool:
        return self._build is not None and not self._build.done()

    @property
    def is_saving_up(self) -> bool:
        """Whether its analysis waits for the accounts to have more than most loops need."""
        return self._needed > 0

    def obstacle(self, is_new: bool = False) -> Postponed | None:
        """Why the dispatcher should not even look at the loop, which `is_new` until analysed."""
        if self.is_building:
            return Postponed(COMPILING, build=self._build, is_imminent=True)
        if self._account.balance < 0:
            return Postponed(self.debt, self._account.seconds_to_afford(0.0))
        price = max(self._needed, ANALYSIS if is_new else 0.0)
        if self._budget and price and not self._budget.affords(price):
            return Postponed(_UNAFFORDABLE, self._budget.seconds_to_afford(price))
        return None

    def check_accounts(self, is_new: bool = False) -> None:
        if obstacle := self.obstacle(is_new):
            raise obstacle

    @contextlib.contextmanager
    def analysing(self) -> Iterator[None]:
        """A context in which the compiler has only the time that the accounts can pay for."""
        available = self._budget.available if self._budget else math.inf
        seconds = max(available, _LEAST_ANALYSIS) if available > 0 else 0.0
        start, self._needed = thread_time(), 0.0
        try:
            with deadline(seconds):
                yield
        except Overdue as overdue:
            lost = 0.0 if overdue.is_resumable else thread_time() - start
            self._needed = max(2 * lost, ANALYSIS)
            raise Postponed(_UNAFFORDABLE, self._needed) from None

    def affords_setup(self, seconds: float) -> bool:
        """Whether it may set more up, in a turn that has already spent so long on that."""
        return not self._budget or self._budget.affords(seconds + ANALYSIS)

    def expect_refusal(self) -> None:
        """Leave the loop's analysis until there is time to spare."""
        self._needed = max(self._needed, _UNPROMISING)

    def is_due_a_hook(self) -> bool:
        """Whether a loop that no trap can reach should have a hook again, as it does ever less."""
        account = self._account
        if account.in_cpython < _HOT or account.balance < _FIRST_PROBATION * (
            self._probations.delay + 1
        ):
            return False
        self._probations.fail()
        account.balance = min(account.balance, _PROBATION)
        return True

    def check_packing(self, seconds: float, length: int, waited: float) -> None:
        """Unless an entry is known to outlast its packing, CPython first gets that long for it."""
        is_due, self.is_launch_due = self.is_launch_due, False
        if seconds < _CHEAP_PACKING or length == self.repaid or is_due:
            return
        budget = self._budget
        if budget and not budget.affords(seconds):
            raise Postponed(_PACKING, budget.seconds_to_afford(seconds))
        if max(waited, length * _LEAST_ITERATION) >= seconds:
            return
        if self._gambles.is_exhausted or not (budget and budget.affords(_RICH * seconds)):
            raise Postponed(_PACKING, seconds)
        self._gambles.fail()

    def check_kernels(
        self, decision: Decision, plans: Iterable[builds.Buildable], is_once: bool = False
    ) -> None:
        """Start compiling the kernels that the chosen device lacks.

        What `is_once` cannot be taken over later, so it waits if that promises a gain.
        """
        if not (self._budget and isinstance(device := decision.device, Device)):
            return
        new = [x for x in plans if (device.name, x) not in self._attempted]
        self._attempted.update((device.name, plan) for plan in new)
        if new := builds.lacking(device, new):
            rounds = 1 + (len(new) - 1) / device.compilers
            wait = rounds * decision.ways[decision.way].rates.cost("compile")
            gain = decision.estimates[PYTHON].total - decision.expected
            if is_once and wait < gain and self._budget.affords(wait):
                return
            self._build, self.is_launch_due = builds.start(device, new), True
            raise Postponed(COMPILING, build=self._build, is_imminent=True)

    def is_long(self, decision: Decision) -> bool:
        """Whether an unasked job is long enough to time CPython on. An even one's is a guess."""
        workload = decision.case.workload
        is_large = workload.plan.is_even and workload.bytes >= _LARGE_DATA
        return bool(self._budget) and (
            is_large or decision.estimates[PYTHON].total >= _WORTH_A_TRIAL
        )

    def is_worth_timing(self, decision: Decision) -> bool:
        """Whether a job is long, or else the loop has taken long by its account."""
        has_been_long = bool(self._budget) and self._account.in_cpython >= _WORTH_A_TRIAL
        return has_been_long or self.is_long(decision)

    def is_on_trial(self, decision: Decision, plan: Plan) -> bool:
        """Whether a long job is about to go to a kernel that has yet to keep up with CPython.

        A GPU is not judged by a few iterations, since they would leave it idle.
        """
        is_on_host = isinstance(decision.device, Device) and not decision.device.is_gpu
        is_new = (decision.name, plan) not in self._proven
        return self.is_long(decision) and is_on_host and is_new

    def time_cpython(self, seconds: float | None) -> None:
        """Have that done, unless it has been. `seconds` is what it has just shown, if any."""
        self._is_timed |= seconds is not None
        if not (self._is_timed or self._timings.is_exhausted):
            self._timings.fail()
            self.is_launch_due = True
            raise Postponed(_TIMED, _TIMING, is_imminent=True)

    def kept_up(self, decision: Decision, plan: Plan) -> None:
        self._proven.add((decision.name, plan))
        self.debt = _IN_DEBT

    def fell_behind(self, decision: Decision, plan: Plan, lost: float) -> None:
        """Leave the loop to CPython until the lost seconds are repaid, and then try it again."""
        self._proven.discard((decision.name, plan))
        self._timings.reset()
        self._is_timed = False
        self.debt = f"Its kernel on {decision.name} proved slower than CPython."
        self._account.add(-max(self._account.balance, 0.0) - lost)
