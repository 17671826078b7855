"""pandas frames and series.

They are read and rebuilt by their blocks, through `_mgr`. The public ways either copy
a frame of several blocks or cost some 20 us a column, and both lose to `df.mul`.
"""

from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from rowscale._call import Call
from rowscale._containers import frames
from rowscale._containers.dense import Array, Weighting
from rowscale._containers.frames import Piece
from rowscale._validation import as_numbers, holds_real_objects, refuse_missing

ON_HOST = True
_MASKED = (pd.arrays.BooleanArray, pd.arrays.FloatingArray, pd.arrays.IntegerArray)


def accept(name: str, value: Any) -> Any:
    return value


def scale(name: str, value: Any, target: Any, factors: Array, axis: int, call: Call) -> Any:
    frames.check_no_target(name, "pandas", target, call)
    if axis < value.ndim:
        _check_labels(name, value.axes[axis], axis, call)
    pieces = _pieces(name, value, missing_as_nan=False)
    return _assemble(value, frames.scale(name, pieces, factors, axis, call.n_threads))


def center(
    name: str, value: Any, target: Any, weighting: Weighting, call: Call
) -> tuple[Any, Any]:
    frames.check_no_target(name, "pandas", target, call)
    _check_labels(name, value.index, 0, call)
    pieces = _pieces(name, value, missing_as_nan=True)
    for piece in pieces:
        if scipy.sparse.issparse(piece.values):
            raise TypeError(
                f"column {_label(value, piece.columns)!r} of {name} is sparse, and "
                f"centring would fill it; pass {name}.sparse.to_coo(), or make it dense"
            )
    arrays, offsets = frames.center(name, pieces, value.shape, weighting, call.n_threads)
    return _assemble(value, arrays), offsets


def to_numpy(name: str, value: Any, call: Call) -> Array:
    is_row = value.ndim == 2 and value.shape[0] == 1 != value.shape[1]
    _check_labels(name, value.columns if is_row else value.index, 0, call)
    if value.ndim == 2 and value.shape[1] == 1:
        value = value.iloc[:, 0]
    if value.ndim == 1 and not (isinstance(value.dtype, np.dtype) and value.dtype.kind != "O"):
        refuse_missing(name, value.isna().to_numpy())
    return as_numbers(name, value.to_numpy())


def _check_labels(name: str, labels: Any, axis: int, call: Call) -> None:
    if call.labels is None:
        call.labels = name, labels
        return
    first, expected = call.labels
    if not expected.equals(labels):
        attribute = "columns" if axis else "index"
        raise ValueError(
            f"the index of {first} differs from the {attribute} of {name}, in labels or "
            f"in order; use {first}.reindex({name}.{attribute}) to match by label, or "
            f"{first}.to_numpy() to match by position"
        )


def _label(value: Any, columns: Any) -> object:
    return value.name if value.ndim == 1 else value.columns[columns].tolist()[0]


def _pieces(name: str, value: Any, missing_as_nan: bool) -> list[Piece]:
    pieces = []
    for block in value._mgr.blocks:
        columns = [0] if value.ndim == 1 else block.mgr_locs.as_array
        array = block.values
        if not isinstance(array, np.ndarray):
            label = _label(value, columns)
            pieces.append(Piece(columns, *_unpack(name, label, array, missing_as_nan)))
            continue
        if array.dtype.kind not in "fciub":
            for position, column in zip(columns, np.atleast_2d(array), strict=True):
                if not holds_real_objects(column):
                    frames.refuse_column(name, _label(value, [position]), array.dtype)
            array = array.astype(np.float64)
        pieces.append(Piece(columns, array.T, np.transpose))
    return pieces


def _unpack(name: str, label: object, array: Any, missing_as_nan: bool) -> tuple[Any, Any]:
    """The values of an extension array, and the function that rebuilds it."""
    if isinstance(array.dtype, pd.ArrowDtype) and array.dtype.type is Decimal:
        array = array.astype("double[pyarrow]")
    dtype = array.dtype
    if dtype.kind not in "fciub":
        frames.refuse_column(name, label, dtype)
    if isinstance(dtype, pd.SparseDtype):
        return _unpack_sparse(name, label, array)
    missing = np.asarray(array.isna())
    floats = np.float32 if dtype.kind == "f" and dtype.itemsize == 4 else np.float64
    if isinstance(array, _MASKED) and not missing_as_nan:
        values = array._data  # what lies under the mask stays hidden
    else:
        values = array.to_numpy(floats, na_value=np.nan)
    if isinstance(dtype, pd.ArrowDtype):
        return values, partial(_arrow_array, missing=missing if missing.any() else None)
    return values, partial(pd.arrays.FloatingArray, mask=missing)


def _arrow_array(values: Array, missing: Array | None) -> Any:
    import pyarrow

    validity = None
    if missing is not None:
        validity = pyarrow.py_buffer(np.packbits(~missing, bitorder="little"))
    kind = pyarrow.from_numpy_dtype(values.dtype)
    buffers = [validity, pyarrow.py_buffer(values)]
    return pd.arrays.ArrowExtensionArray(pyarrow.Array.from_buffers(kind, len(values), buffers))


def _unpack_sparse(name: str, label: object, array: Any) -> tuple[Any, Any]:
    fill = np.nan if pd.isna(array.fill_value) else array.fill_value
    if fill == fill and fill != 0:
        raise ValueError(
            f"column {label!r} of {name} is sparse with fill value {fill}, so scaling "
            "would fill it; make it dense, or use a fill value of 0 or NaN"
        )
    index = array.sp_index
    stored = array.sp_values, (index.to_int_index().indices,)

    def rebuild(result: Any) -> Any:
        dtype = pd.SparseDtype(result.dtype, float(fill))
        # No public constructor takes an index in all the supported releases.
        return pd.arrays.SparseArray._simple_new(result.data, index, dtype)

    return scipy.sparse.coo_array(stored, shape=array.shape), rebuild


def _assemble(value: Any, arrays: list[Any]) -> Any:
    old = value._mgr
    blocks = [block.make_block(x) for block, x in zip(old.blocks, arrays, strict=True)]
    new = type(old).from_blocks(blocks, [labels.view() for labels in old.axes])
    return value._constructor_from_mgr(new, new.axes).__finalize__(value)
