"""Matrices in an arena, and the BLAS and LAPACK calls that the factors need of them."""

from libc.math cimport fabs
from libc.string cimport memcpy, memset
from scipy.linalg.cython_blas cimport dgemm, dnrm2, dtrmm, dtrsm
from scipy.linalg.cython_lapack cimport dtpmqrt, dtpqrt

from rowscale._kernels.compiler cimport expect


cdef Matrix take(Arena* arena, int height, int width) noexcept nogil:
    """A matrix of zeros."""
    cdef Matrix matrix = Matrix(arena.next, height, width, max(1, height))
    arena.next += <Py_ssize_t>height * width
    expect(arena.next <= arena.end)
    memset(matrix.data, 0, sizeof(double) * height * width)
    return matrix


cdef void assign(Matrix target, Matrix source) noexcept nogil:
    cdef int j
    for j in range(source.width):
        memcpy(at(target, 0, j), at(source, 0, j), source.height * sizeof(double))


cdef Matrix copied(Arena* arena, Matrix source) noexcept nogil:
    cdef Matrix matrix = take(arena, source.height, source.width)
    assign(matrix, source)
    return matrix


cdef Matrix transposed(Arena* arena, Matrix source, bint reverse) noexcept nogil:
    """With `reverse`, the source's rows are taken from the last to the first."""
    cdef Matrix matrix = take(arena, source.width, source.height)
    cdef int i, j
    for j in range(source.width):
        for i in range(source.height):
            at(matrix, j, i)[0] = at(source, source.height - 1 - i if reverse else i, j)[0]
    return matrix


cdef Matrix diagonal(Arena* arena, int n, double value) noexcept nogil:
    cdef Matrix matrix = take(arena, n, n)
    cdef int i
    for i in range(n):
        at(matrix, i, i)[0] = value
    return matrix


cdef double largest(Matrix matrix) noexcept nogil:
    cdef double size = 0
    cdef int i, j
    for j in range(matrix.width):
        for i in range(matrix.height):
            size = max(size, fabs(at(matrix, i, j)[0]))
    return size


cdef double norm(Matrix matrix, int column) noexcept nogil:
    cdef int step = 1
    return dnrm2(&matrix.height, at(matrix, 0, column), &step)


cdef void solve_upper(Matrix triangle, char* transpose, Matrix right) noexcept nogil:
    cdef double one = 1, value
    cdef double* x
    cdef double* column
    cdef int i, j, k
    if transpose[0] == b"N" and right.width <= 4:  # threads would queue for BLAS's buffers
        for k in range(right.width):
            x = at(right, 0, k)
            for j in reversed(range(right.height)):
                column = at(triangle, 0, j)
                x[j] = value = x[j] / column[j]
                for i in range(j):
                    x[i] -= value * column[i]
        return
    dtrsm(
        "L", "U", transpose, "N", &right.height, &right.width, &one,
        triangle.data, &triangle.pitch, right.data, &right.pitch,
    )


cdef void multiply_by_upper(Matrix matrix, char* side, Matrix triangle) noexcept nogil:
    cdef double one = 1
    dtrmm(
        side, "U", "N", "N", &matrix.height, &matrix.width, &one,
        triangle.data, &triangle.pitch, matrix.data, &matrix.pitch,
    )


cdef void subtract_product(Matrix target, Matrix left, Matrix right) noexcept nogil:
    cdef double one = 1, minus_one = -1
    dgemm(
        "N", "N", &target.height, &target.width, &left.width, &minus_one,
        left.data, &left.pitch, right.data, &right.pitch, &one, target.data, &target.pitch,
    )


cdef Reflections eliminate(
    Matrix top, Matrix bottom, int n_triangular, Arena* arena
) noexcept nogil:
    """The QR factorisation of a triangle, which becomes R, over more rows."""
    cdef Matrix blocks = take(arena, min(top.width, <int>PANEL), top.width)
    cdef Arena spare = arena[0]
    cdef int info
    dtpqrt(
        &bottom.height, &top.width, &n_triangular, &blocks.height, top.data, &top.pitch,
        bottom.data, &bottom.pitch, blocks.data, &blocks.pitch,
        take(&spare, blocks.height, top.width).data, &info,
    )
    return Reflections(bottom, blocks, n_triangular)


cdef void reflect(
    Reflections q, char* transpose, Matrix top, Matrix bottom, Arena arena
) noexcept nogil:
    cdef int info
    dtpmqrt(
        "L", transpose, &bottom.height, &top.width, &top.height, &q.n_triangular,
        &q.blocks.height, q.vectors.data, &q.vectors.pitch, q.blocks.data, &q.blocks.pitch,
        top.data, &top.pitch, bottom.data, &bottom.pitch,
        take(&arena, q.blocks.height, top.width).data, &info,
    )


cdef void swap_columns(Matrix matrix, int a, int b) noexcept nogil:
    cdef int i
    for i in range(matrix.height):
        at(matrix, i, a)[0], at(matrix, i, b)[0] = at(matrix, i, b)[0], at(matrix, i, a)[0]
