"""A few rows that stand for a least squares problem, and the solutions that they give."""

from math import sqrt
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, qr

from rowscale._fitting.problem import RANK_TOLERANCE
from rowscale._validation import Array


class Factor(NamedTuple):
    """Rows of `[X, y]`, one for each pivot, and then one with only the residual norms.

    The pivots are the columns of X that span the others. In them, the rows are triangular.
    """

    rows: Array
    pivots: Array
    n_features: int
    tolerance: float = RANK_TOLERANCE


def column_norms(rows: Array) -> Array:
    """Without the overflow or underflow of squares."""
    largest = abs(rows).max(axis=0, initial=0)
    return largest * np.sqrt(((rows / np.where(largest > 0, largest, 1)) ** 2).sum(axis=0))


def solve_upper(triangle: Array, right: Array, transposed: bool = False) -> Array:
    """Only the upper triangle is read."""
    if not right.size:
        return right.copy()
    solution: Array = lapack.dtrtrs(triangle, right, trans=int(transposed))[0]
    return solution


def with_residuals(top: Array, residuals: Array) -> Array:
    rows = np.zeros((len(top) + 1, top.shape[1]))
    rows[:-1], rows[-1, top.shape[1] - len(residuals) :] = top, residuals
    return rows


def triangulate(rows: Array, n_lead: int) -> Array:
    """At most `n_lead + 1` rows with the same problem for each column after the lead."""
    (triangle,) = qr(rows, mode="r", check_finite=False)
    return with_residuals(triangle[:n_lead], column_norms(triangle[n_lead:, n_lead:]))


def reveal(
    rows: Array, p: int, first: int | None = None, tolerance: float = RANK_TOLERANCE
) -> Factor:
    """The factor of any rows, by QR with pivoting on columns of unit norm."""
    norms = column_norms(rows[:, :p])
    if not norms.any():
        return Factor(with_residuals(rows[:0], column_norms(rows[:, p:])), np.empty(0, int), p)
    units = np.where(norms > 0, norms, 1)
    if first is not None:
        units[first] /= 2
    scaled = np.divide(rows[:, :p], units, order="F")
    (packed, tau), triangle, order = qr(
        scaled, overwrite_a=True, mode="raw", pivoting=True, check_finite=False
    )
    rank = np.count_nonzero(abs(triangle.diagonal()) > tolerance)
    y = rows[:, p:]
    if y.size:
        y = lapack.dormqr("L", "T", packed[:, : len(tau)], tau, y, 64 * y.shape[1])[0]
    top = np.empty((rank, rows.shape[1]))
    top[:, order], top[:, p:] = triangle[:rank] * units[order], y[:rank]
    return Factor(with_residuals(top, column_norms(y[rank:])), order[:rank], p, tolerance)


def uncentered(factor: Factor, mean_row: Array) -> Factor:
    """The factor with the row of the weighted means put back."""
    rows, pivots, p, tolerance = factor
    spreads, sizes = column_norms(rows[:, :p]), abs(mean_row[:p])
    if len(pivots) < p or (sizes > 30 * spreads).any():
        # Eliminating the most nearly constant column first keeps large means from
        # swamping the spreads.
        first = np.argmax(sizes / np.maximum(spreads, sizes * 1e-30 + 1e-300))
        return reveal(np.vstack([mean_row, rows]), p, int(first), tolerance)
    top, y, left = _join(
        rows[:p, pivots], rows[:p, p:], mean_row[None, pivots], mean_row[None, p:]
    )
    result = with_residuals(rows[:p], np.hypot(rows[p, p:], left[0]))
    result[:p, pivots], result[:p, p:] = top, y
    return Factor(result, pivots, p, tolerance)


def solve(factor: Factor, alpha: float) -> tuple[Array, Array]:
    """The coefficients of least norm or penalised loss, and the squared residuals."""
    rows, pivots, p, _ = factor
    triangle, y, rss = rows[:-1, pivots], rows[:-1, p:], rows[-1, p:] ** 2
    coef = np.zeros((p, y.shape[1]))
    if not y.size:
        return coef, rss
    free, blend = _dependencies(factor)
    if alpha:
        coef[pivots] = _ridge(triangle, blend, y, sqrt(alpha))
        rss = rss + ((y - triangle @ coef[pivots]) ** 2).sum(axis=0)
    else:
        coef[pivots] = solve_upper(triangle, y)
    if len(free):
        coef[free] = _share_out(blend, coef[pivots])
        coef[pivots] -= blend @ coef[free]
    return coef, rss


