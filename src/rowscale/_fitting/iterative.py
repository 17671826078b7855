"""Fits to sparse X that is too wide for a Gram matrix to pay, by conjugate gradients."""

from copy import copy
from functools import cached_property
from math import inf

import numpy as np
from numpy.linalg import LinAlgError
from scipy.sparse.linalg import LinearOperator, cg

from rowscale._fitting.factors import solve_upper
from rowscale._fitting.problem import has_room
from rowscale._fitting.routes import is_in_range
from rowscale._fitting.summaries import sums_about_means
from rowscale._fitting.tables import SparseTable
from rowscale._kernels.gram_sparse import normal_product
from rowscale._validation import Array

NARROW = 500  # columns up to which the Gram matrix always serves
USUAL_STEPS = 25
MOST_STEPS = 10_000
MOST_DEPENDENCIES = 6  # that are sought out one by one


def has_room_for_direct(table: SparseTable) -> bool:
    return has_room(6 * min(len(table.weights), table.n_features) * table.n_features)


def direct_cost(table: SparseTable) -> float:
    """How many iterations for each target cost as much as the direct route."""
    n, p = len(table.weights), table.n_features
    if not has_room_for_direct(table):
        return inf
    # In nanoseconds on one core, roughly.
    lengths = np.diff(table.indptr)
    squares = np.einsum("i,i", lengths, lengths, dtype=np.float64)
    direct = 0.75 * squares + 25 * n + 40 * p * p + p**3 / 50 if n > p else n * p * (40 + n / 2)
    step = 1.5 * len(table.data) + 8 * n + 10 * p + 50_000
    return float(direct / step / max(1, table.n_targets))


def steps_worth_trying(table: SparseTable) -> int:
    """0 if the direct route is likely to be the quicker."""
    steps = direct_cost(table) if table.n_features > NARROW else 0
    return int(min(steps, MOST_STEPS)) if steps > USUAL_STEPS else 0


