"""PyTorch, JAX, CuPy and other Array API arrays, computed by their own library."""

import sys
from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import array_api_compat as compat
import numpy as np

from rowscale._call import Call
from rowscale._containers.dense import Array, Weighting
from rowscale._overlap import footprint
from rowscale._validation import (
    check_ndim,
    check_real,
    check_target,
    checked_total,
    refuse_target,
    refuse_weight,
)

ON_HOST = False
_FLOATING = ("real floating", "complex floating")
Rows = Callable[[slice], Any]  # the result for a slice of rows


def accept(name: str, value: Any) -> Any:
    _check_dense(name, value)
    check_ndim(name, value.ndim)
    return value


def scale(name: str, value: Any, target: Any, factors: Any, axis: int, call: Call) -> Any:
    xp = compat.array_namespace(value)
    dtype = _result_dtype(xp, value)
    wide = xp.result_type(dtype, factors.dtype)
    if axis == 0 and value.ndim == 2:
        factors = factors[:, None]
    if target is value and wide == value.dtype:
        _claim(name, value, target, dtype, call)
        call.steps.append(partial(value.__imul__, factors))
        return value

    def rows(part: slice) -> Any:
        x = xp.astype(_take(value, part), wide, copy=False)
        return xp.astype(x * (factors if axis else _take(factors, part)), dtype, copy=False)

    if target is None and wide == value.dtype:
        return rows(slice(None))
    return _deliver(name, value, target, dtype, rows, factors, call)


def center(
    name: str, value: Any, target: Any, weighting: Weighting, call: Call
) -> tuple[Any, Any]:
    weights, roots, total = weighting
    xp = compat.array_namespace(value)
    dtype = _result_dtype(xp, value)
    widest = _widest_float(xp, value)
    wide = xp.result_type(dtype, widest)
    shares = xp.astype(xp.astype(weights, widest) / total, wide, copy=False)

    def widened(part: slice) -> Any:
        return xp.astype(_take(value, part), wide, copy=False)

    def as_column(vector: Any, part: slice) -> Any:
        return vector[part] if value.ndim == 1 else vector[part, None]

    def mean_about(origin: Any) -> Any:
        return origin + sum(
            xp.sum((widened(part) - origin) * as_column(shares, part), axis=0)
            for part in _parts(value)
        )

    if xp.finfo(widest).bits < 64:  # the second pass takes back the first's rounding
        offsets = mean_about(mean_about(0))
    elif wide == value.dtype:
        offsets = shares @ value
    else:
        offsets = sum(shares[part] @ widened(part) for part in _parts(value))

    def rows(part: slice) -> Any:
        centered = (widened(part) - offsets) * as_column(roots, part)
        return xp.astype(centered, dtype, copy=False)

    return _deliver(name, value, target, dtype, rows, roots, call), offsets


def _check_dense(name: str, value: Any) -> None:
    if compat.is_pydata_sparse_array(value) or (
        compat.is_torch_array(value)
        and (str(value.layout) != "torch.strided" or value.is_nested or value.is_quantized)
    ):
        raise TypeError(
            f"{name} is a sparse, nested or quantized {type(value).__name__}, which is "
            "not supported; pass a plain dense one, or a SciPy sparse array"
        )


def _widest_float(xp: Any, like: Any) -> Any:
    floats = xp.__array_namespace_info__().dtypes(device=_device(like), kind="real floating")
    return xp.float64 if "float64" in floats else xp.float32


def _result_dtype(xp: Any, value: Any) -> Any:
    return value.dtype if xp.isdtype(value.dtype, _FLOATING) else _widest_float(xp, value)


def _device(array: Any) -> Any:
    """None for a JAX array on several devices, whose layout would not fit a vector."""
    device = compat.device(array)
    return None if hasattr(device, "device_set") else device


def is_traced(array: Any) -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(array, jax.core.Tracer)


def _is_false(condition: Any) -> bool:
    try:
        return not condition
    except TypeError:
        if is_traced(condition):  # under jax.jit there is no value to check
            return False
        raise


def _take(array: Any, part: slice) -> Any:
    return array if part == slice(None) else array[part, ...]


