"""Many fits to one table, one for each column of weights.

One pass sums a batch of them about a common origin. A fit that would lose digits that way,
or is singular or empty, is then made on its own.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from rowscale._fitting.routes import Compression, by_batched_cholesky
from rowscale._fitting.selections import BATCH_VALUES, SelectedFits, Selections, most_gathered
from rowscale._fitting.summaries import Mean, Moments, is_far
from rowscale._fitting.tables import SparseTable, Sums, Table
from rowscale._kernels.gram_columns import column_sums, fits_per_job, pairs_of
from rowscale._validation import Array
from rowscale._weight_columns import HostColumns

WIDEST = 500  # columns; beyond, not even a few fits' sums stay in the cache
MOST_JOBS = 8
_SAMPLE = 64  # rows


class ColumnFits:
    """The methods are those of `SelectedFits`."""

    def __init__(self, table: Table, columns: HostColumns) -> None:
        self.table, self.columns, self.n_fits = table, columns, columns.n_columns
        self.is_sparse = isinstance(table, SparseTable)
        widest = min(WIDEST, len(table.weights) // 2)  # or many fits would be singular
        self.is_batched = table.n_features <= widest and self.n_fits > 1

    def moments(self, center: bool) -> Iterator[tuple[Any, Moments | Table]]:
        is_open = np.ones(self.n_fits, bool)
        for batch, origin, sums in self._batches(center):
            if center:
                is_open[batch] = is_far(sums).any(axis=1) | ~_is_in_range(sums)
                yield batch, _centred(origin, sums)
            else:
                is_open[batch] = ~np.isfinite(sums.second().sum(axis=1) + sums.ones[:, 0])
                products = sums.products, sums.targets[:, 1:], sums.squares
                yield batch, Moments(*products, sums.ones[:, 0], None)
        for part in self._apart(is_open.nonzero()[0], is_signed=not center):
            yield from part.moments(center) if isinstance(part, SelectedFits) else [part]

    def compressions(self) -> Iterator[tuple[Any, Compression | Table]]:
        is_open = np.ones(self.n_fits, bool)
        for batch, origin, sums in self._batches(True):
            second, is_in_range = sums.second(), _is_in_range(sums)
            moments = _centred(origin, sums)
            squares = np.hstack([moments.XtX.diagonal(0, 1, 2), moments.yty])
            loss = np.where(second > 0, second / np.maximum(squares, 0), 1).max(1, initial=1)
            rounding = np.where(is_in_range, sums.rounding() * loss, np.nan)
            compression, is_settled = by_batched_cholesky(
                moments, rounding, self.table.n_threads
            )
            is_open[batch] = ~is_settled
            yield batch, compression
        for part in self._apart(is_open.nonzero()[0], is_signed=False):
            yield from part.compressions() if isinstance(part, SelectedFits) else [part]

    @cached_property
    def _pairs(self) -> Array:
        return pairs_of(1 + self.table.n_features, self.table.n_targets)

    def _batches(self, center: bool) -> Iterator[tuple[slice, Array, Sums]]:
        if not self.is_batched:
            return
        table, n_pairs = self.table, len(self._pairs)
        step = fits_per_job(self.n_fits, n_pairs, self.is_sparse)
        count = step * max(1, min(MOST_JOBS, BATCH_VALUES // (step * n_pairs)))
        for start in range(0, self.n_fits, count):
            stop = min(start + count, self.n_fits)
            shares = [self.columns.between(k, k + step) for k in range(start, stop, step)]
            origin = self._origin(start, stop) if center else np.zeros(table.width)
            lines, underflowed, depth = column_sums(
                table, self.is_sparse, shares, origin, self._pairs, not center
            )
            yield slice(start, stop), origin, Sums(*self._unpacked(lines), underflowed, depth)

    def _origin(self, start: int, stop: int) -> Array:
        n = len(self.table.weights)
        if not n:
            return np.zeros(self.table.width)
        spread = np.arange(0, n, max(1, n // _SAMPLE) | 1)
        present = spread[
            np.hstack([x[spread] for x in self.columns.between(start, stop)]).any(1)
        ]
        return self.table.origin_near(present if len(present) else spread)

    def _unpacked(self, lines: Array) -> tuple[Array, Array, Array, Array]:
        n_lead, t = 1 + self.table.n_features, self.table.n_targets
        n_own = n_lead * (n_lead + 1) // 2
        places = np.empty((n_lead, n_lead), np.intp)
        high, low = self._pairs[:n_own].T
        places[high, low] = places[low, high] = np.arange(n_own)
        targets = lines[:, n_own:].reshape(len(lines), t, n_lead + 1)
        ones, products = lines.take(places[0], 1), lines.take(places[1:, 1:], 1)
        return ones, products, targets[..., :-1].mT, targets[..., -1]

    def _apart(
        self, fits: Array, is_signed: bool
    ) -> Iterator[SelectedFits | tuple[int, Table]]:
        """The rows that have weight in each of these fits."""
        n = len(self.table.weights)
        count = max(1, BATCH_VALUES // max(1, n))
        for start in range(0, len(fits), count):
            numbers = fits[start : start + count]
            weights = self.columns.checked(numbers, is_signed)
            is_present = weights != 0
            lengths = is_present.sum(axis=1)
            is_large = lengths > most_gathered(self.table)
            for k in is_large.nonzero()[0]:
                yield numbers[k], self.table.reweighted(weights[k])
            if not is_large.all():
                is_present[is_large], lengths = False, lengths[~is_large]
                places, stops = np.flatnonzero(is_present), lengths.cumsum()
                rows = Selections(stops - lengths, stops, places % n, weights.take(places))
                yield SelectedFits(self.table, rows, numbers[~is_large])


def _centred(origin: Array, sums: Sums) -> Moments:
    total = sums.ones[:, 0]
    rest = sums.first() / total[:, None]
    mean = Mean(np.broadcast_to(origin, rest.shape), rest, np.sqrt(total))
    return Moments(*sums.centered(), total, mean)


def _is_in_range(sums: Sums) -> Array:
    """The weights have not been scaled, so either they or the squares may be out of range."""
    second, total = sums.second(), sums.ones[:, 0]
    is_lost = (second < 1e-250).any(axis=1) & sums.underflowed
    return np.isfinite(second).all(axis=1) & (total > 1e-50) & (total < 1e50) & ~is_lost
