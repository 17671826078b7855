"""polars frames and series."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from rowscale._operands.base import Operand
from rowscale._operands.dense import Dense
from rowscale._operands.frame import Frame, Group
from rowscale._threads import Threads
from rowscale._validation import Array, refuse_missing
from rowscale._weights import Vector
from rowscale._writes import Writes


class PolarsFrame(Frame):
    def __init__(self, name: str, value: Any, threads: Threads) -> None:
        super().__init__(name, value, threads)
        self.columns = value.columns if len(self.shape) == 2 else [value.name]

    @cached_property
    def _series(self) -> list[Any]:
        columns = self.value.get_columns() if len(self.shape) == 2 else [self.value]
        return list(map(self._numeric, columns))

    def _numeric(self, column: Any) -> Any:
        dtype = column.dtype
        if dtype.is_float():
            return column
        if not dtype.is_numeric() and dtype != pl.Boolean:
            self.refuse_column(column.name, dtype)
        # NumPy would get these as objects, as float32, or not at all.
        if column.has_nulls() or dtype.is_decimal() or "128" in str(dtype):
            return column.cast(pl.Float64)
        return column

    def read_groups(self, skipped: Sequence[int]) -> list[Group]:
        groups = []
        for k in sorted(set(range(len(self._series))).difference(skipped)):
            column = self._series[k]
            missing = column.is_null().to_numpy() if column.has_nulls() else None
            groups.append(Group([k], [column.to_numpy()[:, None]], _as_series, missing))
        return groups

    def scale_apart(self, factors: Array, axis: int, writes: Writes) -> dict[int, Any]:
        """The same bits from polars, which lends out no buffer that has nulls.

        Filling them for our kernels and putting them back takes ten times as long.
        """
        results = {}
        for k, column in enumerate(self._series):
            if not column.has_nulls():
                continue
            own, dtype = factors[k : k + 1] if axis else factors, column.dtype
            if writes.dtype is not None:
                is_single = self.dtype_for(np.dtype(float), writes).itemsize == 4
                column, dtype = column.cast(pl.Float64), pl.Float32 if is_single else pl.Float64
            if own.itemsize > 8:  # polars has no long double, whose range two roots cover
                root = np.sqrt(abs(own)).astype(float)
                column, own = column * pl.Series(root), np.copysign(root, own).astype(float)
            results[k] = (column * pl.Series(own)).cast(dtype)
        return results

    def assemble(self, parts: list[tuple[list[int], Any]]) -> Any:
        if len(self.shape) == 1:
            return parts[0][1].alias(self.value.name)
        parts.sort(key=lambda part: part[0])
        return pl.DataFrame({self.columns[k]: column for (k,), column in parts})

    def as_vector(self, beside: Sequence[Operand]) -> Vector:
        for column in self._series:
            if column.has_nulls():
                refuse_missing(self.name, column.is_null().to_numpy())
        numbers = pl.DataFrame(self._series) if len(self.shape) == 2 else self._series[0]
        return Dense(self.name, numbers.to_numpy(), self.threads).as_vector(beside)

    def labels_as_row(self, expected: Any) -> Any:
        # Every polars column has a name, even if it only counts: column_0, column_1.
        is_labelled = expected is not None and not set(self.columns).isdisjoint(expected)
        return self.columns if is_labelled else None


def _as_series(result: Array, _: Array) -> Any:
    return pl.Series(result[:, 0])
