"""Host data as the kernels reduce it: the table `[1, X, y]`, with its weights."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from copy import copy
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np

from rowscale._kernels.gram_dense import dense_sums, dense_triangles
from rowscale._kernels.gram_sparse import sparse_sums
from rowscale._operands import Operand
from rowscale._operands.base import Compressed
from rowscale._validation import Array, refuse_value
from rowscale._weights import HostVector

Mix = tuple[Array, Array]  # see gram_blocks.pyx
_SAMPLE = 33  # rows; the median of so many is within a third of a deviation of the mean


def rounding_of(depth: Any) -> Any:
    """A bound on the relative error of a sum with at most `depth` additions in a row."""
    return 2.0**-52 * (4 + depth / 16)


class Sums(NamedTuple):
    """Weighted sums of products, about an origin. Many fits have a leading axis."""

    ones: Array  # of the ones with [1, X]
    products: Array  # of X with X, or only the diagonal
    targets: Array  # of [1, X] with y
    squares: Array  # of y
    underflowed: bool
    depth: int

    def rounding(self) -> float:
        return rounding_of(self.depth)

    def first(self) -> Array:
        return np.concatenate([self.ones[..., 1:], self.targets[..., 0, :]], axis=-1)

    def second(self) -> Array:
        products = self.products
        squares = products if products.ndim == self.ones.ndim else products.diagonal(0, -2, -1)
        return np.concatenate([squares, self.squares], axis=-1)

    def centered(self) -> tuple[Array, Array, Array]:
        """X'SX, which takes the place of `products`, X'Sy and y'Sy about the means."""
        total, X, y = self.ones[..., :1], self.ones[..., 1:], self.targets[..., 0, :]
        products, is_square = self.products, self.products.ndim > X.ndim
        if not is_square:
            products -= X * X / total
        for start in range(0, X.shape[-1] * is_square, 64):  # strips stay in the cache
            strip = X[..., start : start + 64, None] * X[..., None, :]
            products[..., start : start + 64, :] -= strip / total[..., None]
        Xty = self.targets[..., 1:, :] - X[..., None] * y[..., None, :] / total[..., None]
        return products, Xty, self.squares - y * y / total


class Table(ABC):
    """`pieces` are 2-D arrays that lie side by side in the last columns."""

    scale = 1.0  # of the weights
    positions: Array | None = None  # of the rows in the pieces, unless those are all
    whole: Callable[[], "Table"] | None = None  # for a subset, its fit with all rows numbered
    worth_taking: int  # a subset is taken out if it has under one in so many rows

    def __init__(
        self, pieces: list[Array], weights: HostVector, n_features: int, n_targets: int
    ) -> None:
        self.pieces = pieces
        self.vector, self.weights = weights, weights.values
        self.n_threads = weights.threads.most
        self.n_features, self.n_targets = n_features, n_targets
        self.width = n_features + n_targets

    @abstractmethod
    def sums(self, origin: Array, mix: Mix | None = None) -> Sums: ...

    @abstractmethod
    def triangles(self, origin: Array) -> Iterator[Array]:
        """Stacks of rows that together have the least squares problems of the table."""

    @abstractmethod
    def _taken(self, positions: Array, weights: Array) -> "Table": ...

    def reweighted(self, weights: Array) -> Self:
        table = copy(self)
        table.vector, table.weights = HostVector(weights, self.vector.threads), weights
        table.vector.first_position = self.vector.first_position
        return table

    def subset(self, positions: Array, weights: Array) -> "Table":
        """The table in which only these rows count, with these weights."""

        def whole() -> Table:
            spread = np.zeros(len(self.weights))
            spread[positions] = weights
            return self.reweighted(spread)

        if self.worth_taking * len(positions) > len(self.weights):
            return whole()
        table = self._taken(positions, weights)
        table.whole = whole
        return table

    def rows(self, positions: Array) -> Array:
        """These rows of `[X, y]`, dense."""
        positions = positions if self.positions is None else self.positions[positions]
        return np.hstack([x[positions] for x in self.pieces], dtype=np.float64)

    def first_origin(self) -> Array:
        """A guess at the means, which is exact for a constant column."""
        return self.origin_near(self._sample())

    def origin_near(self, sample: Array) -> Array:
        return _median(self.rows(sample))

    def refuse_nonfinite(self, columns: Array) -> None:
        """Refuse the first NaN or infinity in these columns of `[X, y]`, if there is one."""
        if self.whole and len(columns):
            self.whole().refuse_nonfinite(columns)
            return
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
        column -= self.width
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
    worth_taking = 1

    def sums(self, origin: Array, mix: Mix | None = None) -> Sums:
        return Sums(*dense_sums(self, origin, mix))

    def triangles(self, origin: Array) -> Iterator[Array]:
        yield np.concatenate(dense_triangles(self, origin))

    def _taken(self, positions: Array, weights: Array) -> Table:
        table = self.reweighted(weights)
        table.positions = positions
        return table


class SparseTable(Table):
    with_pairs = True  # or `products` is only the diagonal
    worth_taking = 16  # taking copies it, and a row of weight zero is quickly skipped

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

    def _taken(self, positions: Array, weights: Array) -> Table:
        pieces = [y[positions] for y in self.pieces]
        return SparseTable(
            self._X_at(positions), pieces, HostVector(weights, self.vector.threads)
        )

    def _X_at(self, positions: Array) -> Compressed:
        starts = self.indptr[positions].astype(np.intp)
        lengths = self.indptr[positions + 1] - starts
        indptr = np.concatenate([[0], lengths.cumsum()])
        stored = (starts - indptr[:-1]).repeat(lengths)
        stored += np.arange(len(stored))
        return Compressed(self.data[stored], self.indices[stored], indptr, self.n_features)

    def rows(self, positions: Array) -> Array:
        rows, X = np.zeros((len(positions), self.width)), self._X_at(positions)
        owners = np.arange(len(positions)).repeat(np.diff(X.indptr))
        np.add.at(rows, (owners, X.indices), X.data.astype(np.float64))
        if self.pieces:
            rows[:, self.n_features :] = super().rows(positions)
        return rows

    def origin_near(self, sample: Array) -> Array:
        """Only a column that is stored in nearly every row can have a mean far from 0."""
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
