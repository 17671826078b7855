from rowscale._kernels.check_indices cimport Indices
from rowscale._kernels.scale_tile cimport Tile


cdef void scale_segments(
    const Tile* whole, Indices indptr, Py_ssize_t start, Py_ssize_t stop, bint is_brief
) noexcept nogil
