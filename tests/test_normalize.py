"""`norms` and `normalize` on NumPy, SciPy, frame and Dask data."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import preprocessing

from rowscale import normalize, norms

from .support import (
    ARRAY_FORMATS,
    FLOATS,
    FORMATS,
    INTEGERS,
    LAYOUTS,
    MODES,
    NORMS,
    assert_normalized,
    assert_refused,
    assert_same,
    blank,
    exact_norms,
    grain,
    laid_out,
    options_for,
    peak_bytes,
    sparse,
    stored,
    unchanged,
    values,
)
from .test_dask import nothing_computed

AXES = pytest.mark.parametrize("axis", [0, 1])
EACH_NORM = pytest.mark.parametrize("norm", NORMS)


def in_chunks(X, kind=np.array):
    return da.from_array(X, 1).map_blocks(kind, meta=kind(X[:0, :0]))


def by_column(X):
    return {f"c{k}": column.copy() for k, column in enumerate(X.T)}


def reversed_coo(X):
    X = sp.coo_array(X)
    return sp.coo_array((X.data[::-1], [x[::-1] for x in X.coords]), X.shape)


CONTAINERS = {
    "C": np.array,
    "F": np.asfortranarray,
    **{format: getattr(sp, f"{format}_array") for format in FORMATS},
    "unsorted coo": reversed_coo,
    "pandas": lambda X: pd.DataFrame(by_column(X), copy=False),
    "nullable": lambda X: pd.DataFrame(X).astype("Float64"),
    "sparse pandas": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
    "polars": lambda X: pl.DataFrame(by_column(X)),
    "dask": da.from_array,
    "dask chunks": in_chunks,
    "dask csr": lambda X: in_chunks(X, sp.csr_array),
}
EACH_CONTAINER = pytest.mark.parametrize("convert", CONTAINERS.values(), ids=CONTAINERS)


def to_numpy(X):
    X = X.compute() if isinstance(X, da.Array) else X
    if isinstance(X, pd.DataFrame):
        return X.to_numpy(float, na_value=np.nan)
    return X.toarray() if sp.issparse(X) else np.asarray(X)


def rows_of(function, convert, X, axis, *arguments, **options):
    """The function on the rows of X, which for axis 0 are passed as columns."""
    result = function(convert(X if axis else X.T), *arguments, axis=axis, **options)
    return to_numpy(result) if axis else to_numpy(result).T


@EACH_CONTAINER
@AXES
def test_an_empty_row_stays_as_it_is(convert, axis):
    result = rows_of(normalize, convert, np.array([[0, 0], [1, 3], [6, 2]]), axis, "sum")
    assert result.tolist() == [[0, 0], [0.25, 0.75], [0.75, 0.25]]


def test_a_stored_zero_and_a_sum_that_cancels():
    X = sp.csr_array(([0.0, 1, 3, 6, 2, 5, -5], [0, 0, 1, 0, 1, 0, 1], [0, 1, 3, 5, 7]))
    assert normalize(X, "sum").data.tolist() == [0, 0.25, 0.75, 0.75, 0.25, 5, -5]


@pytest.mark.parametrize("format", ["coo", "csr", "csc", "bsr"])
@AXES
def test_uint8_duplicates_are_summed_without_overflow(format, axis):
    data, index = np.uint8([200, 40, 100]), [0, 1, 0]
    X = {
        "coo": lambda: sp.coo_array((data, ([0, 0, 0], index))),
        "csr": lambda: sp.csr_array((data, index, [0, 3])),
        "csc": lambda: sp.csc_array((data[[0, 2, 1]], [0, 0, 0], [0, 2, 3])),
        "bsr": lambda: sp.bsr_array((data[:, None, None], index, [0, 3])),
    }[format]()
    X = X if axis else X.T
    with unchanged(X):
        assert_allclose(norms(X, axis=axis), [np.hypot(300, 40)], rtol=2e-16)
        result = normalize(X, axis=axis)
    assert result.nnz == 3
    assert_allclose(result.toarray().ravel(), np.array([300, 40]) / np.hypot(300, 40))


def test_scipys_flag_is_not_trusted():
    X = sp.csr_array([[3.0, 4.0]])
    assert X.has_canonical_format
    X.indices[:] = 0
    assert norms(X).tolist() == [7]


@pytest.mark.parametrize("layout", "CF")
@AXES
def test_float16(layout, axis):
    X = np.float16([[0, 0], [3 * 2**-20, 4 * 2**-20], [48000, 64000]])
    result = rows_of(normalize, lambda x: laid_out(x, layout), X, axis)
    assert_same(result, np.float16([[0, 0], [0.6, 0.8], [0.6, 0.8]]))


@EACH_CONTAINER
@AXES
@pytest.mark.parametrize(("norm", "size"), [("l2", 5), ("l1", 7), ("sum", 7), ("max", 4)])
def test_nothing_overflows_or_underflows(convert, axis, norm, size):
    scales = np.array([1e200, 1e-200, 1, 0, 2.0**-1074, 1.9 * 2.0**1021, 1e-160])[:, None]
    X = np.array([3.0, 4.0]) * scales
    for target in 1, 1e4:
        result = rows_of(normalize, convert, X, axis, norm, target=target)
        assert_allclose(result, np.array([3, 4]) / size * target * (scales > 0), rtol=5e-16)
    with np.errstate(over="ignore"):
        assert_allclose(rows_of(norms, convert, X, axis, norm), size * scales[:, 0], rtol=3e-16)


@AXES
def test_long_lines_that_overflow_or_underflow(axis):
    X = np.full((3, 2**18), [[2.0**700], [2.0**-700], [1]])
    for convert in np.array, np.asfortranarray, sp.csr_array, sp.csc_array:
        assert (rows_of(normalize, convert, X, axis) == 2.0**-9).all()


@pytest.mark.parametrize("name", [x for x in CONTAINERS if x != "nullable"])
@AXES
@pytest.mark.parametrize("norm", ["l2", "l1", "max", "sum"])
def test_a_nan_spoils_only_its_own_line(name, axis, norm):
    X = values((4, 5))
    expected = rows_of(normalize, np.array, X, axis, norm)
    X[1, 2], X[1, 0], expected[1] = np.nan, np.inf, np.nan
    assert_allclose(rows_of(normalize, CONTAINERS[name], X, axis, norm), expected, rtol=1e-14)


@pytest.mark.parametrize(
    "convert",
    [
        np.ma.masked_invalid,
        lambda X: np.ma.masked_invalid(np.asfortranarray(X)),
        lambda X: da.from_array(np.ma.masked_invalid(X), 2),
        lambda X: pd.DataFrame(X).astype("Float64"),
        lambda X: pd.DataFrame(X).astype("double[pyarrow]"),
        lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, np.nan)),
        lambda X: pl.DataFrame(by_column(X), nan_to_null=True),
    ],
)
@AXES
@pytest.mark.parametrize("scale", [1, 2.0**-1074])
def test_missing_values_are_left_out_and_stay_missing(convert, axis, scale):
    X = np.array([[3, np.nan, 4], [np.nan] * 3, [0, 2, 0]]) * scale
    result = normalize(convert(X if axis else X.T), axis=axis)
    result = result.compute() if isinstance(result, da.Array) else result
    if isinstance(result, pl.DataFrame):
        assert sum(result.null_count().row(0)) == 4
    result = result.filled(np.nan) if np.ma.isMA(result) else to_numpy(result)
    expected = [[0.6, np.nan, 0.8], [np.nan] * 3, [0, 1, 0]]
    assert_allclose(result if axis else result.T, expected, rtol=5e-16)
    assert rows_of(norms, convert, X, axis, "l0").tolist() == [2, 0, 1]


@EACH_CONTAINER
@AXES
@EACH_NORM
def test_every_container(convert, axis, norm):
    X = abs(sparse((6, 4), density=0.6).toarray())
    given = convert(X)
    with nothing_computed():
        result, lengths = (
            normalize(given, norm, axis=axis, target=3),
            norms(given, norm, axis=axis),
        )
    assert type(result) is type(given)
    assert lengths.dtype == np.float64
    assert isinstance(lengths, da.Array if isinstance(given, da.Array) else np.ndarray)
    assert_normalized(X, to_numpy(lengths), to_numpy(result), norm, axis, 3)


@given(
    st.sampled_from([(0, 3), (3, 0), (1, 1), (7,), (700, 3), (40, 17), (5, 300), (3, 2500)]),
    st.sampled_from(FLOATS + INTEGERS),
    st.sampled_from(LAYOUTS),
    st.sampled_from(NORMS),
    st.sampled_from([0, 1]),
    st.sampled_from(MODES),
)
def test_dense(shape, dtype, layout, norm, axis, mode):
    X, axis = values(shape, dtype), min(axis, len(shape) - 1)
    if X.dtype.kind == "c" and norm == "sum":
        assert_refused("needs real data", normalize, X, norm, axis=axis, inplace=True)
        return
    given = laid_out(X, layout)
    options = options_for(mode if X.dtype.kind in "fc" else "copy", given)
    with grain(512):
        lengths = norms(given, norm, axis=axis)
        result = normalize(given, norm, axis=axis, target=2.5, **options)
    assert result.dtype == blank(X).dtype
    assert (result is given) == bool(options.get("inplace"))
    assert_normalized(X, lengths, result, norm, axis, 2.5)


@st.composite
def matrices(draw):
    """Short, long and empty rows; maybe unsorted, maybe with duplicates."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, p = draw(st.sampled_from([(1, 1), (900, 12), (60, 90), (6, 6000)]))
    lengths = np.minimum(rng.pareto(1, n) * draw(st.sampled_from([0, 0.01, 0.3])) * p, p)
    order = draw(st.sampled_from(["sorted", "unsorted", "duplicates", "one duplicate"]))
    rows = [rng.choice(p, int(k), replace=order == "duplicates") for k in lengths]
    rows = rows if order in ("unsorted", "duplicates") else list(map(np.sort, rows))
    if order == "one duplicate":
        k = rng.integers(n)
        rows[k] = np.append(rows[k], rows[k][-1:])
    index = draw(st.sampled_from([np.int32, np.int64]))
    dtype = draw(st.sampled_from(["f8", "f4", "c16", "g", "i4", "u1"]))
    X = sp.csr_array((n, p))
    X.indices = np.concatenate(rows).astype(index)
    X.indptr = np.cumsum([0, *map(len, rows)], dtype=index)
    X.data = values(len(X.indices), dtype)
    format = draw(st.sampled_from(["csr", "csc", "coo", "bsr"]))
    if format == "bsr":
        blocks = values((len(X.data), 2, 3), dtype)
        return sp.bsr_array((blocks, X.indices, X.indptr), (2 * n, 3 * p))
    return X.T if format == "csc" else X.asformat(format)


