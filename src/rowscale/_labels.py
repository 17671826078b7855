"""Group labels, as users hold them: numbering the rows by their sorted distinct labels."""

import sys
from typing import Any, NamedTuple

import numpy as np

from rowscale._kernels.labels import number_bytes, number_objects
from rowscale._operands import find_operand
from rowscale._threads import Threads
from rowscale._validation import Array, refuse_missing


class Groups(NamedTuple):
    """Row i has the label `labels[ranks[codes[i]]]`."""

    codes: Array
    ranks: Array
    labels: Array


def read_labels(value: Any, threads: Threads) -> Groups:
    codes, distinct = _number(value, threads)
    if distinct.dtype == object:
        is_missing = np.fromiter(map(_is_missing, distinct), bool, len(distinct))
    else:
        is_missing = distinct != distinct
    if is_missing.any():
        refuse_missing("groups", is_missing[codes])
    if isinstance(value, list | tuple):
        distinct = _as_numpy_would(distinct)
    try:
        labels, ranks = _sorted_distinct(distinct)
    except TypeError as error:
        raise TypeError(f"groups has labels that cannot be sorted: {error}") from None
    return Groups(codes, ranks, labels)


def _sorted_distinct(labels: Array) -> tuple[Array, Array]:
    """And each label's place in them. Text is merged in steps, between which Ctrl-C acts."""
    if labels.dtype.kind not in "OSUT":
        return np.unique(labels, return_inverse=True)
    order = np.arange(len(labels))
    for n_bits in range(16, max(16, (len(labels) - 1).bit_length()) + 1):
        size = 1 << n_bits
        for start in range(0, len(labels), size):
            run = order[start : start + size]
            run[:] = run[labels[run].argsort(kind="stable")]
    labels, is_new, ranks = labels[order], np.ones(len(order), bool), np.empty_like(order)
    is_new[1:] = labels[1:] != labels[:-1]
    ranks[order] = is_new.cumsum() - 1
    return labels[is_new], ranks


def _number(value: Any, threads: Threads) -> tuple[Array, Array]:
    """Each row's place in an array of labels, in any order, which is as short as is cheap."""
    pandas, polars = (sys.modules.get(name) for name in ("pandas", "polars"))
    if pandas and isinstance(value, pandas.DataFrame):
        _check_shape(value.shape)
        value = value.iloc[:, 0]
    if polars and isinstance(value, polars.DataFrame):
        _check_shape(value.shape)
        value = value.to_series()
    if hasattr(value, "factorize") and not isinstance(value.dtype, np.dtype):
        codes, distinct = value.factorize()
        refuse_missing("groups", codes < 0)
        return codes.astype(np.intp, copy=False), np.asarray(distinct)
    if polars and isinstance(value, polars.Series):
        refuse_missing("groups", value.is_null().to_numpy())
        if value.dtype in (polars.String, polars.Categorical, polars.Enum):
            distinct = value.unique().cast(polars.String)
            codes = value.cast(polars.String).cast(polars.Enum(distinct)).to_physical()
            return codes.to_numpy().astype(np.intp), distinct.to_numpy()
        value = value.to_list() if "128" in str(value.dtype) else value.to_numpy()
    labels = _as_column(value, threads)
    if not labels.dtype.hasobject:
        return number_bytes(labels)
    try:
        return number_objects(labels)
    except TypeError as error:
        raise TypeError(f"groups must hold one plain label a row: {error}") from None


def _as_column(value: Any, threads: Threads) -> Array:
    if isinstance(value, list | tuple):  # NumPy would turn a NaN among text into "nan"
        value = np.array(value, object)
    elif hasattr(value, "device") and not isinstance(value, np.ndarray | np.generic):
        from rowscale._operands.devices import to_numpy

        value = to_numpy(value) if find_operand("groups", value, threads) else value
    labels = np.asanyarray(value)
    _check_shape(labels.shape)
    if np.ma.isMA(labels) and labels.dtype.names is None:
        refuse_missing("groups", np.ma.getmaskarray(labels))
    return np.asarray(labels).reshape(len(labels))


def _check_shape(shape: tuple[int, ...]) -> None:
    if not shape or shape[1:] not in ((), (1,)):
        raise ValueError(
            f"groups must have one label a row, but has shape {shape}; pass a column's values, "
            "not its name, and for several keys their number, such as groupby(keys).ngroup()"
        )


def _is_missing(label: Any) -> bool:
    try:
        return label is None or bool(label != label)
    except TypeError:  # pandas' NA is neither equal nor unequal
        return True


def _as_numpy_would(labels: Array) -> Array:
    """Python objects in a dtype of their own, if that changes none of them."""
    values = labels.tolist()
    typed = np.array(values) if all(map(np.isscalar, values)) else labels
    return typed if typed.tolist() == values else labels
