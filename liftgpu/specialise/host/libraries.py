"""Functions that a host program leaves to NumPy, which then has the program's real arrays.

Products, solves and transforms are NumPy's at their best. For the others, this is how a function
that kernels lack costs only itself. The classes of a result come from a call on small samples, and
are checked again each time that the program runs.
"""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from types import MethodDescriptorType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Const, Value
from liftgpu.ir.kernel import Array
from liftgpu.ir.program import LibraryCall
from liftgpu.ir.types import NUMBERS, Type
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, Static, Storage
from liftgpu.specialise.core.errstate import own_warnings_ignored
from liftgpu.specialise.core.guards import ArrayGuard
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.host.objects import Boxer
from liftgpu.specialise.library.ndarrays import arrays, strides

# None of these changes an argument, or returns one or a view of one. NumPy has these even where a
# kernel could, since they run in order or go to its BLAS.
_PREFERRED = {"argsort", "cumsum", "dot", "matmul", "median", "sort"}
_OTHERS = """
    accumulate all allclose amax amin angle any append arange argmax argmin argpartition argwhere
    around array array_equal average bartlett bincount blackman block clip column_stack
    compress concatenate convolve corrcoef correlate count_nonzero cov cross cumprod cumulative_prod
    cumulative_sum delete diag diag_indices diag_indices_from diagflat diff digitize dstack einsum
    extract eye fix flatnonzero flatten geomspace gradient hamming hanning histogram histogram2d
    histogram_bin_edges hstack i0 indices inner insert interp intersect1d isclose iscomplex isin
    isneginf isposinf isreal kaiser kron lexsort linspace logspace max mean meshgrid min nan_to_num
    nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian nanmin nanpercentile nanprod
    nanquantile nanstd nansum nanvar nonzero outer packbits pad partition percentile polyfit polyval
    prod ptp quantile ravel_multi_index reduce reduceat repeat resize roll round searchsorted select
    setdiff1d sinc stack std sum take take_along_axis tensordot tile trace trapezoid tri tril
    tril_indices tril_indices_from triu triu_indices triu_indices_from union1d unique unpackbits
    unravel_index unwrap vander var vdot vstack where
"""
# Those that compute the same with an `out` as without, if that is like their result.
_STORING = {"clip", "cumsum", "dot", "einsum", "matmul", "max", "mean", "min", "sum", "take"}
_OFFERED = frozenset(_OTHERS.split())
_PACKAGES = frozenset({"numpy.linalg", "numpy.fft"})  # all of whose functions are preferred
_IN_PLACE = np.ndarray.sort, np.ndarray.partition
ERRORS = (ArithmeticError, LookupError, MemoryError, RuntimeError, TypeError, ValueError, Warning)
_SIDE = 3  # of a sample


def picked(a: Any, subscript: Any) -> Any:
    """A subscript with arrays in it, which makes a copy."""
    return a[subscript]


def _indexed(kind: type, subscript: Any) -> Any:
    return kind()[subscript]


# The classes of the objects whose subscripts make arrays, each with a function that does so.
INDEXERS: dict[object, Any] = {
    type(x): partial(_indexed, type(x)) for x in (np.mgrid, np.ogrid, np.r_, np.c_)
}


def _name(function: Any) -> str:
    """Return its name, if it is the function or the method that NumPy has under that."""
    name = str(getattr(function, "__name__", ""))
    owner = function.__objclass__ if type(function) is MethodDescriptorType else np
    is_numpys = owner in (np, np.ndarray, np.ufunc) and vars(owner).get(name) is function
    return name if is_numpys and function not in _IN_PLACE else ""


def is_preferred(function: Any) -> bool:
    module, name = (getattr(function, x, "") for x in ("__module__", "__name__"))
    if module in _PACKAGES and module in sys.modules:
        return vars(sys.modules[module]).get(name) is function
    return _name(function) in _PREFERRED


def is_numpys(function: Any) -> bool:
    return bool(_name(function)) or is_preferred(function)


def can_store(ctx: Specialiser, function: Any, out: AbstractValue) -> bool:
    """`dot` refuses an `out` that is not dense, and the order of a sum may depend on it."""
    if _name(function) not in _STORING or not arrays.is_array(out):
        return False
    if _name(function) == "clip":
        return True
    return not ctx.context.exact and strides.is_contiguous(ctx, out)


