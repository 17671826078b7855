"""Host data as the kernels reduce it: the table `[1, X, y]`, with its weights."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from rowscale._kernels.gram_dense import dense_sums, dense_triangles
from rowscale._kernels.gram_sparse import sparse_sums
from rowscale._operands import Operand
from rowscale._operands.base import Compressed
from rowscale._validation import Array, refuse_value
from rowscale._weights import HostVector

Mix = tuple[Array, Array]  # see gram_blocks.pyx
_SAMPLE = 33  # rows; the median of so many is within a third of a deviation of the mean


class Sums(NamedTuple):
    """Weighted sums of products, about an origin."""

    ones: Array  # of the ones with [1, X]
    products: Array  # of X with X
    targets: Array  # of [1, X] with y
    squares: Array  # of y
    underflowed: bool
    depth: int  # the most additions in a row

    def rounding(self) -> float:
        """A bound on the relative error of a sum."""
        return 2.0**-52 * (4 + self.depth / 16)

    def first(self) -> Array:
        return np.concatenate([self.ones[1:], self.targets[0]])

    def second(self) -> Array:
        products = self.products
        return np.concatenate(
            [products if products.ndim == 1 else products.diagonal(), self.squares]
        )

    def centered(self) -> tuple[Array, Array, Array]:
        """X'SX, which takes the place of `products`, X'Sy and y'Sy about the means."""
        total, X, y, products = self.ones[0], self.ones[1:], self.targets[0], self.products
        if products.ndim == 1:
            products -= X * X / total
        for start in range(0, len(X) * (products.ndim == 2), 64):  # strips stay in the cache
            products[start : start + 64] -= X[start : start + 64, None] * X / total
        return products, self.targets[1:] - X[:, None] * y / total, self.squares - y * y / total


class Table(ABC):
    """`pieces` are 2-D arrays that lie side by side in the last columns."""

    scale = 1.0  # of the weights

    def __init__(
        self, pieces: list[Array], weights: HostVector, n_features: int, n_targets: int
    ) -> None:
        self.pieces = pieces
        self.vector, self.weights, self.n_threads = (
            weights,
            weights.values,
            weights.threads.most,
        )
        self.n_features, self.n_targets = n_features, n_targets

    @abstractmethod
    def sums(self, origin: Array, mix: Mix | None = None) -> Sums: ...

    @abstractmethod
    def triangles(self, origin: Array) -> Iterator[Array]:
        """Stacks of rows that together have the least squares problems of the table."""

    def rows(self, positions: Array) -> Array:
        """These rows of `[X, y]`, dense."""
        return np.hstack([x[positions] for x in self.pieces], dtype=np.float64)

    def first_origin(self) -> Array:
        """A guess at the means, which is exact for a constant column."""
        return _median(self.rows(self._sample()))

    def refuse_nonfinite(self, columns: Array) -> None:
        """Refuse the first NaN or infinity in these columns of `[X, y]`, if there is one."""
        is_present = self.weights != 0
        for column in columns.tolist():
            rows, values = self._column(column)
            is_bad = ~np.isfinite(values) & is_present[rows]
            if is_bad.any():
                row = np.arange(len(is_present))[rows][first := is_bad.argmax()]
                name, place = (
                    ("X", column)
                    if column < self.n_features
                    else ("y", column - self.n_features)
                )
                refuse_value(name, values[first], self.vector.first_position + int(row), place)

    def _column(self, column: int) -> tuple[Any, Array]:
        """The rows in which a column is stored, and its values."""
        column -= self.n_features + self.n_targets
        for piece in reversed(self.pieces):
            column += piece.shape[1]
            if column >= 0:
                break
        return slice(None), piece[:, column]

    def _sample(self) -> Array:
        """Rows that have weight, from all over the table."""
        n = len(self.weights)
        spread = np.arange(0, n, max(1, n // _SAMPLE) | 1)
        present = spread[self.weights[spread] != 0]
        return present if len(present) > 2 else np.array(self.vector.survey.witnesses)


class DenseTable(Table):
    def sums(self, origin: Array, mix: Mix | None = None) -> Sums:
        return Sums(*dense_sums(self, origin, mix))

    def triangles(self, origin: Array) -> Iterator[Array]:
        yield np.concatenate(dense_triangles(self, origin))


class SparseTable(Table):
    with_pairs = True  # or `products` is only the diagonal

    def __init__(self, X: Compressed, pieces: list[Array], weights: HostVector) -> None:
        super().__init__(pieces, weights, X.n_columns, sum(y.shape[1] for y in pieces))
        self.X = X
        self.data, self.indices, self.indptr = X.data, X.indices, X.indptr

    def sums(self, origin: Array, mix: Mix | None = None) -> Sums:
        return Sums(*sparse_sums(self, origin, mix, self.with_pairs))

    def triangles(self, origin: Array) -> Iterator[Array]:
        height = max(4 * len(origin), (1 << 17) // len(origin))
        for start in range(0, len(self.weights), height):
            positions = start + self.weights[start : start + height].nonzero()[0]
            weights = HostVector(self.weights[positions], self.vector.threads)
            block = DenseTable([self.rows(positions)], weights, self.n_features, self.n_targets)
            block.scale = self.scale
            yield from block.triangles(origin)

    def rows(self, positions: Array) -> Array:
        rows = np.zeros((len(positions), self.n_features + self.n_targets))
        starts = self.indptr[positions].astype(np.intp)
        lengths = self.indptr[positions + 1] - starts
        owners = np.arange(len(positions)).repeat(lengths)
        stored = np.arange(len(owners)) + (starts + lengths - lengths.cumsum())[owners]
        np.add.at(rows, (owners, self.indices[stored]), self.data[stored].astype(np.float64))
        if self.pieces:
            rows[:, self.n_features :] = super().rows(positions)
        return rows

    def first_origin(self) -> Array:
        """Only a column that is stored in nearly every row can have a mean far from 0."""
        sample = self._sample()
        origin = _median(self.rows(sample[:1]))
        stored = (self.indices[self.indptr[row] : self.indptr[row + 1]] for row in sample[:16])
        is_full = np.zeros(self.n_features, bool)
        is_full[list(reduce(set.intersection, (set(x.tolist()) for x in stored)))] = True
        origin[: self.n_features] *= is_full
        if self.pieces:
            origin[self.n_features :] = _median(super().rows(sample))
        return origin

    def _column(self, column: int) -> tuple[Any, Array]:
        if column >= self.n_features:
            return super()._column(column)
        stored = (self.indices == column).nonzero()[0]
        return self.indptr.searchsorted(stored, "right") - 1, self.data[stored]


def read_table(design: Operand, response: Operand | None, weights: HostVector) -> Table:
    X = design.to_columns(weights)
    y = [] if response is None else response.dense_columns(weights)
    if isinstance(X, Compressed):
        return SparseTable(X, y, weights)
    widths = (sum(piece.shape[1] for piece in pieces) for pieces in (X, y))
    return DenseTable([*X, *y] or [np.empty((len(weights.values), 0))], weights, *widths)


def _median(rows: Array) -> Array:
    rows.sort(axis=0)
    middle = rows[len(rows) // 2]
    return np.where(np.isfinite(middle), middle, 0)
