from rowscale._kernels.grid cimport Grid

cdef struct Piece:
    Grid grid  # a line is a row
    Py_ssize_t width


cdef class Pieces:
    cdef list arrays
    cdef Piece* pieces
    cdef Py_ssize_t n_pieces, width
    cdef const double* origin
    cdef const Py_ssize_t* positions
    cdef Py_ssize_t n_positions

    cdef void pack(
        self, Py_ssize_t start, Py_ssize_t n, double* block, Py_ssize_t pitch
    ) noexcept nogil
    cdef Py_ssize_t list_lines(
        self, Py_ssize_t start, Py_ssize_t n, const char** lines, Py_ssize_t room
    ) noexcept nogil


cdef Py_ssize_t list_lines(
    Grid grid, Py_ssize_t start, Py_ssize_t n, Py_ssize_t width, const char** lines,
    Py_ssize_t room,
) noexcept nogil
