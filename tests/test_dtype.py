"""`dtype=`, on all the functions that scale."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from rowscale import center_and_rescale, normalize, rescale_data, scale_columns, scale_rows

from .support import (
    FLOATS,
    FORMATS,
    INTEGERS,
    LAYOUTS,
    assert_refused,
    assert_same,
    laid_out,
    sparse,
    stored,
    values,
    weights,
)


def rounded_once(X, factors, dtype):
    X = X if X.dtype.kind in "fc" else X.astype(float)  # as in NumPy's product
    with np.errstate(all="ignore"):
        return (X.astype(np.result_type(X, dtype, float)) * factors).astype(dtype)


@given(
    st.sampled_from(FLOATS + INTEGERS),
    st.sampled_from("efdg"),
    st.sampled_from(LAYOUTS),
    st.sampled_from([(300, 3), (2, 700)]),
    st.booleans(),
)
def test_dense(source, code, layout, shape, into_out):
    X = laid_out(values(shape, source), layout)
    dtype = np.dtype(code.upper().replace("E", "F") if X.dtype.kind == "c" else code)
    dtype = X.dtype if X.dtype.name == dtype.name else dtype
    for axis, function in enumerate([scale_rows, scale_columns]):
        factors = weights(shape[axis])
        out = laid_out(np.zeros(shape, dtype), "strided") if into_out else None
        result = function(X, factors, dtype=dtype, out=out)
        assert_same(result, rounded_once(X, factors if axis else factors[:, None], dtype))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("source", "dtype"), [("i4", "f4"), ("f8", "f4"), ("f4", "f8")])
def test_sparse(format, source, dtype):
    X = sparse((90, 90), format, source, density=0.8)
    data, *places = stored(X)
    for axis, function in enumerate([scale_rows, scale_columns]):
        factors = weights(90, "f4" if source == "f4" else "f8")
        result = function(X, factors, dtype=dtype)
        assert result.format == format
        assert_same(result, rounded_once(data, factors[places[axis]], dtype))


@pytest.mark.parametrize("convert", [np.array, sp.csr_array])
@pytest.mark.parametrize("into_out", [False, True])
def test_both_X_and_y(convert, into_out):
    X, y, w = values((30, 3)) + 1e6, values((30, 2), seed=2) + 1e6, weights(30)
    out = (np.zeros(X.shape, "f4"), np.zeros(y.shape, "f4")) if into_out else None
    result, wide = (
        center_and_rescale(X, convert(y), w, **x) for x in ({"dtype": "f4", "out": out}, {})
    )
    for ours, theirs in zip(result[:2], wide[:2], strict=True):
        assert_same(ours, theirs.astype("f4"))
    assert [x.dtype for x in result[2:]] == [np.float64] * 3
    assert [x.dtype for x in rescale_data(convert(X), y, w, dtype="f4")] == ["f4", "f4", "f8"]
    assert center_and_rescale(convert(X), None, w, dtype="f4").X.dtype == "f4"


def test_frames():
    counts = np.array([2**24 + 1, 0, 3])
    expected = rounded_once(counts, np.array([1.1, 2, 3]), "f4")
    dtypes = ["int64", "float64", "Int32", "int64[pyarrow]", "Sparse[int64]"]
    df = pd.DataFrame({x: pd.Series(counts, dtype=x) for x in dtypes})
    result = scale_rows(df, [1.1, 2, 3], dtype=np.float32)
    names = ["float32", "float32", "Float32", "float[pyarrow]", "Sparse[float32, 0.0]"]
    assert list(map(str, result.dtypes)) == names
    df = pl.DataFrame({"a": counts, "b": [2**24 + 1, None, 3]})
    other = scale_rows(df, [1.1, 2, 3], dtype=pl.Float32).fill_null(0)
    for column in (*(result[x] for x in result), *other):
        assert_same(np.asarray(column.to_numpy(), "f4"), expected)
    assert other.dtypes == [pl.Float32] * 2


@pytest.mark.parametrize("kind", [np.array, sp.csr_array])
@pytest.mark.parametrize("chunks", [(2, 3), (2, 2)])
def test_dask(kind, chunks):
    X = values((4, 3), "i2")
    lazy = da.from_array(X, chunks).map_blocks(kind, meta=kind(X[:0, :0]))
    for result in normalize(lazy, dtype="f4"), scale_rows(lazy, 2, dtype="f4"):
        assert result.dtype == result.compute().dtype == np.float32
    assert normalize(lazy, dtype="f4").name != normalize(lazy).name


def test_a_masked_value_keeps_its_value():
    result = scale_rows(np.ma.array([1.5, 2], mask=[1, 0]), 3, dtype="f4")
    assert_same(result.data, np.float32([1.5, 6]))
    assert result.mask.tolist() == [True, False]


def test_refusals():
    X = np.ones((2, 2))
    assert scale_rows(X, 2, inplace=True, dtype=float) is X
    for dtype in int, bool, complex, "nonsense", object:
        assert_refused("dtype must be a float dtype", scale_rows, X, 2, dtype=dtype)
    assert_refused("dtype must be a complex dtype", scale_rows, X * 1j, 2, dtype=float)
    assert_refused("float32 or float64", scale_rows, sp.csr_array(X), 2, dtype="f2")
    assert_refused("float32 or float64", scale_rows, pl.DataFrame(X), 2, dtype="f2")
    assert_refused("dtype= asks for", scale_rows, X, 2, out=X.copy(), dtype="f4")
    assert_refused("dtype= asks for", rescale_data, X, np.ones(2, "f4"), 2, True, dtype="f8")
