"""Reducing a table whose X is CSR, reading each row once."""

cimport cython
cimport numpy as cnp
from libc.math cimport sqrt

from rowscale._kernels.check_indices cimport (
    Indices,
    index_at,
    indices_of,
    is_packed,
    packed,
)
from rowscale._kernels.compiler cimport inlined, prefetch
from rowscale._kernels.gram_blocks cimport Reduction
from rowscale._kernels.gram_entries cimport (
    WINDOW,
    Row,
    SparseRows,
    first_row,
    gather_row,
    new_row,
    read_values,
    row_size,
)
from rowscale._kernels.grid cimport Grid, grid_of
from rowscale._kernels.rowscale_pool cimport run

import numpy as np

cnp.import_array()

cdef enum:
    HEIGHT = 512  # rows whose weights and targets are read at a time
    BAND_BYTES = 3 << 20
    LENGTHS = 64  # from which rows are not told apart by length

ctypedef fused value_t:
    float
    double


@cython.final
cdef class SparseReduction(SparseRows):
    """Without `with_pairs`, the lead columns have two lines: their sums and their squares."""

    cdef Py_ssize_t first_target
    cdef bint with_pairs
    cdef int n_bands

    def __init__(self, table, origin, mix, bint with_pairs):
        cdef Py_ssize_t p = table.n_features
        self.bind_rows(table, [], origin, mix)
        self.with_pairs = with_pairs
        self.height = self.pitch = HEIGHT
        self.sums_pitch = self.n_lead
        self.first_target = self.n_lead if with_pairs else 2
        self.sums_size = (self.first_target + self.n_targets) * self.n_lead + self.n_targets
        self.scratch_size = (1 + self.n_targets) * HEIGHT + self.n_mixed + row_size(self)
        cdef Py_ssize_t length = self.indices.length // max(1, self.n_rows) + self.n_full + 2
        self.set_cost(self.n_rows * length * (48 + 12 * (self.n_mixed + with_pairs * length)))
        self.n_bands = 1
        if with_pairs and not self.n_full and not self.n_mixed:
            # A band costs a pass, but keeps its sums in the cache, where they add four
            # times as fast.
            self.n_bands = max(1, min(4 * p * p // BAND_BYTES, length * length // 40, 64))
        self.allocate(256)  # many, since a part adds all its rows one after another
        self.depth = self.n_rows // self.n_parts

    cdef void reduce(self, Py_ssize_t part, double* sums, double* scratch) noexcept nogil:
        cdef int band
        for band in range(self.n_bands):
            if is_packed(self.indices, False):
                add_rows(self, packed(self.indices, False), part, band, sums, scratch)
            else:
                add_rows(self, self.indices, part, band, sums, scratch)


cdef inline Py_ssize_t band_start(SparseReduction job, int band) noexcept nogil:
    """Bands have equal areas of the triangle."""
    return <Py_ssize_t>(job.n_lead * (1 - sqrt(1 - <double>band / job.n_bands)))


cdef inline bint is_rising(Indices indices, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Py_ssize_t k, falls = 0
    for k in range(start + 1, stop):
        falls |= index_at(indices, k) - index_at(indices, k - 1) - 1
    return falls >= 0


cdef Py_ssize_t order_by_length(
    Indices indptr, Py_ssize_t start, Py_ssize_t n, const double* weights, int* order
) noexcept nogil:
    """List the rows that have weight, and return how many.

    Rows of one length take the same branches. Mispredicted ones would double the time.
    """
    cdef int[LENGTHS + 2] starts
    cdef int[HEIGHT] keys
    cdef Py_ssize_t i, length
    for i in range(LENGTHS + 2):
        starts[i] = 0
    for i in range(n):
        length = index_at(indptr, start + i + 1) - index_at(indptr, start + i)
        keys[i] = min(length, LENGTHS - 1) if weights[i] != 0 else LENGTHS
        starts[keys[i] + 1] += 1
    for i in range(LENGTHS):
        starts[i + 1] += starts[i]
    for i in range(n):
        order[starts[keys[i]]] = i
        starts[keys[i]] += 1
    return starts[LENGTHS - 1]


cdef inline inlined prefetch_entries(
    const Grid* data, Indices indices, Py_ssize_t start, Py_ssize_t n
) noexcept nogil:
    """Rows are read out of order, so each fetches its share of the next block."""
    cdef Py_ssize_t k = start
    while k < start + n:
        prefetch(data.data, k * data.stride)
        prefetch(indices.data, k * indices.stride)
        k += 8


cdef inline inlined mix_row(
    SparseReduction job, Indices columns, const double* values, double* fitted
) noexcept nogil:
    cdef Py_ssize_t a, k, n_mixed = job.n_mixed
    cdef const double* mix = job.mix + n_mixed
    cdef double total
    for k in range(n_mixed):
        total = job.mix[k]
        for a in range(columns.length):
            total += values[a] * mix[index_at(columns, a) * n_mixed + k]
        fitted[k] = total


cdef inline inlined add_pairs(
    Indices columns, const double* values, Py_ssize_t n_lines, double weight, double* sums,
    Py_ssize_t pitch,
) noexcept nogil:
    """Each of the first `n_lines` entries with itself and all that follow it.

    A pair lands in either triangle. Two lines at a time halve the loops' exits.
    """
    cdef Py_ssize_t a = 0, b, column, other, n = columns.length
    cdef double* ones = sums + 1
    cdef double* first_line
    cdef double* second_line
    cdef double first, second, value
    sums += pitch + 1
    while a + 1 < n_lines:
        column, other = index_at(columns, a), index_at(columns, a + 1)
        first, first_line = weight * values[a], sums + column * pitch
        second, second_line = weight * values[a + 1], sums + other * pitch
        ones[column] += first
        ones[other] += second
        first_line[column] += first * values[a]
        for b in range(a + 1, n):
            column, value = index_at(columns, b), values[b]
            first_line[column] += first * value
            second_line[column] += second * value
        a += 2
    if a < n_lines:
        column, first = index_at(columns, a), weight * values[a]
        ones[column] += first
        for b in range(a, n):
            sums[column * pitch + index_at(columns, b)] += first * values[b]


cdef inline inlined add_band(
    Indices columns, const double* values, Py_ssize_t low, Py_ssize_t high, double weight,
    double* sums, Py_ssize_t pitch,
) noexcept nogil:
    """The pairs of a sorted row whose first column is from `low` up to `high`."""
    cdef Py_ssize_t a, n_below = 0, n_before = 0
    for a in range(columns.length):
        n_before += index_at(columns, a) < low
        n_below += index_at(columns, a) < high
    columns.data += n_before * columns.stride
    columns.length -= n_before
    add_pairs(columns, values + n_before, n_below - n_before, weight, sums, pitch)


cdef inline inlined add_row(
    SparseReduction job, Indices columns, const double* values, double weight,
    const double* targets, double* sums, bint is_banded,
) noexcept nogil:
    cdef Py_ssize_t a, k, column, lead = job.n_lead
    cdef double* line
    cdef double factor
    sums[0] += weight
    if job.with_pairs and not is_banded:
        add_pairs(columns, values, columns.length, weight, sums, lead)
    elif not job.with_pairs:
        for a in range(columns.length):
            column, factor = 1 + index_at(columns, a), weight * values[a]
            sums[column] += factor
            sums[lead + column] += factor * values[a]
    for k in range(job.n_targets):
        factor, line = weight * targets[k * HEIGHT], sums + (job.first_target + k) * lead
        sums[job.sums_size - job.n_targets + k] += factor * targets[k * HEIGHT]
        line[0] += factor
        for a in range(columns.length):
            line[1 + index_at(columns, a)] += factor * values[a]


cdef inline inlined add_rows(
    SparseReduction job, Indices indices, Py_ssize_t part, int band, double* sums,
    double* scratch,
) noexcept nogil:
    """Bands share out the pairs of sorted rows. The first also takes all the rest."""
    cdef Py_ssize_t low = band_start(job, band), high = band_start(job, band + 1)
    cdef Py_ssize_t n, i, k, turn, first, last, ahead
    cdef double* weights = scratch
    cdef double* targets = weights + HEIGHT
    cdef double* fitted = targets + job.n_targets * HEIGHT
    cdef const double* values
    cdef bint is_simple = not job.n_full and not job.n_mixed, is_banded = job.n_bands > 1
    cdef Indices columns = indices, gathered
    cdef int[HEIGHT] order
    cdef Row row = new_row(job, fitted + job.n_mixed)
    cdef Py_ssize_t start = first_row(job.indptr, part, job.n_parts)
    cdef Py_ssize_t stop = first_row(job.indptr, part + 1, job.n_parts)
    while start < stop and not job.must_stop(job.cost // job.n_rows * HEIGHT):
        n = min(stop - start, <Py_ssize_t>HEIGHT)
        job.load_weights(start, n, weights)
        job.pieces.pack(start, n, targets, HEIGHT)
        ahead = index_at(job.indptr, start + n)
        for turn in range(order_by_length(job.indptr, start, n, weights, order)):
            i = order[turn]
            first, last = index_at(job.indptr, start + i), index_at(job.indptr, start + i + 1)
            prefetch_entries(&job.data, indices, ahead, last - first)
            ahead += last - first
            if is_simple and last - first <= WINDOW and is_rising(indices, first, last):
                columns.data = indices.data + first * indices.stride
                columns.length = last - first
                values = read_values(job, first, last - first, row.spare)
                if is_banded:
                    add_band(columns, values, low, high, weights[i], sums, job.n_lead)
                if not band:
                    add_row(job, columns, values, weights[i], targets + i, sums, is_banded)
                continue
            if band:
                continue
            gather_row(job, first, last, &row)
            gathered = Indices(<char*>row.columns, 4, row.length, False)
            mix_row(job, gathered, row.values, fitted)
            for k in range(job.n_mixed):
                if job.mixed[k] < job.n_lead:
                    row.values[row.places[job.mixed[k] - 1]] -= fitted[k]
                else:
                    targets[(job.mixed[k] - job.n_lead) * HEIGHT + i] -= fitted[k]
            add_row(job, gathered, row.values, weights[i], targets + i, sums, False)
        start += n


def sparse_sums(table, origin, mix, bint with_pairs=True):
    """As `dense_sums`. Without pairs, X's matrix is only its diagonal."""
    job = SparseReduction(table, origin, mix, with_pairs)
    run([job], table.n_threads)
    if with_pairs:
        return *job.fold(True, table.n_threads), job.underflowed, job.depth
    with np.errstate(all="ignore"):
        sums = job.partials.sum(0)
    lines = sums[: (2 + job.n_targets) * job.n_lead].reshape(-1, job.n_lead)
    squares = sums[job.sums_size - job.n_targets :]
    return lines[0], lines[1, 1:], lines[2:].T, squares, job.underflowed, job.depth


cdef inline inlined multiply_rows(
    NormalProduct job, const value_t* data, Indices indices, Py_ssize_t start, Py_ssize_t n,
    const double* weights, double* sums,
) noexcept nogil:
    cdef const double* vector = job.mix + 1
    cdef Py_ssize_t turn, i, k, first, last, ahead = index_at(job.indptr, start + n)
    cdef double total, whole = 0
    cdef int[HEIGHT] order
    for turn in range(order_by_length(job.indptr, start, n, weights, order)):
        i = order[turn]
        first, last = index_at(job.indptr, start + i), index_at(job.indptr, start + i + 1)
        prefetch_entries(&job.data, indices, ahead, last - first)
        ahead += last - first
        total = job.mix[0]
        for k in range(first, last):
            total += data[k] * vector[index_at(indices, k)]
        total *= weights[i]
        whole += total
        for k in range(first, last):
            sums[1 + index_at(indices, k)] += total * data[k]
    sums[0] += whole


@cython.final
cdef class NormalProduct(Reduction):
    cdef Grid data
    cdef Indices indptr, indices

    cdef void reduce(self, Py_ssize_t part, double* sums, double* weights) noexcept nogil:
        cdef Py_ssize_t start = first_row(self.indptr, part, self.n_parts), n
        cdef Py_ssize_t stop = first_row(self.indptr, part + 1, self.n_parts)
        cdef Indices indices = self.indices
        cdef void* data = self.data.data
        while start < stop:
            n = min(stop - start, <Py_ssize_t>HEIGHT)
            self.load_weights(start, n, weights)
            if self.data.itemsize == sizeof(float):
                multiply_rows(self, <float*>data, indices, start, n, weights, sums)
            elif is_packed(indices, False):
                multiply_rows(
                    self, <double*>data, packed(indices, False), start, n, weights, sums
                )
            else:
                multiply_rows(self, <double*>data, indices, start, n, weights, sums)
            start += n


def normal_product(table, vector):
    """`Z.T @ (weights * (Z @ vector))` for `Z = [1, X]`, or None for data of a rare kind.

    This is `sparse_sums` with one mixed target, less the search for duplicates and full
    columns, which would double the time of an iteration.
    """
    cdef NormalProduct job = NormalProduct.__new__(NormalProduct)
    job.data = grid_of(table.data)
    if not job.data.direct or not job.data.stride == job.data.itemsize <= sizeof(double):
        return None
    job.bind(table, [], (), ((0,), vector[:, None]))
    job.indptr, job.indices = indices_of(table.indptr), indices_of(table.indices)
    job.height = job.scratch_size = HEIGHT
    job.sums_size = job.n_lead
    job.set_cost(48 * (job.indices.length + job.n_rows))
    job.allocate(32)
    run([job], table.n_threads)
    return job.partials.sum(0)[: job.n_lead]
