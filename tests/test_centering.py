import math

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.sparse.linalg import LinearOperator, lsqr

from rowscale import center_and_rescale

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
        (np.ones((2, 2)), [1e308, 1e308], "sums to infinity"),
        (np.ma.array(np.ones(2), mask=[0, 1]), [1, 1], "X has masked values"),
    ],
)
def test_no_mean_to_subtract(X, w, message):
    assert_refused(message, center_and_rescale, X, None, w, inplace=True)
