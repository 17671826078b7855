"""Reading the rows of a table whose X is CSR.

A sparse column keeps the origin 0. One with another origin, or in the mix, is *full*:
it counts as stored in every row.
"""

cimport numpy as cnp
from libc.stdint cimport INT32_MAX

from rowscale._kernels.check_indices cimport indices_of
from rowscale._kernels.grid cimport grid_of

import numpy as np

cnp.import_array()


cdef class SparseRows(Reduction):
    cdef int bind_rows(self, table, list weight_columns, origin, mix) except -1:
        """`origin` is that of X, y and the weight columns."""
        cdef Py_ssize_t p = table.n_features
        self.bind(table, table.pieces + weight_columns, origin[p:], mix)
        self.data = grid_of(table.data)
        self.indptr, self.indices = indices_of(table.indptr), indices_of(table.indices)
        if self.indptr.length != self.n_rows + 1 or len(origin) < p + self.n_targets:
            raise ValueError("the matrix does not fit the table")
        full = origin[:p].nonzero()[0]
        if mix is not None:
            full = np.union1d(full, mix[0][mix[0] <= p] - 1)
        self.n_full = len(full)
        self.full = <const Py_ssize_t*>self.kept(full, np.intp)
        self.full_origin = <const double*>self.kept(origin[full], np.float64)
        if p > INT32_MAX:
            raise ValueError(f"X has {p:,} columns, but at most {INT32_MAX:,} can be fitted")
        self.is_plain = self.data.direct and self.data.stride == self.data.itemsize == 8
        return 0


cdef Row new_row(SparseRows job, double* scratch) noexcept nogil:
    """In `row_size` doubles, which were zeros at first."""
    cdef Row row
    cdef Py_ssize_t k
    row.length, row.spare = 0, scratch
    row.values = row.spare + WINDOW
    row.columns = <int32_t*>(row.values + job.n_lead)
    row.places = row.columns + job.n_lead
    for k in range(job.n_full):
        row.columns[k], row.places[job.full[k]] = job.full[k], k
    return row


cdef void gather_row(SparseRows job, Py_ssize_t k, Py_ssize_t stop, Row* row) noexcept nogil:
    cdef Py_ssize_t length = job.n_full, column, place, n, a
    cdef Indices indices = job.indices
    cdef int32_t* columns = row.columns
    cdef int32_t* places = row.places
    cdef double* values = row.values
    cdef const double* stored
    for a in range(job.n_full):
        values[a] = 0
    while k < stop:
        n = min(stop - k, <Py_ssize_t>WINDOW)
        stored = read_values(job, k, n, row.spare)
        for a in range(n):
            column = index_at(indices, k + a)
            place = places[column]
            if (columns[place] if place < length else -1) == column:
                values[place] += stored[a]
            else:
                places[column], columns[length], values[length] = length, column, stored[a]
                length += 1
        k += n
    for a in range(job.n_full):
        values[a] -= job.full_origin[a]
    row.length = length
