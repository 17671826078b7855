import math

import array_api_strict as strict
import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.sparse.linalg import LinearOperator, lsqr

from rowscale import CenteredOperator, center_and_rescale

from .support import (
    FORMATS,
    LAYOUTS,
    MODES,
    assert_refused,
    assert_same,
    laid_out,
    options_for,
    sparse,
    unchanged,
    values,
    weights,
)


def test_the_three_point_line():
    data = center_and_rescale([[0], [1], [2]], [1, 2, 5], [1, 1, 4])
    coef = lsqr(data.X, data.y)[0]
    assert_allclose(coef, [15 / 7])
    assert_allclose(data.y_offset - data.X_offset @ coef, 13 / 21)


@pytest.mark.parametrize("format", ["dense", "csr", "csc"])
@pytest.mark.parametrize("y_shape", [(200,), (200, 3)])
@pytest.mark.parametrize("mode", MODES)
def test_matches_statsmodels(format, y_shape, mode):
    from statsmodels.regression.linear_model import WLS

    X, y, w = sparse((200, 6)), values(y_shape, seed=3) + 5, weights(200)
    design = np.column_stack([np.ones(200), X.toarray()])
    expected = np.array([WLS(t, design, w).fit().params for t in y.reshape(200, -1).T])
    X = X.toarray() if format == "dense" else X.asformat(format)
    data = center_and_rescale(X, y, w, **options_for(mode, X, y))
    targets = data.y.reshape(200, -1).T
    coef = np.array([lsqr(data.X, t, atol=1e-14, btol=1e-14)[0] for t in targets])
    assert_allclose(coef, expected[:, 1:], atol=1e-10)
    assert_allclose(data.y_offset - coef @ data.X_offset, expected[:, 0])
    assert np.shape(data.y_offset) == y_shape[1:]


@pytest.mark.parametrize("order", "CF")
def test_float32_means_with_a_large_offset_stay_accurate(order):
    n = 3_000_000
    X = laid_out((values((n, 2)) + 1e5).astype("f4"), order)
    w = weights(n, "f4")
    exact = [math.fsum(w.astype("f8") * x) / math.fsum(w.astype("f8")) for x in X.T]
    data = center_and_rescale(X, None, w)
    assert_allclose(data.X_offset, exact, rtol=1e-13)
    assert_same(data.X, ((X - data.X_offset) * np.sqrt(w)[:, None]).astype("f4"))


@pytest.mark.parametrize("shape", [(9001, 3), (4095, 70), (4096, 9), (513, 1025)], ids=str)
@pytest.mark.usefixtures("fine_grain")
def test_layout_and_thread_count_change_no_bit(shape):
    X, w = values(shape), weights(shape[0])
    expected = center_and_rescale(X, None, w, n_threads=1)
    assert_allclose(expected.X_offset, np.average(X, axis=0, weights=w), atol=1e-14)
    for n_threads, layout in enumerate(LAYOUTS, 2):
        data = center_and_rescale(laid_out(X, layout), None, w, True, n_threads=n_threads)
        assert_same(data.X_offset, expected.X_offset)
        assert_same(data.X, expected.X)


@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
def test_sparse_results_do_not_depend_on_the_thread_count(format):
    X, w, v = sparse((3000, 400), format), weights(3000), values(400)
    one, many = (center_and_rescale(X, None, w, n_threads=n) for n in (1, 5))
    assert_allclose(one.X_offset, w @ X.toarray() / w.sum(), atol=1e-14)
    assert_same(many.X_offset, one.X_offset)
    assert_same(many.X @ v, one.X @ v)
    assert_same(many.X.T @ w, one.X.T @ w)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("dtype", ["f8", "f4", "c16", "i1"])
@pytest.mark.usefixtures("fine_grain")
def test_the_operator_equals_the_dense_result(format, dtype):
    X, w = sparse((90, 60), format, dtype, "matrix"), weights(90)
    with unchanged(X):
        operator = center_and_rescale(X, None, w).X
    full = center_and_rescale(X.toarray(), None, w).X
    assert isinstance(operator, LinearOperator)
    assert type(operator) is CenteredOperator
    assert (operator.shape, operator.dtype) == (full.shape, full.dtype)
    for ours, theirs in [
        (operator, full),
        (operator.H, full.conj().T),
        (operator.T, full.T),
    ]:
        for tail in [(), (1,), (4,)]:
            for x in (values((theirs.shape[1], *tail), kind) for kind in ("f8", "f4", "c16")):
                actual, expected = ours @ x, theirs @ x
                assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
                assert_allclose(actual, expected, atol=1e-5 if dtype == "f4" else 1e-9)


