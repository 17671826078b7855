"""Checking weights, in the same pass that takes their square roots or sums them."""

cimport cython
cimport numpy as cnp
from libc.float cimport DBL_MAX, FLT_MAX
from libc.math cimport fabs, frexp, isfinite, ldexp, sqrt, sqrtf

from rowscale._kernels.compiler cimport cloned
from rowscale._kernels.grid cimport Grid, as_doubles, grid_of
from rowscale._kernels.rowscale_pool cimport Check, Job, run, share

cnp.import_array()

cdef enum:
    BLOCK = 512
    MAX_BANDS = 64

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


def checked_roots(cnp.ndarray weights, Py_ssize_t n_threads):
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


cdef struct Summary:
    double total
    double least
    double largest  # in magnitude
    Py_ssize_t block  # where the block with the largest starts


cdef cloned summarise(
    const double* weights, Py_ssize_t n, double scale, Summary* out
) noexcept nogil:
    cdef double[16] total, least, most  # lanes, for the compiler to make vectors of
    cdef double weight
    cdef Py_ssize_t start = 0
    cdef int k
    for k in range(16):
        total[k] = most[k] = 0
        least[k] = DBL_MAX
    while start + 16 <= n:
        for k in range(16):
            weight = weights[start + k]
            total[k] += weight * scale
            least[k] = min(least[k], weight)
            most[k] = max(most[k], weight)
        start += 16
    out[0] = Summary(0, DBL_MAX, 0, 0)
    for k in range(n - start):
        merge(out, Summary(weights[start + k] * scale, weights[start + k], 0, 0))
        out.largest = max(out.largest, weights[start + k])
    for k in range(16):
        merge(out, Summary(total[k], least[k], most[k], 0))
    out.largest = max(out.largest, -out.least)


cdef inline void merge(Summary* whole, Summary part) noexcept nogil:
    whole.total += part.total
    whole.least = min(whole.least, part.least)
    if part.largest > whole.largest:
        whole.largest, whole.block = part.largest, part.block


@cython.final
cdef class Survey(Job):
    """What a weighted sum must know of real 1-D weights beforehand.

    `scale` is a power of two that brings `total`, the sum of the scaled weights, near 1,
    so that no product with a weight overflows. `total` is not finite if a weight is not.
    `heaviest` is the position of the `largest` magnitude.
    """

    cdef readonly double scale, total, least, largest
    cdef readonly Py_ssize_t heaviest
    cdef Grid weights
    cdef Py_ssize_t length
    cdef Summary[MAX_BANDS] bands

    def __init__(self, cnp.ndarray weights, Py_ssize_t n_threads):
        cdef double[BLOCK] spare
        cdef Py_ssize_t n = len(weights)
        cdef int exponent
        self.weights = grid_of(weights)
        self.length = n if self.weights.stride else min(n, 1)  # a broadcast scalar
        self.set_cost(8 * self.length)
        self.n_parts = max(1, min(self.length >> 15, <Py_ssize_t>MAX_BANDS))
        self.scale = 1
        cdef Summary whole = self.summary(n_threads)
        self.least, self.largest = whole.least, whole.largest

        frexp(whole.largest, &exponent)
        exponent += len(weights).bit_length()
        # Even, so that roots scale exactly too.
        self.scale = ldexp(1, max(-1022, min(-exponent, 1022)) & ~1)
        self.total = whole.total * self.scale
        if not isfinite(self.total):
            self.total = self.summary(n_threads).total
        if self.length < n:
            self.total *= n

        n = min(self.length - whole.block, <Py_ssize_t>BLOCK)
        cdef const double* block = as_doubles(&self.weights, whole.block, n, spare)
        while n > 0:
            n -= 1
            if fabs(block[n]) == whole.largest:
                self.heaviest = whole.block + n

    cdef Summary summary(self, Py_ssize_t n_threads) except *:
        cdef Py_ssize_t band
        run([self], n_threads)
        for band in range(1, self.n_parts):
            merge(&self.bands[0], self.bands[band])
        return self.bands[0]

    cdef void run_part(self, Py_ssize_t part) noexcept nogil:
        cdef double[BLOCK] spare
        cdef Summary block, band = Summary(0, DBL_MAX, 0, 0)
        cdef Py_ssize_t start = share(self.length, part, self.n_parts), n
        cdef Py_ssize_t stop = share(self.length, part + 1, self.n_parts)
        while start < stop:
            n = min(stop - start, <Py_ssize_t>BLOCK)
            summarise(as_doubles(&self.weights, start, n, spare), n, self.scale, &block)
            block.block = start
            merge(&band, block)
            start += n
        self.bands[part] = band
