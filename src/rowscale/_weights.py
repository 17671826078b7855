"""Weights and factors: checking them, and taking their roots where they live."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from rowscale._kernels.check_weights import Survey, checked_roots
from rowscale._kernels.scale_tile import as_factors
from rowscale._threads import Threads
from rowscale._validation import Array

Position = int | tuple[int, ...]  # in columns of weights, the row and the column


def _place(position: Position) -> str:
    row, *column = np.ravel(position)
    return f"in row {row}, column {column[0]}" if column else f"at position {row}"


def refuse_weight(position: Position, weight: object) -> NoReturn:
    raise ValueError(
        f"sample_weight must be finite and not negative, but is {weight} {_place(position)}"
    )


def refuse_infinite_weight(position: Position, weight: object) -> NoReturn:
    raise ValueError(f"sample_weight must be finite, but is {weight} {_place(position)}")


def refuse_zero_sum() -> NoReturn:
    raise ValueError(
        "sample_weight sums to zero, so no row counts; give some row a positive weight"
    )


class Vector(ABC):
    """A real number for each row or column: in NumPy, on a device or in a task graph."""

    is_deferred = False  # it has no values yet, so NumPy data must come to it

    def __init__(self, values: Any, threads: Threads) -> None:
        self.values = values
        self.threads = threads

    @abstractmethod
    def to_host(self) -> "HostVector": ...

    @abstractmethod
    def repeated(self, length: int) -> "Vector":
        """For a scalar: that many of it."""

    @abstractmethod
    def roots(self) -> "Vector":
        """The square roots of weights, which are checked on the way."""

    def check(self, is_signed: bool) -> None:
        """Refuse weights that are not finite, or else negative."""
        self.to_host().check(is_signed)

    def some(self, start: int, stop: int) -> "Vector":
        """For 2-D values: these columns."""
        return type(self)(self.values[:, start:stop], self.threads)

    def for_means(self) -> "HostVector":
        """Checked weights that do not sum to zero."""
        host = self.to_host()
        if not host.survey.total:
            refuse_zero_sum()
        return host

    def shares(self) -> "Vector":
        """Checked weights over their sum, whatever their scale."""
        host = self.for_means()
        scaled = np.multiply(host.values, host.survey.scale, dtype=np.float64)
        return HostVector(scaled / host.survey.total, self.threads)

    def packed(self) -> Array:
        """The values as the scaling kernels take them."""
        return self.to_host().packed()

    def defer(self, data: Array) -> Any:
        """NumPy data as an array of this vector's kind."""
        return data


class HostVector(Vector):
    values: Array
    first_position = 0  # of a chunk in the whole vector, for messages

    def to_host(self) -> "HostVector":
        return self

    def repeated(self, length: int) -> Vector:
        return UniformVector(np.broadcast_to(self.values, length), self.threads)

    def roots(self) -> "HostVector":
        roots, fault = checked_roots(self.values, self.threads.most)
        if fault >= 0:
            refuse_weight(self.first_position + fault, self.values[fault])
        return HostVector(roots, self.threads)

    def packed(self) -> Array:
        return as_factors(self.values)

    def check(self, is_signed: bool) -> None:
        if not is_signed:
            _ = self.survey
            return
        distinct = self.values if self.values.strides[0] else self.values[:1]
        for position in (~np.isfinite(distinct)).nonzero()[0][:1].tolist():
            refuse_infinite_weight(self.first_position + position, distinct[position])

    @cached_property
    def survey(self) -> Survey:
        """The scale and the sum of weights, which are checked on the way."""
        survey = Survey(self.values, self.threads.most)
        if not survey.is_valid:
            self.roots()  # finds the first bad one
        return survey


class HostColumns(HostVector):
    """Columns of weights, one for each fit: 2-D `pieces` side by side."""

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
    def values(self) -> Array:  # type: ignore[override]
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


class UniformVector(HostVector):
    """A broadcast scalar. It takes no memory unless a kernel needs it written out."""

    def roots(self) -> HostVector:
        root = HostVector(self.values[:1], self.threads).roots().values
        return UniformVector(np.broadcast_to(root, self.values.shape), self.threads)

    def packed(self) -> Array:
        return self._written_out

    @cached_property
    def _written_out(self) -> Array:
        return as_factors(self.values[:1]).repeat(len(self.values))
