import datetime
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rowscale import center_and_rescale, rescale_data, scale_columns, scale_rows

from .support import (
    assert_refused,
    assert_same,
    scaled,
    sparse,
    unchanged,
    values,
    weights,
)

LIBRARIES = pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
DTYPES = {"a": "f8", "b": "f4", "c": "i8", "d": "f8", "e": "?", "f": "u1"}
COLUMNS = {name: values(40, dtype, ord(name)) for name, dtype in DTYPES.items()}
W = weights(40)


@LIBRARIES
@pytest.mark.usefixtures("fine_grain")
def test_each_column_gets_numpys_result(library):
    X, y = library.DataFrame(COLUMNS), library.DataFrame(COLUMNS)["b"]
    factors = values(6)
    with unchanged(COLUMNS):
        X_out, y_out, roots = rescale_data(X, y, library.Series(W), n_threads=3)
        by_column, centered = scale_columns(X, factors), center_and_rescale(X, y, W)
    assert (type(X_out), type(y_out), y_out.name) == (type(X), type(y), "b")
    assert list(X_out.columns) == list(COLUMNS)
    assert_same(roots, np.sqrt(W))
    assert_same(y_out, scaled(COLUMNS["b"], roots))
    for k, (name, column) in enumerate(COLUMNS.items()):
        assert_same(X[name], column)
        assert_same(X_out[name], scaled(column, roots))
        assert_same(by_column[name], scaled(column, factors[k : k + 1]))
        expected = center_and_rescale(column, None, W)
        assert_same(centered.X[name], expected.X)
        assert centered.X_offset[k] == expected.X_offset
    assert_same(centered.y_offset, centered.X_offset[1])


@pytest.mark.parametrize("order", "CF")
def test_pandas_labels_survive_and_the_result_is_independent(order):
    index = pd.MultiIndex.from_product([["p", "q"], [2, 2]], names=["k", "n"])
    columns = pd.Index(["x", "x", 3], name="feature")
    X = pd.DataFrame(np.ones((4, 3), order=order), index, columns, copy=False)
    X.attrs["unit"] = "m"
    result = scale_rows(X, pd.Series([1, 2, 3, 4], index))
    pd.testing.assert_frame_equal(result, X.mul([1, 2, 3, 4], axis=0))
    assert result.attrs == {"unit": "m"}
    result.iloc[0, 0], result.columns.name = 99, "other"
    assert (X.iloc[0, 0], X.columns.name) == (1, "feature")


@LIBRARIES
@pytest.mark.parametrize("inplace", [False, True])
def test_frames_mix_with_arrays(library, inplace):
    X, w = sparse((40, 5)), library.DataFrame({"w": W})
    y = values(40) if inplace else library.Series(values(40))
    expected = scaled(X, np.sqrt(W))
    result = rescale_data(X, y, w, inplace)
    assert_same(result[0], expected)
    assert type(result[1]) is type(y)
    assert_same(result[1], scaled(values(40), np.sqrt(W)))


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        ("Int8", "Float64"),
        ("UInt64", "Float64"),
        ("boolean", "Float64"),
        ("Float32", "Float32"),
        ("Float64", "Float64"),
        ("int32[pyarrow]", "double[pyarrow]"),
        (pd.ArrowDtype(pa.decimal128(5, 2)), "double[pyarrow]"),
        ("bool[pyarrow]", "double[pyarrow]"),
        ("float[pyarrow]", "float[pyarrow]"),
        ("double[pyarrow]", "double[pyarrow]"),
    ],
)
def test_pandas_missing_values_stay_missing(dtype, expected):
    X = pd.DataFrame({"a": pd.array([0, 1, None, 0], "Int8")}).astype(dtype).iloc[1:]
    wanted = pd.DataFrame({"a": pd.array([2, None, 0], expected)}, X.index)
    pd.testing.assert_frame_equal(scale_rows(X, [2, 3, 4]), wanted)
    pd.testing.assert_series_equal(scale_rows(X["a"], [2, 3, 4]), wanted["a"])
    pd.testing.assert_frame_equal(scale_rows(X.dropna(), [2, 4]), wanted.dropna())
    assert_refused("missing value at position 1", rescale_data, np.ones(3), None, X["a"])
    assert scale_rows(np.ones(2), X["a"].dropna()).tolist() == [1, 0]


@pytest.mark.parametrize(
    "dtype",
    [pl.Int8, pl.Int128, pl.Boolean, pl.Float32, pl.Float64, pl.Decimal(9, 2)],
    ids=str,
)
def test_polars_nulls_stay_null(dtype):
    column = pl.concat([pl.Series("a", [1]), pl.Series("a", [None, 0])]).cast(dtype)
    result = scale_rows(column.to_frame(), [2, 3, 4])["a"]
    assert result.to_list() == [2, None, 0]
    assert result.dtype == (pl.Float32 if dtype == pl.Float32 else pl.Float64)
    assert scale_rows(column.drop_nulls(), [2, 4]).to_list() == [2, 0]
    assert scale_rows(np.ones(2), column.drop_nulls()).tolist() == [1, 0]
    assert_refused("missing value at position 1", rescale_data, np.ones(3), None, column)