def test_in_place_the_operator_wraps_the_callers_matrix():
    X = sp.csr_array(np.eye(2))
    assert center_and_rescale(X, None, [4, 9], inplace=True).X.matrix is X
    assert X.data.tolist() == [2, 3]


@pytest.mark.parametrize("format", ["csr", "coo"])
def test_a_one_dimensional_sparse_X_is_a_column(format):
    data = center_and_rescale(sp.coo_array([0.0, 3.0]).asformat(format), None, [4, 2])
    assert data.X_offset == 1
    assert_allclose(data.X @ np.ones(1), [-2, 2 * np.sqrt(2)])


def test_sparse_y_comes_back_dense_or_is_refused():
    X, y, w = values((9, 2)), sparse((9, 2)), weights(9)
    assert_same(center_and_rescale(X, y, w).y, center_and_rescale(X, y.toarray(), w).y)
    assert_refused("y is sparse.*toarray", center_and_rescale, X, y, w, inplace=True)


def test_weights_may_be_a_column_of_X():
    X = np.abs(values((50, 3)))
    expected = center_and_rescale(X, None, X[:, 0].copy()).X
    assert_same(center_and_rescale(X, None, X[:, 0], inplace=True).X, expected)


@pytest.mark.parametrize(
    ("X", "w", "message"),
    [
        (np.ones((2, 2)), [0, 0], "sums to zero"),
        (np.ones((0, 2)), [], "sums to zero"),
        (np.ma.array(np.ones(2), mask=[0, 1]), [1, 1], "X has masked values"),
    ],
)
def test_no_mean_to_subtract(X, w, message):
    assert_refused(message, center_and_rescale, X, None, w, inplace=True)


CONTAINERS = {
    "C": np.array,
    "F": np.asfortranarray,
    "pandas": pd.DataFrame,
    "polars": lambda X: pl.DataFrame(X, orient="row"),
    "dask": lambda X: da.from_array(X, chunks=(3, 1)),
    "strict": strict.asarray,
    **{format: lambda X, format=format: sp.coo_array(X).asformat(format) for format in FORMATS},
}


def as_array(X):
    return X @ np.eye(X.shape[1]) if isinstance(X, LinearOperator) else np.asarray(X)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("n_absent", [0, 4])
def test_a_constant_column_becomes_exact_zeros(container, dtype, n_absent):
    X = np.column_stack([np.full(20, 0.1), values(20), np.full(20, 1.7e10 / 3)]).astype(dtype)
    w = 1 / np.arange(1, 21)
    X[:n_absent], w[:n_absent] = 7, 0
    data = center_and_rescale(CONTAINERS[container](X), None, w)
    assert not as_array(data.X)[:, ::2].any()
    assert as_array(data.X)[n_absent:, 1].all()
    assert np.asarray(data.X_offset)[::2].tolist() == X[-1, ::2].tolist()
    if container in FORMATS:
        assert not (data.X.T @ values(20))[::2].any()


@pytest.mark.parametrize("convert", [np.array, sp.csr_array])
@pytest.mark.parametrize("dtype", ["g", "c8", "G", "i8"])
def test_constant_columns_of_the_rarer_dtypes(convert, dtype):
    X = np.repeat(values((1, 5), dtype), 20, axis=0)
    assert not as_array(center_and_rescale(convert(X), None, weights(20)).X).any()


def test_a_sparse_column_is_constant_only_if_its_sums_are():
    # Both columns store three ones and have the mean 1, but only the first is constant.
    X = sp.coo_array(
        ([1, 0.5, 0.5, 1, 1, 1, 1], ([0, 1, 1, 2, 0, 1, 1], [0, 0, 0, 0, 1, 1, 1]))
    )
    assert as_array(center_and_rescale(X, None, None).X).tolist() == [[0, 0], [0, 1], [0, -1]]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    ("x", "w", "mean"),
    [
        ([1.7e9, 1.8e9], np.exp([690, 691]), (1.7e9 + 1.8e9 * np.e) / (1 + np.e)),
        ([1e-5, 3e-5], [1e-320, 1e-320], 2e-5),
        ([1, 3], [1e308, 1e308], 2),
        ([1e300, 3e300], [1e10, 1e10], 2e300),
        ([1e-300, 3e-300], [1e-30, 1e-30], 2e-300),
        ([1, 3], np.float32([3e38, 3e38]), 2),
    ],
)
def test_the_scale_of_the_weights_does_not_matter(container, x, w, mean):
    X = CONTAINERS[container](np.tile(x, 4)[:, None] * 1.0)
    w = np.tile(w, 4)
    lazy = {"dask": da.from_array(w, 5), "strict": strict.asarray(w)}
    for given in (w, lazy.get(container, w)):
        assert_allclose(center_and_rescale(X, None, given).X_offset, [mean], rtol=1e-15)


