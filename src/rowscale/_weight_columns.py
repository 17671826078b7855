"""Columns of weights in host memory, one for each fit. They are read a few at a time."""

import numpy as np

from rowscale._caching import cached_property
from rowscale._threads import Threads
from rowscale._validation import Array
from rowscale._weights import HostVector, Vector, refuse_infinite_weight, refuse_weight


class HostColumns(HostVector):
    """2-D `pieces` side by side."""

    def __init__(self, pieces: list[Array], n_rows: int, threads: Threads) -> None:
        self.pieces, self.n_rows, self.threads = pieces, n_rows, threads
        self.starts = np.cumsum([0, *(piece.shape[1] for piece in pieces)])
        self.n_columns = int(self.starts[-1])

    @classmethod
    def of(cls, vector: HostVector) -> "HostColumns":
        if isinstance(vector, HostColumns):
            return vector
        columns = cls([vector.values], len(vector.values), vector.threads)
        columns.first_position = vector.first_position
        return columns

    @cached_property
    def values(self) -> Array:
        """In one array, for data that is not on the host."""
        pieces = self.pieces or [np.empty((self.n_rows, 0))]
        return pieces[0] if len(pieces) == 1 else np.hstack(pieces)

    def between(self, start: int, stop: int) -> list[Array]:
        first, last = self.starts[:-1].searchsorted([start + 1, stop])
        return [
            self.pieces[k][:, max(0, start - self.starts[k]) : stop - self.starts[k]]
            for k in range(max(0, first - 1), last)
        ]

    def checked(self, numbers: Array, is_signed: bool) -> Array:
        """These columns, in rising order, as rows of doubles."""
        rows = np.empty((len(numbers), self.n_rows))
        bounds = numbers.searchsorted(self.starts)
        for k in np.diff(bounds).nonzero()[0]:
            own = numbers[bounds[k] : bounds[k + 1]] - self.starts[k]
            is_run = own[-1] - own[0] < len(own)  # a slice is not copied twice
            which = slice(own[0], own[-1] + 1) if is_run else own
            rows[bounds[k] : bounds[k + 1]] = self.pieces[k][:, which].T
        least = -np.finfo(float).max if is_signed else 0
        if rows.size and not least <= rows.min() <= rows.max() < np.inf:
            k, row = np.argwhere(~((rows >= least) & (rows < np.inf)))[0]
            refuse = refuse_infinite_weight if is_signed else refuse_weight
            refuse((self.first_position + row, numbers[k]), rows[k, row])
        return rows

    def check(self, is_signed: bool) -> None:
        count = max(1, (1 << 19) // max(1, self.n_rows))
        for start in range(0, self.n_columns, count):
            self.checked(np.arange(start, min(start + count, self.n_columns)), is_signed)

    def some(self, start: int, stop: int) -> Vector:
        return HostColumns(self.between(start, stop), self.n_rows, self.threads)

    def shares(self) -> Vector:
        """Those of a column of zeros are zeros."""
        return HostVector(self._normalised[0], self.threads)

    def root_sums(self) -> Array:
        return self._normalised[1]

    @cached_property
    def _normalised(self) -> tuple[Array, Array]:
        most = self.values.max(axis=0, initial=0).astype(np.float64)
        relative = self.values / np.where(most > 0, most, 1)
        total = relative.sum(axis=0)
        return relative / np.maximum(total, 1), np.sqrt(most) * np.sqrt(total)

    def presence(self, is_needed: bool) -> HostVector:
        """Whether each row has weight in any column; unless that is needed, all True."""
        is_present = np.broadcast_to(not is_needed, self.n_rows)
        for piece in self.pieces if is_needed else ():
            is_present = is_present | piece.any(axis=1)
        vector = HostVector(is_present, self.threads)
        vector.first_position = self.first_position
        return vector
