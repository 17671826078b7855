"""All that least squares needs of a fit's rows: their means, and a few rows in their place."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rowscale._fitting.means import Means, merge_means
from rowscale._fitting.results import CompressedData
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


class SummaryStack(NamedTuple):
    """The summaries of some fits to the same features. A single fit is a stack of one."""

    factors: Factors
    roundoffs: Array  # of each feature as it was given: of its norm, how much may be rounding
    tolerance: float = FLOAT64_ROUNDOFF  # the same for our arithmetic, of the centred norm

    @property
    def n_features(self) -> int:
        return len(self.roundoffs)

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

    def reduced(self, center: bool, as_given: bool = False) -> tuple[Array, Array]:
        """The fewest rows, and the residual norms: see `reduce_stack`."""
        summary = self if as_given else self._replace(tolerance=MERGE_TOLERANCE)
        return reduce_stack(summary, center, as_given, 1)

    def compress(self, center: bool, as_given: bool = False) -> CompressedData:
        """For a stack of one. The last row has the residual norms."""
        factors, p = self.factors, self.n_features
        rows, residuals = (
            factors[:2] if center and not as_given else self.reduced(center, as_given)
        )
        rows = rows[0, rows[0].any(axis=1)]
        X, y = np.vstack([rows[:, :p], np.zeros(p)]), np.vstack([rows[:, p:], residuals[0]])
        X *= factors.roots[0]
        y *= factors.roots[0]
        offsets = np.split(factors.means.values()[0], [p]) if center else (None, None)
        return CompressedData(X, y, offsets[0], offsets[1], factors.weight_sums[0])


def merge_summaries(parts: Sequence[SummaryStack]) -> SummaryStack:
    """Each fit's summary over the rows of all the parts.

    The parts' rows and the gaps between their means are factorised together, as in
    TSQR (Demmel, Grigori, Hoemmen and Langou, SIAM J. Sci. Comput. 34, 2012).
    """
    rows, residuals, *own, weight_sums = zip(*(part.factors for part in parts), strict=True)
    means, shares, gaps = merge_means(Means(*map(np.array, own)))
    scaled = [x * share[..., None] for x, share in zip(rows, shares, strict=True)]
    factors = Factors(
        np.concatenate([*scaled, np.moveaxis(gaps, 0, 1)], axis=1),
        np.hypot.reduce(shares * residuals, axis=0),
        *means,
        np.sum(weight_sums, axis=0),
    )
    summary = SummaryStack(factors, np.max([part.roundoffs for part in parts], axis=0))
    return summary._replace(factors=Factors(*summary.reduced(center=True), *factors[2:]))
