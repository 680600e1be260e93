"""The classes of time that NumPy and `datetime` have."""

from __future__ import annotations

import datetime
from operator import attrgetter
from typing import Any

import numpy as np

from liftgpu.ir.types import Type
from liftgpu.specialise.library.times.scalars import (
    DATE,
    EPOCH,
    NAT,
    TIME_OF_DAY,
    Time,
    TimeClass,
    declare,
    type_of_dtype,
)


def _of_numpy(time: Time, ticks: int) -> Any:
    return time.kind("NaT", time.unit) if ticks == NAT else time.kind(ticks, time.unit)


def _type_of_timedelta(value: datetime.timedelta) -> Time | None:
    fits = abs(value // value.resolution) <= Type.I64.high
    return Time(datetime.timedelta, "us") if fits else None


def _type_of_datetime(value: datetime.datetime) -> Time | None:
    return Time(datetime.datetime, "us") if value.tzinfo is None and not value.fold else None


def _type_of_clock(value: datetime.time) -> Time | None:
    return TIME_OF_DAY if value.tzinfo is None and not value.fold else None


for _kind in (np.datetime64, np.timedelta64):
    declare(
        _kind,
        TimeClass(
            "numpy",
            is_instant=_kind is np.datetime64,
            type_of=lambda value: type_of_dtype(value.dtype),
            traits=attrgetter("dtype"),
            ticks="{x}.view('i8').item()",
            box=_of_numpy,
        ),
    )
declare(
    datetime.timedelta,
    TimeClass(
        "datetime",
        is_instant=False,
        type_of=_type_of_timedelta,
        traits=type,
        ticks="{x} // {x}.resolution",
        box=lambda _, ticks: datetime.timedelta(microseconds=ticks),
    ),
)
declare(
    datetime.datetime,
    TimeClass(
        "datetime",
        is_instant=True,
        type_of=_type_of_datetime,
        traits=attrgetter("tzinfo", "fold"),
        ticks=f"({{x}} - {{x}}.fromordinal({EPOCH.toordinal()})) // {{x}}.resolution",
        box=lambda _, ticks: EPOCH + datetime.timedelta(microseconds=ticks),
    ),
)
declare(
    datetime.date,
    TimeClass(
        "datetime",
        is_instant=True,
        type_of=lambda _: DATE,
        traits=type,
        ticks=f"{{x}}.toordinal() - {EPOCH.toordinal()}",
        box=lambda _, ticks: datetime.date.fromordinal(EPOCH.toordinal() + ticks),
    ),
)
declare(
    datetime.time,
    TimeClass(
        "datetime",
        is_instant=True,
        type_of=_type_of_clock,
        traits=attrgetter("tzinfo", "fold"),
        ticks="(({x}.hour * 60 + {x}.minute) * 60 + {x}.second) * 10**6 + {x}.microsecond",
        box=lambda _, ticks: (EPOCH + datetime.timedelta(microseconds=ticks)).time(),
    ),
)
