cdef enum:
    STRIP = 4  # columns that are weighted together, and stay in the L1 cache
    REACH = 4  # the most columns that meet a strip at a time
    LINE = 8  # doubles in a cache line; a block's height is a multiple
    HEIGHT = 256  # rows of a block; from 128 to 384 do about as well

cdef struct Block:
    const double* columns
    Py_ssize_t pitch
    Py_ssize_t height
    Py_ssize_t n_lead
    Py_ssize_t width
    const double* weights
    # Or NULL. The lead columns are then weights, and each of the `width` others is made by
    # multiplying the pair of columns at these places.
    const int* pairs
    double* strip
    double* sums
    Py_ssize_t sums_pitch
    double* squares
    const char** ahead  # addresses to prefetch meanwhile
    Py_ssize_t n_ahead

cdef int n_lanes_in_use() noexcept nogil
cdef void add_products(const Block* block) noexcept nogil
