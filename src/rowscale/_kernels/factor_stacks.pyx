"""Making and solving the factors of many fits, which share the threads.

A stack of factors is a pair. `rows[fit]` has rows of `[X, y]`, and then one with only the
residual norms. `pivots[fit]` has the column that each row eliminates, or -1 if it is zeros.
"""

cimport cython
from libc.math cimport NAN, sqrt

from rowscale._kernels.compiler cimport cloned
from rowscale._kernels.factor_algebra cimport (
    intercept_of,
    new_factor,
    prefer_large_pivots,
    reveal,
    solve,
    solve_with_ones,
    uncenter,
    work_size,
)
from rowscale._kernels.matrices cimport Matrix, at, take
from rowscale._kernels.rowscale_pool cimport run

import numpy as np

# For a Gram matrix with a unit diagonal, whose `growth` is the norm of its inverse:
cdef double MOST_GROWTH = 1e5
# The bounds on errors that one pass may have. They are tenfold or more above real errors.
cdef double COEF_ERROR = 1e-10
cdef double RSS_ERROR = 1e-9


cpdef bint is_invertible(double growth) noexcept nogil:
    return growth <= MOST_GROWTH


cpdef bint is_settled(double rounding, double growth, double leverage) noexcept nogil:
    """Whether fits to unit columns have kept their digits, in the coefficients and the loss.

    `leverage` is the largest `(1 + |coef|²) / rss` of a target.
    """
    return rounding * growth <= COEF_ERROR and rounding * leverage <= RSS_ERROR


