"""X and y in host memory, checked once and never changed. A source holds no weights."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from rowscale._operands import Operand
from rowscale._operands.base import Compressed
from rowscale._validation import Array, roundoff_of
from rowscale._weights import HostVector


class Source(NamedTuple):
    """The columns of `[X, y]` are the sparse `matrix`, if there is one, and then the pieces."""

    matrix: Compressed | None
    pieces: tuple[Array, ...]  # 2-D, side by side
    n_rows: int
    n_features: int
    n_targets: int
    roundoffs: Array  # of each feature's dtype
    n_threads: int
    first_position: int  # of a chunk's rows in the whole, for messages
    names: tuple[Any, Any] = None, None  # of the columns of X and of y, for messages

    @property
    def width(self) -> int:
        return self.n_features + self.n_targets

    def origin_near(self, sample: Array) -> Array:
        """A guess at the means from these rows, which is exact for a constant column."""
        origin = np.zeros(self.width)
        if self.pieces:
            rows = np.hstack([x[sample] for x in self.pieces], dtype=np.float64)
            rows.sort(axis=0)
            origin[self.width - rows.shape[1] :] = rows[len(rows) // 2]
        if self.matrix is not None:
            # Only a feature that is stored in nearly every row can have a mean far from 0.
            data, indices, indptr, _ = self.matrix
            spans = [slice(indptr[row], indptr[row + 1]) for row in sample[:16]]
            full = reduce(set.intersection, (set(indices[span].tolist()) for span in spans))
            is_full = np.isin(indices[spans[0]], list(full))
            np.add.at(origin, indices[spans[0]][is_full], data[spans[0]][is_full].astype(float))
        return np.where(np.isfinite(origin), origin, 0)

    def stored(self, column: int) -> tuple[Array, Array]:
        """The rows in which a column of `[X, y]` is stored, and its values there."""
        if self.matrix is None or column >= self.n_features:
            return np.arange(self.n_rows), self.dense_column(column)
        data, indices, indptr, _ = self.matrix
        entries = (indices == column).nonzero()[0]
        return indptr.searchsorted(entries, "right") - 1, data[entries]

    def dense_column(self, column: int) -> Array:
        column -= self.width
        for piece in reversed(self.pieces):
            column += piece.shape[1]
            if column >= 0:
                break
        return piece[:, column]


def read_source(design: Operand, response: Operand | None, weights: HostVector) -> Source:
    """The weights only say in which rows a value may be missing."""
    X, p = design.to_columns(weights), (*design.shape, 1)[1]
    y = [] if response is None else response.dense_columns(weights)
    if isinstance(X, Compressed):
        is_frame = design.columns is not None  # whose columns knew their own dtypes
        matrix, pieces, roundoffs = (
            X,
            y,
            np.full(p, 0 if is_frame else roundoff_of(X.data.dtype)),
        )
    else:
        matrix, pieces, roundoffs, start = None, [*X, *y], np.empty(p), 0
        for piece in X:
            roundoffs[start : (start := start + piece.shape[1])] = roundoff_of(piece.dtype)
    return Source(
        matrix,
        tuple(pieces),
        design.shape[0],
        p,
        sum(piece.shape[1] for piece in y),
        np.maximum(roundoffs, design.roundoffs()),
        weights.threads.most,
        weights.first_position,
        (design.columns, response and response.columns),
    )
