"""polars frames and series."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl

from rowscale._call import Call
from rowscale._containers import frames
from rowscale._containers.dense import Array, Weighting
from rowscale._containers.frames import Piece
from rowscale._validation import refuse_missing

ON_HOST = True


def accept(name: str, value: Any) -> Any:
    return value


def scale(name: str, value: Any, target: Any, factors: Array, axis: int, call: Call) -> Any:
    frames.check_no_target(name, "polars", target, call)
    if axis and call.labels and list(call.labels[1]) != [x.name for x in _columns(value)]:
        raise ValueError(
            f"the index of factors differs from the columns of {name}; use factors"
            f".reindex({name}.columns) to match by label, or factors.to_numpy()"
        )
    pieces = _pieces(name, value)
    return _assemble(value, frames.scale(name, pieces, factors, axis, call.n_threads))


def center(
    name: str, value: Any, target: Any, weighting: Weighting, call: Call
) -> tuple[Any, Any]:
    frames.check_no_target(name, "polars", target, call)
    pieces = _pieces(name, value)
    columns, offsets = frames.center(name, pieces, value.shape, weighting, call.n_threads)
    return _assemble(value, columns), offsets


def to_numpy(name: str, value: Any, call: Call) -> Array:
    arrays = []
    for column in _columns(value):
        if column.has_nulls():
            refuse_missing(name, column.is_null().to_numpy())
        arrays.append(_values(name, column))
    return arrays[0] if len(arrays) == 1 else np.transpose(arrays)


def _columns(value: Any) -> list[pl.Series]:
    return [value] if isinstance(value, pl.Series) else value.get_columns()


def _pieces(name: str, value: Any) -> list[Piece]:
    return [
        Piece([position], _values(name, column), partial(_series, column))
        for position, column in enumerate(_columns(value))
    ]


def _values(name: str, column: pl.Series) -> Array:
    dtype = column.dtype
    if not dtype.is_float():
        if not dtype.is_numeric() and dtype != pl.Boolean:
            frames.refuse_column(name, column.name, dtype)
        # NumPy would get these as objects, or as float32.
        if column.has_nulls() or dtype.is_decimal() or "128" in str(dtype):
            column = column.cast(pl.Float64)
    return column.to_numpy()


def _series(old: pl.Series, values: Array) -> pl.Series:
    new = pl.Series(old.name, values)
    if old.has_nulls():
        return pl.select(pl.when(old.is_not_null()).then(new)).to_series()
    return new


def _assemble(value: Any, columns: list[pl.Series]) -> Any:
    if isinstance(value, pl.Series):
        return columns[0]
    return pl.DataFrame({column.name: column for column in columns})
