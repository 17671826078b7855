from rowscale._kernels.grid cimport Grid
from rowscale._kernels.norm_terms cimport Kind


cdef void add_terms(
    Grid grid, Grid mask, Py_ssize_t n_rows, Py_ssize_t n_columns, Kind kind,
    const double* scales, double* totals,
) noexcept nogil
