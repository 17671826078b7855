cimport cython

from rowscale._kernels.grid cimport Grid

cdef struct Piece:
    Grid grid  # a line is a row
    Py_ssize_t width
    Py_ssize_t gap  # columns of a block that are skipped before it


@cython.final
cdef class Pieces:
    cdef list arrays
    cdef Piece* pieces
    cdef Py_ssize_t n_pieces, width
    cdef const Py_ssize_t* positions
    cdef Py_ssize_t n_positions

    cdef void pack(
        self, Py_ssize_t start, Py_ssize_t n, const double* origin, double* block,
        Py_ssize_t pitch,
    ) noexcept nogil
    cdef Py_ssize_t list_lines(
        self, Py_ssize_t start, Py_ssize_t n, const char** lines, Py_ssize_t room
    ) noexcept nogil

    cdef inline Py_ssize_t row_at(self, Py_ssize_t place) noexcept nogil:
        return self.positions[place] if self.positions else place


cdef Py_ssize_t list_lines(
    Grid grid, Py_ssize_t start, Py_ssize_t n, Py_ssize_t width, const char** lines,
    Py_ssize_t room,
) noexcept nogil
