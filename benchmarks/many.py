"""Contenders for many fits in one call. Their calls return (coefficients, None).

The `vector` is a matrix of weights, or the pair (weights, group labels).
"""

from itertools import pairwise

import numpy as np
from scipy.sparse import issparse

import rowscale

from .fits import as_tabmat

N_CHECKED = 4


def draw(case, rng):
    n, k = case.n_rows, case.n_fits
    if case.task == "replicates":
        return rng.poisson(1, (n, k)).astype(case.weights)
    labels = rng.integers(k, size=n)
    if case.weights == "text labels":
        labels = np.char.add("store ", np.arange(k).astype("U6"))[labels]
    return rng.uniform(0.5, 1.5, n), labels


def ours(case, X, y, vector):
    weights, groups = vector if case.task == "groups" else (vector, None)
    return lambda: (rowscale.lstsq(X, y, weights, groups=groups).coef, None)


def numpy(case, X, y, vector):
    """For weights, their product with each row's pairs. For groups, sorting and a loop."""

    def by_product():
        table, sums = np.column_stack([X, y]), 0
        rows, columns = np.triu_indices(X.shape[1], m=table.shape[1])
        for start in range(0, len(X), 1000):
            block = table[start : start + 1000].T.copy()
            sums += block[rows] * block[columns] @ vector[start : start + 1000]
        products = np.empty((case.n_fits, table.shape[1], table.shape[1]))
        products[:, rows, columns] = products[:, columns, rows] = sums.T
        return np.linalg.solve(products[:, :-1, :-1], products[:, :-1, -1:])[..., 0], None

    def by_sorting():
        order = vector[1].argsort()
        rows, targets, weights, labels = (x.take(order, 0) for x in (X, y, *vector))
        bounds = [0, *(np.flatnonzero(labels[1:] != labels[:-1]) + 1).tolist(), len(X)]
        coef = []
        for start, stop in pairwise(bounds):
            own, weighted = rows[start:stop], rows[start:stop].T * weights[start:stop]
            if len(own) < X.shape[1]:
                coef.append(by_svd(own, targets[start:stop], weights[start:stop]))
            else:
                coef.append(np.linalg.solve(weighted @ own, weighted @ targets[start:stop]))
        return np.array(coef), None

    if not issparse(X) and not is_singular(case):
        return by_sorting if case.task == "groups" else by_product


def sandwiches(case, X, y, vector):
    """tabmat makes only X'SX, from weights laid out for it beforehand."""
    if case.task == "groups" or is_singular(case):
        return None
    matrix, rows = as_tabmat(X), np.ascontiguousarray(vector.T, float)

    def call():
        return [matrix.sandwich(weights) for weights in rows], None

    def solved(grams):
        pairs = zip(some(grams), some(rows), strict=True)
        return [np.linalg.solve(XtX, (weights * y) @ X) for XtX, weights in pairs]

    call.checked_part = solved
    return call


def is_singular(case):
    return "flaw" in case.options


def some(fits):
    return fits[:: -(-len(fits) // N_CHECKED)]


def expected(case, X, y, vector):
    if case.task == "replicates":
        columns = some(vector.T)
    else:
        columns = [vector[0] * (vector[1] == label) for label in some(np.unique(vector[1]))]
    if issparse(X):
        grams = [(X.T @ X.multiply(w[:, None])).toarray() for w in columns]
        return [np.linalg.solve(G, (w * y) @ X) for G, w in zip(grams, columns, strict=True)]
    return [by_svd(X[w > 0], y[w > 0], w[w > 0]) for w in columns]


def by_svd(X, y, weights):
    roots = np.sqrt(weights, dtype=float)
    return np.linalg.lstsq(X * roots[:, None], y * roots)[0]
