"""Centring a sparse matrix without filling it."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from rowscale._containers.dense import Array
from rowscale._containers.sparse_structure import Structure
from rowscale._kernels.reduce_sparse import (
    compressed_product,
    compressed_transposed_product,
    coordinate_transposed_product,
)

_CHUNK = 8192  # values at a time where NumPy does the work, to bound its temporaries


def column_sums(structure: Structure, weights: Array) -> Array:
    """`weights @ matrix` in double precision."""
    for axis in structure.indices:
        structure.check_indices(axis)
    data = structure.data
    if data.dtype.kind != "c":
        return _real_column_sums(structure, data, weights)
    sums = _real_column_sums(structure, data.real, weights).astype(np.complex128)
    sums.imag = _real_column_sums(structure, data.imag, weights)
    return sums


def _real_column_sums(structure: Structure, data: Array, weights: Array) -> Array:
    indptr, indices, n_threads = (
        structure.indptr,
        structure.indices,
        structure.n_threads,
    )
    shape = structure.matrix.shape
    if len(shape) == 1:
        ends = np.array([0, len(data)])
        return compressed_product(data, ends, indices[0], weights, n_threads)
    if structure.format == "csc":
        return compressed_product(data, indptr, indices[0], weights, n_threads)
    if structure.format == "csr":
        return compressed_transposed_product(
            data, indptr, indices[1], weights, shape[1], n_threads
        )
    if structure.format == "coo":
        return coordinate_transposed_product(
            data, indices[0], indices[1], weights, shape[1], n_threads
        )
    if structure.format == "bsr":
        return _block_sums(data, indptr, indices[1], weights, shape[1])
    return _diagonal_sums(data, structure.offsets, weights, shape[1])


def _block_sums(
    data: Array, indptr: Any, indices: Array, weights: Array, n_columns: int
) -> Array:
    n_blocks, height, width = data.shape
    sums = np.zeros(n_columns)
    step = max(1, _CHUNK // (height * width))
    for start in range(0, n_blocks, step):
        blocks = np.arange(start, min(start + step, n_blocks), dtype=indptr.dtype)
        rows = (indptr.searchsorted(blocks, "right")[:, None] - 1) * height
        block_weights = weights[rows + np.arange(height)].astype(np.float64)
        terms = np.einsum("bi,bij->bj", block_weights, data[start : start + step])
        columns = indices[blocks, None].astype(np.intp) * width + np.arange(width)
        np.add.at(sums, columns.ravel(), terms.ravel())
    return sums


def _diagonal_sums(data: Array, offsets: Any, weights: Array, n_columns: int) -> Array:
    sums = np.zeros(n_columns)
    for diagonal, offset in zip(data, offsets.tolist(), strict=True):
        end = min(n_columns, len(diagonal), len(weights) + offset)
        for start in range(max(0, offset), end, _CHUNK):
            stop = min(start + _CHUNK, end)
            rows = weights[start - offset : stop - offset]
            sums[start:stop] += diagonal[start:stop] * rows.astype(np.float64)
    return sums


def _multiply(matrix: Any, x: Array, n_threads: int | None) -> Array:
    """`matrix @ x` for a checked matrix, in float64 where our kernels take it."""
    if not (
        matrix.format in ("csr", "csc")
        and x.shape in (matrix.shape[1:], (matrix.shape[1], 1))
        and np.result_type(matrix.dtype, x).char in "fd"
    ):
        return matrix @ x
    n_stored = int(matrix.indptr[-1])
    arrays = matrix.data[:n_stored], matrix.indptr, matrix.indices[:n_stored], x.ravel()
    if matrix.format == "csr":
        result = compressed_product(*arrays, n_threads)
    else:  # a byte an entry is little beside the matrix, and lets more threads work
        result = compressed_transposed_product(
            *arrays, matrix.shape[0], n_threads, spare_bytes=n_stored
        )
    return result if x.ndim == 1 else result[:, None]


class CenteredOperator(LinearOperator):  # type: ignore[misc]
    """`matrix - outer(roots, offsets)`, where `matrix` is sparse and already rescaled."""

    def __init__(
        self, matrix: Any, offsets: Array, roots: Array, n_threads: int | None
    ) -> None:
        super().__init__(matrix.dtype, (len(roots), len(offsets)))
        self.matrix = matrix
        self._offsets = offsets
        self._roots = roots
        self._n_threads = n_threads

    @cached_property
    def _columns(self) -> Any:
        return self.matrix if self.matrix.ndim == 2 else self.matrix.reshape(self.shape)

    @cached_property
    def _transposed(self) -> Any:
        return self._columns.T

    def _product(self, matrix: Any, x: Array, left: Array, right: Array) -> Array:
        """`(matrix - outer(left, right)) @ x`."""
        x = np.asarray(x)
        if matrix.shape[1] != len(x):
            raise ValueError("the matrix was resized after it was centred")
        result = _multiply(matrix, x, self._n_threads)
        result = result.astype(np.result_type(result, left, right), copy=False)
        # einsum, because BLAS would leave threads spinning on our cores.
        result -= np.multiply.outer(
            left, np.einsum("i,i...->...", right, x, dtype=result.dtype)
        )
        return result.astype(np.result_type(self.dtype, x), copy=False)

    def _matmat(self, x: Array) -> Array:
        return self._product(self._columns, x, self._roots, self._offsets)

    def _rmatmat(self, x: Array) -> Array:
        return self._product(self._transposed, x.conj(), self._offsets, self._roots).conj()

    _matvec = _matmat
    _rmatvec = _rmatmat
