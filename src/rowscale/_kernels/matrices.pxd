from libc.math cimport hypot, sqrt

cdef enum:
    PANEL = 32  # columns that LAPACK eliminates together

# In Fortran order, as LAPACK takes it.
cdef struct Matrix:
    double* data
    int height
    int width
    int pitch

# Spare doubles. A function that takes it by value gives back what it used.
cdef struct Arena:
    double* next
    double* end

# What eliminated the rows under a triangle.
cdef struct Reflections:
    Matrix vectors
    Matrix blocks
    int n_triangular

cdef Matrix take(Arena* arena, int height, int width) noexcept nogil
cdef void assign(Matrix target, Matrix source) noexcept nogil
cdef Matrix copied(Arena* arena, Matrix source) noexcept nogil
cdef Matrix transposed(Arena* arena, Matrix source, bint reverse) noexcept nogil
cdef Matrix diagonal(Arena* arena, int n, double value) noexcept nogil
cdef double largest(Matrix matrix) noexcept nogil
cdef double norm(Matrix matrix, int column) noexcept nogil
cdef void solve_upper(Matrix triangle, char* transpose, Matrix right) noexcept nogil
cdef void multiply_by_upper(Matrix matrix, char* side, Matrix triangle) noexcept nogil
cdef void subtract_product(Matrix target, Matrix left, Matrix right) noexcept nogil
cdef Reflections eliminate(
    Matrix top, Matrix bottom, int n_triangular, Arena* arena
) noexcept nogil
cdef void reflect(
    Reflections q, char* transpose, Matrix top, Matrix bottom, Arena arena
) noexcept nogil
cdef void swap_columns(Matrix matrix, int a, int b) noexcept nogil


cdef inline double* at(Matrix matrix, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    return matrix.data + i + j * matrix.pitch


cdef inline Matrix part(Matrix matrix, int i, int j, int height, int width) noexcept nogil:
    return Matrix(at(matrix, i, j), height, width, matrix.pitch)


cdef inline double length(double a, double b) noexcept nogil:
    cdef double square = a * a + b * b
    return sqrt(square) if 1e-280 < square < 1e280 else hypot(a, b)
