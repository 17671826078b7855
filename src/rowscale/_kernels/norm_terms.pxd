"""What a value adds to a norm's total."""

from libc.math cimport fabs
from libc.stdint cimport int64_t

from rowscale._kernels.grid cimport Grid

cdef enum Kind:
    L2
    L1
    MAX
    SUM
    L0
    WEIGHTED  # no norm: the column sums that share the loops

cdef union Bits:
    double value
    int64_t bits

cdef Kind kind_of(str name) except *
cdef void read_sizes(
    const Grid* grid, const Grid* mask, Py_ssize_t n_lines, Py_ssize_t width, double* out
) noexcept nogil
cdef void read_line(
    Grid grid, Grid mask, Py_ssize_t start, Py_ssize_t n, double scale, double* out
) noexcept nogil

# A total becomes a norm or, given a target, the factor that brings the norm to it.
cdef struct Goal:
    Kind kind
    bint has_target
    double target

cdef Goal goal_of(norm) except *
cdef bint finish(
    Goal goal, const double* totals, Py_ssize_t n, double least, double* out
) noexcept nogil
cdef double rescue_scale(Kind kind, double total) noexcept nogil
cdef long double finish_scaled(Goal goal, double total, double scale) noexcept nogil


cdef inline double term(Kind kind, double x) noexcept nogil:
    if kind == L2:
        return x * x
    if kind == L0:
        return 1.0 if x != 0 else 0.0
    return x if kind == SUM else fabs(x)


cdef inline double join(Kind kind, double a, double b) noexcept nogil:
    """Magnitudes are ordered as their bits are, with NaN above all."""
    cdef Bits first, second
    if kind == MAX:
        first.value, second.value = a, b
        first.bits = max(first.bits, second.bits)
        return first.value
    return a + b
