"""Contenders for whole fits. Their calls return (coefficients, intercepts)."""

from contextlib import nullcontext

import numpy as np

import rowscale

N_REPLICATES = 10


def ours(case, X, y, weights):
    if case.task != "bootstrap":
        return _fit(case, X, y, weights, rowscale.sklearn.patched)
    out = np.empty_like(X), np.empty_like(y)
    return _bootstrap(len(y), lambda w: rowscale.center_and_rescale(X, y, w, out=out))


def reference(case, X, y, weights):
    from sklearn.linear_model._base import _preprocess_data

    if case.task != "bootstrap":
        return _fit(case, X, y, weights, nullcontext)
    options = {"fit_intercept": True, "check_input": False}
    return _bootstrap(len(y), lambda w: _preprocess_data(X, y, sample_weight=w, **options))


def _fit(case, X, y, weights, context):
    from sklearn import linear_model

    def call():
        model = getattr(linear_model, case.task)().fit(X, y, sample_weight=weights)
        return model.coef_, model.intercept_

    call.context = context  # entered outside the timed region
    return call


def _bootstrap(n_rows, prepare):
    draws = np.random.default_rng(0).poisson(1, (N_REPLICATES, n_rows)).astype(float)

    def fit(weights):
        X, y, X_offset, y_offset, *_ = prepare(weights)
        coef = np.linalg.solve(X.T @ X, X.T @ y)
        return coef, y_offset - X_offset @ coef

    return lambda: tuple(map(np.array, zip(*map(fit, draws), strict=True)))
