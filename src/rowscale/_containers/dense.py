"""NumPy arrays, their subclasses, and lists."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rowscale._call import Call
from rowscale._kernels.check_weights import checked_roots
from rowscale._kernels.reduce_dense import dense_column_sums
from rowscale._kernels.scale_dense import DenseScaling
from rowscale._validation import (
    as_numbers,
    check_ndim,
    check_real,
    check_target,
    checked_total,
    refuse_missing,
    refuse_target,
    refuse_weight,
    result_dtype,
)

ON_HOST = True
Array = NDArray[Any]
Weighting = tuple[Any, Any, Any]


def accept(name: str, value: Any) -> Array:
    if type(value) is not np.ndarray or value.dtype.kind != "f":
        value = as_numbers(name, value)
    check_ndim(name, value.ndim)
    return value


def scale(name: str, value: Array, target: Any, factors: Array, axis: int, call: Call) -> Array:
    target = _checked_target(name, value, target, call)
    mask = None if type(value) is np.ndarray else _mask_of(value)
    call.jobs.append(DenseScaling(value, target, call.preserved(factors), axis, None, mask))
    return target


def center(
    name: str, value: Array, target: Any, weighting: Weighting, call: Call
) -> tuple[Array, Any]:
    weights, roots, total = weighting
    if _mask_of(value) is not None:
        raise ValueError(
            f"{name} has masked values, so its columns have no common weighted mean; "
            "fill them in or drop those rows"
        )
    target = _checked_target(name, value, target, call)
    offsets = column_sums(value, weights, call.n_threads) / total
    add_centering(value, target, offsets, roots, call)
    return target, offsets[0] if value.ndim == 1 else offsets


def column_sums(values: Array, weights: Array, n_threads: int | None) -> Array:
    """`weights @ values` in double precision; 1-D values are one column."""
    values = np.asarray(values)
    if values.dtype.kind == "c":
        real, imaginary = (column_sums(x, weights, n_threads) for x in _reals(values))
        return np.stack([real, imaginary], axis=1).view(np.complex128)[:, 0]
    columns = values[:, None] if values.ndim == 1 else values
    return dense_column_sums(columns, weights, n_threads)


def add_centering(
    source: Array, target: Array, offsets: Array, roots: Array, call: Call
) -> None:
    for x, out, means in zip(_reals(source), _reals(target), _reals(offsets), strict=True):
        call.jobs.append(DenseScaling(x, out, roots, 0, means))


def _reals(array: Array) -> tuple[Array, ...]:
    return (array.real, array.imag) if array.dtype.kind == "c" else (array,)


def _mask_of(value: Array) -> Array | None:
    mask = np.ma.getmask(value)
    return mask if isinstance(mask, np.ndarray) and mask.any() else None


def _checked_target(name: str, value: Array, target: Any, call: Call) -> Array:
    dtype = result_dtype(value.dtype)
    if target is None:
        return np.empty_like(value, dtype)
    if target is not value or dtype is not value.dtype:
        if call.inplace and not isinstance(target, np.ndarray):
            refuse_target(name, f"a {type(target).__name__}", ", or pass an array", call)
        check_target(name, target if call.inplace else value, target, dtype, np.ndarray, call)
        if not np.array_equal(_mask_of(value), _mask_of(target)):  # type: ignore[arg-type]
            raise ValueError(f"out for {name} must have the same mask as {name}")
    call.claim(name, value, target)
    return target


def to_numpy(name: str, value: Any, call: Call) -> Array:
    return as_numbers(name, value)


def as_vector(name: str, value: Array) -> Array:
    check_real(name, value.dtype, value.dtype.kind != "c")
    if (mask := _mask_of(value)) is not None:
        refuse_missing(name, mask)
    return np.asarray(value)


def broadcast(scalar: Array, length: int) -> Array:
    return np.broadcast_to(scalar, length)


def as_factors(vector: Array) -> Array:
    """Native C reals that give the same bits as NumPy's product with `vector`."""
    if vector.dtype.char not in "fdg" or not vector.dtype.isnative:
        return vector.astype(np.promote_types(vector.dtype, np.float32))
    return vector


def take_roots(weights: Array, call: Call, first_position: int = 0) -> Array:
    roots, fault = checked_roots(weights, call.n_threads)
    if fault >= 0:
        refuse_weight(first_position + fault, weights[fault])
    return roots


def add_up(weights: Array, call: Call) -> np.float64:
    with np.errstate(over="ignore"):
        return checked_total(np.add.reduce(weights, dtype=np.float64))
