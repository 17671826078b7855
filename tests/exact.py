"""Weighted least squares in rational arithmetic, and the error of a fit against it."""

from fractions import Fraction
from itertools import product

import numpy as np
import scipy.linalg

as_fractions = np.vectorize(Fraction, otypes=[object])


def _solve(matrix, right):
    rows = np.column_stack([matrix, right])
    for k in range(len(rows)):
        rows[k] = rows[k] / rows[k, k]
        for i in set(range(len(rows))) - {k}:
            rows[i] = rows[i] - rows[i, k] * rows[k]
    return rows[:, -1]


def exact_fit(X, y, w, fit_intercept=False, alpha=0):
    """The coefficients, the intercept and the loss. A tiny alpha gives the least norm."""
    X, y, w = (as_fractions(np.asarray(x, float)) for x in (X, y, w))
    X_mean, y_mean = (w @ x / w.sum() * fit_intercept for x in (X, y))
    X, y = X - X_mean, y - y_mean
    coef = _solve(X.T * w @ X + np.diag([Fraction(alpha)] * X.shape[1]), X.T * w @ y)
    return coef.astype(float), float(y_mean - X_mean @ coef), float(w @ (y - X @ coef) ** 2)


def _rescaled(x, w, fit_intercept):
    return ((x - np.average(x, 0, w) * fit_intercept).T * np.sqrt(w)).T


def error_of(coef, exact, X, w, fit_intercept):
    """Relative to the largest coefficient, with columns of unit norm."""
    norms = np.linalg.norm(_rescaled(X, w, fit_intercept), axis=0)
    return abs((coef - exact) * norms).max() / abs(exact * norms).max()


def assert_accurate(fit, X, y, w, fit_intercept, scales=(1,)):
    """Within 1e-10 of the exact coefficients, or within ten times the error of a QR.

    Other `scales` of the weights give the same problem, but round its rows differently.
    """
    coef, _, rss = exact_fit(X, y, w, fit_intercept)
    errors = []
    for step, scale in product((1, -1), scales):  # one QR's error may be small by luck
        basis, triangle = np.linalg.qr(_rescaled(X, w * scale, fit_intercept)[::step])
        by_qr = scipy.linalg.solve_triangular(
            triangle, _rescaled(y, w * scale, fit_intercept)[::step] @ basis
        )
        errors.append(error_of(by_qr, coef, X, w, fit_intercept))
    assert fit.rank == X.shape[1]
    assert error_of(fit.coef, coef, X, w, fit_intercept) <= max(1e-10, 10 * max(errors))
    size = np.linalg.norm(_rescaled(np.column_stack([X * coef, y]), w, fit_intercept))
    assert abs(np.sqrt(fit.rss) - np.sqrt(rss)) <= 1e-9 * np.sqrt(rss) + 1e-14 * size
