"""A frame's categorical columns, each of which stands for an indicator of every level."""

import sys
from typing import Any, NamedTuple

import numpy as np

from rowscale._keys import read_dictionaries
from rowscale._labels import Labels, rank_key
from rowscale._operands import Operand
from rowscale._validation import Array, is_from

FEW_LEVELS = 100


class Categorical(NamedTuple):
    """Row i has the level `lookup[codes[i]]`. It has none if that is -1, or out of range."""

    codes: Array  # the library's own, of any dtype
    lookup: Array
    levels: Labels


def read_categoricals(design: Operand) -> dict[int, Categorical]:
    """By their positions in the frame."""
    return {position: _read(column) for position, column in design.categoricals().items()}


def without_unused(categorical: Categorical) -> Categorical:
    """A filtered frame keeps its levels, which would each cost a row and a column of sums."""
    codes, lookup, levels = categorical
    if len(levels.values) < FEW_LEVELS:  # which cost less than a look at the codes
        return categorical
    used = np.unique(lookup[_occurring(codes, len(lookup)) & (lookup >= 0)])
    numbers = np.full(len(levels.values) + 1, -1)
    numbers[used] = np.arange(len(used))
    return Categorical(codes, numbers[lookup], levels._replace(values=levels.values[used]))


def _read(column: Any) -> Categorical:
    if is_from(type(column), "polars", "Series"):
        return _read_polars(column)
    if is_from(type(column), "pandas", "Categorical"):
        return _declared(column.codes, np.asarray(column.categories), column.ordered)
    codes, entries = read_dictionaries(column)
    is_level = entries.codes >= 0
    if not entries.is_ordered:
        is_level &= _occurring(codes, len(is_level))
    numbers, ranks, levels = rank_key(entries._replace(codes=entries.codes[is_level]))
    lookup = np.full(len(is_level), -1)
    lookup[is_level] = ranks[numbers]
    return Categorical(codes, lookup, levels)


def _read_polars(column: Any) -> Categorical:
    polars, codes = sys.modules["polars"], column.to_physical()
    if column.null_count():
        codes = codes.cast(polars.Int64).fill_null(-1)
    if column.dtype == polars.Enum:
        return _declared(codes.to_numpy(), column.dtype.categories.to_numpy(), True)
    distinct = column.unique().drop_nulls()
    used, names = distinct.to_physical().to_numpy(), distinct.cast(polars.String).to_numpy()
    order, lookup = names.argsort(), np.full(int(used.max(initial=0)) + 1, -1)
    lookup[used[order]] = np.arange(len(order))
    return Categorical(codes.to_numpy(), lookup, Labels(names[order], ((),)))


def _declared(codes: Array, levels: Array, is_ordered: bool) -> Categorical:
    order = (levels,) if is_ordered else ()
    return Categorical(codes, np.arange(len(levels)), Labels(levels, (order,)))


def _occurring(codes: Array, n_codes: int) -> Array:
    occurs = np.zeros(n_codes + 1, bool)  # the last is for -1
    for start in range(0, len(codes), 1 << 16):
        occurs[codes[start : start + (1 << 16)]] = True
    return occurs[:-1]
