"""polars frames and series."""

from functools import partial
from typing import Any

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
    columns = _columns(name, value)
    if axis and call.labels and list(call.labels[1]) != [column.name for column in columns]:
        raise ValueError(
            f"the index of factors differs from the columns of {name}; use factors"
            f".reindex({name}.columns) to match by label, or factors.to_numpy()"
        )
    pieces = [_piece(k, column) for k, column in enumerate(columns) if not column.has_nulls()]
    results = iter(frames.scale(name, pieces, factors, axis, call.n_threads))
    return _assemble(
        value,
        [
            _scale_with_nulls(column, factors[k : k + 1] if axis else factors)
            if column.has_nulls()
            else next(results)
            for k, column in enumerate(columns)
        ],
    )


def center(
    name: str, value: Any, target: Any, weighting: Weighting, call: Call
) -> tuple[Any, Any]:
    frames.check_no_target(name, "polars", target, call)
    pieces = [_piece(k, column) for k, column in enumerate(_columns(name, value))]
    columns, offsets = frames.center(name, pieces, value.shape, weighting, call.n_threads)
    return _assemble(value, columns), offsets


def to_numpy(name: str, value: Any, call: Call) -> Array:
    columns = _columns(name, value)
    for column in columns:
        if column.has_nulls():
            refuse_missing(name, column.is_null().to_numpy())
    return value.to_numpy() if len(columns) != 1 else columns[0].to_numpy()


def _columns(name: str, value: Any) -> list[pl.Series]:
    columns = [value] if isinstance(value, pl.Series) else value.get_columns()
    return [_numeric(name, column) for column in columns]


def _numeric(name: str, column: pl.Series) -> pl.Series:
    dtype = column.dtype
    if dtype.is_float():
        return column
    if not dtype.is_numeric() and dtype != pl.Boolean:
        frames.refuse_column(name, column.name, dtype)
    # NumPy would get these as objects, as float32, or not at all.
    if column.has_nulls() or dtype.is_decimal() or "128" in str(dtype):
        return column.cast(pl.Float64)
    return column


def _piece(position: int, column: pl.Series) -> Piece:
    return Piece([position], column.to_numpy(), partial(pl.Series, column.name))


def _scale_with_nulls(column: pl.Series, factors: Array) -> pl.Series:
    """The same bits from polars, which lends out no buffer that has nulls.

    Filling them for our kernels and putting them back takes ten times as long.
    """
    if factors.itemsize > 8:  # polars has no long double
        factors = factors.astype(float)
    return (column * pl.Series(factors)).cast(column.dtype)


def _assemble(value: Any, columns: list[pl.Series]) -> Any:
    if isinstance(value, pl.Series):
        return columns[0]
    return pl.DataFrame({column.name: column for column in columns})
