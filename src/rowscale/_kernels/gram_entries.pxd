from libc.stdint cimport int32_t

from rowscale._kernels.check_indices cimport Indices, index_at, segment_of
from rowscale._kernels.gram_blocks cimport Reduction
from rowscale._kernels.grid cimport Grid, as_doubles
from rowscale._kernels.rowscale_pool cimport share

cdef enum:
    WINDOW = 1024  # entries converted to doubles at a time

# A row with its duplicates summed: the full columns, then the others.
cdef struct Row:
    Py_ssize_t length
    int32_t* columns
    double* values
    int32_t* places  # of each column in the row, if it is there
    double* spare


cdef class SparseRows(Reduction):
    cdef Grid data
    cdef Indices indptr, indices
    cdef Py_ssize_t n_full
    cdef const Py_ssize_t* full
    cdef const double* full_origin
    cdef bint is_plain

    cdef int bind_rows(self, table, list weight_columns, origin, mix) except -1


cdef Row new_row(SparseRows job, double* scratch) noexcept nogil
cdef void gather_row(SparseRows job, Py_ssize_t k, Py_ssize_t stop, Row* row) noexcept nogil


cdef inline Py_ssize_t row_size(SparseRows job) noexcept nogil:
    return WINDOW + 2 * job.n_lead


cdef inline Py_ssize_t first_row(Indices indptr, Py_ssize_t part, Py_ssize_t n) noexcept nogil:
    """Parts have the same number of entries."""
    cdef Py_ssize_t n_entries = index_at(indptr, indptr.length - 1)
    return segment_of(indptr, share(n_entries, part, n)) if part else 0


cdef inline const double* read_values(
    SparseRows job, Py_ssize_t start, Py_ssize_t n, double* spare
) noexcept nogil:
    if job.is_plain:
        return <const double*>job.data.data + start
    return as_doubles(&job.data, start, n, spare)