def is_offered(function: Any) -> bool:
    if isinstance(function, type):
        return False
    is_ufunc = type(function) is np.ufunc and bool(_name(function))
    return is_ufunc or function is picked or is_preferred(function) or _name(function) in _OFFERED


def call(
    ctx: Specialiser,
    function: Any,
    given: Sequence[AbstractValue],
    keywords: Mapping[str, AbstractValue],
) -> AbstractValue:
    """No argument is a choice, other than among numbers."""
    name = "a subscript" if function is picked else Static(function).describe()
    arguments = [*given, *keywords.values()]
    samples = [_sample(ctx, x) for x in arguments]
    try:
        with np.errstate(all="ignore"), own_warnings_ignored():
            result = call_with(function, tuple(keywords), samples)
    except ERRORS:
        raise Unsupported(f"{name} with these arguments") from None
    if any(np.may_share_memory(x, y) for x in leaves(result) for y in leaves(tuple(samples))):
        raise Unsupported(f"{name}, where it returns a view")
    objects = list(map(Boxer(ctx, is_kept=False).box, arguments))
    is_contraction = function in (np.einsum, np.tensordot)
    is_free = (is_contraction or is_preferred(function)) and not (
        ctx.context.exact or ctx.builder.trapped
    )
    is_portable = is_free and all(x.flags.c_contiguous for x in leaves(result))
    stand_in = _StandIn(function, tuple(keywords), result)
    attribute = LibraryCall(function, tuple(keywords), stand_in, is_portable)
    returned = ctx.builder.emit("library", objects, [Value(Type.OBJECT)], attribute).result
    return _unboxed(ctx, name, result, returned)


def call_with(function: Callable[..., Any], keywords: Sequence[str], values: Sequence[Any]) -> Any:
    """Call it on arrays that cannot be written, so that an `out` raises and changes nothing."""
    values, count = list(map(_read_only, values)), len(values) - len(keywords)
    return function(*values[:count], **dict(zip(keywords, values[count:], strict=True)))


def _read_only(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_read_only, value))
    if type(value) is np.ndarray:
        value = value.view()
        value.flags.writeable = False
    return value


def zeros(shape: Sequence[int], dtype: DTypeLike, order: Sequence[int]) -> NDArray[Any]:
    """`order` has its axes from the slowest to the fastest. Its pages are not touched."""
    return np.zeros([shape[k] for k in order], dtype).transpose(np.argsort(order).tolist())


def leaves(value: Any) -> list[NDArray[Any]]:
    """Return the arrays in an argument or a result."""
    if isinstance(value, tuple | list):
        return [array for item in value for array in leaves(item)]
    return [value] if isinstance(value, np.ndarray) else []


def _sample(ctx: Specialiser, value: AbstractValue) -> Any:
    match shape := value.shape:
        case abstract.Number(kind):
            (leaf,) = value.leaves
            return kind(leaf.value if isinstance(leaf, Const) else _number(kind))
        case abstract.Static(constant):
            return constant
        case abstract.DType(kind):
            return np.dtype(kind)
        case abstract.Slice():
            return slice(*(_sample(ctx, x) for x in abstract.parts(value)))
        case abstract.Tuple(kind=kind, names=None):
            items = [_sample(ctx, x) for x in abstract.parts(value)]
            return items if kind is list else tuple(items)
        case abstract.View() | abstract.Lazy():
            return _array_sample(ctx, value)
    raise Unsupported(f"{shape.describe()} as an argument of a function of NumPy's")


def _number(kind: type) -> complex:
    """An int serves as a length or a number of bins, and a float as a quantile."""
    if NUMBERS[kind].is_complex:  # as a step of `mgrid` may be
        return _SIDE * 1j
    return 0.5 if NUMBERS[kind].is_float else _SIDE


def _array_sample(ctx: Specialiser, value: AbstractValue) -> NDArray[Any]:
    """Its elements are valid indices. A vector rises, and a matrix is positive definite."""
    if strides.stored(ctx, value).ranks:  # whose copy would give the result another order
        raise Unsupported("a view that repeats elements, as an argument of a function of NumPy's")
    kind = arrays.kind_of(ctx, value)
    shape = [1 if strides.is_one(ctx, n) else _SIDE for n in arrays.extents(value)]
    storage = strides.like(ctx, value)
    assert storage
    sample = zeros(shape, kind, storage.order)
    if len(shape) > 1:
        sample[...] = np.eye(shape[-2], shape[-1]) + 1
    else:
        sample[...] = np.arange(math.prod(shape)).reshape(shape)
    return sample


