"""All that least squares needs of a fit's rows: their means, and a few rows in their place."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rowscale._fitting.means import Means, merge_means
from rowscale._fitting.moments import Moments
from rowscale._fitting.results import CompressedData
from rowscale._fitting.stacks import check_room, fill, take
from rowscale._kernels.factor_stacks import reduce_stack
from rowscale._validation import FLOAT64_ROUNDOFF, Array

# What a merge discards of a feature, as its own rounding. Kept, it would pile up to a signal.
MERGE_TOLERANCE = 2.0**-50


class Factors(NamedTuple):
    """For each fit, rows of `[X, y]` that have the products of its centred, weighted rows.

    The products are those for weights that sum to 1. A fit has at most a row for each feature,
    and mostly they are a triangle in some order of the features. What the targets' squares
    hold beyond those rows is in `residuals`, so that many targets need no square of them.
    """

    rows: Array
    residuals: Array
    origins: Array  # these three are the `Means`
    offsets: Array
    roots: Array
    weight_sums: Array

    @property
    def means(self) -> Means:
        return Means(self.origins, self.offsets, self.roots)

    def reweighted(self, multipliers: Array) -> "Factors":
        weight_sums = np.where(multipliers > 0, self.weight_sums * multipliers, 0)
        return self._replace(roots=self.roots * np.sqrt(multipliers), weight_sums=weight_sums)


def empty_factors(n_fits: int, height: int, n_features: int, n_targets: int) -> Factors:
    """Of fits with no rows."""
    width = n_features + n_targets
    shapes = [(height, width), (n_targets,), (width,), (width,), (), ()]
    return Factors(*(np.zeros((n_fits, *shape)) for shape in shapes))


class SummaryStack(NamedTuple):
    """The summaries of some fits to the same features. A single fit is a stack of one."""

    factors: Factors
    roundoffs: Array  # of each feature as it was given: of its norm, how much may be rounding
    tolerance: float = FLOAT64_ROUNDOFF  # the same for our arithmetic, of the centred norm

    @property
    def n_features(self) -> int:
        return len(self.roundoffs)

    def of_fits(self, fits: Array) -> "SummaryStack":
        return self._replace(factors=take(self.factors, fits))

    def trimmed(self) -> "SummaryStack":
        """Without the last rows, where those are zeros in every fit."""
        rows = self.factors.rows
        height = rows.shape[1]
        while height and not rows[:, height - 1].any():
            height -= 1
        if height == rows.shape[1]:
            return self
        return self._replace(factors=self.factors._replace(rows=rows[:, :height].copy()))

    def of_targets(self, is_kept: Array) -> "SummaryStack":
        rows, residuals, origins, offsets, *totals = self.factors
        columns = np.concatenate([np.ones(self.n_features, bool), is_kept])
        kept = (
            rows[..., columns],
            residuals[:, is_kept],
            origins[:, columns],
            offsets[:, columns],
        )
        return self._replace(factors=Factors(*kept, *totals))

    def coarsened(self, cut: float, center: bool) -> "SummaryStack":
        """With this much of each feature's norm, centred or not, counted as rounding."""
        if center:
            return self._replace(tolerance=max(cut, self.tolerance))
        return self._replace(roundoffs=np.maximum(cut, self.roundoffs))

    def reduced(
        self, center: bool, as_given: bool = False, n_threads: int = 1
    ) -> tuple[Array, Array]:
        """The fewest rows, and the residual norms: see `reduce_stack`."""
        summary = self if as_given else self._replace(tolerance=MERGE_TOLERANCE)
        return reduce_stack(summary, center, as_given, n_threads)

    def compress(self, center: bool, as_given: bool = False) -> CompressedData:
        """A stack of them. The last row has the residual norms."""
        factors, p = self.factors, self.n_features
        rows, residuals = (
            factors[:2] if center and not as_given else self.reduced(center, as_given)
        )
        rows, roots = rows[:, rows.any(axis=(0, 2))], factors.roots[:, None, None]
        X = np.concatenate([rows[..., :p], np.zeros((len(rows), 1, p))], axis=1) * roots
        y = np.concatenate([rows[..., p:], residuals[:, None]], axis=1) * roots
        offsets = np.split(factors.means.values(), [p], axis=1) if center else (None, None)
        return CompressedData(X, y, offsets[0], offsets[1], factors.weight_sums.copy())

    def moments(self, center: bool) -> Moments:
        factors, p = self.factors, self.n_features
        check_room(p, 4 * len(factors.rows) * p * factors.rows.shape[2], len(factors.rows))
        rows, roots = factors.rows, factors.roots[:, None]
        if not center:
            means = np.where(roots > 0, factors.origins + factors.offsets, 0)
            rows = np.concatenate([rows, means[:, None]], axis=1)
        X, y = np.split(rows * roots[..., None], [p], axis=2)
        XtX, yty = X.mT @ X, (y * y).sum(axis=1) + (factors.residuals * roots) ** 2
        means_if_any = factors.means if center else ()
        return Moments(
            XtX / 2 + XtX.mT / 2, X.mT @ y, yty, factors.weight_sums.copy(), *means_if_any
        )

    def losses(self, coef: Array, intercept: Array) -> Array:
        """Of models whose leading axes broadcast with the stack's.

        The loss is that about the means, plus that of the means themselves.
        """
        p, (rows, residuals, origins, offsets, roots, _) = self.n_features, self.factors
        roots = roots[:, None]
        squares = (((rows[..., p:] - rows[..., :p] @ coef) * roots[..., None]) ** 2).sum(
            axis=-2
        )
        means = origins.astype(np.longdouble) + offsets  # large ones cancel with the intercept
        level = means[:, p:] - (means[:, None, :p] @ coef)[..., 0, :] - intercept
        squares = squares + (residuals * roots) ** 2 + (level * roots).astype(np.float64) ** 2
        return np.where(roots > 0, squares, 0)


