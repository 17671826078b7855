"""Weighted least squares in rational arithmetic, and the error of a fit against it."""

from fractions import Fraction
from itertools import product

import numpy as np
import scipy.linalg

LEAST_NORM = Fraction(1, 10**80)  # as a penalty, it picks the coefficients of least norm


def _as_integers(values):
    """Python integers, and the power of two that they are to be divided by."""
    ratios = [x.as_integer_ratio() for x in np.ravel(values).tolist()]
    unit = max([denominator for _, denominator in ratios], default=1)
    integers = np.array([a * (unit // b) for a, b in ratios], object)
    return integers.reshape(np.shape(values)), unit


def _solve(matrix, right):
    """Bareiss's elimination, in which every division is exact."""
    rows, last = np.column_stack([matrix, right]), 1
    for k in range(len(rows)):
        pivot = rows[k].copy()
        rows = (rows * pivot[k] - np.outer(rows[:, k], pivot)) // last
        rows[k], last = pivot, pivot[k]
    return np.array([Fraction(x, last) for x in rows[:, -1]], object)


def _products(X, y, w, fit_intercept):
    """Integers with the products of `[X, y]`, what they are to be divided by, and the means."""
    (X, X_unit), (y, y_unit), (w, w_unit) = map(_as_integers, (X, y, np.asarray(w, float)))
    table, unit = np.column_stack([X * y_unit, y * X_unit]), X_unit * y_unit
    sums, total = w @ table * fit_intercept, w.sum()
    products = table.T * w @ table * total - np.outer(sums, sums)
    return products, total * w_unit * unit**2, sums * Fraction(1, total * unit)


def _loss(products, divisor, coef):
    terms = np.array([*map(Fraction, coef), -1], object)
    return float(terms @ products @ terms / divisor)


def exact_fit(X, y, w, fit_intercept=False, alpha=0):
    """The coefficients, the intercept and the loss."""
    products, divisor, means = _products(X, y, w, fit_intercept)
    penalty, over = (Fraction(alpha) * divisor).as_integer_ratio()
    identity = np.eye(len(products) - 1, dtype=int).astype(object)
    coef = _solve(products[:-1, :-1] * over + identity * penalty, products[:-1, -1] * over)
    intercept = float(means[-1] - means[:-1] @ coef)
    return coef.astype(float), intercept, _loss(products, divisor, coef)


def exact_loss(coef, X, y, w, fit_intercept):
    """Of these coefficients, with the best intercept for them."""
    return _loss(*_products(X, y, w, fit_intercept)[:2], np.asarray(coef, float).tolist())


def _rescaled(x, w, fit_intercept):
    return ((x - np.average(x, 0, w) * fit_intercept).T * np.sqrt(w)).T


def error_of(coef, exact, X, w, fit_intercept):
    """Relative to the largest coefficient, with columns of unit norm."""
    norms = np.linalg.norm(_rescaled(X, w, fit_intercept), axis=0)
    return abs((coef - exact) * norms).max() / abs(exact * norms).max()


def independent_columns(X, w, fit_intercept):
    """The first columns that span all the others, exactly."""
    rows, last, pivots = _products(X, X[:, 0], w, fit_intercept)[0], 1, []
    for k in range(X.shape[1]):
        if (pivot := rows[k].copy())[k]:
            rows = (rows * pivot[k] - np.outer(rows[:, k], pivot)) // last
            last = pivot[k]
            pivots.append(k)
    return pivots


def allowed_error(X, y, w, fit_intercept, scales=(1,)):
    """1e-10, or ten times the error of a QR, for X of full rank.

    Other `scales` of the weights give the same problem, but round its rows differently.
    """
    coef, errors = exact_fit(X, y, w, fit_intercept)[0], []
    for step, scale in product((1, -1), scales):  # one QR's error may be small by luck
        basis, triangle = np.linalg.qr(_rescaled(X, w * scale, fit_intercept)[::step])
        by_qr = scipy.linalg.solve_triangular(
            triangle, _rescaled(y, w * scale, fit_intercept)[::step] @ basis
        )
        errors.append(error_of(by_qr, coef, X, w, fit_intercept))
    return max(1e-10, 10 * max(errors))


def assert_accurate(fit, X, y, w, fit_intercept, scales=(1,)):
    coef, _, rss = exact_fit(X, y, w, fit_intercept)
    assert fit.rank == X.shape[1]
    allowed = allowed_error(X, y, w, fit_intercept, scales)
    assert error_of(fit.coef, coef, X, w, fit_intercept) <= allowed
    size = np.linalg.norm(_rescaled(np.column_stack([X * coef, y]), w, fit_intercept))
    assert abs(np.sqrt(fit.rss) - np.sqrt(rss)) <= 1e-9 * np.sqrt(rss) + 1e-14 * size