def _unboxed(ctx: Specialiser, name: str, sample: Any, returned: Value) -> AbstractValue:
    emit, kind = ctx.builder.emit, type(sample)
    if kind in NUMBERS:
        return abstract.number(kind, emit("unbox", [returned], [Value(NUMBERS[kind])], kind).result)
    if isinstance(sample, tuple):
        items = []
        for k, item in enumerate(sample):
            pick = partial(_item, len(sample), k)
            part = emit("make", [returned], [Value(Type.OBJECT)], pick).result
            items.append(_unboxed(ctx, name, item, part))
        return abstract.compound(abstract.Tuple, items, kind)
    if kind is not np.ndarray or sample.dtype.type not in NUMBERS or not sample.ndim:
        raise Unsupported(f"{name}, where it returns no number and no array of numbers")
    guard = ArrayGuard.of(sample, 0)
    lengths = tuple(Value(Type.I64) for _ in sample.shape)
    array = Array(
        ctx.name or "items", NUMBERS[guard.kind], lengths, guard.order, guard.dense, local=True
    )
    emit("adopt", [returned], lengths, array)
    ctx.inputs.elements[array], ctx.born[array] = guard.kind, ctx.now()
    ctx.renew(array)
    ctx.adopted.add(array)
    return strides.store(ctx, AbstractValue(abstract.View.of(array)), Storage(guard.order))


def _item(length: int, position: int, items: tuple[Any, ...]) -> Any:
    if not isinstance(items, tuple) or len(items) != length:
        raise ValueError
    return items[position]


class _StandIn:
    """Makes blank results of the shapes that a call would give, or else of likely ones.

    A function that is cheap is called once for each set of shapes, on whatever the arrays hold.
    """

    def __init__(self, function: Any, keywords: tuple[str, ...], sample: Any) -> None:
        self._function = function
        self._keywords = keywords
        self._sample = sample
        self._latest: tuple[object, list[tuple[int, ...]]] = None, []

    def __call__(self, *arguments: Any) -> Any:
        if (key := _outline(arguments)) != self._latest[0]:
            self._latest = key, self._shapes(arguments)
        return _blank(self._sample, iter(self._latest[1]))

    def _shapes(self, arguments: tuple[Any, ...]) -> list[tuple[int, ...]]:
        samples = leaves(self._sample)
        if samples and not is_preferred(self._function):
            with contextlib.suppress(*ERRORS), np.errstate(all="ignore"), own_warnings_ignored():
                found = leaves(call_with(self._function, self._keywords, arguments))
                if [x.ndim for x in found if x.size] == [x.ndim for x in samples]:
                    return [x.shape for x in found]
        return [_likely_shape(self._function, x, arguments) for x in samples]


def _outline(value: Any) -> object:
    if isinstance(value, tuple | list):
        return tuple(map(_outline, value))
    return value.shape if isinstance(value, np.ndarray) else repr(value)


def _blank(sample: Any, shapes: Iterator[tuple[int, ...]]) -> Any:
    if isinstance(sample, tuple):
        return tuple(_blank(item, shapes) for item in sample)
    if type(sample) is not np.ndarray:
        return type(sample)(1)
    return zeros(next(shapes), sample.dtype, ArrayGuard.of(sample, 0).order)


def _likely_shape(function: Any, sample: NDArray[Any], arguments: Any) -> tuple[int, ...]:
    """Guess that a result is about as large as the largest argument, unless it is a product."""
    shapes = [x.shape for x in leaves(arguments)] or [sample.shape]
    if _name(function) in ("matmul", "dot") and len(shapes) == 2:
        shape = (*shapes[0][:-1], *shapes[1][1:][-1:])
    else:
        shape = max(shapes, key=math.prod)
    if len(shape) != sample.ndim:
        shape = (round(math.prod(shape) ** (1 / sample.ndim)),) * sample.ndim
    return shape