@given(matrices(), st.sampled_from(NORMS), st.sampled_from([0, 1]), st.sampled_from(MODES))
def test_sparse(X, norm, axis, mode):
    norm = "l1" if X.dtype.kind == "c" and norm == "sum" else norm
    data, rows, columns = (x.copy() for x in stored(X))
    dense = np.zeros(X.shape, np.result_type(data, float))
    np.add.at(dense, (rows, columns), data)
    options = options_for(mode if X.dtype.kind in "fc" else "copy", X)
    with grain(512):
        lengths = norms(X, norm, axis=axis)
        assert_same(norms(X, norm, axis=axis, n_threads=1), lengths)
        result = normalize(X, norm, axis=axis, **options)
    assert_normalized(dense, lengths, None, norm, axis, 1)
    assert_array_equal(stored(result)[1:], (rows, columns))
    lengths = np.where(lengths != 0, lengths, 1)[rows if axis else columns]
    tolerance = 2 * np.finfo(np.float32 if X.dtype == "f4" else float).eps
    assert_allclose(stored(result)[0], data / lengths.astype(np.longdouble), rtol=tolerance)


@pytest.mark.parametrize("format", ["csr", "coo"])
@AXES
def test_duplicates_in_many_bands(format, axis):
    rng = np.random.default_rng(0)
    indptr = np.cumsum([0, *rng.poisson(300, 199), 40_000])
    X = sp.csr_array((values(indptr[-1]), rng.integers(500, size=indptr[-1]), indptr))
    X = X.asformat(format)
    assert_allclose(norms(X, axis=axis), exact_norms(X.toarray(), "l2", axis), rtol=1e-14)


