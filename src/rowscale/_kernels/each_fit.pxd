from rowscale._kernels.matrices cimport Arena
from rowscale._kernels.rowscale_pool cimport Job


cdef class EachFit(Job):
    cdef Py_ssize_t n_fits, turn, arena_size
    cdef double* arenas

    cdef int run_all(
        self, Py_ssize_t n_fits, Py_ssize_t cost, Py_ssize_t arena_size, Py_ssize_t n_threads
    ) except -1
    cdef void run_fit(self, Py_ssize_t fit, Arena arena) noexcept nogil
