"""Contenders for frames with categorical columns, and for standard errors.

Their calls return (X'SX, the predictions for a few rows, or the errors; None).
"""

import numpy as np
import scipy.sparse

import rowscale

N_CLUSTERS = 2000
N_PREDICTED = 100


def encoded(X, drop_first=False):
    """As CSR, with the numbers first, as they are in the frame."""
    blocks = [scipy.sparse.csr_array(X.select_dtypes("number").to_numpy())]
    for _, column in X.select_dtypes("category").items():
        identity = scipy.sparse.eye_array(len(column.cat.categories), format="csr")
        blocks.append(identity[column.cat.codes.to_numpy()][:, int(drop_first) :])
    return scipy.sparse.hstack(blocks, "csr")


def _clusters(case):
    is_clustered = case.task == "regress by cluster"
    return (
        np.random.default_rng(3).integers(N_CLUSTERS, size=case.n_rows)
        if is_clustered
        else None
    )


def ours(case, X, y, weights):
    head, clusters = encoded(X[:N_PREDICTED]), _clusters(case)

    def predictions():
        fit = rowscale.lstsq(X, y, weights, fit_intercept=True)
        return head @ fit.coef + fit.intercept, None

    if case.task == "frame gram":
        return lambda: (rowscale.gram(X, None, weights).XtX, None)
    if case.task == "frame lstsq":
        return predictions
    return lambda: (rowscale.regress(X, y, weights, clusters=clusters).stderr, None)


def reference(case, X, y, weights, tol=1e-6):
    if case.task == "frame gram":
        return None
    return (
        _pipeline(X, y, weights, tol)
        if case.task == "frame lstsq"
        else _wls(case, X, y, weights)
    )


def _pipeline(X, y, weights, tol):
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LinearRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    levels = list(X.select_dtypes("category"))
    encoder = make_column_transformer((OneHotEncoder(), levels), remainder="passthrough")
    model = make_pipeline(encoder, LinearRegression(tol=tol))
    return lambda: (
        model.fit(X, y, linearregression__sample_weight=weights).predict(X[:N_PREDICTED]),
        None,
    )


def _wls(case, X, y, weights):
    from statsmodels.regression.linear_model import WLS

    design, clusters = (
        np.column_stack([np.ones(len(X)), encoded(X, True).toarray()]),
        _clusters(case),
    )
    options = (
        {"cov_type": "HC1"}
        if clusters is None
        else {"cov_type": "cluster", "cov_kwds": {"groups": clusters}}
    )
    return lambda: (WLS(y, design, weights).fit(**options).bse, None)


def sandwich(case, X, y, weights):
    if case.task != "frame gram":
        return None
    import tabmat

    return lambda: (tabmat.from_df(X).sandwich(weights), None)


def expected(case, X, y, weights):
    if case.task != "frame gram":
        return reference(case, X, y, weights, tol=1e-12)()[0]
    matrix = encoded(X)
    return (matrix.T @ matrix.multiply(weights[:, None])).toarray()


def agrees(case, actual, expected):
    """The stock pipeline iterates, and so is only near."""
    tolerance = 1e-3 if case.task == "frame lstsq" else 1e-9
    return np.allclose(actual, expected, 0, tolerance * abs(expected).max())