def test_unsorted_rows_beyond_the_stamps():
    """More rows than a stamp can count, and more columns than there are stamps."""
    indices = np.tile([2**40, 0], 70_000)
    X = sp.csr_array((np.tile([3.0, 4], 70_000), indices, np.arange(0, 140_001, 2)))
    assert (norms(X) == 5).all()
    X.indices[2 * 65_535] = 0
    assert np.flatnonzero(norms(X, n_threads=1) == 7).tolist() == [65_535]


@pytest.mark.parametrize(
    "kind", [np.array, sp.coo_array, sp.csr_array, pd.Series, da.from_array]
)
def test_a_1d_array_is_one_column(kind):
    X = kind(np.array([3.0, 0, -4]))
    assert to_numpy(norms(X)).tolist() == [3, 0, 4]
    assert to_numpy(norms(X, axis=-1)).tolist() == [5]
    assert_allclose(to_numpy(normalize(X, axis=0)), [0.6, 0, -0.8])
    with pytest.raises(ValueError, match="pass axis=0"):
        normalize(X)


@pytest.mark.parametrize("norm", ["l1", "l2", "max"])
@AXES
def test_scikit_learn_agrees(norm, axis):
    X = sparse((50, 30))
    expected = preprocessing.normalize(X, norm, axis=axis)
    assert_allclose(normalize(X, norm, axis=axis).toarray(), expected.toarray(), rtol=1e-14)