def constant_combination(factor: Factor, means: Array, root: float) -> Array | None:
    """For a centred factor, the coefficients of least norm that make X a column of ones.

    None unless X clearly has some: a constant column, say, or all dummies of a kind.
    """
    rows, pivots, p, tolerance = factor
    if len(pivots) == p:
        return None
    free, blend = _dependencies(factor)
    levels = means[free] - means[pivots] @ blend  # of the combinations that are constant
    sizes = abs(means[:p]) + column_norms(rows[:, :p]) / root
    sizes = sizes[free] + sizes[pivots] @ abs(blend)
    if not (abs(levels) > 3 * sqrt(tolerance) * sizes).any():
        return None
    levels = np.where(abs(levels) > tolerance * sizes, levels, 0)
    share = levels[:, None] / abs(levels).max()
    share = (share + _share_out(blend, -blend @ share))[:, 0]
    combination = np.zeros(p)
    combination[free], combination[pivots] = share, -blend @ share
    return combination / (levels @ share)


def _dependencies(factor: Factor) -> tuple[Array, Array]:
    """The columns that are no pivots, and the blend of the pivots that makes each."""
    rows, pivots, p, tolerance = factor
    if len(pivots) == p:
        return pivots[:0], rows[:-1, :0]
    free = np.delete(np.arange(p), pivots)
    triangle, columns = rows[:-1, pivots], rows[:-1, free]
    blend, norms = solve_upper(triangle, columns), column_norms(columns)
    # Rounding must not drag in a column that has tiny units, or a large mean.
    is_small = abs(blend) * column_norms(triangle)[:, None] < 1e4 * tolerance * norms
    noise = np.where(is_small, blend, 0)
    return free, blend - noise * (column_norms(triangle @ noise) < 10 * tolerance * norms)


def _share_out(blend: Array, coef: Array) -> Array:
    """The z that minimises `|coef - blend @ z|² + |z|²`.

    Reflections, unlike an SVD, keep unrelated dependencies apart, whatever their units.
    """
    n_pivots, n_free = blend.shape
    zeros = np.zeros((n_free, coef.shape[1]))
    if not blend.any():
        return zeros
    identity, panel = np.eye(min(blend.shape), order="F"), min(32, *blend.shape)
    if n_free <= n_pivots:
        triangle, vectors, blocks, _ = lapack.dtpqrt(0, panel, identity, blend)
        return solve_upper(
            triangle, lapack.dtpmqrt(0, vectors, blocks, zeros, coef, trans="T")[0]
        )
    triangle, vectors, blocks, _ = lapack.dtpqrt(0, panel, identity, blend.T)
    share: Array = lapack.dtpmqrt(0, vectors, blocks, solve_upper(triangle, coef, True), zeros)[
        1
    ]
    return share


def _ridge(triangle: Array, blend: Array, y: Array, root: float) -> Array:
    """The pivots' coefficients, under the penalty that is left once they are shared out."""
    identity = np.eye(len(triangle), order="F")
    if blend.any():
        # That is |u|² for the coefficients `spread @ u`, if `spread @ spread.T` is I + BB'.
        factor = lapack.dtpqrt(0, min(32, len(blend)), identity, blend[::-1].T)[0]
        spread = factor.T[::-1, ::-1]
        return spread @ _ridge(triangle @ spread, blend[:, :0], y, root)
    data, penalty = (triangle, y), (identity * root, np.zeros_like(y))
    # The heavier rows go on top, or the lighter ones would lose their digits.
    upper, lower = (penalty, data) if root > abs(triangle).max() else (data, penalty)
    return solve_upper(*_join(*upper, *lower)[:2])


def _join(
    top: Array, top_y: Array, bottom: Array, bottom_y: Array
) -> tuple[Array, Array, Array]:
    """The QR factorisation of a triangle over a row or a triangle: R, and Q'y in two parts."""
    if not top.size:
        return top, top_y, bottom_y
    n_triangular = len(bottom) if len(bottom) == len(top) else 0
    top, vectors, blocks, _ = lapack.dtpqrt(n_triangular, min(32, len(top)), top, bottom)
    if top_y.size:
        top_y, bottom_y, _ = lapack.dtpmqrt(
            n_triangular, vectors, blocks, top_y, bottom_y, trans="T"
        )
    return top, top_y, bottom_y