def _parts(value: Any) -> list[slice]:
    """Slices of rows that keep the temporaries small beside the data."""
    n = value.shape[0]
    count = min(prod(value.shape) >> 16, n, 64 if compat.is_writeable_array(value) else 1)
    if count < 2 or getattr(value, "requires_grad", False):
        return [slice(None)]  # each slice would cost a gradient the size of the data
    return [slice(n * k // count, n * (k + 1) // count) for k in range(count)]


def _deliver(
    name: str, value: Any, target: Any, dtype: Any, rows: Rows, factors: Any, call: Call
) -> Any:
    parts = [slice(None)] if getattr(factors, "requires_grad", False) else _parts(value)
    if target is not None:
        _claim(name, value, target, dtype, call)
    elif len(parts) == 1:
        return rows(parts[0])
    else:
        target = compat.array_namespace(value).empty_like(value, dtype=dtype)

    def fill() -> None:
        for part in parts:
            target[part, ...] = rows(part)

    call.steps.append(fill)
    return target


def _claim(name: str, value: Any, target: Any, dtype: Any, call: Call) -> None:
    if not compat.is_writeable_array(value):
        refuse_target(name, "an immutable array", "", call)
    same_library = sys.modules["torch"].Tensor if compat.is_torch_array(value) else type(value)
    check_target(name, value, target, dtype, same_library, call)
    _check_dense(call.target_name(name), target)
    if compat.device(target) != compat.device(value):
        raise ValueError(f"out for {name} is not on the same device as {name}")
    call.claim(name, _footprint(value), _footprint(target))
    call.steps.insert(0, partial(_try_writing, call.target_name(name), target))


def _try_writing(name: str, target: Any) -> None:
    """An empty write draws out the library's own refusals before any value changes."""
    try:
        target[:0, ...] = 0
    except (RuntimeError, ValueError) as error:
        raise ValueError(f"{name} cannot be written to in place: {error}") from None


def _footprint(array: Any) -> Array:
    if compat.is_torch_array(array):
        size = array.element_size()
        strides = [stride * size for stride in array.stride()]
        return footprint(array.data_ptr(), array.shape, strides, size)
    if compat.is_cupy_array(array):
        return footprint(array.data.ptr, array.shape, array.strides, array.itemsize)
    view = np.from_dlpack(array)
    return footprint(view.ctypes.data, view.shape, view.strides, view.itemsize)


def to_numpy(name: str, value: Any, call: Call | None = None) -> Array:
    _check_dense(name, value)
    if compat.is_torch_array(value):
        is_narrow = value.is_floating_point() and value.element_size() < 4
        return (value.double() if is_narrow else value).numpy(force=True)
    if compat.is_cupy_array(value):
        return value.get()
    return np.asarray(value) if compat.is_jax_array(value) else np.from_dlpack(value)


def as_vector(name: str, value: Any) -> Any:
    _check_dense(name, value)
    xp = compat.array_namespace(value)
    check_real(name, value.dtype, not xp.isdtype(value.dtype, "complex floating"))
    if value.dtype in (xp.float32, xp.float64):
        return value
    return xp.astype(value, _widest_float(xp, value))


def as_factors(vector: Any) -> Any:
    """A copy, since the vector may be a column of the target."""
    return compat.array_namespace(vector).astype(vector, vector.dtype, copy=True)


def broadcast(scalar: Any, length: int) -> Any:
    return compat.array_namespace(scalar).broadcast_to(scalar, (length,))


def take_roots(weights: Any, call: Call) -> Any:
    xp = compat.array_namespace(weights)
    if weights.shape[0] and _is_false((xp.min(weights) >= 0) & (xp.max(weights) < xp.inf)):
        position = int(xp.nonzero(~(xp.isfinite(weights) & (weights >= 0)))[0][0])
        refuse_weight(position, weights[position])
    return xp.sqrt(weights)


def add_up(weights: Any, call: Call) -> Any:
    xp = compat.array_namespace(weights)
    total = xp.sum(weights, dtype=_widest_float(xp, weights))
    return checked_total(total) if _is_false((total > 0) & xp.isfinite(total)) else total


def adopt(vector: Any, like: Any) -> Any:
    xp, device = compat.array_namespace(like), _device(like)
    if not isinstance(vector, np.ndarray | np.generic):
        if compat.array_namespace(vector) is xp:
            stays = device is None or _device(vector) in (device, None)
            return vector if stays else compat.to_device(vector, device)
        vector = to_numpy("sample_weight", vector)
    single = vector.dtype == np.float32 or _widest_float(xp, like) == xp.float32
    return xp.asarray(np.array(vector, np.float32 if single else np.float64), device=device)


def follow(value: Array, weights: Any) -> Any:
    """Traced weights have no values to bring to NumPy data, so the data joins them."""
    return compat.array_namespace(weights).asarray(value) if is_traced(weights) else value
