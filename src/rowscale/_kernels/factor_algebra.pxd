from rowscale._kernels.matrices cimport Arena, Matrix, at

# Rows of `[X, y]`, one for each pivot. The pivots come first, and are triangular.
cdef struct Factor:
    Matrix rows
    double* residuals  # for each target, the norm of what the pivots leave of it
    int* order  # the column of X that each place holds
    int n_features
    double tolerance

cdef Factor new_factor(
    Arena* arena, Matrix rows, int n_features, double tolerance
) noexcept nogil
cdef void reveal(Factor* factor, int first, Arena* arena) noexcept nogil
cdef void uncenter(Factor* factor, const double* mean_row, Arena* arena) noexcept nogil
cdef void prefer_large_pivots(Factor* factor, double* means, Arena arena) noexcept nogil
cdef void solve(
    const Factor* factor, double alpha, Matrix coef, double* rss, Arena arena
) noexcept nogil
cdef bint solve_with_ones(
    const Factor* factor, const double* means, double root, Matrix coef, double* rss,
    Arena arena,
) noexcept nogil


cdef inline double intercept_of(const double* means, Matrix coef, int target) noexcept nogil:
    cdef double fitted = 0
    cdef int j
    for j in range(coef.height):
        fitted += means[j] * at(coef, j, target)[0]
    return means[coef.height + target] - fitted


cdef inline Py_ssize_t work_size(Py_ssize_t height, Py_ssize_t width) noexcept nogil:
    """The doubles that any function here needs for vectors and for LAPACK."""
    return (8 + 2 * min(height, 32)) * (width + 2)
