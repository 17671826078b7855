"""Fits to small selections of a table's rows, each gathered into a block and reduced there.

Selection k is the rows `positions[starts[k]:stops[k]]`, with the weights at the same
places, none of them zero. It is centred about its own means, as the block is in the cache.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, NAN, isfinite, sqrt
from libc.string cimport memcpy

from rowscale._kernels.check_indices cimport Indices, index_at, indices_of
from rowscale._kernels.compiler cimport cloned, prefetch
from rowscale._kernels.factor_algebra cimport Factor, new_factor, reveal
from rowscale._kernels.factor_stacks cimport Factoring
from rowscale._kernels.gram_rows cimport Pieces
from rowscale._kernels.gram_tile cimport HEIGHT, LINE, REACH, STRIP, Block, add_products
from rowscale._kernels.grid cimport STAGE, Grid, as_doubles, grid_of
from rowscale._kernels.matrices cimport Arena, Matrix, at, take
from rowscale._kernels.rowscale_pool cimport ceil_div

import numpy as np

cnp.import_array()


cdef inline double mean_about(
    const double* x, const double* shares, Py_ssize_t height, double origin
) noexcept nogil:
    cdef double[LINE] lanes
    cdef Py_ssize_t i
    cdef int k
    cdef double mean = 0
    for k in range(LINE):
        lanes[k] = 0
    for i in range(height // LINE):
        for k in range(LINE):
            lanes[k] += (x[i * LINE + k] - origin) * shares[i * LINE + k]
    for k in range(LINE):
        mean += lanes[k]
    return mean


cdef cloned center_column(
    double* x, const double* shares, Py_ssize_t n, bint twice, double* origins, double* rests
) noexcept nogil:
    """Moving the origin to the mean first halves the rounding of the differences."""
    cdef Py_ssize_t height = LINE * ceil_div(n, LINE), i
    cdef double origin = origins[0], rest = 0
    for i in range(n, height):
        x[i] = origin
    for _ in range(1 + twice):
        origin += rest
        rest = mean_about(x, shares, height, origin)
    for i in range(height):
        x[i] = (x[i] - origin) - rest
    origins[0], rests[0] = origin, rest


cdef class Gathering(Factoring):
    cdef object table
    cdef Pieces pieces
    cdef bint is_sparse
    cdef Grid data
    cdef Indices indptr, indices
    cdef const Py_ssize_t[::1] starts, stops
    cdef const double[::1] weights
    cdef Py_ssize_t width
    cdef double[:, ::1] origins, rests
    cdef double[::1] roots, totals

    def __init__(self, table, bint is_sparse, selections):
        self.table, self.is_sparse, self.n_features = table, is_sparse, table.n_features
        self.starts, self.stops, positions, self.weights = selections
        self.width = table.n_features + table.n_targets
        origin = np.zeros(table.n_targets if is_sparse else self.width)
        self.pieces = Pieces(table.pieces, origin, len(self.weights), positions)
        if is_sparse:
            self.data = grid_of(table.data)
            self.indptr, self.indices = indices_of(table.indptr), indices_of(table.indices)

    cdef tuple gather_all(self, selections, Py_ssize_t value_cost, Py_ssize_t spare):
        """Run the job; return the weight sums, and the fields of the `Mean`."""
        lengths = selections.stops - selections.starts
        n_fits, height = len(lengths), lengths.max(initial=0) + 2 * LINE
        origins, rests = np.empty((n_fits, self.width)), np.zeros((n_fits, self.width))
        roots, totals = np.zeros(n_fits), np.zeros(n_fits)
        self.origins, self.rests, self.roots, self.totals = origins, rests, roots, totals
        cost = (lengths.sum() + 2 * LINE * n_fits) * (self.width + 4) * value_cost
        size = height * (self.width + STRIP + 2) + spare
        self.run_all(n_fits, cost, size, self.table.n_threads)
        return totals, (origins, rests, roots)

    cdef Matrix gather(self, Py_ssize_t fit, Arena* arena) noexcept nogil:
        """The rows, padded with zeros, and after them the weights and STRIP spare columns."""
        cdef Py_ssize_t start = self.starts[fit], n = self.stops[fit] - start, i
        cdef Py_ssize_t pitch = LINE * (ceil_div(n, LINE) | 1)  # columns share no cache sets
        cdef Matrix block = take(arena, pitch, self.width + 1 + STRIP)
        cdef double total = 0
        block.height, block.width = n, self.width
        if n:
            self.pieces.pack(start, n, at(block, 0, self.width - self.pieces.width), pitch)
            memcpy(at(block, 0, self.width), &self.weights[start], n * sizeof(double))
        for i in range(n):
            total += self.weights[start + i]
        for i in range(n if self.is_sparse else 0):
            self.scatter_row(start + i, at(block, i, 0), pitch)
        self.totals[fit] = total
        return block

    cdef void scatter_row(self, Py_ssize_t place, double* row, Py_ssize_t pitch) noexcept nogil:
        cdef const Py_ssize_t* positions = self.pieces.positions
        cdef Py_ssize_t last = self.pieces.n_positions - 1, n, a
        cdef Py_ssize_t k = index_at(self.indptr, positions[min(place + 8, last)])
        cdef Py_ssize_t stop = index_at(self.indptr, positions[place] + 1)
        cdef double[STAGE] spare
        cdef const double* values
        prefetch(self.indptr.data, positions[min(place + 16, last)] * self.indptr.stride)
        prefetch(self.data.data, k * self.data.stride)
        prefetch(self.indices.data, k * self.indices.stride)
        k = index_at(self.indptr, positions[place])
        while k < stop:
            n = min(stop - k, <Py_ssize_t>STAGE)
            values = as_doubles(&self.data, k, n, spare)
            for a in range(n):
                row[index_at(self.indices, k + a) * pitch] += values[a]
            k += n

    cdef void center(
        self, Py_ssize_t fit, Matrix block, bint twice, Arena arena
    ) noexcept nogil:
        """First about the heaviest row, which makes a constant column exact zeros."""
        cdef const double* weights = at(block, 0, self.width)
        cdef double* shares = take(&arena, block.pitch, 1).data
        cdef Py_ssize_t n = block.height, heaviest = 0, i, j
        cdef double total = 0, most = 0
        for i in range(n):
            if weights[i] > most:
                heaviest, most = i, weights[i]
        for i in range(n):
            shares[i] = weights[i] / most
            total += shares[i]
        for i in range(n):
            shares[i] /= total
        self.roots[fit] = sqrt(most) * sqrt(total)
        for j in range(self.width):
            self.origins[fit, j] = at(block, heaviest, j)[0] if n else NAN
            if n:
                center_column(
                    at(block, 0, j), shares, n, twice, &self.origins[fit, j],
                    &self.rests[fit, j],
                )


@cython.final
cdef class SelectionMoments(Gathering):
    cdef bint is_centred
    cdef double[:, :, ::1] XtX, Xty
    cdef double[:, ::1] yty
    cdef double[::1] depths

    cdef void run_fit(self, Py_ssize_t fit, Arena arena) noexcept nogil:
        cdef Py_ssize_t p = self.n_features, start = 0, i, j
        cdef Matrix rows = self.gather(fit, &arena)
        cdef Block block
        cdef const char* nothing = NULL
        if self.is_centred:
            self.center(fit, rows, False, arena)
        block.strip = take(&arena, min(rows.pitch, <int>HEIGHT), STRIP).data
        cdef Matrix sums = take(&arena, p + REACH, self.width + STRIP)
        block.pitch, block.n_lead, block.width, block.pairs = rows.pitch, p, self.width, NULL
        block.sums, block.sums_pitch = sums.data, sums.pitch
        block.squares = take(&arena, self.width - p, 1).data
        block.ahead, block.n_ahead = &nothing, 1
        while start < rows.height:
            block.columns, block.weights = at(rows, start, 0), at(rows, start, self.width)
            block.height = min(<Py_ssize_t>HEIGHT, LINE * ceil_div(rows.height - start, LINE))
            add_products(&block)
            start += HEIGHT
        self.depths[fit] = min(rows.height, <int>HEIGHT) // 4 + rows.height // HEIGHT
        for j in range(self.width):
            for i in range(j + 1 if j < p else 0):
                self.XtX[fit, i, j] = self.XtX[fit, j, i] = at(sums, i, j)[0]
            for i in range(0 if j < p else p):
                self.Xty[fit, i, j - p] = at(sums, i, j)[0]
            if j >= p:
                self.yty[fit, j - p] = block.squares[j - p]
            if not (self.XtX[fit, j, j] if j < p else self.yty[fit, j - p]):
                for i in range(rows.height):
                    if at(rows, i, j)[0]:  # its squares have underflowed
                        self.depths[fit] = INFINITY


def selection_moments(table, bint is_sparse, selections, bint center):
    """X'SX, X'Sy, y'Sy, the weight sums, the means, and the depths of the sums."""
    cdef SelectionMoments job = SelectionMoments(table, is_sparse, selections)
    n_fits, p, t = len(selections.starts), table.n_features, table.n_targets
    products = np.empty((n_fits, p, p)), np.empty((n_fits, p, t)), np.empty((n_fits, t))
    depths = np.empty(n_fits)
    job.XtX, job.Xty, job.yty = products
    job.is_centred, job.depths = center, depths
    spare = HEIGHT * STRIP + (p + REACH + 1) * (p + t + STRIP)
    return *products, *job.gather_all(selections, 64 + p // 2, spare), depths


@cython.final
cdef class SelectionFactors(Gathering):
    cdef unsigned char[::1] finite

    cdef void run_fit(self, Py_ssize_t fit, Arena arena) noexcept nogil:
        cdef Matrix rows = self.gather(fit, &arena)
        cdef double* roots = at(rows, 0, self.width)
        cdef double* column
        cdef Py_ssize_t i, j, n_finite = 0
        self.center(fit, rows, True, arena)
        for i in range(rows.height):
            roots[i] = sqrt(roots[i])
        for j in range(rows.width):
            column = at(rows, 0, j)
            for i in range(rows.height):
                column[i] *= roots[i]
                n_finite += isfinite(column[i]) != 0
        if n_finite < <Py_ssize_t>rows.height * rows.width:
            return
        cdef Factor factor = new_factor(&arena, rows, self.n_features, self.tolerance)
        reveal(&factor, -1, &arena)
        self.store(fit, &factor)
        self.finite[fit] = True


def selection_factors(table, bint is_sparse, selections, double tolerance):
    """By QR: the stack of factors, the weight sums, the means, and which fits were finite."""
    cdef SelectionFactors job = SelectionFactors(table, is_sparse, selections)
    n_fits, height = len(selections.starts), (selections.stops - selections.starts).max()
    rank, finite = min(height, job.n_features), np.zeros(n_fits, bool)
    job.tolerance, job.finite = tolerance, finite.view(np.uint8)
    stack = job.new_stack(n_fits, rank, job.width)
    spare = (rank + 5) * job.width
    return *stack, *job.gather_all(selections, 200 + 8 * rank, spare), finite
