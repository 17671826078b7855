"""Fits to sparse X that is too wide for a Gram matrix to pay, by conjugate gradients."""

from copy import copy

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from rowscale._fitting.problem import has_room
from rowscale._fitting.routes import is_in_range
from rowscale._fitting.summaries import sums_about_means
from rowscale._fitting.tables import SparseTable
from rowscale._kernels.gram_sparse import normal_product
from rowscale._validation import Array

NARROW = 500  # columns up to which the Gram matrix always serves
USUAL_STEPS = 25
MOST_STEPS = 10_000
TOLERANCE = 1e-10


def steps_worth_trying(table: SparseTable) -> int:
    """How many iterations cost as much as the direct route; 0 if that is the quicker."""
    n, p = len(table.weights), table.n_features
    if p <= NARROW:
        return 0
    if not has_room(6 * min(n, p) * p):
        return MOST_STEPS
    # In nanoseconds on one core, roughly.
    lengths = np.diff(table.indptr).astype(np.float64)
    direct = (
        1.5 * (lengths @ lengths) + 40 * p * p + p**3 / 50 if n > p else n * p * (40 + n / 2)
    )
    step = 1.5 * len(table.data) + 8 * n + 10 * p + 50_000
    steps = int(direct / step / max(1, table.n_targets))
    return min(steps, MOST_STEPS) if steps > USUAL_STEPS else 0


class NormalEquations:
    """`(X'SX + alpha) coef = X'Sy`, in the scaled weights, with one pass for each product."""

    def __init__(self, table: SparseTable, center: bool, alpha: float) -> None:
        self.table = table = copy(table)
        table.with_pairs = False
        p = table.n_features
        if center:
            mean, sums = sums_about_means(table)
            self.origin, self.rest = mean.origin, mean.rest
        else:
            table.scale = table.vector.for_means().survey.scale
            self.origin = self.rest = np.zeros(p + table.n_targets)
            sums = table.sums(self.origin)
        if not is_in_range(table, sums):
            raise np.linalg.LinAlgError(
                "X or y has values too large or too small to square; change their units"
            )
        parts = sums.centered() if center else (sums.products, sums.targets[1:], sums.squares)
        squares, self.Xty, self.yty = parts
        self.alpha = alpha * table.scale
        self.is_live = squares > 0
        self.units = np.sqrt(np.where(self.is_live, squares, squares.max() or 1) + self.alpha)
        self.has_full_columns = (self.origin[:p] * self.is_live).any()

    def solve(self, most_steps: int) -> tuple[Array, Array]:
        """The coefficients and the squared residuals."""
        units = self.units if self._may_precondition(most_steps) else np.ones(1)
        coef, rss = np.zeros_like(self.Xty), self.yty.copy()
        for k, right in enumerate(self.Xty.T * self.is_live):
            x, residual = self._converged(right, units, most_steps, np.sqrt(self.yty[k]))
            coef[:, k] = x
            rss[k] -= x @ (right + residual + self.alpha * x)
        if (rss < 1e-3 * (self.yty + self.units**2 @ coef**2)).any():  # too much cancelled
            p = self.table.n_features
            mix = np.vstack([self.rest[p:] - self.rest[:p] @ coef, coef])
            rss = self.table.sums(self.origin, (1 + p + np.arange(len(rss)), mix)).squares
        return coef, rss / self.table.scale

    def _may_precondition(self, most_steps: int) -> bool:
        """Scaling the columns saves many steps, but leads to another of several solutions."""
        if self.alpha:
            return True
        is_wide = np.count_nonzero(self.is_live) >= np.count_nonzero(self.table.weights)
        if is_wide or self.units.max() < 10 * self.units.min():
            return False
        # If the solution is unique, then a known one is found again.
        known = (
            np.random.default_rng(0).normal(size=len(self.units)) * self.is_live / self.units
        )
        found, _ = self._converged(self._multiply(known), self.units, most_steps, 0)
        return bool(np.linalg.norm((found - known) * self.units) < 1e-4)

    def _converged(
        self, right: Array, units: Array, most_steps: int, y_norm: float
    ) -> tuple[Array, Array]:
        """Restarts until the true residual is small, in the given units and in unit columns."""
        n_steps, size = 0, np.linalg.norm

        def multiply(x: Array) -> Array:
            nonlocal n_steps
            n_steps += 1
            return self._multiply(x / units) / units

        operator = LinearOperator((len(right),) * 2, multiply, dtype=np.float64)
        coef, residual = np.zeros_like(right), right
        while size(residual / self.units) > 1e-15 * y_norm:  # the rounding of X'Sy itself
            error = max(size(residual / x) / size(right / x) for x in (1, self.units))
            if error <= TOLERANCE:
                break
            if not (n_steps < most_steps and np.isfinite(error)):
                raise np.linalg.LinAlgError(
                    f"the fit did not converge in {n_steps} steps: its relative residual is "
                    f"{error:.0e}; X is badly conditioned, so pass a larger alpha"
                )
            limit = most_steps - n_steps
            coef += (
                cg(operator, residual / units, rtol=TOLERANCE / error / 3, maxiter=limit)[0]
                / units
            )
            residual = right - self._multiply(coef)
        if not np.isfinite(coef).all():
            raise np.linalg.LinAlgError("the fit broke down; pass a larger alpha")
        return coef, residual

    def _multiply(self, coef: Array) -> Array:
        table, p = self.table, self.table.n_features
        coef = coef * self.is_live
        vector = np.concatenate([[-(self.rest[:p] @ coef)], coef])
        product = None if self.has_full_columns else normal_product(table, vector)
        if product is None:
            zeros = SparseTable(
                table.X, [np.broadcast_to(0.0, (len(table.weights), 1))], table.vector
            )
            zeros.scale, zeros.with_pairs = table.scale, False
            mix = np.array([1 + p]), -vector[:, None]
            product = zeros.sums(np.append(self.origin[:p], 0), mix).targets[:, 0]
        return (product[1:] - self.rest[:p] * product[0]) * self.is_live + self.alpha * coef
