"""Contenders for work on summaries. Their calls return (coefficients, None).

The `vector` is the weights, or for a bootstrap (weights, cluster labels, draws).
"""

import numpy as np

import rowscale

from . import many

BATCH_ROWS = 50_000
CLUSTER_ROWS = 200


def draw(case, rng):
    weights = rng.uniform(0.5, 1.5, case.n_rows)
    if case.task == "batches":
        return weights
    k = case.n_rows // CLUSTER_ROWS
    draws = rng.multinomial(k, np.full(k, 1 / k), case.n_fits)
    return weights, rng.permutation(case.n_rows) % k, draws


def _batches(*arrays):
    starts = range(0, len(arrays[1]), BATCH_ROWS)
    return [[x[start : start + BATCH_ROWS] for x in arrays] for start in starts]


def ours(case, X, y, vector):
    if case.task == "batches":
        batches = _batches(X, y, vector)
        return lambda: (sum(rowscale.summarize(*x) for x in batches).lstsq().coef, None)
    weights, clusters, draws = vector
    return lambda: (
        rowscale.summarize(X, y, weights, groups=clusters).combine(draws).lstsq().coef,
        None,
    )


def numpy(case, X, y, vector):
    """A loop that adds up the normal equations."""

    def call():
        XtX = Xty = 0
        for rows, targets, weights in batches:
            weighted = rows.T * weights
            XtX, Xty = XtX + weighted @ rows, Xty + weighted @ targets
        return np.linalg.solve(XtX, Xty), None

    batches = _batches(X, y, vector) if case.task == "batches" else None
    return batches and call


def weight_columns(case, X, y, vector):
    """Our own replicates, from a column of weights for each draw that is built beforehand."""
    if case.task == "batches":
        return None
    weights, clusters, draws = vector
    columns = weights[:, None] * draws.T[clusters]
    return lambda: (rowscale.lstsq(X, y, columns).coef, None)


def expected(case, X, y, vector):
    if case.task == "batches":
        return many.by_svd(X, y, vector)
    weights, clusters, draws = vector
    return [many.by_svd(X, y, weights * counts[clusters]) for counts in many.some(draws)]
