cimport numpy as cnp

from rowscale._kernels.gram_basis cimport Basis
from rowscale._kernels.gram_rows cimport Pieces
from rowscale._kernels.grid cimport Grid
from rowscale._kernels.rowscale_pool cimport Job


cdef class Reduction(Job):
    cdef list arrays
    cdef Pieces pieces
    cdef Py_ssize_t n_rows
    cdef Grid weights
    cdef double scale
    cdef Py_ssize_t n_lead, n_targets
    cdef Basis basis
    cdef Py_ssize_t height, pitch  # of a block, and from one of its columns to the next
    cdef Py_ssize_t sums_pitch, sums_size, scratch_size
    cdef object partials
    cdef double* sums
    cdef double* scratch
    cdef readonly bint underflowed
    cdef readonly Py_ssize_t depth

    cdef const void* kept(self, array, dtype) except NULL
    cdef int bind(self, source, basis, positions) except -1
    cdef int bind_weights(self, cnp.ndarray weights, double scale) except -1
    cdef int allocate(self, Py_ssize_t most_parts) except -1
    cdef Py_ssize_t load_weights(
        self, Py_ssize_t start, Py_ssize_t n, double* weights
    ) noexcept nogil
    cdef void reduce(self, Py_ssize_t part, double* sums, double* scratch) noexcept nogil
    cdef fold(self, bint both_triangles, Py_ssize_t n_threads)
