"""A fit that compresses the data, and hands the few rows to scikit-learn's own solver."""

import copy
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
import scipy.sparse
import sklearn
from sklearn.linear_model import ElasticNet, LinearRegression
from sklearn.utils.validation import validate_data

from rowscale._fitting import iterative
from rowscale._fitting.host import compressed_from, serial_algebra
from rowscale._fitting.routes import compress
from rowscale._fitting.tables import SparseTable, Table
from rowscale._validation import Array
from rowscale.sklearn._choice import read_input, should_compress, should_iterate

Method = Callable[..., Any]


def in_one_pass(stock_fit: Method) -> Method:
    @wraps(stock_fit)  # metadata routing reads the signature
    def fit(
        self: Any, X: Any, y: Any, sample_weight: Any = None, *more: Any, **options: Any
    ) -> Any:
        if not (more or options) and (data := read_input(self, X, y, sample_weight)):
            # A copy is fitted, so that the model is untouched if the stock fit must follow.
            small = copy.copy(self)
            small.fit_intercept = False
            with serial_algebra():
                means = _fit_small(small, stock_fit, self.fit_intercept, *data)
            if means is not None:
                _adopt(self, small, means, data[1])
                validate_data(self, X, y, skip_check_array=True)  # notes the features
                return self
        return stock_fit(self, X, y, sample_weight, *more, **options)

    return fit


def sparing_X(stock_fit: Method) -> Method:
    """With weights and no intercept, the stock cross-validated fits overwrite a dense X."""

    @wraps(stock_fit)
    def fit(self: Any, X: Any, y: Any, sample_weight: Any = None, **options: Any) -> Any:
        is_at_risk = sample_weight is not None and not self.fit_intercept
        if is_at_risk and not scipy.sparse.issparse(X):
            X = np.array(X) if isinstance(X, np.memmap) else copy.deepcopy(X)
        return stock_fit(self, X, y, sample_weight, **options)

    return fit


def _fit_small(
    model: Any, stock_fit: Method, center: bool, table: Table, like: Array
) -> tuple[Array, Array] | None:
    """Fit with no intercept, and return the offsets; or None, to leave it to the stock fit.

    `like` has no rows, but the dtype of the fit and the other axes of y.
    """
    n, p, is_sparse = len(table.weights), table.n_features, isinstance(table, SparseTable)
    try:
        if isinstance(table, SparseTable) and should_iterate(model, table):
            return _iterate(model, stock_fit, center, table, like)
        if isinstance(table, SparseTable) and not should_compress(table):
            return None
        # The other solvers work with the Gram matrix, or stop at a tolerance, themselves.
        needs_qr = getattr(model, "solver", "") == "svd" or (
            isinstance(model, LinearRegression) and not is_sparse
        )
        data = compressed_from(compress(table, may_square=not needs_qr), center)
    except ValueError:
        return None
    # Elastic nets average the loss, over the weights there and over the rows here.
    scale = np.sqrt((p + 1) / data.weight_sum) if isinstance(model, ElasticNet) else 1
    X, y = (np.zeros((p + 1, rows.shape[1]), like.dtype) for rows in data[:2])
    X[: len(data.X)], y[: len(data.y)] = data.X * scale, data.y * scale
    if not (np.isfinite((X * X).sum() + (y * y).sum()) and 0 < data.weight_sum < np.inf):
        return None  # the stock fit overflows too, and has its own words for that
    stock_fit(
        model, scipy.sparse.csr_array(X) if is_sparse else X, y.reshape(-1, *like.shape[1:])
    )
    if not is_sparse and _has_rank_by_rows(model, n):
        return None
    return data.X_offset, data.y_offset


def _iterate(
    model: Any, stock_fit: Method, center: bool, table: SparseTable, like: Array
) -> tuple[Array, Array]:
    # A token fit checks the parameters, and shows the attributes' shapes and dtypes.
    token = scipy.sparse.eye_array(2, format="csr", dtype=like.dtype)
    stock_fit(model, token, np.ones((2, *like.shape[1:]), like.dtype))
    alphas = np.broadcast_to(np.ravel(getattr(model, "alpha", 0)), table.n_targets)
    equations = iterative.NormalEquations(table, center, tolerance=model.tol)
    coef = equations.solve(alphas, min(2 * table.n_features, iterative.MOST_STEPS))[0]
    model.coef_ = coef.T.reshape(*model.coef_.shape[:-1], -1).astype(model.coef_.dtype)
    means = equations.origin + equations.rest
    return means[: len(coef)], means[len(coef) :]


def _has_rank_by_rows(model: Any, n_rows: int) -> bool:
    """scikit-learn 1.8 drops singular values by the number of rows, which we have cut."""
    if not (sklearn.__version__.startswith("1.8.") and getattr(model, "rank_", 0)):
        return False
    values = model.singular_
    return bool(values[model.rank_ - 1] < values[0] * n_rows * np.finfo(values.dtype).eps)


def _adopt(model: Any, small: Any, means: tuple[Array, Array], like: Array) -> None:
    names = (name for name in vars(small) if name.endswith("_") and name[0] != "_")
    vars(model).update({name: getattr(small, name) for name in names})
    if model.fit_intercept:
        X_offset, y_offset = means
        model.coef_ = model.coef_.astype(like.dtype, copy=False)
        intercept = y_offset.reshape(like.shape[1:]) - X_offset @ model.coef_.T
        model.intercept_ = intercept.astype(like.dtype)
