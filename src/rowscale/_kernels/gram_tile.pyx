"""The weighted products of a cached block's columns, summed in vector registers.

The vectors run down the rows. Unlike BLAS's outer products, they are thus full however
few the columns are. A block has STRIP spare columns, and the sums have REACH to spare.
"""

from rowscale._kernels.compiler cimport inlined, prefetch


cdef extern from * nogil:
    """
    #ifdef __GNUC__
      #define ROWSCALE_VECTOR(bytes) __attribute__((vector_size(bytes), aligned(8)))
    #else
      #define ROWSCALE_VECTOR(bytes)
    #endif
    typedef double rowscale_v2 ROWSCALE_VECTOR(16);
    typedef double rowscale_v4 ROWSCALE_VECTOR(32);
    typedef double rowscale_v8 ROWSCALE_VECTOR(64);
    #if defined(__GNUC__) && defined(__x86_64__)
      #define ROWSCALE_FOR(features) __attribute__((target(features))) void
      #define ROWSCALE_HAS(feature) __builtin_cpu_supports(feature)
    #else
      #define ROWSCALE_FOR(features) void
      #define ROWSCALE_HAS(feature) 0
    #endif
    #define ROWSCALE_MULTIPLY(product, a, b) ((product) = (a) * (b))
    #define ROWSCALE_ADD_PRODUCT(sum, a, b) ((sum) += (a) * (b))
    #define ROWSCALE_ADD(sum, a, b) ((sum) = (a) + (b))
    """
    ctypedef struct v2 "rowscale_v2":
        pass
    ctypedef struct v4 "rowscale_v4":
        pass
    ctypedef struct v8 "rowscale_v8":
        pass
    ctypedef void for_avx2 'ROWSCALE_FOR("avx2,fma")'
    ctypedef void for_avx512 'ROWSCALE_FOR("avx512f,fma")'
    bint HAS_AVX2 '(ROWSCALE_HAS("avx2") && ROWSCALE_HAS("fma"))'
    bint HAS_AVX512 'ROWSCALE_HAS("avx512f")'
    void multiply "ROWSCALE_MULTIPLY"(...) noexcept
    void add_product "ROWSCALE_ADD_PRODUCT"(...) noexcept
    void add "ROWSCALE_ADD"(...) noexcept

ctypedef fused vector_t:
    v2
    v4
    v8

cdef int widest = 8 if HAS_AVX512 else 4 if HAS_AVX2 else 2
cdef int lanes = widest


def limit_lanes(int most):
    """Use vectors of at most that many doubles: how tests reach the narrower builds."""
    global lanes
    lanes = min(most, widest)


cdef inline inlined add_lanes(const vector_t* vector, double* total) noexcept nogil:
    cdef vector_t copy = vector[0]
    cdef v4 half
    cdef v2 quarter
    if sizeof(vector_t) == sizeof(double):
        total[0] += (<double*>&copy)[0]
        return
    if vector_t is v2:
        quarter = copy
    else:
        if vector_t is v4:
            half = copy
        else:
            add(half, (<v4*>&copy)[0], (<v4*>&copy)[1])
        add(quarter, (<v2*>&half)[0], (<v2*>&half)[1])
    total[0] += (<double*>&quarter)[0] + (<double*>&quarter)[1]


cdef inline inlined add_tile(
    const Block* block, const vector_t* strip, Py_ssize_t first, int reach, double* sums,
    size_t place, size_t step, int rate,
) noexcept nogil:
    """The products of the strip with `reach` columns from `first` on.

    Each turn prefetches `rate` lines from `place` on, which counts in 65,536ths of one.
    """
    cdef const char** ahead = block.ahead
    cdef Py_ssize_t n_lanes = sizeof(vector_t) // sizeof(double)
    cdef Py_ssize_t n = block.height // n_lanes, pitch = block.pitch // n_lanes, r
    cdef const vector_t* columns = <const vector_t*>block.columns + first * pitch
    cdef vector_t[REACH][STRIP] total
    cdef vector_t[REACH] left
    cdef vector_t right
    cdef int i, j
    for i in range(reach):
        for j in range(STRIP):
            multiply(total[i][j], columns[i * pitch], strip[j])
    for r in range(1, n):
        for _ in range(rate):
            prefetch(ahead[place >> 16], 0)
            place += step
        for i in range(reach):
            left[i] = columns[i * pitch + r]
        for j in range(STRIP):
            right = strip[r * STRIP + j]
            for i in range(reach):
                add_product(total[i][j], left[i], right)
    for j in range(STRIP):
        for i in range(reach):
            add_lanes(&total[i][j], sums + j * block.sums_pitch + first + i)


