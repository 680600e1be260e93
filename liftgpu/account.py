"""Accounts of the time that liftgpu spends and saves. They bound what being on may cost.

An account starts with an allowance. It earns a share of the time that its code runs in CPython, and
all the time that kernels save. There are three levels:

- The process's account pays for what is done once: loading the compiler, and analysing loops.
- A function's account pays for its own analyses, so that one function cannot use up another's time.
- A loop's account pays for what recurs: its hook, its dispatcher's turns, and packing.

Only what liftgpu does unasked waits for an account. A named device or a strict loop never does.
"""

from __future__ import annotations

import math

# The promise is 0.25 s and 15% at first, and 5% once warm. The rest is for what is not measured.
_PROCESS_ALLOWANCE, _FUNCTION_ALLOWANCE, _SETUP_SHARE = 0.15, 0.1, 0.15
ANALYSIS = 0.06  # seconds that one loop is taken to need
_LOOP_ALLOWANCE, _LOOP_SHARE = 0.005, 0.02
_MOST_SAVED_UP = 0.25  # by a loop, so that old gains do not hide new losses for long
_LONGEST_ADVANCE = 20.0  # seconds of running
_REPEAT_SHARE = 1.5  # of a call that is followed by another, and so no longer bounds a first call


class Account:
    __slots__ = ("_most", "_parent", "_prepaid", "_share", "balance", "gained", "in_cpython")

    def __init__(
        self, allowance: float, share: float, most: float = math.inf, parent: Account | None = None
    ) -> None:
        self._share = share
        self._most = most
        self._parent = parent
        self._prepaid = 0.0  # seconds of running whose share has been taken in advance
        self.balance = allowance
        self.gained = 0.0  # seconds saved, less all that was spent
        self.in_cpython = 0.0  # seconds in its own loops, less those in the loops within them

    def earn(self, seconds: float) -> None:
        """Take a share of some time for which the code has run."""
        prepaid = min(seconds, self._prepaid)
        self._prepaid -= prepaid
        self.balance = min(self.balance + self._share * (seconds - prepaid), self._most)

    def add(self, gain: float) -> None:
        """Count seconds that were saved or, if they are negative, spent."""
        self.gained += gain
        self.balance = min(self.balance + gain, self._most)
        if self._parent:
            self._parent.add(gain)

    def affords(self, price: float, promised: float = 0.0) -> bool:
        """Whether it can pay, if the code is sure to run for the `promised` seconds more."""
        is_enough = self.balance + self._share * max(promised - self._prepaid, 0.0) >= price
        return is_enough and (not self._parent or self._parent.affords(price, promised))

    def advance(self, promised: float) -> None:
        """Take now the share of some seconds that are sure to come."""
        more = max(min(promised, _LONGEST_ADVANCE) - self._prepaid, 0.0)
        self._prepaid += more
        self.balance += self._share * more
        if self._parent:
            self._parent.advance(promised)

    def called_again(self, seconds: float) -> None:
        """The function is called again after a long call, so it will probably go on being used."""
        self.balance += _REPEAT_SHARE * seconds
        if self._parent:
            self._parent.called_again(seconds)

    @property
    def available(self) -> float:
        return min(self.balance, self._parent.available) if self._parent else self.balance

    def seconds_to_afford(self, price: float) -> float:
        """How long the code has to run until the account can pay."""
        own = max(price - self.balance, 0.0) / self._share
        return max(own, self._parent.seconds_to_afford(price)) if self._parent else own


process = Account(_PROCESS_ALLOWANCE, _SETUP_SHARE)


def for_function(is_speculative: bool) -> Account:
    """What the user has asked for outright is not charged to the process."""
    return Account(_FUNCTION_ALLOWANCE, _SETUP_SHARE, parent=process if is_speculative else None)


def for_loop() -> Account:
    return Account(_LOOP_ALLOWANCE, _LOOP_SHARE, _MOST_SAVED_UP)