class NormalEquations:
    """`(X'SX + alpha) coef = X'Sy`, in the scaled weights, with one pass for each product."""

    def __init__(
        self, table: SparseTable, center: bool, tolerance: float | None = None
    ) -> None:
        """A `tolerance` is the plain relative residual at which scikit-learn stops."""
        self.table = table = copy(table)
        table.with_pairs = False
        p, self.is_strict = table.n_features, tolerance is None
        self.tolerance = 1e-10 if tolerance is None else tolerance
        mean, sums = sums_about_means(table)
        if not is_in_range(table, sums):
            raise LinAlgError("X or y is too large or too small to square; change its units")
        self.origin, self.rest = mean.origin, mean.rest
        self.squares, self.Xty, self.yty = sums.centered()
        if not center:
            self._put_back(mean.value() * np.sqrt(sums.ones[0]))
        self.is_live = self.squares > 0
        self.has_full_columns = (self.origin[:p] * self.is_live).any()

    def _put_back(self, means: Array) -> None:
        """Large means swamp the residual, so the tolerance must shrink by as much."""
        X, y = np.split(means, [len(self.squares)])
        X_ratios, y_ratios = (
            np.sqrt(1 + np.where(squares > 0, mean**2 / squares, 0))
            for mean, squares in ((X, self.squares), (y, self.yty))
        )
        self.tolerance *= min(1, 100 / X_ratios.max() / y_ratios.max(initial=1))
        if X_ratios.max() > 100 and self.tolerance < 1e-14:
            raise LinAlgError(
                f"column {X_ratios.argmax()} of X has a mean of {X_ratios.max():.0e} times its "
                "spread, which is too much to iterate on; subtract it, or fit an intercept"
            )
        self.tolerance = max(self.tolerance, 1e-14)
        self.squares, self.yty = self.squares + X * X, self.yty + y * y
        self.Xty = self.Xty + np.outer(X, y)
        self.origin = self.rest = np.zeros_like(means)

    def solve(self, alphas: Array, most_steps: int) -> tuple[Array, Array]:
        """The coefficients and the squared residuals, for an alpha for each target."""
        self.most_steps, coef, rss = most_steps, np.zeros_like(self.Xty), self.yty.copy()
        for k, right in enumerate(self.Xty.T * self.is_live):
            squares = np.where(self.is_live, self.squares, self.squares.max() or 1)
            self.alpha, self.units = 0, np.sqrt(squares)
            # Scaling the columns saves many steps, but leaves the row space. A small penalty
            # does not bring the coefficients back, so the null space must be known.
            null = self._null_space
            self.alpha, y_norm = alphas[k] * self.table.scale, np.sqrt(self.yty[k])
            self.units = np.sqrt(squares + self.alpha)
            scaling = np.ones(1) if null is None else self.units
            x, residual = self._converged(right, scaling, y_norm)
            if null is not None and null.size:
                x, residual = self._converged(right, scaling, y_norm, x - null @ (null.T @ x))
            coef[:, k] = x
            rss[k] -= x @ (right + residual + self.alpha * x)
        if self.is_strict and (rss < 1e-3 * (self.yty + self.squares @ coef**2)).any():
            p = self.table.n_features  # too much has cancelled
            mix = np.vstack([self.rest[p:] - self.rest[:p] @ coef, coef])
            rss = self.table.sums(self.origin, (1 + p + np.arange(len(rss)), mix)).squares
        return coef, rss / self.table.scale

    @cached_property
    def _null_space(self) -> Array | None:
        """An orthonormal basis; None if it is large, or if scaling would gain little."""
        units, rng = self.units, np.random.default_rng(0)
        is_wide = np.count_nonzero(self.is_live) >= np.count_nonzero(self.table.weights)
        if is_wide or not self.is_strict or units.max() < 10 * units.min():
            return None
        basis = np.empty((len(units), 0))  # in unit columns
        while basis.shape[1] <= MOST_DEPENDENCIES:
            # What is not found again of a known solution lies in the null space.
            known = rng.normal(size=len(units)) * self.is_live
            lost = known - self._converged(self._multiply(known / units), units, 0)[0] * units
            lost -= basis @ (basis.T @ lost)
            if np.linalg.norm(lost) < 1e-4:
                basis[abs(basis).max(axis=1, initial=0) < 1e-11] = 0  # tiny units magnify it
                return _orthonormal(basis / units[:, None])
            # Once more, for the digits that its small size has cost.
            lost /= np.linalg.norm(lost)
            lost -= self._converged(self._multiply(lost / units), units, 1)[0] * units
            basis = _orthonormal(np.column_stack([basis, lost]))
        return None

    def _converged(
        self, right: Array, scaling: Array, y_norm: float, start: Array | None = None
    ) -> tuple[Array, Array]:
        """Restarts until the true residual is small, in the given units and in unit columns."""
        n_steps, size = 0, np.linalg.norm

        def multiply(x: Array) -> Array:
            nonlocal n_steps
            n_steps += 1
            return self._multiply(x / scaling) / scaling

        operator = LinearOperator((len(right),) * 2, multiply, dtype=np.float64)
        coef = np.zeros_like(right) if start is None else start
        residual = right if start is None else right - self._multiply(start)
        measures = (1, self.units) if self.is_strict else (1,)
        while True:
            error = max(size(residual / x) / size(right / x) for x in measures) / self.tolerance
            floor = size(residual / self.units) / (1e-15 * y_norm)  # the rounding of X'Sy
            if not residual.any() or error <= 1 or floor <= 1:
                return coef, residual
            if not (n_steps < self.most_steps and np.isfinite(error)):
                raise LinAlgError(
                    f"the fit did not converge in {n_steps} steps: its relative residual is "
                    f"{error * self.tolerance:.0e}; X is badly conditioned, so raise alpha"
                )
            options = {"rtol": 0.5 / min(error, floor), "maxiter": self.most_steps - n_steps}
            coef += cg(operator, residual / scaling, **options)[0] / scaling
            residual = right - self._multiply(coef)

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


def _orthonormal(columns: Array) -> Array:
    """As combinations of the columns, so that rows of zeros stay so."""
    triangle = np.asarray(np.linalg.qr(columns, mode="r"))
    return solve_upper(triangle, columns.T, transposed=True).T
