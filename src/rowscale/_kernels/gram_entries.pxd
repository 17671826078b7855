from libc.stdint cimport int32_t

from rowscale._kernels.check_indices cimport Indices, index_at, segment_of
from rowscale._kernels.compiler cimport inlined
from rowscale._kernels.gram_basis cimport SLOTS
from rowscale._kernels.gram_blocks cimport Reduction
from rowscale._kernels.gram_levels cimport Levels
from rowscale._kernels.grid cimport Grid, as_doubles
from rowscale._kernels.rowscale_pool cimport share

cdef enum:
    WINDOW = 1024  # entries converted to doubles at a time

# A row with its duplicates summed. The full columns are in `slots`, and the others are listed.
cdef struct Row:
    Py_ssize_t length
    int32_t* columns
    double* values
    double* slots
    int32_t* places  # of each column in the list, if it is there
    double* spare


cdef class CompressedRows(Reduction):
    cdef Grid data
    cdef Indices indptr, indices
    cdef Levels levels  # or None, if X is CSR
    cdef const double* packed_origin  # of the pieces
    cdef Py_ssize_t row_length  # of the entries that are not in the pieces, on average

    cdef int bind_matrix(self, source, basis, positions) except -1
    cdef Py_ssize_t first_row(self, Py_ssize_t part) noexcept nogil


cdef class SparseRows(CompressedRows):
    cdef bint is_plain, rounds
    cdef object slot_columns
    cdef Py_ssize_t n_slots, first_target
    cdef const Py_ssize_t* column_in
    cdef const int32_t* slot_of  # for each feature; -1 unless it is full
    cdef const int32_t* line_of  # each feature's line of the basis's coefficients

    cdef int bind_rows(self, source, basis, positions) except -1


cdef Row new_row(SparseRows job, double* scratch) noexcept nogil
cdef void gather_row(
    SparseRows job, Py_ssize_t place, const double* packed, Py_ssize_t pitch, Row* row
) noexcept nogil


cdef inline Py_ssize_t row_size(SparseRows job) noexcept nogil:
    return WINDOW + 2 * job.n_lead + job.n_slots + 2 * SLOTS


cdef inline const double* read_values(
    SparseRows job, Py_ssize_t start, Py_ssize_t n, double* spare
) noexcept nogil:
    if job.is_plain:
        return <const double*>job.data.data + start
    return as_doubles(&job.data, start, n, spare)


cdef inline inlined add_scaled(
    double* line, double factor, const double* values, Py_ssize_t n, int n_lanes
) noexcept nogil:
    """`n` is a multiple of `n_lanes`, a constant of at most 16, so no loop has a remainder."""
    cdef double[16] sums
    cdef Py_ssize_t start = 0
    cdef int k
    while start < n:
        for k in range(n_lanes):
            sums[k] = line[start + k] + factor * values[start + k]
        for k in range(n_lanes):
            line[start + k] = sums[k]
        start += n_lanes
