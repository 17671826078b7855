from rowscale._kernels.factor_rank cimport Factor
from rowscale._kernels.matrices cimport Arena, Matrix, at


cdef void solve(
    Factor* factor, double root_alpha, Matrix coef, double* losses, Arena arena
) noexcept nogil
cdef bint solve_with_ones(
    Factor* factor, const double* means, const double* noise, Matrix coef, double* losses,
    Arena arena,
) noexcept nogil


cdef inline double intercept_of(
    const Factor* factor, const double* means, Matrix coef, int target
) noexcept nogil:
    cdef double fitted = 0
    cdef int j
    for j in range(coef.height):
        fitted += means[factor.order[j]] * at(coef, j, target)[0]
    return means[coef.height + target] - fitted
