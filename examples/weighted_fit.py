"""Fit weighted least squares to real data, then time a large matrix."""

import timeit
import tracemalloc

import numpy as np
import scipy.sparse
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression
from sklearn.linear_model._base import _rescale_data

import rowscale


def fit_diabetes():
    # Efron, Hastie, Johnstone and Tibshirani (2004), as shipped with scikit-learn.
    features, y = load_diabetes(return_X_y=True)
    X = np.column_stack([np.ones(len(y)), features])
    # The residuals grow with the prediction, so trust the low predictions more.
    weights = 1 / (X @ np.linalg.lstsq(X, y)[0])
    model = LinearRegression().fit(features, y, sample_weight=weights)

    rowscale.rescale_data(X, y, weights, inplace=True)
    coef = np.linalg.lstsq(X, y)[0]

    np.testing.assert_allclose(coef, [model.intercept_, *model.coef_])
    print(f"Weighted fit to {len(y)} diabetes patients agrees with scikit-learn:")
    print(f"  intercept {coef[0]:.3f}, BMI coefficient {coef[3]:.3f}")


def time_large_matrix(n_rows=1_000_000, per_row=20):
    rng = np.random.default_rng(0)
    columns = rng.integers(50, size=(n_rows, per_row)) + 50 * np.arange(per_row)
    indptr = np.arange(n_rows + 1) * per_row
    X = scipy.sparse.csr_matrix((rng.random(columns.size), columns.ravel(), indptr))
    y, weights = rng.random(n_rows), rng.uniform(0.9, 1.1, n_rows)
    ours, theirs = rowscale.rescale_data(X, y, weights), _rescale_data(X, y, weights)
    assert (ours[0] != theirs[0]).nnz == 0

    print(f"CSR, {n_rows:,} rows of {per_row} values, inplace=True:")
    for name, rescale in (
        ("rowscale", rowscale.rescale_data),
        ("dia_matrix", _rescale_data),
    ):

        def call(rescale=rescale):
            rescale(X, y, weights, inplace=True)

        seconds = min(timeit.repeat(call, number=1, repeat=7))
        tracemalloc.start()
        call()
        megabytes = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(f"  {name:10} {seconds * 1e3:6.1f} ms {megabytes:6.1f} MB extra")


if __name__ == "__main__":
    fit_diabetes()
    time_large_matrix()