cdef inline Py_ssize_t n_met(const Block* block, Py_ssize_t strip_end) noexcept nogil:
    """The lead columns that a strip meets: in a symmetric matrix, only one triangle."""
    return block.n_lead if block.pairs else min(strip_end, block.n_lead)


cdef inline inlined add_strips(const Block* block, vector_t* strip, int reach) noexcept nogil:
    cdef Py_ssize_t n_lanes = sizeof(vector_t) // sizeof(double)
    cdef Py_ssize_t n = block.height // n_lanes, pitch = block.pitch // n_lanes
    cdef const vector_t* weights = <const vector_t*>block.weights
    cdef const vector_t* columns = <const vector_t*>block.columns
    cdef const vector_t* left[STRIP]
    cdef const vector_t* right[STRIP]
    cdef vector_t square
    cdef double* sums
    cdef Py_ssize_t start = 0, first, stop, r, n_tiles = 0
    cdef int j
    while start < block.width:
        start += STRIP
        n_tiles += (n_met(block, start) + reach - 1) // reach
    # An even trickle keeps memory busy throughout; a burst would be dropped or stall.
    cdef Py_ssize_t n_turns = max(1, n_tiles * (n - 1))
    cdef int rate = (block.n_ahead + n_turns - 1) // n_turns
    cdef size_t place = 0, step = (block.n_ahead << 16) // max(1, n_turns * rate)
    start = 0
    while start < block.width:
        sums = block.sums + start * block.sums_pitch
        for j in range(STRIP):
            if block.pairs:
                left[j] = columns + block.pairs[2 * (start + j)] * pitch
                right[j] = columns + block.pairs[2 * (start + j) + 1] * pitch
            else:
                left[j], right[j] = columns + (start + j) * pitch, weights
        for r in range(n):
            for j in range(STRIP):
                multiply(strip[r * STRIP + j], left[j][r], right[j][r])
        first, stop = 0, n_met(block, start + STRIP)
        while first < stop:
            if rate == 1 and stop - first == 1:  # a last tile need not be whole
                add_tile(block, strip, first, 1, sums, place, step, 1)
            elif rate == 1 and stop - first == 2:
                add_tile(block, strip, first, 2, sums, place, step, 1)
            elif rate == 1:
                add_tile(block, strip, first, reach, sums, place, step, 1)
            else:
                add_tile(block, strip, first, reach, sums, place, step, rate)
            place += step * rate * (n - 1)
            first += reach
        stop = 0 if block.pairs else min(STRIP, block.width - start)
        for j in range(max(0, block.n_lead - start), stop):
            multiply(square, left[j][0], strip[j])
            for r in range(1, n):
                add_product(square, left[j][r], strip[r * STRIP + j])
            add_lanes(&square, block.squares + start + j - block.n_lead)
        start += STRIP


cdef for_avx512 add_with_avx512(const Block* block) noexcept nogil:
    add_strips(block, <v8*>block.strip, 4)


cdef for_avx2 add_with_avx2(const Block* block) noexcept nogil:
    add_strips(block, <v4*>block.strip, 3)  # 12 sums and 4 operands fill its registers


cdef void add_products(const Block* block) noexcept nogil:
    if lanes == 8:
        add_with_avx512(block)
    elif lanes == 4:
        add_with_avx2(block)
    else:
        add_strips(block, <v2*>block.strip, 3)
