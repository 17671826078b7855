"""Reducing a dense table, a cached block at a time: to its Gram matrix, or by QR."""

cimport cython
from libc.math cimport hypot, sqrt
from scipy.linalg.cython_blas cimport ddot, dgemm, dnrm2, dsyrk
from scipy.linalg.cython_lapack cimport dtpmqrt, dtpqrt

from rowscale._kernels.compiler cimport cloned
from rowscale._kernels.gram_blocks cimport Reduction
from rowscale._kernels.gram_rows cimport list_lines
from rowscale._kernels.gram_tile cimport HEIGHT, LINE, REACH, STRIP, Block, add_products
from rowscale._kernels.grid cimport Grid
from rowscale._kernels.rowscale_pool cimport ceil_div, run, share

cdef enum Method:
    TILES
    SYRK
    QR

cdef enum:
    MOST_PARTS = 64
    QR_HEIGHT = 512
    PANEL = 16  # columns that LAPACK eliminates together

WIDE = 350  # columns from which BLAS is the faster, with AVX2


cdef cloned multiply_rows(
    double* block, Py_ssize_t pitch, Py_ssize_t width, const double* factors, Py_ssize_t n,
    bint only_clear,
) noexcept nogil:
    """A row whose factor is zero becomes zero, whatever it held."""
    cdef Py_ssize_t i, j
    cdef double* column
    cdef double x
    for j in range(width):
        column = block + j * pitch
        if only_clear:
            for i in range(n):
                x = column[i]
                column[i] = x if factors[i] != 0 else 0
        else:
            for i in range(n):
                x = column[i] * factors[i]
                column[i] = x if factors[i] != 0 else 0


