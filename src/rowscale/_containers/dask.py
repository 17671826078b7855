"""Dask arrays: a lazy map of the in-memory functions over the chunks."""

from functools import partial
from math import isnan
from typing import Any

import dask.array as da
import numpy as np

from rowscale._api import scale_columns, scale_rows
from rowscale._call import Call
from rowscale._containers import container_of, dense
from rowscale._containers.dense import Array, Weighting
from rowscale._validation import (
    check_ndim,
    check_numeric,
    check_real,
    checked_total,
    refuse_target,
    result_dtype,
)

ON_HOST = False


def accept(name: str, value: Any) -> Any:
    check_ndim(name, value.ndim)
    _check_array(name, value)
    container_of(f"a chunk of {name}", value._meta).accept(name, value._meta)
    return value


def scale(name: str, value: Any, target: Any, factors: Any, axis: int, call: Call) -> Any:
    _check_no_target(name, target, call)
    scale_chunk = partial(scale_columns if axis else scale_rows, n_threads=call.n_threads)
    if axis == value.ndim:  # a 1-D array is one column
        return _map(scale_chunk, value, factors.rechunk(1), "k", concatenate=True)
    return _map(scale_chunk, value, factors.rechunk((value.chunks[axis],)), "ij"[axis])


def center(
    name: str, value: Any, target: Any, weighting: Weighting, call: Call
) -> tuple[Any, Any]:
    _check_no_target(name, target, call)
    _check_dense(name, value._meta)
    weights, roots, total = weighting
    rows, axes = (value.chunks[0],), "ij"[: value.ndim]
    dtype = np.complex128 if value.dtype.kind == "c" else np.float64
    sums = da.blockwise(
        partial(_sum_chunk, name, call.n_threads),
        *(axes, value, axes, weights.rechunk(rows), "i"),
        adjust_chunks={"i": 1},
        align_arrays=False,
        meta=np.empty((0,) * value.ndim, dtype),
    )
    offsets = sums.sum(axis=0) / total
    center_chunk = partial(_center_chunk, call.n_threads)
    return _map(center_chunk, value, roots.rechunk(rows), "i", offsets, axes[1:]), offsets


def _map(function: Any, value: Any, *others: Any, **options: Any) -> Any:
    axes, dtype = "ij"[: value.ndim], result_dtype(value.dtype)
    options |= {"align_arrays": False, "meta": value._meta.astype(dtype)}
    return da.blockwise(function, axes, value, axes, *others, **options)


def _sum_chunk(name: str, n_threads: int | None, chunk: Any, weights: Array) -> Array:
    _check_dense(name, chunk)
    _check_rows(chunk, weights)
    sums = dense.column_sums(chunk, weights, n_threads)
    return sums if chunk.ndim == 1 else sums[None]


def _center_chunk(n_threads: int | None, chunk: Any, roots: Array, offsets: Any) -> Array:
    _check_rows(chunk, roots)
    call = Call(False, None, n_threads)
    result = np.empty_like(chunk, result_dtype(chunk.dtype))
    offsets = np.atleast_1d(offsets)
    if len(offsets) != (chunk.shape[1:] or (1,))[0]:
        raise ValueError("a chunk is not as wide as its Dask array says")
    dense.add_centering(chunk, result, offsets, roots, call)
    call.commit()
    return result


def _check_rows(chunk: Any, vector: Array) -> None:
    if chunk.ndim not in (1, 2) or vector.shape != chunk.shape[:1]:
        raise ValueError(
            f"a chunk of shape {chunk.shape} met weights of shape {vector.shape}; "
            "the chunk sizes that the Dask arrays declare are wrong"
        )


def _check_dense(name: str, chunk: Any) -> None:
    if not isinstance(chunk, np.ndarray) or np.ma.is_masked(chunk):
        raise TypeError(
            f"{name} has {type(chunk).__name__} chunks, but centring needs dense chunks "
            "with no masked values; use rescale_data with a column of ones instead"
        )


def _check_array(name: str, value: Any) -> None:
    check_numeric(name, value.dtype)
    if any(isnan(length) for length in value.shape):
        raise ValueError(
            f"{name} has unknown chunk sizes, so its rows cannot be matched with "
            f"others; call {name}.compute_chunk_sizes() first"
        )


def _check_no_target(name: str, target: Any, call: Call) -> None:
    if target is not None:  # a persisted chunk would be scaled again at each compute()
        refuse_target(name, "a Dask array", "", call)


def to_numpy(name: str, value: Any, call: Call) -> Array:
    return dense.to_numpy(name, value.compute(), call)


def as_vector(name: str, value: Any) -> Any:
    _check_array(name, value)
    check_real(name, value.dtype, value.dtype.kind != "c")
    meta = np.empty((0,) * value.ndim, value.dtype)
    return value.map_blocks(partial(_vector_chunk, name), meta=meta)


def _vector_chunk(name: str, chunk: Any) -> Array:
    call = Call(False, None, None)
    return dense.as_vector(name, container_of(name, chunk).to_numpy(name, chunk, call))


def as_factors(vector: Any) -> Any:
    return vector


def broadcast(scalar: Any, length: int) -> Any:
    return da.broadcast_to(scalar, (length,), chunks="auto")


def take_roots(weights: Any, call: Call) -> Any:
    starts = np.cumsum((0, *weights.chunks[0][:-1]))
    meta = np.empty(0, np.float32 if weights.dtype.char == "f" else np.float64)
    return da.blockwise(
        partial(_root_chunk, call.n_threads),
        *("i", weights, "i", da.from_array(starts, chunks=1), "i"),
        adjust_chunks={"i": weights.chunks[0]},
        align_arrays=False,
        meta=meta,
    )


def _root_chunk(n_threads: int | None, weights: Array, start: Array) -> Array:
    return dense.take_roots(weights, Call(False, None, n_threads), int(start[0]))


def add_up(weights: Any, call: Call) -> Any:
    # The roots only check the weights here, so that computing an offset alone does.
    checked = da.where(take_roots(weights, call) >= 0, weights, 0)
    return checked.sum(dtype=np.float64).map_blocks(checked_total, meta=np.empty(()))


def adopt(vector: Any, like: Any) -> Any:
    if isinstance(vector, da.Array):
        return vector
    chunks = like.chunks[:1] if vector.shape == like.shape[:1] else -1
    return da.from_array(vector, chunks=chunks, name=False)


def is_traced(value: Any) -> bool:
    return False


def follow(value: Array, weights: Any) -> Any:
    """NumPy data turns lazy beside lazy weights, so that the call computes nothing."""
    return da.from_array(value, chunks=(weights.chunks[0], -1)[: value.ndim], name=False)
