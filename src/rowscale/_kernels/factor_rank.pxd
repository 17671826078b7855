from rowscale._kernels.matrices cimport Arena, Matrix

# Rows of `[X, y]`, with the columns in `order`. Once the rank is known, there is one row for
# each pivot, and the pivots come first and are triangular.
cdef struct Factor:
    Matrix rows  # with room for one more above them
    int n_features
    int* order
    double* residuals  # for each target, the norm of what the rows leave of it
    double* norms  # for each feature
    double* dropped  # for each feature, the norm of what was discarded of it
    double tolerance  # the part of a feature's norm that our own arithmetic may have changed

cdef void measure(Factor* factor) noexcept nogil
cdef bint is_clear(const Factor* factor, const double* noise, Arena arena) noexcept nogil
cdef void reveal(Factor* factor, const double* noise, int first, Arena arena) noexcept nogil
cdef void triangulate(Factor* factor, Arena arena) noexcept nogil
cdef void uncentre(
    Factor* factor, const double* means, const double* noise, Arena arena
) noexcept nogil
cdef Matrix dependencies(Factor* factor, Arena* arena) noexcept nogil


cdef inline Py_ssize_t work_size(Py_ssize_t height, Py_ssize_t width) noexcept nogil:
    """The doubles that the functions on a factor need beside its matrices."""
    return (16 + 2 * min(height, 32)) * (width + 2) + 3 * height
