"""What the reductions of a table share: reading blocks of its rows, and joining the parts.

A table is `[1, X - origin, y - origin]`. The ones and X are its *lead* columns. Each
part sums a band of rows into a matrix with a line for each column of the table, which
holds its products with the lead columns, and ends with the targets' squares. The
bands depend on the shape alone, so the number of threads changes no bit.

A `mix` is a pair (columns, coefficients): each of those columns is first replaced by
what is left of it after subtracting that combination of the lead columns.
"""

cimport cython
cimport numpy as cnp

from rowscale._kernels.compiler cimport FE_UNDERFLOW, cloned, feclearexcept, fetestexcept
from rowscale._kernels.grid cimport as_doubles, grid_of
from rowscale._kernels.rowscale_pool cimport ceil_div, run

import numpy as np

cnp.import_array()

cdef enum:
    PART_BYTES = 1 << 20
    FOLD = 32  # the side of a square that is mirrored within the cache

cdef cloned scale_weights(
    const double* given, Py_ssize_t n, double scale, double* weights, Py_ssize_t* n_present
) noexcept nogil:
    cdef Py_ssize_t i, count = 0
    for i in range(n):
        weights[i] = given[i] * scale
        count += weights[i] != 0
    n_present[0] = count


cdef class Reduction(Job):
    cdef const void* kept(self, array, dtype) except NULL:
        array = np.ascontiguousarray(array, dtype)
        self.arrays.append(array)
        return cnp.PyArray_DATA(array)

    cdef int bind(self, table, list pieces, origin, mix) except -1:
        """`pieces` are the 2-D arrays of the last columns, and `origin` is theirs."""
        cdef cnp.ndarray weights = table.weights
        if weights.ndim != 1:
            raise ValueError("the weights do not fit the table")
        self.arrays = [weights]
        self.weights = grid_of(weights)
        self.scale = table.scale
        self.n_rows = len(weights)
        self.n_lead, self.n_targets = 1 + table.n_features, table.n_targets
        self.pieces = Pieces(pieces, origin, self.n_rows, table.positions)
        if mix is not None:
            columns, coefficients = mix
            self.n_mixed = len(columns)
            if coefficients.shape != (self.n_lead, self.n_mixed):
                raise ValueError("the mix does not fit the table")
            self.mixed = <const Py_ssize_t*>self.kept(columns, np.intp)
            self.mix = <const double*>self.kept(coefficients, np.float64)
        return 0

    cdef int allocate(self, Py_ssize_t most_parts) except -1:
        """As many parts as fit in a value a row, or up to four if the sums are large."""
        self.sums_size = 8 * ceil_div(self.sums_size, 8) + 8
        self.scratch_size = 8 * ceil_div(self.scratch_size, 8)
        cdef Py_ssize_t size = self.sums_size + self.scratch_size
        cdef Py_ssize_t most = max(self.n_rows // size, 4 if size < 1 << 19 else 2)
        most = min(most, most_parts, self.cost // PART_BYTES, self.n_rows // self.height)
        self.n_parts = 1
        while 2 * self.n_parts <= most:  # a power of two suits most numbers of cores
            self.n_parts *= 2
        self.partials = np.zeros((self.n_parts, self.sums_size))
        self.sums = <double*>cnp.PyArray_DATA(self.partials)
        self.scratch = <double*>self.kept(np.zeros(self.n_parts * self.scratch_size + 8), None)
        self.scratch += -(<size_t>self.scratch // 8) % 8  # to the start of a cache line
        return 0

    cdef Py_ssize_t load_weights(
        self, Py_ssize_t start, Py_ssize_t n, double* weights
    ) noexcept nogil:
        """Fill `weights`; return how many are not zero."""
        cdef Py_ssize_t n_present
        cdef const double* given = as_doubles(&self.weights, start, n, weights)
        scale_weights(given, n, self.scale, weights, &n_present)
        return n_present

    cdef void reduce(self, Py_ssize_t part, double* sums, double* scratch) noexcept nogil:
        pass

    cdef void run_part(self, Py_ssize_t part) noexcept nogil:
        feclearexcept(FE_UNDERFLOW)
        self.reduce(
            part, self.sums + part * self.sums_size, self.scratch + part * self.scratch_size
        )
        if fetestexcept(FE_UNDERFLOW):
            self.underflowed = True

    cdef fold(self, bint both_triangles, Py_ssize_t n_threads):
        """The sums of all parts: the lead columns' products, the targets', the squares."""
        cdef Fold job = Fold.__new__(Fold)
        cdef Py_ssize_t lead = self.n_lead, width = lead + self.n_targets
        job.source, job.both_triangles = self, both_triangles
        # The ones stand apart, so that X's matrix is whole, and needs no copy.
        products = np.empty((lead - 1, lead - 1))
        job.products = <double*>cnp.PyArray_DATA(products)
        job.set_cost(8 * lead * lead * (self.n_parts + 1))
        job.n_parts = ceil_div(lead - 1, FOLD)
        run([job], n_threads)
        lines = self.partials[:, : width * self.sums_pitch]
        lines = lines.reshape(self.n_parts, width, self.sums_pitch)
        squares = self.partials[:, self.sums_size - self.n_targets :]
        with np.errstate(all="ignore"):
            ones = lines[:, 0, :lead] if both_triangles else lines[:, :lead, 0]
            return ones.sum(0), products, lines[:, lead:, :lead].sum(0).T, squares.sum(0)


@cython.final
cdef class Fold(Job):
    """Adds the parts' triangles, and mirrors the result."""

    cdef Reduction source
    cdef double* products
    cdef bint both_triangles

    cdef void run_part(self, Py_ssize_t part) noexcept nogil:
        cdef double[FOLD][FOLD] square
        cdef Py_ssize_t p = self.source.n_lead - 1, pitch = self.source.sums_pitch
        cdef Py_ssize_t top = part * FOLD  # the long strips come last, in short claims
        cdef Py_ssize_t left, height, width, i, j, k
        cdef const double* sums
        height = min(<Py_ssize_t>FOLD, p - top)
        left = 0
        while left <= top:
            width = min(<Py_ssize_t>FOLD, p - left)
            for i in range(height):
                for j in range(width):
                    square[i][j] = 0
            for k in range(self.source.n_parts):
                sums = self.source.sums + k * self.source.sums_size + pitch + 1
                for i in range(height):
                    for j in range(width):
                        square[i][j] += sums[(top + i) * pitch + left + j]
                for j in range(width if self.both_triangles else 0):
                    for i in range(height):
                        if top + i != left + j:
                            square[i][j] += sums[(left + j) * pitch + top + i]
            for i in range(height):
                for j in range(width if left < top else i + 1):
                    self.products[(top + i) * p + left + j] = square[i][j]
            for j in range(width):
                for i in range(0 if left < top else j, height):
                    self.products[(left + j) * p + top + i] = square[i][j]
            left += FOLD