@pytest.mark.parametrize("format", ["csr", "csc", "bsr"])
@pytest.mark.parametrize("index", ["u2", "i1", ">i4", "u8"])
def test_the_operator_takes_assigned_index_dtypes(format, index):
    X, w = sparse((12, 6), format), weights(12)
    full = center_and_rescale(X.toarray(), None, w).X
    X.indices, X.indptr = X.indices.astype(index), X.indptr.astype(index)
    operator = center_and_rescale(X, None, w, inplace=True).X
    for tail in [(), (2,)]:
        assert_allclose(operator @ values((6, *tail)), full @ values((6, *tail)))
        assert_allclose(operator.T @ values((12, *tail)), full.T @ values((12, *tail)))


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr"])
@pytest.mark.parametrize("bad", [-1, 10**9])
def test_the_operator_refuses_indices_that_were_spoilt_later(format, bad):
    operator = center_and_rescale(sparse((12, 12), format), None, 1).X
    (operator.matrix.col if format == "coo" else operator.matrix.indices)[-1] = bad
    for side in (operator, operator.T):
        for x in (np.ones(12), np.ones((12, 2))):
            with pytest.raises(ValueError, match="out of range"):
                side @ x


@pytest.mark.skipif(not hasattr(LinearOperator, "rdot"), reason="SciPy 1.18 added batches")
def test_the_operator_takes_batches():
    X, w = sparse((5, 3), density=0.8), weights(5)
    operator, full = (center_and_rescale(x, None, w).X for x in (X, X.toarray()))
    assert_allclose(operator.matvec(values((3, 3))), values((3, 3)) @ full.T)
    assert_allclose(operator.rmatvec(values((2, 5, 5))), values((2, 5, 5)) @ full)
    assert operator.matvec(np.empty((0, 3))).shape == (0, 5)
    assert_allclose(operator @ values((3, 3, 2)), full @ values((3, 3, 2)))


def test_the_operator_does_not_change_behind_the_callers_back():
    X = sp.csr_array((3, 3))
    X.data, X.indices, X.indptr = values(5), np.int64([2, 0, 1, 2, 1]), np.int64([0, 3, 5, 5])
    data, u = center_and_rescale(X, None, [1, 4, 9]), values(3)
    before = data.X.T @ u, data.X @ u
    data.X.matrix.max()  # sorts it in place
    data.sample_weight_sqrt[:] = data.X_offset[:] = 0
    assert_allclose((data.X.T @ u, data.X @ u), before, rtol=1e-14)


@pytest.mark.parametrize("container", ["C", "F", "strict", "csr"])
def test_an_outlier_in_the_first_row_costs_no_digits(container):
    x = np.random.default_rng(0).random(100_000)
    x[0] = 1e12
    offsets = center_and_rescale(CONTAINERS[container](x[:, None]), None, None).X_offset
    assert_allclose(offsets, math.fsum(x) / len(x), rtol=1e-13)
    assert center_and_rescale([1e308, -1e308], None, None).X_offset == 0


@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
def test_a_nan_spoils_no_constant_column_beside_it(format):
    X = np.column_stack([np.full(20, 0.1), np.arange(20)]).astype("f4")
    X[3, 1] = np.nan
    data = center_and_rescale(CONTAINERS[format](X), None, 1 / np.arange(1, 21))
    assert (data.X_offset[0], (data.X.T @ np.ones(20))[0]) == (X[0, 0], 0)


def test_columns_that_only_look_constant_under_peaked_weights():
    X, w = sparse((30, 200), density=0.5), np.exp(-20.0 * np.arange(30))
    ours, full = (as_array(center_and_rescale(x, None, w).X) for x in (X, X.toarray()))
    assert_allclose(ours[3:], full[3:], rtol=1e-9)
