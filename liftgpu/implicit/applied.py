"""Stand-ins for pandas' `apply` and `map` of a Python function.

Kernels call the function on the items or rows of a snapshot. CPython's share goes through pandas'
own loops, and pandas infers the dtype of the result, unless that is plainly one of numbers.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from operator import length_hint
from types import FunctionType, MethodType
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas._libs import lib
from pandas.core.apply import FrameColumnApply

from liftgpu.implicit.sites import ImplicitCall
from liftgpu.specialise.library.dataframes import applied_loops
from liftgpu.specialise.library.dataframes.applied_loops import NUMBER_CLASSES, OBJECT

_IS_KNOWN_VERSION = (2, 1) <= tuple(map(int, pd.__version__.split(".")[:2])) < (4, 0)
_OPTIONS = frozenset({"by_row", "convert_dtype", "engine", "engine_kwargs"})  # of `apply` itself
_FIRST_BLOCK, _GROWTH = 512, 8  # of the rows that pandas converts to a common dtype at a time
_WORTH_DIVERTING = 5e-3  # seconds, against which taking a snapshot and its slices is little
_EXACT_IN_DOUBLE = 1 << 53

_Share = Callable[[int, int], NDArray[np.object_]]  # the results from one position to another


class _Results:
    """What a function has returned for each position."""

    def __init__(self, length: int) -> None:
        # From kernels, as `applied_loops.keep` leaves them:
        self.tags = np.zeros(length, np.uint8)
        self.words = np.empty(length, np.int64)
        self.others: list[Any] = []
        self.pieces: list[tuple[slice, NDArray[np.object_]]] = []  # from CPython

    def compute(self, call: ImplicitCall, loop: Any, share: _Share, **variables: Any) -> None:
        length = len(self.tags)
        positions = iter(range(length))
        kept = self.tags, self.words, self.others
        for chunk in call.run(loop, positions, results=kept, **variables):
            start = length - length_hint(positions)
            if chunk is positions:
                cast(Any, positions).__setstate__(length)
            collections.deque(chunk, maxlen=0)
            if (stop := length - length_hint(positions)) > start:
                self.tags[start:stop] = 0
                self.pieces.append((slice(start, stop), share(start, stop)))

    def _from_kernels(self) -> Iterator[tuple[type, Any, NDArray[Any]]]:
        """Yield each class of number, with where it is and the values there."""
        for tag, kind in NUMBER_CLASSES.items():
            if (where := self.tags == tag).any():
                dtype = np.dtype(kind)
                words = self.words[where]
                yield kind, where, words.view(dtype) if dtype.kind == "f" else words.astype(dtype)

    def numbers(self) -> NDArray[Any] | None:
        """Return them as pandas would, if they are all bools, or all ints and floats."""
        if self.others or not self.tags.any():
            return None
        parts = [(where, values) for _, where, values in self._from_kernels()]
        for where, objects in self.pieces:
            if not set(NUMBER_CLASSES.values()).issuperset(map(type, objects)):
                return None
            parts.append((where, lib.maybe_convert_objects(objects)))
        kinds = {values.dtype.kind for _, values in parts}
        if kinds not in ({"b"}, {"i"}, {"f"}, {"i", "f"}):
            return None
        numbers = np.empty(len(self.tags), np.result_type(*(x.dtype for _, x in parts)))
        for where, values in parts:
            is_converted = values.dtype != numbers.dtype
            if is_converted and np.abs(values, dtype=float).max() >= _EXACT_IN_DOUBLE:
                return None
            numbers[where] = values
        return numbers

    def objects(self) -> NDArray[np.object_]:
        objects = np.empty(len(self.tags), object)
        for where, piece in self.pieces:
            objects[where] = piece
        if self.others:
            objects[self.tags == OBJECT] = _as_objects(self.others)
        for kind, where, values in self._from_kernels():
            objects[where] = _as_objects(list(values)) if issubclass(kind, np.generic) else values
        return objects


def _as_objects(items: Any) -> NDArray[np.object_]:
    return np.fromiter(items, object, len(items))


def _is_covered(call: ImplicitCall, kind: type, func: Any, args: Any, kwargs: Any) -> bool:
    owner = call.callee.__self__
    return (
        _IS_KNOWN_VERSION
        and call.may_last(_WORTH_DIVERTING, len(owner))
        and not owner.empty
        and type(owner) is kind
        and type(func) in (FunctionType, MethodType, partial)
        and type(args) is tuple
        and _OPTIONS.isdisjoint(kwargs)
    )


# Series


def series_map(call: ImplicitCall, func: Any, /) -> Any:
    return series_apply(call, func)


def series_apply(call: ImplicitCall, func: Any, *, args: Any = (), **kwargs: Any) -> Any:
    series = call.callee.__self__
    if not _is_covered(call, pd.Series, func, args, kwargs):
        return NotImplemented
    dtype = series.dtype
    if not (isinstance(dtype, np.dtype) or type(dtype) in (pd.StringDtype, pd.DatetimeTZDtype)):
        return NotImplemented
    snapshot = series.copy(deep=dtype.type is not np.object_)  # as pandas' `astype(object)` is
    function = partial(func, **kwargs) if kwargs else func
    curried = (lambda x: function(x, *args)) if args else function

    def share(start: int, stop: int) -> Any:
        items = snapshot._values[start:stop].astype(object, copy=False)
        return lib.map_infer(items, curried, convert=False)

    results = _Results(len(series))
    results.compute(call, applied_loops.items, share, series=snapshot, function=function, args=args)
    mapped = results.numbers()
    if mapped is None:
        mapped = lib.maybe_convert_objects(results.objects())
    if not _is_left_as_it_is(call, series, mapped):
        return _replayed(call, series, results.objects())
    return pd.Series(mapped, series.index, copy=False).__finalize__(series, method=call.name)


def _is_left_as_it_is(call: ImplicitCall, series: Any, mapped: NDArray[Any]) -> bool:
    """Whether the method makes a series of these. An extension array may convert them first."""
    if type(series._values) is np.ndarray:
        return not isinstance(mapped[0], pd.Series)
    if mapped.dtype.kind not in "bif":
        return False
    examples = mapped[[0, pd.isna(mapped).argmin()]]
    return bool(_replayed(call, series.iloc[[0, 0]], examples.tolist()).dtype == mapped.dtype)


def _replayed(call: ImplicitCall, series: Any, results: Any) -> Any:
    """Have the real method collect the results, on a series whose items cost nothing to box."""
    if type(series._values) is not np.ndarray:
        blank = series.array.take(np.full(len(series), -1), allow_fill=True)
        series = pd.Series(blank, series.index, copy=False).__finalize__(series)
    return call.callee.__func__(series, partial(next, iter(results)))


# Frames


class _RowApply(FrameColumnApply):  # type: ignore[misc]
    """pandas' loop over rows, which is given some of them at a time."""

    series_generator: Any = None

    def __init__(self, frame: Any, func: Any, **options: Any) -> None:
        super().__init__(frame, func, raw=False, **options)
        self._options = options
        self._position: int | None = None
        self._rows: Iterator[Any]

    def _rows_from(self, start: int) -> Iterator[Iterator[Any]]:
        count = _FIRST_BLOCK
        while start < len(self.obj):
            block = self.obj.iloc[start : start + count]
            yield FrameColumnApply(block, self.func, raw=False, **self._options).series_generator
            start, count = start + count, count * _GROWTH

    def share(self, start: int, stop: int) -> NDArray[np.object_]:
        if start != self._position:
            self._rows = itertools.chain.from_iterable(self._rows_from(start))
        self._position, self.series_generator = stop, itertools.islice(self._rows, stop - start)
        return _as_objects(self.apply_series_generator()[0].values())