@pytest.mark.parametrize("convert", [np.array, np.asfortranarray, sp.csr_array, sp.csc_array])
@AXES
def test_no_bit_depends_on_the_threads(convert, axis, fine_grain):
    X = convert(sparse((5000, 40), density=0.5).toarray())
    assert_same(*(to_numpy(normalize(X, axis=axis, n_threads=k)) for k in (1, 3)))


@pytest.mark.parametrize("format", [None, *ARRAY_FORMATS])
@AXES
def test_in_place_allocates_a_few_values_a_line(format, axis):
    X = values((3000, 600)) if format is None else sparse((3000, 600), format, density=0.9)
    normalize(X, axis=axis)
    assert peak_bytes(lambda: normalize(X, axis=axis, inplace=True)) < 1_200_000


def test_shuffled_coordinates_are_not_copied():
    X = reversed_coo(values((3000, 600)))
    assert peak_bytes(lambda: normalize(X, inplace=True)) < X.data.nbytes / 3


def test_counts_go_to_float32_in_one_pass():
    X = sp.csr_array(np.random.default_rng(0).poisson(1, (4000, 500)).astype(np.int32))
    result = normalize(X, "sum", target=1e4, dtype=np.float32)
    assert type(result) is sp.csr_array
    assert_same(result, (X.data * (1e4 / X.sum(axis=1)).repeat(np.diff(X.indptr))).astype("f4"))
    size = result.data.nbytes + result.indices.nbytes + result.indptr.nbytes
    assert peak_bytes(lambda: normalize(X, "sum", target=1e4, dtype="f4")) < size + 24 * 4000


@AXES
def test_a_memory_map_is_written_through(axis, tmp_path):
    X = values((300, 20))
    np.save(tmp_path / "X.npy", X)
    normalize(np.load(tmp_path / "X.npy", "r+"), axis=axis, inplace=True).flush()
    assert_same(np.load(tmp_path / "X.npy"), normalize(X, axis=axis))


