"""The few rows that stand for one least squares problem, and the solutions that they give.

Nothing here needs the GIL or allocates, so thousands of problems can share the threads.
"""

from libc.math cimport INFINITY, fabs, frexp, ldexp, sqrt
from libc.string cimport memset
from scipy.linalg.cython_blas cimport dtrmv
from scipy.linalg.cython_lapack cimport dgeqrf

from rowscale._kernels.compiler cimport cloned
from rowscale._kernels.matrices cimport (
    PANEL,
    Reflections,
    assign,
    copied,
    diagonal,
    eliminate,
    largest,
    length,
    multiply_by_upper,
    norm,
    part,
    reflect,
    solve_upper,
    subtract_product,
    swap_columns,
    take,
    transposed,
)

cdef enum:
    LANES = 16


cdef Factor new_factor(
    Arena* arena, Matrix rows, int n_features, double tolerance
) noexcept nogil:
    """With the columns in their own order, and no residuals."""
    cdef double* residuals = take(arena, rows.width - n_features, 1).data
    cdef int* order = <int*>take(arena, n_features, 1).data
    cdef int j
    for j in range(n_features):
        order[j] = j
    return Factor(rows, residuals, order, n_features, tolerance)


cdef cloned project_out(
    const double* pivot, double size, double* column, Py_ssize_t n, double* share,
    double* square,
) noexcept nogil:
    """Subtract the column's `share` of a pivot of norm `size`; give the `square` left."""
    cdef double[LANES] sums, left
    cdef Py_ssize_t whole = n // LANES * LANES, i
    cdef double total = 0, rest = 0
    cdef int k
    memset(sums, 0, sizeof(sums))
    for i in range(n // LANES):
        for k in range(LANES):
            sums[k] += pivot[i * LANES + k] * column[i * LANES + k]
    for i in range(whole, n):
        total += pivot[i] * column[i]
    for k in range(LANES if whole else 0):
        total, sums[k] = total + sums[k], 0
    share[0] = total / size
    total = share[0] / size
    for i in range(n // LANES):
        for k in range(LANES):
            left[k] = column[i * LANES + k] - total * pivot[i * LANES + k]
        for k in range(LANES):
            column[i * LANES + k] = left[k]
            sums[k] += left[k] * left[k]
    for i in range(whole, n):
        column[i] -= total * pivot[i]
        rest += column[i] * column[i]
    for k in range(LANES if whole else 0):
        rest += sums[k]
    square[0] = rest


cdef void reveal(Factor* factor, int first, Arena* arena) noexcept nogil:
    """Make a factor of any rows, which are spoilt, by pivoting on columns of unit norm.

    The column at the place `first`, unless that is -1, is the first pivot. This is modified
    Gram-Schmidt, since LAPACK's reflections would mix a heavy row into rows of tiny weight.
    """
    cdef Matrix rows = factor.rows
    cdef int p = factor.n_features, rank = 0, best, exponent, i, j
    cdef Matrix top = take(arena, min(rows.height, p), rows.width)
    cdef Arena spare = arena[0]
    # For each column: a power of two near its norm, which divides it with no rounding; its
    # squared norm after that; and how much of this is left.
    cdef Matrix sizes = take(&spare, 3, rows.width)
    cdef double size, most
    cdef double* own
    for j in range(p):
        own, size = at(sizes, 0, j), frexp(norm(rows, j), &exponent)
        own[0], own[1] = ldexp(0.5, exponent), (2 * size or 1) ** 2
        own[2] = own[1] * (size != 0) * (2 if j == first else 1)
        for i in range(rows.height):
            at(rows, i, j)[0] /= own[0]
    while rank < top.height:
        best, most = rank, 0
        for j in range(rank, p):
            own = at(sizes, 0, j)
            if own[2] > most * own[1]:
                best, most = j, own[2] / own[1]
        if most <= factor.tolerance**2:
            break
        swap_columns(rows, rank, best)
        swap_columns(top, rank, best)
        swap_columns(sizes, rank, best)
        factor.order[rank], factor.order[best] = factor.order[best], factor.order[rank]
        at(top, rank, rank)[0] = size = norm(rows, rank)
        for j in range(rank + 1, rows.width):
            project_out(
                at(rows, 0, rank), size, at(rows, 0, j), rows.height, at(top, rank, j),
                at(sizes, 2, j),
            )
        rank += 1
    for j in range(p):
        for i in range(rank):
            at(top, i, j)[0] *= at(sizes, 0, j)[0]
    for j in range(p, rows.width if rank < rows.height else p):
        factor.residuals[j - p] = length(factor.residuals[j - p], norm(rows, j))
    factor.rows = part(top, 0, 0, rank, rows.width)


cdef void rotate_in(Factor* factor, const double* row, Arena arena) noexcept nogil:
    """Add a row to a factor of full rank, by Givens rotations."""
    cdef int p = factor.n_features, i, j
    cdef double* cosines = take(&arena, p, 1).data
    cdef double* sines = take(&arena, p, 1).data
    cdef double* column
    cdef double left, size
    for j in range(factor.rows.width):
        column, left = at(factor.rows, 0, j), row[j]
        for i in range(min(j, p)):
            column[i], left = (
                cosines[i] * column[i] + sines[i] * left,
                cosines[i] * left - sines[i] * column[i],
            )
        if j < p:
            size = length(column[j], left)
            cosines[j], sines[j], column[j] = column[j] / size, left / size, size
        else:
            factor.residuals[j - p] = length(factor.residuals[j - p], left)


cdef void uncenter(Factor* factor, const double* mean_row, Arena* arena) noexcept nogil:
    """Put back the row of the weighted means, which is in the factor's order."""
    cdef Matrix rows = factor.rows
    cdef int first = -1, j
    cdef double ratio, size, most = -1
    for j in range(factor.n_features):
        size = fabs(mean_row[j])
        ratio = size / max(norm(rows, j), size * 1e-30 + 1e-300)
        if ratio > most:
            first, most = j, ratio
    if rows.height == factor.n_features and most <= 30:
        rotate_in(factor, mean_row, arena[0])
        return
    factor.rows = take(arena, rows.height + 1, rows.width)
    assign(part(factor.rows, 1, 0, rows.height, rows.width), rows)
    for j in range(rows.width):
        at(factor.rows, 0, j)[0] = mean_row[j]
    # Eliminating the most nearly constant column first keeps large means from swamping
    # the spreads.
    reveal(factor, first, arena)


cdef Matrix dependencies(const Factor* factor, Arena* arena) noexcept nogil:
    """For each column that is no pivot, the blend of the pivots that makes it."""
    cdef Matrix rows = factor.rows
    cdef int rank = rows.height, step = 1, i, j
    cdef Matrix blend = copied(arena, part(rows, 0, rank, rank, factor.n_features - rank))
    if not blend.width:
        return blend
    cdef Arena spare = arena[0]
    cdef Matrix noise = take(&spare, rank, 1)
    cdef double* norms = take(&spare, rank, 1).data
    cdef double* column
    cdef double bound
    solve_upper(rows, "N", blend)
    for i in range(rank):
        norms[i] = norm(rows, i)
    # Rounding must not drag in a column that has tiny units, or a large mean.
    for j in range(blend.width):
        column, bound = at(blend, 0, j), factor.tolerance * norm(rows, rank + j)
        for i in range(rank):
            noise.data[i] = column[i] if fabs(column[i]) * norms[i] < 1e4 * bound else 0
        if not largest(noise):
            continue
        dtrmv("U", "N", "N", &rank, rows.data, &rows.pitch, noise.data, &step)
        for i in range(rank if norm(noise, 0) < 10 * bound else 0):
            if fabs(column[i]) * norms[i] < 1e4 * bound:
                column[i] = 0
    return blend


cdef void exchange(Matrix blend, int row, int column) noexcept nogil:
    """Update the blends for a pivot and another column that trade places."""
    cdef double* own = at(blend, 0, column)
    cdef double pivot = own[row], share
    cdef int i, j
    for j in range(blend.width):
        if j != column:
            share = at(blend, row, j)[0] / pivot
            for i in range(blend.height):
                at(blend, i, j)[0] -= own[i] * share
            at(blend, row, j)[0] = share
    for i in range(blend.height):
        own[i] /= -pivot
    own[row] = 1 / pivot


cdef void prefer_large_pivots(Factor* factor, double* means, Arena arena) noexcept nogil:
    """A pivot in tiny units has a huge coefficient, whose sharing out would cost digits."""
    cdef Matrix rows = factor.rows
    cdef int rank = rows.height, p = factor.n_features, n_swaps = 0, i, j, a = 0, b = 0, info
    if rank == p or not rank:
        return
    cdef Matrix norms = take(&arena, p, 1)
    cdef double least = INFINITY, most, size
    for j in range(p):
        norms.data[j] = norm(rows, j)
        least = min(least, norms.data[j]) if j < rank else least
    if largest(part(norms, rank, 0, p - rank, 1)) < 1e3 * least:
        return
    cdef Matrix blend = dependencies(factor, &arena)
    while n_swaps < rank:
        most = 0
        for j in range(blend.width):
            for i in range(rank):
                size = fabs(at(blend, i, j)[0])
                # In unit columns, the new pivot must not be nearly dependent on the rest.
                if size > most and size * norms.data[i] > 1e-3 * norms.data[rank + j]:
                    most, a, b = size, i, rank + j
        if most < 1e3:
            break
        exchange(blend, a, b - rank)
        swap_columns(rows, a, b)
        factor.order[a], factor.order[b] = factor.order[b], factor.order[a]
        norms.data[a], norms.data[b] = norms.data[b], norms.data[a]
        means[a], means[b] = means[b], means[a]
        n_swaps += 1
    if n_swaps:
        i = min(rank, <int>PANEL) * rows.width
        dgeqrf(
            &rank, &rows.width, rows.data, &rows.pitch, norms.data, take(&arena, i, 1).data,
            &i, &info,
        )
        for j in range(rank):
            memset(at(rows, j + 1, j), 0, sizeof(double) * (rank - 1 - j))


cdef void share_out(Matrix blend, Matrix coef, Matrix shares, Arena arena) noexcept nogil:
    """Set the zeros of `shares` to the z that minimises `|coef - blend @ z|² + |z|²`.

    Reflections, unlike an SVD, keep unrelated dependencies apart, whatever their units.
    """
    if not largest(blend):
        return
    cdef Matrix triangle = diagonal(&arena, min(blend.height, blend.width), 1)
    cdef Reflections q
    coef = copied(&arena, coef)
    if blend.width <= blend.height:
        q = eliminate(triangle, copied(&arena, blend), 0, &arena)
        reflect(q, "T", shares, coef, arena)
        solve_upper(triangle, "N", shares)
    else:
        q = eliminate(triangle, transposed(&arena, blend, False), 0, &arena)
        solve_upper(triangle, "T", coef)
        reflect(q, "N", coef, shares, arena)


cdef void spread_of(Matrix blend, Matrix spread, Arena arena) noexcept nogil:
    """Turn the identity into the upper triangle S for which `S @ S.T` is I + BB'."""
    cdef int n = spread.width, i, j
    eliminate(spread, transposed(&arena, blend, True), 0, &arena)
    for j in range(n):
        for i in range(min(j + 1, n - 1 - j)):
            at(spread, i, j)[0], at(spread, n - 1 - j, n - 1 - i)[0] = (
                at(spread, n - 1 - j, n - 1 - i)[0], at(spread, i, j)[0]
            )


cdef void solve_ridge(
    Matrix triangle, Matrix blend, double root, Matrix coef, Arena arena
) noexcept nogil:
    """Turn y into the pivots' coefficients, under the penalty that sharing them out leaves."""
    cdef int rank = triangle.width
    cdef Matrix spread = diagonal(&arena, rank if largest(blend) else 0, 1)
    if spread.width:  # that penalty is |u|² for the coefficients `spread @ u`
        spread_of(blend, spread, arena)
    cdef Matrix top = copied(&arena, triangle), bottom = diagonal(&arena, rank, root)
    cdef Matrix top_y = copied(&arena, coef), bottom_y = take(&arena, rank, coef.width)
    if spread.width:
        multiply_by_upper(top, "R", spread)
    if root > largest(top):  # the heavier rows go on top, or the lighter would lose digits
        top, top_y, bottom, bottom_y = bottom, bottom_y, top, top_y
    cdef Reflections q = eliminate(top, bottom, rank, &arena)
    reflect(q, "T", top_y, bottom_y, arena)
    solve_upper(top, "N", top_y)
    if spread.width:
        multiply_by_upper(top_y, "L", spread)
    assign(coef, top_y)


cdef void solve(
    const Factor* factor, double alpha, Matrix coef, double* rss, Arena arena
) noexcept nogil:
    """Set the zeros of `coef` to the coefficients of least norm or penalised loss."""
    cdef int p = factor.n_features, rank = factor.rows.height, t = coef.width, j
    cdef Matrix triangle = part(factor.rows, 0, 0, rank, rank)
    cdef Matrix y = part(factor.rows, 0, p, rank, t)
    cdef Matrix own = part(coef, 0, 0, rank, t), shares = part(coef, rank, 0, p - rank, t)
    for j in range(t):
        rss[j] = factor.residuals[j] ** 2
    if not rank or not t:
        return
    cdef Matrix blend = dependencies(factor, &arena)
    assign(own, y)
    if alpha:
        solve_ridge(triangle, blend, sqrt(alpha), own, arena)
        y = copied(&arena, y)
        subtract_product(y, triangle, own)
        for j in range(t):
            rss[j] += norm(y, j) ** 2
    else:
        solve_upper(triangle, "N", own)
    if rank < p:
        share_out(blend, own, shares, arena)
        subtract_product(own, blend, shares)


cdef bint find_ones(
    const Factor* factor, const double* means, const double* sizes, Matrix ones, Arena arena
) noexcept nogil:
    """For a centred factor, set `ones` to the coefficients of least norm that make X all 1.

    False unless X clearly has some: a constant column, say, or all dummies of a kind.
    """
    cdef int p = factor.n_features, rank = factor.rows.height, i, j
    cdef Matrix blend = dependencies(factor, &arena)
    cdef Matrix levels = take(&arena, p - rank, 1)  # of the combinations that are constant
    cdef Matrix own = part(ones, 0, 0, rank, 1), shares = part(ones, rank, 0, p - rank, 1)
    cdef double level, size, total = 0
    cdef bint is_clear = False
    for j in range(p - rank):
        level, size = means[rank + j], sizes[rank + j]
        for i in range(rank):
            level -= means[i] * at(blend, i, j)[0]
            size += sizes[i] * fabs(at(blend, i, j)[0])
        is_clear |= fabs(level) > 3 * sqrt(factor.tolerance) * size
        levels.data[j] = level if fabs(level) > factor.tolerance * size else 0
    if not is_clear:
        return False
    cdef Matrix start = copied(&arena, levels), left = take(&arena, rank, 1)
    size = largest(levels)
    for j in range(p - rank):
        start.data[j] /= size
    subtract_product(left, blend, start)
    share_out(blend, left, shares, arena)
    for j in range(p - rank):
        shares.data[j] += start.data[j]
        total += levels.data[j] * shares.data[j]
    subtract_product(own, blend, shares)
    for j in range(p):
        ones.data[j] /= total
    return True


cdef bint solve_with_ones(
    const Factor* factor, const double* means, double root, Matrix coef, double* rss,
    Arena arena,
) noexcept nogil:
    """With no intercept, but one that X makes itself, so that large means need do no harm.

    False if X makes none, or if it would cancel the digits of the centred coefficients.
    """
    cdef int p = factor.n_features, j, k
    if factor.rows.height == p:
        return False
    cdef Matrix ones = take(&arena, p, 1)
    cdef double* sizes = take(&arena, p, 1).data
    cdef double* column
    cdef double intercept, before, after
    for j in range(p):
        sizes[j] = fabs(means[j]) + norm(factor.rows, j) / root
    if not find_ones(factor, means, sizes, ones, arena):
        return False
    solve(factor, 0, coef, rss, arena)
    for k in range(coef.width):
        column, before, after = at(coef, 0, k), 0, 0
        intercept = intercept_of(means, coef, k)
        for j in range(p):
            before = max(before, fabs(column[j]) * sizes[j])
            column[j] += ones.data[j] * intercept
            after = max(after, fabs(column[j]) * sizes[j])
        if before > 100 * after:
            memset(coef.data, 0, sizeof(double) * p * coef.width)
            return False
    return True
