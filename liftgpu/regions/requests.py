"""Which of a host program's calls to NumPy a device's libraries could make instead."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from string import ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from liftgpu.ir.program import LibraryCall
from liftgpu.runtime.cost.calls import Calls
from liftgpu.runtime.memory.sharing import owner_of
from liftgpu.specialise.library.ndarrays.contractions import Contraction

_Array = NDArray[Any]
_OF_BLAS = frozenset(map(np.dtype, "fdFD"))
_OF_LAPACK = frozenset(map(np.dtype, "dD"))  # NumPy solves in double precision, whatever it gets
_KEYWORDS = frozenset({"axes", "optimize"})  # of `tensordot` and `einsum`
_LEAST_BYTES = 1 << 16  # below which NumPy has the answer sooner, copies and all


class Request(NamedTuple):
    """A call as a method of `Routines` takes it."""

    routine: str
    operands: Sequence[_Array]  # views of the arguments
    out_shape: tuple[int, ...]
    shape: tuple[int, ...]  # of the result, as NumPy gives it
    dtype: np.dtype[Any]
    steps: float  # multiplications of its numbers, each with an addition
    options: tuple[Any, ...] = ()
    rereads: int = 0  # bytes that NumPy reads again, as for each matrix of a stack that is one here

    @property
    def calls(self) -> Calls:
        """Return it as the overhead model takes it."""
        size = sum(x.nbytes for x in self.operands) + math.prod(self.shape) * self.dtype.itemsize
        weight = self.dtype.itemsize / 8 * (2 if self.dtype.kind == "c" else 1)
        return Calls(self.routine, 1, round(self.steps * weight), size, self.rereads)


def request(call: LibraryCall, arguments: Sequence[Any]) -> Request | None:
    """Return None for any other call, and for one that NumPy would refuse."""
    read = _READERS.get(call.function.__name__) if call.is_portable else None
    if not read or not _KEYWORDS.issuperset(call.keywords):
        return None
    given = [x for x in arguments if isinstance(x, np.ndarray)]
    are_plain = all(type(x) is np.ndarray and x.size and x.dtype in _OF_BLAS for x in given)
    if not are_plain or (len(given) < len(arguments) and read not in (_einsum, _tensordot)):
        return None
    if not (found := read(*arguments)) or found.calls.bytes < _LEAST_BYTES:
        return None
    # A copy would lack what kernels have written on a device.
    assert {*map(id, map(owner_of, found.operands))} == {*map(id, map(owner_of, given))}
    return found


def _merged(a: _Array, kept: int) -> _Array | None:
    """Return a view with one axis for all but the last few, if their strides allow that."""
    lengths, strides = (x[: a.ndim - kept] for x in (a.shape, a.strides))
    moving = [(n, stride) for n, stride in zip(lengths, strides, strict=True) if n > 1]
    pairs = itertools.pairwise(moving)
    if any(outer != n * inner for (_, outer), (n, inner) in pairs):
        return None
    return a.reshape(math.prod(lengths), *a.shape[a.ndim - kept :])


def _product(a: _Array, b: _Array) -> Request | None:
    if a.dtype != b.dtype or not (a.ndim and b.ndim):
        return None
    left: _Array | None
    right: _Array | None
    if b.ndim <= 2:
        shape, matrices = (*a.shape[:-1], *b.shape[1:]), math.prod(a.shape[:-2])
        rows = _merged(a, 1)
        left, right = rows if rows is None else rows[None], b.reshape(1, len(b), -1)
    else:
        stack = b.shape[:-2]
        if a.ndim == 1 or a.shape[:-2] not in ((), stack):
            return None
        shape, matrices = (*stack, a.shape[-2], b.shape[-1]), 1
        left, right = _merged(np.broadcast_to(a, (*stack, *a.shape[-2:])), 2), _merged(b, 2)
    if left is None or right is None or left.shape[2] != right.shape[1]:
        return None
    out_shape, steps = (*left.shape[:2], right.shape[2]), left.size * right.shape[2]
    rereads = (matrices - 1) * b.nbytes
    return Request("product", [left, right], out_shape, shape, a.dtype, steps, (), rereads)


def _dot(a: _Array, b: _Array) -> Request | None:
    """With one element, a factor is a scalar to NumPy, which does not multiply by a zero."""
    return _product(a, b) if b.ndim <= 2 and 1 not in (a.size, b.size) else None


def _grouped(a: _Array, labels: str, groups: Sequence[str]) -> _Array | None:
    """Return a view with one axis for each group of labels, if their strides allow that."""
    if sorted(labels) != sorted("".join(groups)):  # one is repeated, or summed by itself
        return None
    view: _Array | None = a.transpose([labels.index(x) for x in "".join(groups)])
    for group in groups:  # each is merged at the front, and then goes to the back
        if view is None or (view := _merged(view, view.ndim - len(group))) is None:
            return None
        view = np.moveaxis(view, 0, -1)
    return view


def _contracted(how: Contraction, a: _Array, b: _Array) -> Request | None:
    """Return the product of two stacks of matrices that it is, if its result is in that order."""
    rows, columns = how.own(0), how.own(1)
    stack = "".join(x for x in how.result if x not in rows + columns)
    if how.result == stack + columns + rows != stack + rows + columns:
        return _contracted(how._replace(operands=how.operands[::-1]), b, a)
    pairs = list(zip("".join(how.operands), a.shape + b.shape, strict=True))
    lengths = dict(pairs)
    if how.result != stack + rows + columns or len(set(pairs)) > len(lengths) or a.dtype != b.dtype:
        return None
    left = _grouped(a, how.operands[0], [stack, rows, how.summed])
    right = _grouped(b, how.operands[1], [stack, how.summed, columns])
    if left is None or right is None:
        return None
    out_shape, shape = (*left.shape[:2], right.shape[2]), tuple(lengths[x] for x in how.result)
    return Request("product", [left, right], out_shape, shape, a.dtype, left.size * right.shape[2])


def _einsum(subscripts: object, *operands: Any) -> Request | None:
    """The last of them may be `optimize`."""
    pair = [x for x in operands if isinstance(x, np.ndarray)]
    how = Contraction.of(subscripts, [x.ndim for x in pair])
    found = _contracted(how, *pair) if how and how.is_matrix_product else None
    if not found or len(operands) > len(pair):
        return found
    return found._replace(rereads=round(found.steps) * found.dtype.itemsize)  # it has no BLAS


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Request | None:
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)):
        return None
    left, right = list(ascii_lowercase[: a.ndim]), list(ascii_uppercase[: b.ndim])
    try:
        ours, theirs = (range(-axes, 0), range(axes)) if type(axes) is int else axes
        for k, other in zip(np.atleast_1d(ours), np.atleast_1d(theirs), strict=True):
            right[other] = left[k]
    except (IndexError, TypeError, ValueError):
        return None
    result = "".join(x for x in left + right if (x in left) != (x in right))
    how = Contraction(["".join(left), "".join(right)], result)
    is_valid = len(how.summed) == np.size(ours) and len(left + right) == a.ndim + b.ndim
    return _contracted(how, a, b) if is_valid and how.is_matrix_product else None


def _is_square(a: _Array) -> bool:
    return a.ndim == 2 and len(a) == a.shape[1] and a.dtype in _OF_LAPACK


def _solve(a: _Array, b: _Array) -> Request | None:
    if not (_is_square(a) and b.ndim in (1, 2) and (len(b), b.dtype) == (len(a), a.dtype)):
        return None
    sides = b.reshape(len(b), -1)
    steps = len(a) ** 3 / 3 + len(a) * b.size
    return Request("solve", [a, sides], sides.shape, b.shape, a.dtype, steps)


def _of_a_square(routine: str, steps_per_cube: float, a: _Array) -> Request | None:
    steps = steps_per_cube * len(a) ** 3
    return Request(routine, [a], a.shape, a.shape, a.dtype, steps) if _is_square(a) else None


def _transform(axes: int | None, inverse: bool, a: _Array) -> Request | None:
    """It is along the last `axes`, or along all."""
    if not a.flags.c_contiguous or not 0 < (count := axes or a.ndim) <= a.ndim:
        return None
    stack, dtype = a.reshape(-1, *a.shape[-count:]), np.result_type(a, np.complex64)
    steps = a.size * math.log2(stack[0].size) / 2
    return Request("transform", [stack], stack.shape, a.shape, dtype, steps, (inverse,))


# By the function's name, which spares importing `numpy.fft`.
_READERS: dict[str, Callable[..., Request | None]] = {
    "matmul": _product,
    "dot": _dot,
    "einsum": _einsum,
    "tensordot": _tensordot,
    "solve": _solve,
    "inv": partial(_of_a_square, "solve", 4 / 3),
    "cholesky": partial(_of_a_square, "cholesky", 1 / 6),
    **{
        f"{'i' * inverse}fft{suffix}": partial(_transform, axes, inverse)
        for suffix, axes in (("", 1), ("2", 2), ("n", None))
        for inverse in (False, True)
    },
}
