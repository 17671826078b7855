"""Many fits, each to some rows of one table: groups, or weight columns taken on their own.

Small ones are gathered and reduced by a kernel, a batch at a time. A large one is handed
back as a table, for the routes of a single call.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rowscale._fitting.factors import Factor
from rowscale._fitting.problem import RANK_TOLERANCE
from rowscale._fitting.routes import Compression, by_batched_cholesky
from rowscale._fitting.summaries import Mean, Moments
from rowscale._fitting.tables import SparseTable, Table, rounding_of
from rowscale._kernels.gram_selections import selection_factors, selection_moments
from rowscale._validation import Array

BATCH_VALUES = 1 << 19  # of a batch's matrices, which stay in the L3 cache
BLOCK_VALUES = 1 << 19  # of one fit's rows, likewise
SPARSE_PRODUCTS = 1 << 26  # from which filling in zeros costs more than a call of its own


class Selections(NamedTuple):
    """See `gram_selections.pyx`."""

    starts: Array
    stops: Array
    positions: Array
    weights: Array


def most_gathered(table: Table) -> int:
    """The rows up to which a fit is small."""
    width = table.width + 8
    most = BLOCK_VALUES // width
    return min(most, SPARSE_PRODUCTS // width**2) if isinstance(table, SparseTable) else most


class SelectedFits:
    """Both methods yield the numbers of some fits, and their stacked summaries or a table.

    What comes later for a fit replaces what came before.
    """

    def __init__(self, table: Table, selections: Selections, numbers: Array) -> None:
        self.table, self.selections, self.numbers = table, selections, numbers
        self.n_fits, self.is_sparse = len(numbers), isinstance(table, SparseTable)
        self.lengths = selections.stops - selections.starts
        self.is_small = self.lengths <= most_gathered(table)

    def moments(self, center: bool) -> Iterator[tuple[Any, Moments | Table]]:
        for batch in self._batches(self.is_small.nonzero()[0], self.table.n_features):
            yield self.numbers[batch], self._moments(batch, center)[0]
        yield from self._alone((~self.is_small).nonzero()[0])

    def compressions(self) -> Iterator[tuple[Any, Compression | Table]]:
        p, needs_qr = self.table.n_features, self.is_small.copy()
        for batch in self._batches((self.is_small & (self.lengths > p)).nonzero()[0], p):
            moments, depths = self._moments(batch, True)
            compression, is_settled = by_batched_cholesky(
                moments, rounding_of(depths), self.table.n_threads
            )
            needs_qr[batch] = ~is_settled
            yield self.numbers[batch], compression
        # By size, since a batch's factors are as high as its highest.
        sizes = np.frexp(np.minimum(self.lengths, p) | 7)[1]
        for size in np.unique(sizes[needs_qr]).tolist():
            for batch in self._batches((needs_qr & (sizes == size)).nonzero()[0], 1 << size):
                rows, pivots, totals, mean, is_finite = selection_factors(
                    self.table, self.is_sparse, self._some(batch), RANK_TOLERANCE
                )
                factor = Factor(rows, pivots, p)
                yield self.numbers[batch], Compression(factor, Mean(*mean), totals)
                yield from self._alone(batch[~is_finite])
        yield from self._alone((~self.is_small).nonzero()[0])

    def _batches(self, fits: Array, height: int) -> Iterator[Array]:
        width = self.table.width + 1
        count = max(2, BATCH_VALUES // (width * (min(height, width) + 4)))
        return (fits[start : start + count] for start in range(0, len(fits), count))

    def _some(self, batch: Array) -> Selections:
        starts, stops, positions, weights = self.selections
        return Selections(starts[batch], stops[batch], positions, weights)

    def _moments(self, batch: Array, center: bool) -> tuple[Moments, Array]:
        XtX, Xty, yty, totals, mean, depths = selection_moments(
            self.table, self.is_sparse, self._some(batch), center
        )
        return Moments(XtX, Xty, yty, totals, Mean(*mean) if center else None), depths

    def _alone(self, fits: Array) -> Iterator[tuple[int, Table]]:
        starts, stops, positions, weights = self.selections
        for fit in fits:
            span = slice(starts[fit], stops[fit])
            yield self.numbers[fit], self.table.subset(positions[span], weights[span])