@cython.final
cdef class DenseReduction(Reduction):
    cdef Method method
    cdef Py_ssize_t width, room
    cdef int panel

    def __init__(self, table, origin, mix, Method method):
        self.bind(table, table.pieces, origin, mix)
        self.method = method
        self.width = width = self.n_lead + self.n_targets
        if len(origin) != width - 1:
            raise ValueError("the pieces do not fit the table")
        self.height = QR_HEIGHT if method == QR else HEIGHT
        cdef Py_ssize_t most = min(self.n_rows, max(32, (1 << 18) // (1 + self.n_targets)))
        self.height = min(self.height, LINE * max(1, ceil_div(most, LINE)))
        self.pitch = self.height + LINE  # so that columns do not share cache sets
        self.panel = min(<Py_ssize_t>PANEL, self.n_lead)
        self.sums_pitch = self.n_lead + REACH
        self.sums_size = (width + STRIP) * self.sums_pitch + self.n_targets
        # For the strip and the lines to prefetch, for the mix, or for LAPACK.
        self.room = self.height * (width + 8) // 4 if method == TILES else 0
        self.scratch_size = (2 + width + STRIP) * self.pitch + max(
            STRIP * self.pitch + self.room,
            self.n_mixed * self.pitch,
            self.panel * (self.n_lead + width),
        )
        self.set_cost(self.n_rows * width * (16 + self.n_lead // (1 if method == QR else 2)))
        self.allocate(MOST_PARTS)
        self.depth = self.height // 4 + self.n_rows // self.n_parts // self.height

    cdef void reduce(self, Py_ssize_t part, double* sums, double* scratch) noexcept nogil:
        cdef double* weights = scratch
        cdef double* roots = scratch + self.pitch
        cdef double* block = scratch + 2 * self.pitch
        cdef double* spare = block + (self.width + STRIP) * self.pitch
        cdef Py_ssize_t start = share(self.n_rows, part, self.n_parts), n, n_present, i
        cdef Py_ssize_t stop = share(self.n_rows, part + 1, self.n_parts)
        cdef double sign
        while start < stop and not self.must_stop(self.cost // self.n_rows * self.height):
            n = min(stop - start, self.height)
            n_present = self.load_weights(start, n, weights)
            if self.method == TILES and n_present:
                for i in range(n, self.height):
                    weights[i] = 0
                self.read(start, n, block, spare)
                if n_present < self.height:
                    multiply_rows(block, self.pitch, self.width, weights, self.height, True)
                self.add_tiles(start + n, min(stop - start - n, n), weights, sums, spare)
            sign = 1  # BLAS and LAPACK take roots: the positive weights', then the others'
            while self.method != TILES and n_present and sign >= -1:
                for i in range(n):
                    roots[i] = 0 if sign * weights[i] < 0 else sqrt(sign * weights[i])
                    n_present -= roots[i] != 0
                self.read(start, n, block, spare)
                multiply_rows(block, self.pitch, self.width, roots, n, False)
                if self.method == QR:
                    self.add_by_qr(block, n, sums, spare)
                else:
                    self.add_by_syrk(block, n, sign, sums)
                sign -= 2
            start += n

    cdef void read(self, Py_ssize_t start, int n, double* block, double* spare) noexcept nogil:
        cdef int pitch = self.pitch, lead = self.n_lead, n_mixed = self.n_mixed, i, k
        cdef double one = 1, zero = 0
        for i in range(n):
            block[i] = 1
        self.pieces.pack(start, n, block + pitch, pitch)
        if not n_mixed:
            return
        dgemm(
            "N", "T", &n, &n_mixed, &lead, &one, block, &pitch, <double*>self.mix, &n_mixed,
            &zero, spare, &pitch,
        )
        for k in range(n_mixed):
            for i in range(n):
                block[self.mixed[k] * pitch + i] -= spare[k * <Py_ssize_t>pitch + i]

    cdef void add_tiles(
        self, Py_ssize_t next_start, Py_ssize_t n_next, double* weights, double* sums,
        double* spare,
    ) noexcept nogil:
        cdef Block block
        cdef Py_ssize_t count
        cdef const char** lines = <const char**>(spare + STRIP * self.pitch)
        cdef Grid weight_grid = self.weights
        weight_grid.line_stride = weight_grid.stride
        count = list_lines(weight_grid, next_start, n_next, 1, lines, self.room)
        count += self.pieces.list_lines(next_start, n_next, lines + count, self.room - count)
        block.columns = weights + 2 * self.pitch
        block.pitch, block.height = self.pitch, self.height
        block.n_lead, block.width = self.n_lead, self.width
        block.weights, block.strip = weights, spare
        block.sums, block.sums_pitch, block.squares = sums, self.sums_pitch, self.squares(sums)
        block.ahead, block.n_ahead, block.pairs = lines, count, NULL
        add_products(&block)

    cdef void add_by_syrk(self, double* block, int n, double sign, double* sums) noexcept nogil:
        cdef int pitch = self.pitch, sums_pitch = self.sums_pitch, step = 1, k
        cdef int lead = self.n_lead, n_targets = self.n_targets
        cdef double one = 1
        cdef double* target = block + lead * self.pitch
        dsyrk("U", "T", &lead, &n, &sign, block, &pitch, &one, sums, &sums_pitch)
        dgemm(
            "T", "N", &lead, &n_targets, &n, &sign, block, &pitch, target, &pitch,
            &one, sums + lead * self.sums_pitch, &sums_pitch,
        )
        for k in range(n_targets):
            self.squares(sums)[k] += sign * ddot(&n, target, &step, target, &step)
            target += pitch

    cdef void add_by_qr(self, double* block, int n, double* sums, double* spare) noexcept nogil:
        cdef int pitch = self.pitch, sums_pitch = self.sums_pitch, step = 1, none = 0, info, k
        cdef int lead = self.n_lead, n_targets = self.n_targets, panel = self.panel
        cdef double* target = block + lead * self.pitch
        cdef double* work = spare + panel * self.n_lead
        cdef double* norms = self.squares(sums)
        dtpqrt(
            &n, &lead, &none, &panel, sums, &sums_pitch, block, &pitch, spare, &panel, work,
            &info,
        )
        dtpmqrt(
            "L", "T", &n, &n_targets, &lead, &none, &panel, block, &pitch, spare, &panel,
            sums + lead * self.sums_pitch, &sums_pitch, target, &pitch, work, &info,
        )
        for k in range(n_targets):
            norms[k] = hypot(norms[k], dnrm2(&n, target + k * self.pitch, &step))

    cdef inline double* squares(self, double* sums) noexcept nogil:
        return sums + self.sums_size - self.n_targets


def dense_sums(table, origin, mix):
    """The sums of `Reduction.fold`, whether any underflowed, and their depth."""
    job = DenseReduction(table, origin, mix, SYRK if table.n_features >= WIDE else TILES)
    run([job], table.n_threads)
    return *job.fold(False, table.n_threads), job.underflowed, job.depth


def dense_triangles(table, origin):
    """For each band of rows, the R of its QR factorisation, over the targets' residuals."""
    job = DenseReduction(table, origin, None, QR)
    run([job], table.n_threads)
    lines = job.partials[:, : job.width * job.sums_pitch].reshape(job.n_parts, job.width, -1)
    triangles = lines[:, :, : job.n_lead + 1].transpose(0, 2, 1)
    triangles[:, job.n_lead, job.n_lead :] = job.partials[:, job.sums_size - job.n_targets :]
    return triangles
