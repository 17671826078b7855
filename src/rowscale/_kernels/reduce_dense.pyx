"""Weighted column means of dense arrays, in float64.

The order of the additions depends on the shape alone, so the layout and the number of
threads do not change a bit of the result.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport isfinite
from libc.string cimport memcpy

from rowscale._kernels.compiler cimport cloned, expect, inlined, prefetch
from rowscale._kernels.grid cimport (
    Grid,
    advance,
    as_doubles,
    grid_of,
    holds,
    magnitude,
    transpose,
)
from rowscale._kernels.rowscale_pool cimport Job, ceil_div, run, share

import numpy as np

cnp.import_array()

cdef enum:
    ROWS = 512  # summed on their own before they join the total, to limit rounding
    COLUMNS = 1024
    MAX_PARTIALS = 32768  # doubles, for all bands of rows together
    MAX_BANDS = 256

ctypedef fused value_t:
    float
    double


cdef inline inlined add_rows(
    const value_t* x, Py_ssize_t down, Py_ssize_t across, const double* weights,
    Py_ssize_t n_rows, Py_ssize_t n_columns, const double* origin, double* sums,
) noexcept nogil:
    """Eight rows at a time, so that few additions wait for the one before."""
    cdef double[8] w, p
    cdef Py_ssize_t i = 0, j
    cdef int k
    while i + 8 <= n_rows:
        for k in range(8):
            w[k] = weights[i + k]
        if down == 1:  # the processor loses track of runs as short as ROWS
            prefetch(x + i, ROWS * sizeof(value_t))
        for j in range(n_columns):
            for k in range(8):
                p[k] = w[k] * (x[(i + k) * down + j * across] - (origin[j] if origin else 0))
            sums[j] += ((p[0] + p[4]) + (p[2] + p[6])) + ((p[1] + p[5]) + (p[3] + p[7]))
        i += 8
    while i < n_rows:
        for j in range(n_columns):
            sums[j] += weights[i] * (x[i * down + j * across] - (origin[j] if origin else 0))
        i += 1


cdef cloned add_block(
    const value_t* x, Py_ssize_t row_stride, Py_ssize_t column_stride,
    const double* weights, Py_ssize_t n_rows, Py_ssize_t n_columns,
    const double* origin, double* totals,
) noexcept nogil:
    cdef double[COLUMNS] sums
    cdef double column_sum
    cdef bint is_shifted = False
    cdef Py_ssize_t size = sizeof(value_t), j
    cdef Py_ssize_t down = row_stride // size, across = column_stride // size
    if down == 1:
        for j in range(n_columns):
            column_sum = 0
            if origin[j]:
                add_rows(x + j * across, 1, 0, weights, n_rows, 1, origin + j, &column_sum)
            else:
                add_rows(x + j * across, 1, 0, weights, n_rows, 1, NULL, &column_sum)
            totals[j] += column_sum
        return
    for j in range(n_columns):
        sums[j] = 0
        is_shifted |= origin[j] != 0
    if across == 1 and not is_shifted:  # subtracting zeros would cost a quarter more
        add_rows(x, down, 1, weights, n_rows, n_columns, NULL, sums)
    elif across == 1:
        add_rows(x, down, 1, weights, n_rows, n_columns, origin, sums)
    else:
        add_rows(x, down, across, weights, n_rows, n_columns, origin, sums)
    for j in range(n_columns):
        totals[j] += sums[j]


cdef cloned multiply(
    const double* weights, Py_ssize_t n, double scale, double* out
) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(0, n, 8):
        prefetch(weights + k, ROWS * sizeof(double))
    for k in range(n):
        out[k] = weights[k] * scale


cdef void add_grid(
    Grid grid, const double* weights, Py_ssize_t n_rows, Py_ssize_t n_columns,
    const double* origin, double* totals,
) noexcept nogil:
    cdef double[ROWS] spare
    cdef Py_ssize_t j
    expect(holds(&grid, n_rows, n_columns))
    if grid.direct and grid.itemsize == sizeof(double):
        add_block(
            <double*>grid.data, grid.line_stride, grid.stride,
            weights, n_rows, n_columns, origin, totals,
        )
    elif grid.direct and grid.itemsize == sizeof(float):
        add_block(
            <float*>grid.data, grid.line_stride, grid.stride,
            weights, n_rows, n_columns, origin, totals,
        )
    else:
        transpose(&grid)
        for j in range(n_columns):
            add_block(
                as_doubles(&grid, 0, n_rows, spare), sizeof(double), 0,
                weights, n_rows, 1, origin + j, totals + j,
            )
            advance(&grid, 1, 0)


@cython.final
cdef class ColumnSums(Job):
    cdef Grid values, weights
    cdef Py_ssize_t n_rows, n_columns, n_bands, n_groups, group
    cdef double scale
    cdef double* origin
    cdef double* partials

    cdef void run_part(self, Py_ssize_t part) noexcept nogil:
        cdef double[ROWS] spare
        cdef const double* weights
        cdef Grid block
        cdef Py_ssize_t band = part // self.n_groups, n
        cdef Py_ssize_t row = share(self.n_rows, band, self.n_bands)
        cdef Py_ssize_t column = part % self.n_groups * self.group
        cdef Py_ssize_t stop = share(self.n_rows, band + 1, self.n_bands)
        while row < stop:
            n = min(stop - row, <Py_ssize_t>ROWS)
            block = self.values
            advance(&block, row, column)
            weights = as_doubles(&self.weights, row, n, spare)
            multiply(weights, n, self.scale, spare)
            add_grid(
                block, spare, n, min(self.group, self.n_columns - column),
                self.origin + column, self.partials + band * self.n_columns + column,
            )
            row += n


def dense_column_means(cnp.ndarray values, cnp.ndarray weights, survey, Py_ssize_t n_threads):
    """The means of real 2-D values; any finite numbers if all weights are zero.

    A column that looks constant is summed about that value, which makes its mean exact.
    """
    cdef ColumnSums job = ColumnSums.__new__(ColumnSums)
    cdef double total = survey.total or 1, column_sum
    cdef Py_ssize_t band, j
    if cnp.PyArray_NDIM(values) != 2 or not max(survey.witnesses) < len(weights) == len(values):
        raise ValueError("the weights do not fit the array")
    job.scale = survey.scale
    job.values = grid_of(values)
    job.weights = grid_of(weights)
    job.n_rows = cnp.PyArray_DIM(values, 0)
    job.n_columns = cnp.PyArray_DIM(values, 1)
    job.set_cost(cnp.PyArray_NBYTES(values) + cnp.PyArray_NBYTES(weights))
    job.n_bands = max(1, min(
        job.n_rows // (4 * ROWS),
        MAX_PARTIALS // max(1, job.n_columns),
        <Py_ssize_t>MAX_BANDS,
    ))
    # In F order each column is a stream, and the prefetcher follows only so many.
    if magnitude(job.values.line_stride) < magnitude(job.values.stride):
        job.group = 8
    else:
        job.group = COLUMNS
    job.n_groups = ceil_div(job.n_columns, job.group)
    job.n_parts = job.n_bands * job.n_groups
    cdef cnp.ndarray means = np.empty(job.n_columns)
    cdef cnp.ndarray partials = np.empty((job.n_bands, job.n_columns))
    job.origin = <double*>cnp.PyArray_DATA(means)
    job.partials = <double*>cnp.PyArray_DATA(partials)
    cdef Grid line
    cdef const double* row
    for k, witness in enumerate(survey.witnesses):
        line = job.values
        advance(&line, witness, 0)
        row = as_doubles(&line, 0, job.n_columns, job.partials)
        if k == 0:
            memcpy(job.origin, row, job.n_columns * sizeof(double))
        for j in range(job.n_columns):
            if row[j] != job.origin[j] or not isfinite(row[j]):
                job.origin[j] = 0
    partials.fill(0)
    run([job], n_threads)
    for j in range(job.n_columns):
        column_sum = 0
        for band in range(job.n_bands):
            column_sum += job.partials[band * job.n_columns + j]
        job.origin[j] += column_sum / total
    return means