def test_pandas_columns_of_python_numbers():
    X = pd.DataFrame(
        {"a": [Decimal("1.5"), Decimal(2)], "b": pd.Series([1, 2.5], dtype=object)}
    )
    assert_same(scale_rows(X, [2, 4]), [[3.0, 2.0], [8.0, 10.0]])


@LIBRARIES
@pytest.mark.parametrize(
    "column",
    [["1", "2"], [datetime.datetime(2020, 1, 1)] * 2, [datetime.timedelta(1)] * 2],
)
def test_other_columns_are_refused_by_name(library, column):
    X = library.DataFrame({"fine": [1.0, 2.0], "when": column})
    assert_refused("column 'when' of X", rescale_data, X, None, [1, 2])
    assert_refused("column 'when' of y", center_and_rescale, np.ones(2), X["when"], [1, 2])
    message = "sample_weight (must hold numbers|has dtype .* not numeric)"
    assert_refused(message, rescale_data, [1, 2], None, X["when"])


def test_categories_are_refused():
    X = pd.DataFrame({"code": pd.Categorical([1, 2])})
    assert_refused("column 'code' of X", scale_rows, X, 2)


@pytest.mark.parametrize("kind", ["integer", "block"])
@pytest.mark.parametrize("fill", [0, np.nan])
def test_sparse_columns_stay_sparse(kind, fill):
    column = pd.arrays.SparseArray([fill, 2, fill, 3], fill_value=fill, kind=kind)
    X = pd.DataFrame({"s": column, "d": 1.0})
    result = scale_rows(X, [1, 2, 3, 4])["s"]
    assert result.array.sp_values.tolist() == [4, 12]
    assert_array_equal(result, [fill, 4, fill, 12])
    assert scale_columns(X, [5, 1])["s"].array.sp_values.tolist() == [10, 15]
    assert_refused("column 's' of X is sparse", center_and_rescale, X, None, 1)


def test_sparse_columns_that_would_fill_are_refused():
    X = pd.DataFrame({"s": pd.arrays.SparseArray([1, 2], fill_value=1)})
    assert_refused("column 's' of X is sparse with fill value 1", scale_rows, X, [1, 2])


@pytest.mark.parametrize("function", [rescale_data, center_and_rescale])
def test_indexes_that_differ_in_order_are_refused(function):
    X = pd.DataFrame({"a": [1.0, 2.0]})
    same, turned, plain = X["a"], X["a"].iloc[::-1], np.ones(2)
    for arguments in [(X, turned, plain), (X, same, turned), (plain, same, turned)]:
        assert_refused("index .* differs .*reindex.*to_numpy", function, *arguments)


@LIBRARIES
def test_a_series_of_factors_must_match_the_columns(library):
    X = library.DataFrame({"a": [1.0], "b": [1.0]})
    assert_same(scale_columns(X, pd.Series({"a": 2, "b": 3})), [[2.0, 3.0]])
    assert_refused("differs from the columns", scale_columns, X, pd.Series({"b": 3, "a": 2}))


def test_a_row_of_factors_is_matched_by_its_column_labels():
    X = pd.DataFrame({"a": [1.0], "b": [1.0]})
    assert_same(scale_columns(X, pd.DataFrame({"a": [2], "b": [3]})), [[2.0, 3.0]])
    assert_refused("differs from the columns", scale_columns, X, X[["b", "a"]])


@LIBRARIES
def test_writing_to_a_frame_is_refused(library):
    frame = library.DataFrame({"a": [1.0, 2.0]})
    assert_refused("X is a .* object.*inplace", scale_rows, frame, 2, inplace=True)
    assert_refused("X is a .* object.*out", scale_rows, frame, 2, out=frame)
    for function in (rescale_data, center_and_rescale):
        assert_refused("y is a .* object", function, np.ones(2), frame["a"], 4, inplace=True)


def test_a_lazy_frame_is_refused():
    with pytest.raises(TypeError, match=r"LazyFrame.*eager"):
        scale_rows(pl.LazyFrame({"a": [1.0]}), 2)


@LIBRARIES
def test_empty_frames(library):
    X = library.DataFrame({"a": np.zeros(0, "f4")})
    assert_same(scale_rows(X, [])["a"], np.zeros(0, "f4"))
    assert scale_rows(library.DataFrame(), []).shape == (0, 0)


