"""A few rows that stand for a least squares problem."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, qr

from rowscale._fitting.problem import RANK_TOLERANCE
from rowscale._kernels.factor_stacks import reveal_stack, uncenter_stack
from rowscale._validation import Array


class Factor(NamedTuple):
    """Rows of `[X, y]`, one for each pivot, and then one with only the residual norms.

    The pivots are the columns of X that span the others. In them, the rows are triangular.
    With a leading axis, it is a stack: see `factor_stacks.pyx`.
    """

    rows: Array
    pivots: Array
    n_features: int
    tolerance: float = RANK_TOLERANCE

    def stacked(self) -> "Factor":
        return Factor(self.rows[None], self.pivots[None].astype(np.intp), *self[2:])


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


def reveal(rows: Array, p: int, tolerance: float = RANK_TOLERANCE) -> Factor:
    """The factor of any rows, or of a stack, by QR with pivoting on columns of unit norm."""
    if rows.ndim == 3:
        return Factor(*reveal_stack(rows, p, tolerance, 1), p, tolerance)
    return _only(*reveal_stack(rows[None], p, tolerance, 1), p)._replace(tolerance=tolerance)


def uncentered(factor: Factor, means: Array, root: float) -> Factor:
    """The factor with the row of the weighted means put back."""
    stack = uncenter_stack(factor.stacked(), means[None], np.array([root]))
    return _only(*stack, factor.n_features)


def _only(rows: Array, pivots: Array, p: int) -> Factor:
    """The one factor of a stack, without its rows of zeros."""
    rank = np.count_nonzero(pivots >= 0)
    rows[0, rank] = rows[0, -1]
    return Factor(rows[0, : rank + 1], pivots[0, :rank], p)