def _has_one_row_dtype(frame: Any) -> bool:
    """With a categorical or a nullable column, it may depend on which rows have missing items."""
    if all(isinstance(x, np.dtype | pd.StringDtype) for x in frame.dtypes):
        return True
    return frame.iloc[0].dtype.type is np.object_


def frame_apply(
    call: ImplicitCall,
    func: Any,
    axis: Any = 0,
    raw: Any = False,
    result_type: Any = None,
    args: Any = (),
    **kwargs: Any,
) -> Any:
    frame = call.callee.__self__
    is_by_row = type(axis) in (int, str) and axis in (1, "columns") and raw is False
    if not (is_by_row and _is_covered(call, pd.DataFrame, func, args, kwargs)):
        return NotImplemented
    if result_type not in (None, "expand", "reduce") or not _has_one_row_dtype(frame):
        return NotImplemented
    snapshot = frame.copy(deep=not frame._mgr.is_single_block)  # as pandas' `values` is
    rows = _RowApply(snapshot, func, result_type=result_type, args=args, kwargs=kwargs)
    function = partial(func, **kwargs) if kwargs else func
    results = _Results(len(frame))
    results.compute(
        call, applied_loops.rows, rows.share, frame=snapshot, function=function, args=args
    )
    if (numbers := results.numbers()) is None:
        made = rows.wrap_results(dict(enumerate(results.objects())), frame.index)
    else:
        made = pd.Series(numbers, frame.index, copy=False)
    return made.__finalize__(frame, method="apply")
