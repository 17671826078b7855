"""From a table to the factor of its centred rows, by the quickest route that is accurate.

1. The Cholesky factor of the Gram matrix, where squaring the condition number is harmless.
2. The same for the columns where it is. A second pass then sums what those leave of the
   doubtful columns and of y, which shows them to be dependent or restores their digits.
3. LAPACK's QR factorisation, a block at a time.
"""

from collections.abc import Sequence
from math import sqrt
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from rowscale._fitting.factors import Factor, reveal, solve_upper, triangulate, with_residuals
from rowscale._fitting.problem import RANK_TOLERANCE, check_room
from rowscale._fitting.summaries import Mean, Moments, merge_means, sums_about_means
from rowscale._fitting.tables import SparseTable, Sums, Table
from rowscale._kernels.factor_stacks import cholesky_stack, is_invertible, is_settled
from rowscale._validation import Array

LEAST_PIVOT = 1e-4  # of a Gram matrix with a unit diagonal


class Compression(NamedTuple):
    factor: Factor  # of the centred rows
    mean: Mean
    weight_sum: Any


def compress(table: Table, may_square: bool = False) -> Compression:
    """With `may_square`, the accuracy of the normal equations is enough."""
    p = table.n_features
    if len(table.weights) <= p:
        return _compress_wide(table)
    check_room(p, 6 * p * (p + table.n_targets))
    mean, sums = sums_about_means(table)
    weight_sum = sums.ones[0] / table.scale
    factor = None
    if is_in_range(table, sums):
        factor = (may_square and _unchecked(sums)) or _by_cholesky(table, mean, sums)
    if factor is None:
        factor = _by_qr(table, mean.origin)
    factor.rows[...] /= sqrt(table.scale)
    return Compression(factor, mean, weight_sum)


def by_batched_cholesky(
    moments: Moments, rounding: Array, n_threads: int
) -> tuple[Compression, Array]:
    """The first route for many fits, and those that it serves."""
    XtX, Xty, yty, weight_sum, mean = moments
    assert mean is not None
    rows, pivots, is_settled = cholesky_stack(XtX, Xty, yty, rounding, n_threads)
    return Compression(Factor(rows, pivots, XtX.shape[-1]), mean, weight_sum), is_settled


def merge_compressions(parts: Sequence[Compression]) -> Compression:
    mean, between = merge_means([part.mean for part in parts])
    rows = np.concatenate([*(part.factor.rows for part in parts), between], axis=-2)
    factor = reveal(rows, parts[0].factor.n_features)
    return Compression(factor, mean, sum(part.weight_sum for part in parts))


def is_in_range(table: Table, sums: Sums) -> bool:
    """Whether no square overflowed or vanished. NaN and infinity are refused."""
    second = sums.second()
    if not np.isfinite(second).all():
        table.refuse_nonfinite((~np.isfinite(second)).nonzero()[0])
        return False
    return not (sums.underflowed and (second < 1e-250).any())


def _compress_wide(table: Table) -> Compression:
    """With so few rows, they are smaller than their Gram matrix."""
    survey, p = table.vector.for_means().survey, table.n_features
    present = table.weights.nonzero()[0]
    check_room(p, 5 * len(present) * (p + table.n_targets))
    rows = table.rows(present)
    table.refuse_nonfinite(np.flatnonzero(~np.isfinite(rows).all(axis=0)))
    weights = np.multiply(table.weights[present], survey.scale, dtype=np.float64)
    origin = rows[weights.argmax()].copy()
    rows -= origin
    rest = weights @ rows / survey.total
    rows -= rest
    rows *= np.sqrt(weights)[:, None] / sqrt(survey.scale)
    mean = Mean(origin, rest, sqrt(survey.total) / sqrt(survey.scale))
    return Compression(reveal(rows, p), mean, np.float64(survey.total) / survey.scale)


def _by_qr(table: Table, origin: Array) -> Factor:
    n_lead, rows = 1 + table.n_features, np.empty((0, 1 + len(origin)))
    for more in table.triangles(origin):
        rows = triangulate(np.vstack([rows, more]), n_lead)
    return reveal(rows[1:, 1:], table.n_features)  # eliminating the ones has centred the rest


def _unchecked(sums: Sums) -> Factor | None:
    """A factor of the Gram matrix, unless a column is all but lost in its rounding."""
    XtX, Xty, yty = sums._replace(products=sums.products.copy()).centered()
    is_live = XtX.diagonal() > 0
    units = np.sqrt(np.where(is_live, XtX.diagonal(), 1))
    pivots, triangle, rows, _ = _cholesky(XtX, units, least_pivot=1e3 * sums.rounding())
    if len(pivots) < np.count_nonzero(is_live):
        return None
    y = solve_upper(triangle, Xty[pivots] / units[pivots, None], transposed=True)
    del XtX, triangle  # two of the matrices that make the peak of memory
    residuals = np.sqrt(np.maximum(yty - (y * y).sum(axis=0), 0))
    rows *= units
    return Factor(with_residuals(np.hstack([rows, y]), residuals), pivots, len(units))


