"""The fields of a time, from its whole days and the nanoseconds that are left over."""

from __future__ import annotations

# Constants are spelt out, since a global would be a parameter of the kernel, and slow to divide by.


def _civil(days: int) -> tuple[int, int, int]:
    """Return the year, the month and the day.

    The calendar repeats in eras of 400 years, of which one began on 1 March of the year 0. Years
    are counted from March too, so that a leap day is the last of its year.
    """
    era, day_of_era = divmod(days + 719_468, 146_097)
    leap_days = day_of_era // 1460 - day_of_era // 36_524 + day_of_era // 146_096
    year_of_era = (day_of_era - leap_days) // 365
    day_of_year = day_of_era - (365 * year_of_era + year_of_era // 4 - year_of_era // 100)
    since_march = (5 * day_of_year + 2) // 153
    month = (since_march + 2) % 12 + 1
    year = 400 * era + year_of_era + (1 if month <= 2 else 0)
    return year, month, day_of_year - (153 * since_march + 2) // 5 + 1


def year(days: int, nanoseconds: int) -> int:
    return _civil(days)[0]


def quarter(days: int, nanoseconds: int) -> int:
    return (_civil(days)[1] + 2) // 3


def month(days: int, nanoseconds: int) -> int:
    return _civil(days)[1]


def day(days: int, nanoseconds: int) -> int:
    return _civil(days)[2]


def day_of_year(days: int, nanoseconds: int) -> int:
    years = _civil(days)[0] - 1
    new_year = 365 * years + years // 4 - years // 100 + years // 400 - 719_162
    return days - new_year + 1


def weekday(days: int, nanoseconds: int) -> int:
    return (days + 3) % 7


def isoweekday(days: int, nanoseconds: int) -> int:
    return (days + 3) % 7 + 1


def hour(days: int, nanoseconds: int) -> int:
    return nanoseconds // 3_600_000_000_000


def minute(days: int, nanoseconds: int) -> int:
    return nanoseconds // 60_000_000_000 % 60


def second(days: int, nanoseconds: int) -> int:
    return nanoseconds // 10**9 % 60


def microsecond(days: int, nanoseconds: int) -> int:
    return nanoseconds // 1000 % 1_000_000


def whole_days(days: int, nanoseconds: int) -> int:
    return days


def seconds(days: int, nanoseconds: int) -> int:
    return nanoseconds // 10**9


# Libraries and their versions round `total_seconds` in different ways.


def seconds_rounded_once(days: int, nanoseconds: int) -> float:
    return (days * 86_400_000_000 + nanoseconds // 1000) / 1_000_000


def seconds_plus_microseconds(days: int, nanoseconds: int) -> float:
    return days * 86_400 + nanoseconds // 10**9 + microsecond(days, nanoseconds) / 1_000_000


def seconds_plus_nanoseconds(days: int, nanoseconds: int) -> float:
    return days * 86_400 + nanoseconds // 10**9 + nanoseconds % 10**9 / 10**9
