"""Products of a sparse matrix with vectors, and its weighted means."""

import numpy as np

from rowscale._kernels.reduce_sparse import sparse_product
from rowscale._operands.dense import from_reals, reals
from rowscale._operands.sparse_structure import Structure
from rowscale._validation import Array
from rowscale._weights import HostVector


def sum_along(
    source: Structure, axis: int, vector: Array, *, scale: float = 1, spare_bytes: int = 1 << 19
) -> Array:
    """The sums along `axis`, weighted by the real `scale * vector`, in double precision."""
    length = (*source.shape, 1)[1 - axis]
    if source.format in ("bsr", "dia") or len(source.shape) == 1:
        source.check_all_indices()
        sums = np.zeros(length, np.complex128 if source.data.dtype.kind == "c" else np.float64)
        with np.errstate(all="ignore"):
            for values, *places in source.entries():
                factors = np.multiply(vector[places[axis]], scale, dtype=np.float64)
                np.add.at(sums, places[1 - axis], (values * factors).astype(sums.dtype))
        return sums
    parts = []
    for data in reals(source.data):
        part = sparse_product(
            data,
            vector,
            length,
            indptr=source.indptr,
            sources=source.indices.get(axis),
            targets=source.indices.get(1 - axis),
            scale=scale,
            spare_bytes=spare_bytes,
            n_threads=source.n_threads,
        )
        if part is None:
            source.check_all_indices()  # names the bad index
            raise RuntimeError(f"{source.name} changed during the call")
        parts.append(part)
    return from_reals(parts)


def line_of(source: Structure, axis: int, place: int) -> Array:
    """A row (axis 0) or a column, dense and with its duplicates summed."""
    if source.format == "csr" and axis not in source.indices and axis == 0:
        row = np.zeros(source.shape[1], complex if source.data.dtype.kind == "c" else float)
        span = slice(*source.matrix.indptr[place : place + 2])
        np.add.at(row, source.indices[1][span], source.data[span].astype(row.dtype))
        return row
    unit = np.zeros((*source.shape, 1)[axis])
    unit[place] = 1
    return sum_along(source, axis, unit)


def column_means(source: Structure, weights: HostVector) -> tuple[Array, list[int]]:
    """The weighted means, and the columns that hold one number in all weighted rows."""
    survey = weights.survey
    means = sum_along(source, 0, weights.values, scale=survey.scale)  # checks the indices
    with np.errstate(all="ignore"):
        means /= survey.total
        row = line_of(source, 0, survey.heaviest)
        stored = row.nonzero()[0]
        row = row[stored]
        # A constant column's mean is its value, up to the rounding of the sum.
        is_near = abs(means[stored] / row - 1) <= (source.shape[0] + 4) * 2.0**-52
    constant = []
    for column, value in zip(stored[is_near].tolist(), row[is_near], strict=True):
        if np.all(line_of(source, 1, column) == value, where=weights.values > 0):
            means[column] = value
            constant.append(column)
    return means, constant