class _Cholesky(NamedTuple):
    """Of the columns of a Gram matrix that stand well apart from the others."""

    pivots: Array
    triangle: Array
    rows: Array  # the same, with all the columns in their own order
    growth: float  # the norm of its inverse


def _cholesky(products: Array, units: Array, least_pivot: float = LEAST_PIVOT) -> _Cholesky:
    """In `units`. The products are overwritten."""
    if not products.size:
        return _Cholesky(np.empty(0, int), products, products, 0)
    products /= units
    products /= units[:, None]
    upper, order, rank, _ = lapack.dpstrf(products.T, least_pivot, overwrite_a=True)
    upper, order = np.tril(upper.T[:, :rank]).T, order - 1
    growth = 1 / np.float64(lapack.dpocon(upper[:, :rank], 1)[0]) if rank else 0
    return _Cholesky(order[:rank], upper[:, :rank], upper[:, order.argsort()], growth)


def _by_cholesky(table: Table, mean: Mean, sums: Sums) -> Factor | None:
    p, second = table.n_features, sums.second()
    XtX, Xty, yty = sums.centered()
    squares = np.concatenate([XtX.diagonal(), yty])
    is_live = squares > 0
    units = np.sqrt(np.where(is_live, squares, 1))
    rounding = sums.rounding() * (second / units**2).max(initial=1)
    pivots, triangle, rows, growth = _cholesky(XtX, units[:p])
    if not is_invertible(growth):
        return None
    y = solve_upper(triangle, Xty[pivots] / units[pivots, None] / units[p:], transposed=True)
    top, rss = np.hstack([rows, y]), is_live[p:] - (y * y).sum(axis=0)
    is_live[pivots] = False
    doubtful = is_live.nonzero()[0]
    n_doubtful = np.count_nonzero(doubtful < p)
    blend = solve_upper(triangle, top[:, doubtful])
    if not n_doubtful and _is_settled(rounding, growth, blend, rss[is_live[p:]]):
        return Factor(with_residuals(top, np.sqrt(rss)) * units, pivots, p)
    if n_doubtful > max(8, p // 2) and not isinstance(table, SparseTable):
        return None  # so many are seldom settled by one more pass

    columns, n = doubtful[:n_doubtful], n_doubtful
    for _ in range(2):
        # What the pivots leave of each doubtful column, and the part of that which they span.
        mix = np.zeros((1 + p, len(doubtful)))
        mix[1 + pivots] = blend * units[doubtful] / units[pivots, None]
        mix[0] = mean.rest[doubtful] - mean.rest[:p] @ mix[1:]
        XtX, Xty, yty = table.sums(mean.origin, (1 + doubtful, mix)).centered()
        left = (
            np.hstack([XtX[:, columns], Xty[:, is_live[p:]]])
            / units[:p, None]
            / units[doubtful]
        )
        whole = np.concatenate(
            [left[columns, :n].diagonal(), (yty / units[p:] ** 2)[is_live[p:]]]
        )
        spanned = solve_upper(triangle, left[pivots], transposed=True)
        apart = whole - (spanned * spanned).sum(axis=0)
        top[:, doubtful] = triangle @ blend + spanned
        is_null = abs(apart) <= RANK_TOLERANCE**2
        if (is_null | (apart > whole / 2)).all():
            break
        blend = solve_upper(triangle, top[:, doubtful])
    else:
        return None

    # The columns that are not dependent get a Cholesky factor of their own.
    kept = (~is_null[:n]).nonzero()[0]
    rest = left[columns[kept]] - spanned[:, kept].T @ spanned
    norms = np.sqrt(np.maximum(apart, 0))
    more = _cholesky(rest[:, kept], norms[kept])
    if len(more.pivots) < len(kept) or not is_invertible(more.growth):
        return None
    y = solve_upper(more.triangle, (rest[:, n:] / norms[kept, None])[more.pivots], True)
    rss = apart[n:] - (y * y).sum(axis=0)
    is_open = apart[n:] > 1e-18  # or the rounding of the data itself is the larger
    blend = solve_upper(more.triangle, y[:, is_open] / norms[n:][is_open])
    if len(kept) and not _is_settled(rounding, more.growth, blend, (rss / apart[n:])[is_open]):
        return None
    bottom = np.zeros((len(kept) + 1, len(units)))
    bottom[:-1, columns[kept]], bottom[:-1, doubtful[n:]] = more.rows * norms[kept], y
    bottom[-1, doubtful[n:]] = np.sqrt(np.maximum(rss, 0))
    pivots = np.concatenate([pivots, columns[kept][more.pivots]])
    return Factor(np.vstack([top, bottom]) * units, pivots, p)


def _is_settled(rounding: float, growth: float, coef: Array, rss: Array) -> bool:
    leverage = (1 + (coef * coef).sum(axis=0)) / np.maximum(rss, 0)
    return is_settled(rounding, growth, leverage.max(initial=0))
