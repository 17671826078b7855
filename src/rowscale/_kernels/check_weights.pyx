"""Checking weights and taking their square roots, in one pass."""

cimport cython
cimport numpy as cnp
from libc.float cimport DBL_MAX, FLT_MAX
from libc.math cimport sqrt, sqrtf

from rowscale._kernels.compiler cimport cloned
from rowscale._kernels.grid cimport Grid, as_doubles, grid_of
from rowscale._kernels.rowscale_pool cimport Check

cnp.import_array()

cdef enum:
    BLOCK = 512

ctypedef fused root_t:
    float
    double

ctypedef fused weight_t:
    float
    double


cdef cloned take_roots(
    const weight_t* weights, root_t* roots, Py_ssize_t n, Py_ssize_t* n_good
) noexcept nogil:
    cdef Py_ssize_t k, good = 0
    cdef root_t weight, largest = FLT_MAX if root_t is float else DBL_MAX
    for k in range(n):
        weight = <root_t>weights[k]
        good += (weight >= 0) & (weight <= largest)
        roots[k] = sqrtf(weight) if root_t is float else sqrt(weight)
    n_good[0] += good


@cython.final
cdef class Roots(Check):
    cdef Grid weights
    cdef void* roots
    cdef bint single

    cdef bint passes(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef double[BLOCK] spare
        cdef const double* weights
        cdef Py_ssize_t k = start, n, n_good = 0
        if self.single and self.weights.direct and self.weights.stride == sizeof(float):
            take_roots(
                <float*>self.weights.data + start, <float*>self.roots + start,
                stop - start, &n_good,
            )
            return n_good == stop - start
        while k < stop:
            n = min(stop - k, <Py_ssize_t>BLOCK)
            weights = as_doubles(&self.weights, k, n, spare)
            if self.single:
                take_roots(weights, <float*>self.roots + k, n, &n_good)
            else:
                take_roots(weights, <double*>self.roots + k, n, &n_good)
            k += n
        return n_good == stop - start


def checked_roots(cnp.ndarray weights, n_threads):
    """The roots of a real 1-D array, and the position of its first bad weight or -1."""
    cdef Roots job = Roots.__new__(Roots)
    job.single = cnp.PyArray_TYPE(weights) == cnp.NPY_FLOAT
    cdef cnp.ndarray roots = cnp.PyArray_EMPTY(
        1, cnp.PyArray_DIMS(weights), cnp.NPY_FLOAT if job.single else cnp.NPY_DOUBLE, 0
    )
    job.weights = grid_of(weights)
    job.roots = cnp.PyArray_DATA(roots)
    job.length = cnp.PyArray_SIZE(weights)
    job.set_cost(4 * cnp.PyArray_NBYTES(roots))
    return roots, job.first_fault(n_threads)