def test_a_missing_value_makes_its_column_mean_nan():
    X = pd.DataFrame({"a": pd.array([1, None], "Int64"), "b": [1.0, 3.0]})
    data = center_and_rescale(X, None, None)
    assert_allclose(data.X_offset, [np.nan, 2])
    assert data.X["a"][1] is pd.NA


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
@pytest.mark.parametrize("factor_dtype", ["f4", "f8"])
def test_polars_columns_with_nulls_get_the_same_bits(dtype, factor_dtype):
    column, factors = values(40, dtype), weights(40, factor_dtype)
    X = pl.DataFrame({"gap": pl.Series(column).scatter(0, None), "whole": values(40, dtype)})
    column = values(40, dtype)
    for result, expected in [
        (scale_rows(X, factors), scaled(column, factors)),
        (scale_columns(X, factors[[3, 3]]), scaled(column, factors[3:4])),
    ]:
        assert_same(result["whole"], expected)
        assert_same(result["gap"].drop_nulls(), expected[1:])


@pytest.mark.parametrize("dtype", ["Float64", "Float32", "double[pyarrow]"])
def test_a_new_nan_is_missing_if_pandas_says_so(dtype):
    X, factors = pd.Series([1, 2, None, 0], dtype=dtype), np.array([1, np.nan, 1, np.inf])
    with np.errstate(invalid="ignore"):
        expected = (X * factors).astype(dtype)
    result = scale_rows(X, factors)
    pd.testing.assert_series_equal(result, expected)
    assert result.isna().tolist() == expected.isna().tolist()


@LIBRARIES
def test_a_polars_row_of_factors_is_matched_by_its_names(library):
    X = library.DataFrame({"a": [1.0], "b": [1.0]})
    assert_same(scale_columns(X, pl.DataFrame({"a": [2], "b": [3]})), [[2.0, 3.0]])
    assert_same(scale_columns(X, pl.DataFrame(np.array([[2, 3]]))), [[2.0, 3.0]])
    for names in ("ba", "ac"):
        factors = pl.DataFrame({name: [2] for name in names})
        assert_refused(r"differs from the columns.*select", scale_columns, X, factors)


@pytest.mark.parametrize("n_rows", [5, 3000])
@pytest.mark.parametrize("width", [3, 120])
@pytest.mark.parametrize("dtypes", [["f8"], ["f8", "i2", "f4"]])
def test_pandas_frames_of_many_blocks(n_rows, width, dtypes):
    columns = {f"c{-k}": values(n_rows, dtypes[k % len(dtypes)], k) for k in range(width)}
    X, w = pd.DataFrame(columns, copy=False), weights(n_rows)
    with unchanged(columns):
        result, by_column = scale_rows(X, w), scale_columns(X, np.arange(width))
    expected = pd.DataFrame({name: scaled(x, w) for name, x in columns.items()})
    pd.testing.assert_frame_equal(result, expected, check_exact=True)
    assert_allclose(by_column, X.to_numpy() * np.arange(width), rtol=1e-6)
    result["added"] = 1.0  # pandas would warn of a fragmented frame


def test_a_pandas_subclass_keeps_its_class_and_metadata():
    class Survey(pd.DataFrame):
        _metadata = ["wave"]  # noqa: RUF012
        _constructor = property(lambda self: partial(Survey, wave=self.wave))

        def __init__(self, *arguments, wave, **options):
            super().__init__(*arguments, **options)
            self.wave = wave

    class Answers(pd.Series):
        _constructor = property(lambda self: Answers)

    y = scale_rows(Answers([1, 2], ["p", "q"], name="y"), 2)
    assert (type(y), y.name, y["q"]) == (Answers, "y", 4)
    X = Survey({"a": [1.0], "b": [1]}, wave=3)
    result = scale_rows(X, 2)
    assert (type(result), result.wave, result["b"][0]) == (Survey, 3, 2)


@pytest.mark.parametrize("names", [["", "a"], ["^a.*$", "a"], ["*", "1"]])
@pytest.mark.parametrize("first", [[1.0, 2.0], [1, 2], [1.0, None]])
@pytest.mark.parametrize("n_threads", [None, 1])
def test_polars_names_that_polars_would_interpret(names, first, n_threads):
    df = pl.DataFrame(dict(zip(names, [first, [3.0, 4.0]], strict=True)))
    rows, columns = (f(df, [2.0, 2], n_threads=n_threads) for f in (scale_rows, scale_columns))
    assert rows.columns == columns.columns == center_and_rescale(df, None, 1).X.columns == names
    assert rows.row(0) == columns.row(0) == (2, 6)


@pytest.mark.parametrize("n_threads", [None, 1])
def test_a_polars_subclass_gets_the_class_of_its_clone(n_threads):
    df = type("Table", (pl.DataFrame,), {})({"a": [1.0, 2.0], "b": [3.0, 4.0]})
    assert type(scale_rows(df, 2.0, n_threads=n_threads)) is type(df.clone())


def test_short_big_endian_columns():
    df = pd.DataFrame({"a": np.ones(2, ">f8"), "b": np.ones(2, ">f8"), "c": [1, 1]}, copy=False)
    assert [x.tolist() for _, x in scale_rows(df, [2, 3]).items()] == [[2, 3]] * 3