cdef class EachFit(Job):
    """A part for each thread, with its arena. No result depends on the part that made it."""

    cdef int run_all(
        self, Py_ssize_t n_fits, Py_ssize_t cost, Py_ssize_t arena_size, Py_ssize_t n_threads
    ) except -1:
        self.set_cost(cost)
        self.n_fits, self.n_parts = n_fits, min(self.n_parts, n_fits, n_threads)
        self.turn = max(1, n_fits // max(1, 32 * self.n_parts))
        self.arenas = np.empty((self.n_parts, arena_size + 16))
        return run([self], n_threads)

    cdef void run_fit(self, Py_ssize_t fit, Arena arena) noexcept nogil:
        pass

    cdef void run_part(self, Py_ssize_t part) noexcept nogil:
        cdef double* spare = &self.arenas[part, 0]
        cdef Arena arena = Arena(spare + -(<size_t>spare // 8) % 8, spare)
        cdef Py_ssize_t start = part * self.turn, fit
        arena.end += self.arenas.shape[1] - 8
        while start < self.n_fits:
            for fit in range(start, min(start + self.turn, self.n_fits)):
                if self.must_stop(self.cost // self.n_fits):
                    return
                self.run_fit(fit, arena)
            start += self.n_parts * self.turn


cdef class Factoring(EachFit):
    cdef tuple new_stack(self, Py_ssize_t n_fits, Py_ssize_t most_rank, Py_ssize_t width):
        rows = np.zeros((n_fits, most_rank + 1, width))
        pivots = np.full((n_fits, most_rank), -1, np.intp)
        self.rows, self.pivots = rows, pivots
        return rows, pivots

    cdef void store(self, Py_ssize_t fit, const Factor* factor) noexcept nogil:
        cdef Py_ssize_t p = self.n_features, i, j
        for i in range(factor.rows.height):
            self.pivots[fit, i] = factor.order[i]
            for j in range(factor.rows.width):
                self.rows[fit, i, factor.order[j] if j < p else j] = at(factor.rows, i, j)[0]
        for j in range(p, factor.rows.width):
            self.rows[fit, self.pivots.shape[1], j] = factor.residuals[j - p]


@cython.final
cdef class Revealing(Factoring):
    cdef const double[:, :, :] source

    cdef void run_fit(self, Py_ssize_t fit, Arena arena) noexcept nogil:
        cdef Matrix rows = take(&arena, self.source.shape[1], self.source.shape[2])
        cdef Factor factor = new_factor(&arena, rows, self.n_features, self.tolerance)
        cdef Py_ssize_t i, j
        for i in range(rows.height):
            for j in range(rows.width):
                at(rows, i, j)[0] = self.source[fit, i, j]
        reveal(&factor, -1, &arena)
        self.store(fit, &factor)


def reveal_stack(rows, int n_features, double tolerance, Py_ssize_t n_threads):
    """The factors of a stack of any rows."""
    cdef Revealing job = Revealing.__new__(Revealing)
    n_fits, height, width = rows.shape
    job.source, job.n_features, job.tolerance = rows, n_features, tolerance
    stack = job.new_stack(n_fits, min(height, n_features), width)
    cost = n_fits * width * (4000 + 4 * height * width)
    job.run_all(n_fits, cost, (height + min(height, n_features) + 5) * width, n_threads)
    return stack


cdef inline void subtract(
    double* target, double factor, const double* source, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(start, stop):
        target[k] -= factor * source[k]


cdef cloned factorise(double* rows, double* inverse, int p, int width) noexcept nogil:
    """Turn the upper rows of `[X'X, X'y]` into `[R, z]`, and zeros into `R⁻¹ @ [I, z]`.

    A column of zeros keeps a row of zeros. LAPACK's calls would cost more than a small
    matrix's arithmetic.
    """
    cdef Py_ssize_t i, j, k
    cdef double* row
    cdef double* other
    cdef double scale
    for j in range(p):
        row = rows + j * width
        if not row[j]:
            continue
        for i in range(j):
            subtract(row, rows[i * width + j], rows + i * width, j, width)
        scale = 1 / sqrt(row[j])
        for k in range(j, width):
            row[k] *= scale
    for j in reversed(range(p)):
        row, other = rows + j * width, inverse + j * width
        if not row[j]:
            continue
        other[j], scale = 1, 1 / row[j]
        for k in range(p, width):
            other[k] = row[k]
        for i in range(j + 1, p):
            subtract(other, row[i], inverse + i * width, i, width)
        for k in range(j, width):
            other[k] *= scale


@cython.final
cdef class Cholesky(Factoring):
    cdef const double[:, :, :] XtX, Xty
    cdef const double[:, :] yty
    cdef const double[:] rounding
    cdef unsigned char[::1] settled

    cdef void run_fit(self, Py_ssize_t fit, Arena arena) noexcept nogil:
        cdef Py_ssize_t p = self.n_features, width = self.rows.shape[2], j, k
        cdef double* inverse = take(&arena, width, p).data
        cdef double* units = take(&arena, width, 1).data
        cdef double growth = 2, leverage = 0, square, rss, size
        for j in range(width):
            square = self.XtX[fit, j, j] if j < p else self.yty[fit, j - p]
            if square and not 1e-250 < square < 1e250:
                return
            units[j] = sqrt(square)
        for j in range(p):
            for k in range(j, width if units[j] else 0):
                self.rows[fit, j, k] = self.XtX[fit, j, k] if k < p else self.Xty[fit, j, k - p]
        if p:
            factorise(&self.rows[fit, 0, 0], inverse, p, width)
        # The trace of the inverse, less the least that its other eigenvalues can add to it.
        for j in range(p):
            growth -= units[j] != 0
            for k in range(j, p):
                growth += (inverse[j * width + k] * units[j]) ** 2
        for k in range(p, width):
            if not units[k]:
                continue
            rss = size = 1
            for j in range(p):
                rss -= (self.rows[fit, j, k] / units[k]) ** 2
                size += (inverse[j * width + k] * units[j] / units[k]) ** 2
            if not rss > 0:
                return
            leverage, self.rows[fit, p, k] = max(leverage, size / rss), sqrt(rss) * units[k]
        if is_invertible(growth) and is_settled(self.rounding[fit], growth, leverage):
            self.settled[fit] = True
            for j in range(p):
                self.pivots[fit, j] = j if units[j] else -1


def cholesky_stack(XtX, Xty, yty, rounding, Py_ssize_t n_threads):
    """The factors of centred moments, and which of them are accurate; the others are not made.

    `rounding` bounds the relative error of each fit's moments.
    """
    cdef Cholesky job = Cholesky.__new__(Cholesky)
    n_fits, p, t = Xty.shape
    settled = np.zeros(n_fits, bool)
    job.XtX, job.Xty, job.yty, job.rounding = XtX, Xty, yty, rounding
    job.n_features, job.settled = p, settled.view(np.uint8)
    rows, pivots = job.new_stack(n_fits, p, p + t)
    job.run_all(n_fits, n_fits * (p + t) * (p + 20) ** 2, (p + 1) * (p + t), n_threads)
    return rows, pivots, settled


cdef class Centred(Factoring):
    """A job on centred factors, their means, and the roots of their weight sums."""

    cdef const double[:, :, :] source
    cdef const Py_ssize_t[:, :] source_pivots
    cdef const double[:, :] means
    cdef const double[:] roots

    def __init__(self, factor, means, roots):
        self.source, self.source_pivots, self.n_features, self.tolerance = factor
        self.means, self.roots = means, roots

    cdef Factor load(self, Py_ssize_t fit, double* means, Arena* arena) noexcept nogil:
        """The factor, and the means in its order."""
        cdef Py_ssize_t height = self.source_pivots.shape[1], width = self.source.shape[2]
        cdef Py_ssize_t p = self.n_features, rank = 0, i, j, k
        cdef Matrix rows = take(arena, height, width)
        cdef Factor factor = new_factor(arena, rows, p, self.tolerance)
        cdef Arena spare = arena[0]
        cdef double* is_pivot = take(&spare, p, 1).data
        for i in range(height):
            if self.source_pivots[fit, i] >= 0:
                factor.order[rank] = self.source_pivots[fit, i]
                is_pivot[factor.order[rank]] = True
                rank += 1
        factor.rows.height = k = rank
        for j in range(p):
            if not is_pivot[j]:
                factor.order[k] = j
                k += 1
        k = 0
        for i in range(height):
            if self.source_pivots[fit, i] >= 0:
                for j in range(k, width):
                    at(rows, k, j)[0] = self.source[fit, i, factor.order[j] if j < p else j]
                k += 1
        for j in range(width):
            means[j] = self.means[fit, factor.order[j] if j < p else j]
        for j in range(p, width):
            factor.residuals[j - p] = self.source[fit, height, j]
        return factor

    cdef void put_back(
        self, Py_ssize_t fit, Factor* factor, double* means, Arena* arena
    ) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(factor.rows.width):
            means[j] *= self.roots[fit]
        uncenter(factor, means, arena)

    cdef void run_fit(self, Py_ssize_t fit, Arena arena) noexcept nogil:
        cdef double* means = take(&arena, self.source.shape[2], 1).data
        cdef Factor factor = self.load(fit, means, &arena)
        self.put_back(fit, &factor, means, &arena)
        self.store(fit, &factor)


def uncenter_stack(factor, means, roots):
    """The factors with the row of the weighted means put back."""
    cdef Centred job = Centred(factor, means, roots)
    n_fits, height, width = factor.rows.shape
    stack = job.new_stack(n_fits, min(height, job.n_features), width)
    size = (3 * height + 9) * width
    job.run_all(n_fits, 16 * factor.rows.size, size, 1)
    return stack


@cython.final
cdef class Solving(Centred):
    cdef bint fit_intercept
    cdef double alpha
    cdef double[:, :, ::1] coef
    cdef double[:, ::1] intercept, rss
    cdef Py_ssize_t[::1] rank

    cdef void run_fit(self, Py_ssize_t fit, Arena arena) noexcept nogil:
        cdef Py_ssize_t p = self.n_features, t = self.rss.shape[1], j, k
        cdef double* means = take(&arena, p + t, 1).data
        cdef double* rss = take(&arena, t, 1).data
        cdef Matrix coef = take(&arena, p, t)
        cdef Factor factor = self.load(fit, means, &arena)
        cdef bint has_ones = False, is_empty = not self.roots[fit]
        prefer_large_pivots(&factor, means, arena)
        if not (self.fit_intercept or is_empty):
            has_ones = not self.alpha and solve_with_ones(
                &factor, means, self.roots[fit], coef, rss, arena
            )
            if not has_ones:
                self.put_back(fit, &factor, means, &arena)
                prefer_large_pivots(&factor, means, arena)
        if not has_ones:
            solve(&factor, self.alpha, coef, rss, arena)
        self.rank[fit] = factor.rows.height + has_ones
        for k in range(t):
            for j in range(p):
                self.coef[fit, factor.order[j], k] = NAN if is_empty else at(coef, j, k)[0]
            self.rss[fit, k], self.intercept[fit, k] = rss[k], 0
            if self.fit_intercept:
                self.intercept[fit, k] = NAN if is_empty else intercept_of(means, coef, k)


def solve_stack(factor, means, roots, bint fit_intercept, double alpha, Py_ssize_t n_threads):
    """The coefficients, intercepts, ranks and losses. A root of 0 marks an empty fit."""
    cdef Solving job = Solving(factor, means, roots)
    n_fits, height, width = factor.rows.shape
    p, t = job.n_features, width - job.n_features
    coef, intercept = np.empty((n_fits, p, t)), np.empty((n_fits, t))
    rank, rss = np.empty(n_fits, np.intp), np.empty((n_fits, t))
    job.coef, job.intercept, job.rank, job.rss = coef, intercept, rank, rss
    job.fit_intercept, job.alpha = fit_intercept, alpha
    # Matrices of the factor's size: itself, two to uncentre it, two blends, two for a penalty.
    is_plain = fit_intercept and height > p and factor.pivots.min(initial=0) >= 0
    n_matrices = (1 if is_plain else 5) + 2 * bool(alpha)
    size = (n_matrices * height + 4) * width + p * t + work_size(height, width)
    job.run_all(n_fits, n_fits * width * (2000 + 40 * height), size, n_threads)
    return coef, intercept, rank, rss
