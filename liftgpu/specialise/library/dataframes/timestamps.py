"""pandas' `Timestamp` and `Timedelta`, as classes of time."""

from __future__ import annotations

import datetime
import zoneinfo
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from liftgpu.specialise.library.times import constructors, scalars
from liftgpu.specialise.library.times.scalars import Time, TimeClass


def timestamp_type(unit: str, zone: Any) -> Time | None:
    """A zone is part of the type, so it has to be one that compares by its meaning."""
    is_standard = zone is None or type(zone) in (datetime.timezone, zoneinfo.ZoneInfo)
    if is_standard or type(zone).__module__.partition(".")[0] == "pytz":
        return Time(pd.Timestamp, unit, zone)
    return None


def _timestamp(time: Time, ticks: int) -> Any:
    stamp = pd.Timestamp(np.datetime64(ticks, time.unit))  # type: ignore[call-overload]
    return stamp.tz_localize(datetime.UTC).tz_convert(time.zone) if time.zone else stamp


def _timedelta(time: Time, ticks: int) -> Any:
    return pd.Timedelta(np.timedelta64(ticks, time.unit))  # type: ignore[call-overload]


scalars.declare(
    pd.Timestamp,
    TimeClass(
        "pandas",
        is_instant=True,
        type_of=lambda value: timestamp_type(value.unit, value.tzinfo),
        traits=attrgetter("unit", "tzinfo"),
        ticks="{x}._value",
        box=_timestamp,
    ),
)
scalars.declare(
    pd.Timedelta,
    TimeClass(
        "pandas",
        is_instant=False,
        type_of=lambda value: Time(pd.Timedelta, value.unit),
        traits=attrgetter("unit"),
        ticks="{x}._value",
        box=_timedelta,
    ),
)
constructors.lower_calls_to(pd.Timestamp, pd.Timedelta)
