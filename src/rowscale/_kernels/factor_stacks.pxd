from rowscale._kernels.factor_algebra cimport Factor
from rowscale._kernels.matrices cimport Arena
from rowscale._kernels.rowscale_pool cimport Job


cdef class EachFit(Job):
    cdef Py_ssize_t n_fits, turn
    cdef double[:, ::1] arenas

    cdef int run_all(
        self, Py_ssize_t n_fits, Py_ssize_t cost, Py_ssize_t arena_size, Py_ssize_t n_threads
    ) except -1
    cdef void run_fit(self, Py_ssize_t fit, Arena arena) noexcept nogil


cdef class Factoring(EachFit):
    cdef int n_features
    cdef double tolerance
    cdef double[:, :, ::1] rows
    cdef Py_ssize_t[:, ::1] pivots

    cdef tuple new_stack(self, Py_ssize_t n_fits, Py_ssize_t most_rank, Py_ssize_t width)
    cdef void store(self, Py_ssize_t fit, const Factor* factor) noexcept nogil