def joined_stacks(*stacks: SummaryStack) -> SummaryStack:
    """The fits of one after those of another, with the coarsest rounding of any."""
    first, starts = stacks[0], np.cumsum([0, *(len(x.factors.rows) for x in stacks)]).tolist()
    height, t = max(x.factors.rows.shape[1] for x in stacks), first.factors.residuals.shape[1]
    check_room(first.n_features, 5 * starts[-1] * (height + 1) * (first.n_features + t))
    factors = empty_factors(starts[-1], height, first.n_features, t)
    fill(factors, zip(map(slice, starts, starts[1:]), (x.factors for x in stacks), strict=True))
    roundoffs = np.max([x.roundoffs for x in stacks], axis=0)
    return SummaryStack(factors, roundoffs, max(x.tolerance for x in stacks))


def merge_summaries(parts: Sequence[SummaryStack], n_threads: int = 1) -> SummaryStack:
    """Each fit's summary over the rows of all the parts."""
    joined, k = joined_stacks(*parts), len(parts[0].factors.rows)
    factors = Factors(*(x.reshape(len(parts), k, *x.shape[1:]) for x in joined.factors))
    return merge_parts(joined._replace(factors=factors), n_threads)


def merge_parts(parts: SummaryStack, n_threads: int) -> SummaryStack:
    """The same, where the factors have a first axis for the parts.

    The parts' rows and the gaps between their means are factorised together, as in TSQR
    (Demmel, Grigori, Hoemmen and Langou, SIAM J. Sci. Comput. 34, 2012).
    """
    factors = parts.factors
    n_parts, k, height, width = factors.rows.shape
    if n_parts == 1:
        return parts._replace(factors=take(factors, 0))
    means, shares, gaps = merge_means(factors.means)
    rows = np.empty((k, n_parts, height + 1, width))
    np.multiply(factors.rows, shares[..., None], out=rows[:, :, :-1].swapaxes(0, 1))
    rows[:, :-1, -1], rows[:, -1, -1] = gaps.swapaxes(0, 1), 0
    merged = Factors(
        rows.reshape(k, n_parts * (height + 1), width),
        np.hypot.reduce(shares * factors.residuals, axis=0),
        *means,
        factors.weight_sums.sum(axis=0),
    )
    reduced = parts._replace(factors=merged).reduced(True, n_threads=n_threads)
    return parts._replace(factors=Factors(*reduced, *merged[2:])).trimmed()
