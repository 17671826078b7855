"""Products of real sparse matrices and vectors, in float64.

They give the weighted column sums and apply the centring operator. SciPy's own would
first copy float32 data to float64. The order of the additions depends on the matrix
alone, not on the number of threads.
"""

cimport cython
cimport numpy as cnp

from rowscale._kernels.compiler cimport inlined, prefetch
from rowscale._kernels.grid cimport Grid, as_doubles, grid_of
from rowscale._kernels.check_indices cimport (
    Indices,
    index_at,
    indices_of,
    is_packed,
    packed,
    segment_of,
)
from rowscale._kernels.rowscale_pool cimport Job, run, share

import numpy as np

cnp.import_array()

SPARE_BYTES = 1 << 19

cdef enum:
    BLOCK = 1024  # entries converted to doubles at a time
    AHEAD = 256  # entries
    MAX_SCATTER_PARTS = 32

cdef enum Route:
    SEGMENTS_FROM_INDICES  # out[segment] += value * vector[index]
    INDICES_FROM_SEGMENTS  # out[index] += value * vector[segment]
    INDICES_FROM_INDICES  # out[index] += value * vector[other index]


cdef inline inlined accumulate(
    const Grid* data, Indices major, Indices indices, const double* vector, double* out,
    Py_ssize_t start, Py_ssize_t stop, Route route,
) noexcept nogil:
    cdef double[BLOCK] spare
    cdef const double* values
    cdef double total, weight
    cdef int line
    cdef Py_ssize_t first, last = start, k, end, segment = 0
    if route != INDICES_FROM_INDICES:
        segment = segment_of(major, start)
    while last < stop:
        first = last
        last = min(first + BLOCK, stop)
        values = as_doubles(data, first, last - first, spare)
        k = first
        if route == INDICES_FROM_INDICES:
            for k in range(first, last):
                out[index_at(indices, k)] += values[k - first] * vector[index_at(major, k)]
            continue
        while True:
            end = min(index_at(major, segment + 1), last)
            # A mispredicted end of a segment must not also wait for memory.
            for line in range(4):
                prefetch(data.data, (k + AHEAD + 8 * line) * data.stride)
            for line in range(2):
                prefetch(indices.data, (k + AHEAD + 16 * line) * indices.stride)
            if route == SEGMENTS_FROM_INDICES:
                total = out[segment]
                while k < end:
                    total += values[k - first] * vector[index_at(indices, k)]
                    k += 1
                out[segment] = total
            else:
                weight = vector[segment]
                while k < end:
                    out[index_at(indices, k)] += values[k - first] * weight
                    k += 1
            if k == last:
                break
            segment += 1


@cython.final
cdef class Product(Job):
    cdef Grid data
    cdef Indices major, indices
    cdef const double* vector
    cdef double[:, ::1] out
    cdef Route route

    cdef Py_ssize_t boundary(self, Py_ssize_t part) noexcept nogil:
        cdef Py_ssize_t entry = share(self.indices.length, part, self.n_parts)
        if self.route == SEGMENTS_FROM_INDICES:  # no two parts may share a sum
            return index_at(self.major, segment_of(self.major, entry))
        return entry

    cdef void run_part(self, Py_ssize_t part) noexcept nogil:
        cdef Py_ssize_t start = self.boundary(part), stop = self.boundary(part + 1)
        if start == stop:
            return
        cdef double* out = &self.out[0 if self.route == SEGMENTS_FROM_INDICES else part, 0]
        cdef Indices indices = self.indices
        if is_packed(indices, False):
            accumulate(
                &self.data, self.major, packed(indices, False), self.vector, out,
                start, stop, self.route,
            )
        else:
            accumulate(
                &self.data, self.major, indices, self.vector, out, start, stop, self.route
            )


cdef multiply(
    Route route, cnp.ndarray data, cnp.ndarray major, cnp.ndarray indices, vector,
    Py_ssize_t length, n_threads, Py_ssize_t spare_bytes,
):
    cdef Product job = Product.__new__(Product)
    cdef cnp.ndarray doubles = np.require(vector, np.float64, ["C", "A"])
    job.route = route
    job.data = grid_of(data)
    job.major = indices_of(major)
    job.indices = indices_of(indices)
    job.vector = <double*>cnp.PyArray_DATA(doubles)
    job.set_cost(48 * job.indices.length)
    cdef Py_ssize_t n_partials = 1
    if route != SEGMENTS_FROM_INDICES:
        n_partials = job.n_parts = max(1, min(
            job.n_parts, spare_bytes // max(1, 8 * length), <Py_ssize_t>MAX_SCATTER_PARTS
        ))
        if n_partials == 3:  # would leave one of two cores idle for half the time
            n_partials = job.n_parts = 2
    out = np.zeros((n_partials, length))
    job.out = out
    run([job], n_threads)
    return out[0] if n_partials == 1 else np.add.reduce(out)


def compressed_product(data, indptr, indices, vector, n_threads):
    """`A @ vector` for the CSR matrix A."""
    return multiply(
        SEGMENTS_FROM_INDICES, data, indptr, indices, vector, len(indptr) - 1, n_threads, 0
    )


def compressed_transposed_product(
    data, indptr, indices, vector, length, n_threads, spare_bytes=SPARE_BYTES
):
    """`A.T @ vector` for the CSR matrix A with `length` columns.

    Each part needs a result of its own; `spare_bytes` is the room for them all.
    """
    return multiply(
        INDICES_FROM_SEGMENTS, data, indptr, indices, vector, length, n_threads, spare_bytes
    )


def coordinate_transposed_product(data, rows, columns, vector, length, n_threads):
    """`A.T @ vector` for the COO matrix A with `length` columns."""
    return multiply(
        INDICES_FROM_INDICES, data, rows, columns, vector, length, n_threads, SPARE_BYTES
    )
