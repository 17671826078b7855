"""A fit that summarises the data. A direct solver gives the summary's exact solution, and any
other is scikit-learn's own, on the few rows of the summary.
"""

import copy
from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse
import sklearn
from sklearn.linear_model import ElasticNet, LinearRegression, Ridge
from sklearn.utils.validation import validate_data

from rowscale._fitting.batches import SingleFit
from rowscale._fitting.factors import SummaryStack
from rowscale._fitting.passes import settle
from rowscale._fitting.solve import solve
from rowscale._fitting.stacks import take
from rowscale._validation import Array
from rowscale.sklearn._choice import read_input, should_compress, should_iterate
from rowscale.sklearn._iterate import iterate

Method = Callable[..., Any]
_OF_THE_INPUT = "n_features_in_", "feature_names_in_"


class Task(NamedTuple):
    model: Any  # a copy with no intercept, so that the user's is untouched until the end
    stock_fit: Method
    center: bool
    like: Array  # it has no rows, but the dtype of the fit and the other axes of y
    is_sparse: bool


def in_one_pass(stock_fit: Method) -> Method:
    @wraps(stock_fit)  # metadata routing reads the signature
    def fit(
        self: Any, X: Any, y: Any, sample_weight: Any = None, *more: Any, **options: Any
    ) -> Any:
        if not (more or options) and (data := read_input(self, X, y, sample_weight)):
            small, (rows, like) = copy.copy(self), data
            small.fit_intercept = False
            task = Task(small, stock_fit, self.fit_intercept, like, scipy.sparse.issparse(X))
            if (means := _fit_small(task, rows)) is not None:
                validate_data(
                    self, X, y, skip_check_array=True
                )  # notes the features, or raises
                _adopt(self, small, means, like)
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


@np.errstate(all="ignore")
def _fit_small(task: Task, rows: SingleFit) -> Array | None:
    """Fit with no intercept, and return the means; or None, to leave it to the stock fit."""
    model = task.model
    try:
        if task.is_sparse and should_iterate(model, rows):
            alphas = _fit_token(task, rows.source.n_targets)
            coef, means = iterate(model, rows, task.center, alphas)
            _set_coef(model, coef)
            return means
        if task.is_sparse and not should_compress(rows):
            return None
        ((_, summary),) = settle(rows, least_alpha=_least_alpha(model))
    except (TypeError, ValueError):
        return None
    if not _is_in_range(summary, task):
        return None  # the stock fit overflows too, and has its own words for that
    if isinstance(model, ElasticNet) or model.positive is not False:
        _fit_stock(task, summary)
    elif isinstance(model, LinearRegression):
        _fit_unpenalised(task, summary, rows.source.n_rows)
    elif model.solver in ("auto", "cholesky", "svd"):
        _fit_ridge(task, summary)
    else:
        _fit_stock(task, summary)
    return summary.factors.means.values()[0]


def _least_alpha(model: Any) -> float:
    """The ridge penalty that the summary must serve. An elastic net stops at `tol` anyway."""
    if isinstance(model, ElasticNet):
        return np.inf
    is_rough = isinstance(model, Ridge) and model.solver != "svd"
    return max(0.0, np.asarray(model.alpha, float).min()) if is_rough else 0.0


def _is_in_range(summary: SummaryStack, task: Task) -> bool:
    rows, residuals, *_, (weight_sum,) = summary.factors
    squares = np.einsum("kij,kij", rows, rows) + (residuals**2).sum()
    if not task.center:
        squares += (summary.factors.means.values() ** 2).sum()
    return bool(
        0 < weight_sum < np.inf and squares * weight_sum < np.finfo(task.like.dtype).max
    )


def _fit_stock(task: Task, summary: SummaryStack) -> None:
    model, like, p = task.model, task.like, summary.n_features
    # With no penalty to hold them, dependent features must stay exactly so, and in float64.
    is_unpenalised = isinstance(model, LinearRegression)
    data = take(summary.compress(task.center, as_given=is_unpenalised), 0)
    # Elastic nets average the loss, over the weights there and over the rows here.
    scale = np.sqrt((p + 1) / data.weight_sum) if isinstance(model, ElasticNet) else 1
    dtype = np.float64 if is_unpenalised else like.dtype
    X, y = (np.zeros((p + 1, rows.shape[1]), dtype) for rows in data[:2])
    X[: len(data.X)], y[: len(data.y)] = data.X * scale, data.y * scale
    given = scipy.sparse.csr_array(X) if task.is_sparse else X
    task.stock_fit(model, given, y.reshape(-1, *like.shape[1:]))


def _fit_token(task: Task, n_targets: int) -> Array:
    """A tiny stock fit checks the parameters, and shows the attributes' shapes and dtypes.

    Return each target's alpha.
    """
    model, like = task.model, task.like
    token = np.eye(2, dtype=like.dtype)
    given = scipy.sparse.csr_array(token) if task.is_sparse else token
    task.stock_fit(model, given, np.ones((2, *like.shape[1:]), like.dtype))
    return np.broadcast_to(np.ravel(model.alpha if isinstance(model, Ridge) else 0), n_targets)


def _fit_ridge(task: Task, summary: SummaryStack) -> None:
    alphas = _fit_token(task, summary.factors.residuals.shape[1])
    coef = np.empty((summary.n_features, len(alphas)))
    for alpha in np.unique(alphas):
        own = alphas == alpha
        coef[:, own] = solve(summary.of_targets(own), task.center, alpha).coef[0]
    _set_coef(task.model, coef)


def _fit_unpenalised(task: Task, summary: SummaryStack, n_rows: int) -> None:
    """The stock fit drops small singular values, and with them any feature in small units.

    Here the same cut applies to features of unit norm.
    """
    model, p = task.model, summary.n_features
    _fit_token(task, summary.factors.residuals.shape[1])
    if not task.is_sparse:
        singular = np.zeros(p)
        found = scipy.linalg.svdvals(summary.compress(task.center).X[0], check_finite=False)[:p]
        singular[: len(found)] = found
        model.singular_ = singular.astype(model.singular_.dtype)
        is_by_rows = sklearn.__version__.startswith("1.8.")  # which has no `tol` for dense X
        cut = n_rows * np.finfo(task.like.dtype).eps if is_by_rows else model.tol
        if singular[-1] <= cut * singular[0]:
            summary = summary.coarsened(cut, task.center)
    fit = solve(summary, task.center, 0)
    _set_coef(model, fit.coef[0])
    if not task.is_sparse:
        model.rank_ = type(model.rank_)(fit.rank[0])


def _set_coef(model: Any, coef: Array) -> None:
    model.coef_ = coef.T.reshape(*model.coef_.shape[:-1], -1).astype(model.coef_.dtype)


def _adopt(model: Any, small: Any, means: Array, like: Array) -> None:
    names = [name for name in vars(small) if name.endswith("_") and name[0] != "_"]
    vars(model).update({x: getattr(small, x) for x in names if x not in _OF_THE_INPUT})
    if model.fit_intercept:
        model.coef_ = model.coef_.astype(like.dtype, copy=False)
        X_offset, y_offset = np.split(means, model.coef_.shape[-1:])
        intercept = y_offset.reshape(like.shape[1:]) - np.einsum(
            "j,...j", X_offset, model.coef_
        )
        model.intercept_ = intercept.astype(like.dtype)
