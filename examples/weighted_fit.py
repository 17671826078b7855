"""A weighted fit to real data, and then two timings, all beside scikit-learn."""

import timeit
import tracemalloc

import numpy as np
import scipy.sparse
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression
from sklearn.linear_model._base import _rescale_data

import rowscale

rng = np.random.default_rng(0)


def compare(title, ours, theirs):
    print(title)
    for name, call in ("rowscale", ours), ("scikit-learn", theirs):
        seconds = min(timeit.repeat(call, number=1, repeat=5))
        tracemalloc.start()
        call()
        megabytes = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(f"  {name:12} {seconds * 1e3:6.1f} ms {megabytes:6.1f} MB extra")


def fit_diabetes():
    # Efron, Hastie, Johnstone and Tibshirani (2004), as shipped with scikit-learn.
    X, y = load_diabetes(return_X_y=True)
    # The residuals grow with the prediction, so trust the low predictions more.
    weights = 1 / LinearRegression().fit(X, y).predict(X)
    fit = rowscale.lstsq(X, y, weights, fit_intercept=True)
    model = LinearRegression().fit(X, y, weights)

    np.testing.assert_allclose([fit.intercept, *fit.coef], [model.intercept_, *model.coef_])
    print(f"Weighted fit to {len(y)} diabetes patients agrees with scikit-learn:")
    print(f"  intercept {fit.intercept:.3f}, BMI coefficient {fit.coef[2]:.3f}")


def time_rescaling(n_rows=1_000_000, per_row=20):
    columns = rng.integers(50, size=(n_rows, per_row)) + 50 * np.arange(per_row)
    indptr = np.arange(n_rows + 1) * per_row
    X = scipy.sparse.csr_matrix((rng.random(columns.size), columns.ravel(), indptr))
    y, weights = rng.random(n_rows), rng.uniform(0.9, 1.1, n_rows)
    ours, theirs = rowscale.rescale_data(X, y, weights), _rescale_data(X, y, weights)
    assert (ours[0] != theirs[0]).nnz == 0
    compare(
        f"Rescaling CSR in place, {n_rows:,} rows of {per_row} values:",
        lambda: rowscale.rescale_data(X, y, weights, inplace=True),
        lambda: _rescale_data(X, y, weights, inplace=True),
    )


def time_fit(n_rows=500_000, n_columns=30):
    X, weights = rng.random((n_rows, n_columns)), rng.uniform(0.5, 2, n_rows)
    y = X.sum(axis=1) + rng.normal(size=n_rows)

    def ours():
        return rowscale.lstsq(X, y, weights, fit_intercept=True).coef

    def theirs():
        return LinearRegression().fit(X, y, weights).coef_

    np.testing.assert_allclose(ours(), theirs())
    compare(f"A weighted fit in one pass, {n_rows:,} x {n_columns}:", ours, theirs)


if __name__ == "__main__":
    fit_diabetes()
    time_rescaling()
    time_fit()
