"""Stand-ins for scikit-learn's `_preprocess_data` and `_rescale_data`.

They write only to arrays allocated during the fit, or to a dense X that the user gave up
with `copy_X=False`. What they cannot take, bad input included, goes to the original function.
"""

import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from rowscale._operands import read_operand
from rowscale._operands.dense import centering_jobs, column_means
from rowscale._scaling import rescale_data, scale_rows
from rowscale._threads import read_threads
from rowscale._validation import result_dtype
from rowscale._weights import HostVector
from rowscale._writes import Writes
from rowscale.sklearn._solver_input import for_solver, rescaled_operator


class Preparation:
    def __init__(self, originals: dict[str, Callable[..., Any]]) -> None:
        self._originals = originals
        # Ridge centres in one call and rescales in the next. In between, this holds weak
        # references to the X and y that the second call may write to.
        self._handed_over = threading.local()

    def replacement(self, module_name: str, name: str) -> Callable[..., Any]:
        if name == "_rescale_data":
            return self._rescale
        if name == "_get_rescaled_operator":
            return partial(rescaled_operator, self._originals[name])
        return partial(self._preprocess, module_name.rpartition(".")[2])

    def _preprocess(
        self,
        caller: str,
        X: Any,
        y: Any,
        *,
        fit_intercept: bool,
        copy: bool = True,
        sample_weight: Any = None,
        check_input: bool = True,
        rescale_with_sw: bool = True,
        **options: Any,
    ) -> Any:
        is_sparse = scipy.sparse.issparse(X)
        # With check_input, `copy` is the estimator's copy_X. Without, it comes from a
        # coordinate descent model, which has made its own copy only if it fits an
        # intercept, and whose folds may be views.
        if sample_weight is not None and not check_input and not is_sparse:
            copy = copy or not (fit_intercept and _is_plain(X) and X.flags.owndata)
        result = None
        if _kernels_take(X, y, sample_weight):
            # LAPACK and coordinate descent, called from _base, would transpose a copy.
            order = "F" if caller == "_base" and rescale_with_sw else "K"
            result = _prepared(X, y, sample_weight, fit_intercept, copy, rescale_with_sw, order)
        if result is None:
            return self._originals["_preprocess_data"](
                X,
                y,
                fit_intercept=fit_intercept,
                copy=copy,
                sample_weight=sample_weight,
                check_input=check_input,
                rescale_with_sw=rescale_with_sw,
                **options,
            )
        if caller == "_ridge" and not rescale_with_sw and (copy or not is_sparse):
            self._handed_over.arrays = weakref.ref(result[0]), weakref.ref(result[1])
        return result

    def _rescale(self, X: Any, y: Any, sample_weight: Any, inplace: bool = False) -> Any:
        # `inplace` is no permission: LinearRegression passes it with the user's sparse X.
        handed_over = vars(self._handed_over).pop("arrays", None)
        if _kernels_take(X, y, sample_weight):
            # That y never leaves the fit, so it proves that this is the same fit.
            may_write = (
                handed_over is not None
                and handed_over[0]() is X
                and handed_over[1]() is (y if y.base is None else y.base)
            )
            try:
                X, y, roots = rescale_data(X, y, sample_weight, inplace=may_write)
            except ValueError:  # such as negative weights, which Ridge lets through
                pass
            else:
                return for_solver(X, roots), y, roots
        return self._originals["_rescale_data"](X, y, sample_weight, inplace=inplace)


def _kernels_take(X: Any, y: Any, weights: Any) -> bool:
    return (
        (_is_plain(X) or (scipy.sparse.issparse(X) and X.format in ("csr", "csc")))
        and _is_plain(y)
        and _is_plain(weights)
        and X.dtype.kind in "fiub"
        and result_dtype(X.dtype) == weights.dtype
        and weights.dtype in (np.float32, np.float64)
        and y.dtype.kind in "fiub"
        and (X.ndim, y.ndim) in ((2, 1), (2, 2))
        and weights.shape == X.shape[:1] == y.shape[:1]
        and 0 not in X.shape + y.shape
    )


def _is_plain(array: Any) -> bool:
    return type(array) in (np.ndarray, np.memmap)


def _prepared(
    X: Any,
    y: Any,
    weights: Any,
    fit_intercept: bool,
    copy: bool,
    rescale: bool,
    order: Any,
) -> tuple[Any, ...] | None:
    """What `_preprocess_data` returns, or None, with nothing written, for bad values."""
    threads, writes = read_threads(None), Writes()
    is_sparse = scipy.sparse.issparse(X)
    dtype = weights.dtype
    copy = copy or X.dtype != dtype
    y = np.array(y, dtype)
    vector = HostVector(np.asarray(weights), threads)
    try:
        if not copy and not is_sparse:
            writes.claim("X", X, X)
            writes.commit(threads.most)  # no jobs yet: only refuses a view that overlaps itself
        X_means = read_operand("X", X, threads).means(vector)
        roots = vector.roots().values if rescale else None
    except ValueError:
        return None
    y_means = column_means(y, vector)
    # Finite means show that the data is finite, which saves check_array's pass.
    if not (np.isfinite(X_means).all() and np.isfinite(y_means).all()):
        return None
    X_offset = X_means if fit_intercept else np.zeros_like(X_means)
    y_offset = y_means if fit_intercept else np.zeros_like(y_means)

    factors = np.ones_like(weights) if roots is None else roots
    writes.jobs += centering_jobs(y, y, factors, y_offset)
    if not is_sparse:
        X_out = np.empty_like(X, dtype, order=order, subok=False) if copy else np.asarray(X)
        writes.jobs += centering_jobs(X, X_out, factors, X_offset)
    elif rescale:
        X_out = for_solver(scale_rows(X, factors), factors)
    else:
        X_out = scale_rows(X, factors) if copy else X
    writes.commit(threads.most)
    y_offset = y_offset.astype(dtype)
    return (
        X_out,
        y,
        X_offset.astype(dtype),
        y_offset[0] if y.ndim == 1 else y_offset,
        np.ones(X.shape[1], dtype),
        roots,
    )