def test_refusals():
    X = values((3, 2))
    for options, message in [
        ({"norm": "L2"}, "norm must be one of 'l2'"),
        ({"norm": 2}, "norm must be one of"),
        ({"axis": 2}, "axis must be 1"),
        ({"axis": None}, "axis must be 1"),
        ({"target": np.ones(3)}, "target must be one real number"),
        ({"target": np.nan}, "target must be finite"),
        ({"out": X}, "cannot be combined"),
        ({"dtype": "f4"}, "dtype= asks for float32"),
    ]:
        assert_refused(message, normalize, X, inplace=True, **options)
    assert_refused("cannot hold the result", normalize, X.astype(int), inplace=True)
    assert_refused("overlap", normalize, X[1:], out=X[:-1])
    assert_refused("cannot be written to", normalize, pd.DataFrame(X), inplace=True)
    assert_refused("a Dask array", normalize, da.from_array(X), inplace=True)
    assert_refused("needs real data", norms, da.from_array(X * 1j), "sum")


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr"])
@pytest.mark.parametrize("position", [0, -1])
@pytest.mark.parametrize("index", [-1, 600])
@AXES
def test_a_bad_index_is_refused_before_any_write(format, position, index, axis, fine_grain):
    X = sparse((600, 60), format)
    (X.coords[0] if format == "coo" else X.indices)[position] = index
    assert_refused("out of range", normalize, X, axis=axis, inplace=True)
    if format == ("csc" if axis else "csr"):
        assert_refused("out of range", normalize, X, "sum", axis=axis, inplace=True)


@pytest.mark.parametrize("convert", [np.array, sp.csr_array, sp.csc_array])
@pytest.mark.parametrize("scale", [2.0**-149, 2.0**125])
def test_float32_whose_factors_are_beyond_its_range(convert, scale):
    result = normalize(convert(np.float32([[3, 4]]) * np.float32(scale)))
    assert_same(to_numpy(result), np.float32([[0.6, 0.8]]))


@pytest.mark.parametrize("n_rows", [140_000, 1_600_000])
@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_rows_measured_in_bands(n_rows, dtype):
    rng = np.random.default_rng(0)
    columns = [np.unique(rng.integers(n_rows, size=n)) for n in (9001, 0, 3, 4000, 0)]
    indices, indptr = np.concatenate(columns), np.cumsum([0, *map(len, columns)])
    X = sp.csc_array((values(len(indices), dtype), indices, indptr), (n_rows, 5))
    assert_allclose(norms(X, "l1"), abs(X.astype(float)).sum(axis=1), rtol=1e-15)


def test_dask_chunks_of_which_only_some_overflow():
    result = normalize(da.from_array(np.array([[1, 1, 1.5e308, 1.5e308]]), (1, 2)))
    assert_allclose(result.compute(), [[0, 0, 0.5**0.5, 0.5**0.5]], rtol=5e-16, atol=1e-300)


@pytest.mark.parametrize(
    ("format", "shape"),
    [
        ("coo", (2000, 2**22)),
        ("coo", (2, 2)),
        ("coo", (1, 2**22)),
        ("csr", (1, 1000)),
        ("csr", (1, 2**20)),
    ],
)
def test_summing_duplicates_takes_a_few_bytes_an_entry(format, shape):
    n, rng = 2_000_000, np.random.default_rng(0)
    rows, columns = (rng.integers(k, size=n, dtype="i4") for k in shape)
    arrays = ((rows, columns),) if format == "coo" else (columns, np.int32([0, n]))
    X = getattr(sp, f"{format}_array")((np.ones(n), *arrays), shape)
    expected = sp.linalg.norm(sp.csr_array(X.copy()), axis=1)
    assert_allclose(norms(X), expected, rtol=1e-14)
    assert peak_bytes(lambda: normalize(X, inplace=True)) < 5 * n
