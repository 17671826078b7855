"""Which fits take one pass: those that gain, and whose input scikit-learn would accept."""

from typing import Any

import numpy as np
import scipy.sparse
from sklearn.linear_model import ElasticNet, LinearRegression, Ridge
from sklearn.utils import check_array

from rowscale._arguments import read_rows, read_vector
from rowscale._fitting import iterative
from rowscale._fitting.batches import SingleFit
from rowscale._fitting.sources import Source, read_source
from rowscale._operands import Dense
from rowscale._operands.frame import Frame
from rowscale._threads import Threads, read_threads
from rowscale._validation import Array

LEAST_VALUES = 40_000  # in X; below, the second round of checks costs more than it saves
LEAST_HEIGHT = 8  # rows for each column
LEAST_DEPTH = 10  # values for each column of wide sparse X; with fewer, reading X costs little
USUAL_STEPS = 18  # what an iteration to scikit-learn's default tolerances costs, set-up and all


def read_input(
    model: Any, X: Any, y: Any, sample_weight: Any
) -> tuple[SingleFit, Array] | None:
    """The fit, and an empty array of its dtype and y's shape; or None."""
    is_sparse = scipy.sparse.issparse(X)
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if len(shape) != 2 or 0 in shape or not _takes_parameters(model, X):
        return None
    if (X.nnz if is_sparse else shape[0] * shape[1]) < LEAST_VALUES:
        return None
    if is_sparse and shape[0] < shape[1] and X.nnz < LEAST_DEPTH * shape[1]:
        return None
    try:
        # As arrays, since scikit-learn matches rows by position.
        targets = np.asarray(y)
        given = np.asarray(1.0 if sample_weight is None else sample_weight)
        if targets.dtype.kind not in "fiub" or given.ndim != (sample_weight is not None):
            return None
        operands = read_rows(X, targets, read_threads(None))
        if not (
            is_sparse or type(X) in (np.ndarray, np.memmap) or isinstance(operands[0], Frame)
        ):
            return None
        dtype = _dtype_of(model, X, is_frame=isinstance(operands[0], Frame))
        if (
            dtype is None
            or not targets.size
            or not (is_sparse or _is_tall(model, shape, dtype))
        ):
            return None
        if dtype == np.float32 and not 1e-30 < given.max() < 1e30:
            return None  # the stock fit rounds the weights to that
        weights = read_vector("sample_weight", given, operands, 0).for_means()
        source = read_source(operands[0], operands[1], weights)
    except (TypeError, ValueError):
        return None
    if not (given.all() or _is_finite(source)):  # we would overlook a NaN of weight zero
        return None
    fit = SingleFit(source, np.zeros(1, np.intp), False, weights)
    return fit, np.empty((0, *targets.shape[1:]), dtype)


def should_iterate(model: Any, fit: SingleFit) -> bool:
    is_default = getattr(model, "solver", "auto") in ("auto", "sparse_cg")
    if not is_default or getattr(model, "max_iter", None) is not None:
        return False
    return iterative.summary_cost(fit) > USUAL_STEPS


def should_compress(fit: SingleFit) -> bool:
    is_tall = fit.source.n_rows > LEAST_HEIGHT * fit.source.n_features
    return is_tall and iterative.summary_cost(fit) <= 2 * USUAL_STEPS


def _is_tall(model: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    """Beyond these widths, the Gram matrix is most of the stock fit too, or more than it."""
    widest = (1000 if isinstance(model, LinearRegression) else 500) // (8 // dtype.itemsize)
    return shape[0] > LEAST_HEIGHT * shape[1] and shape[1] <= widest


def _takes_parameters(model: Any, X: Any) -> bool:
    """The stock solver checks the rest, on the compressed data."""
    if not isinstance(model.fit_intercept, bool | np.bool_):
        return False
    is_sparse = scipy.sparse.issparse(X)
    if is_sparse and (X.format not in ("csr", "csc") or model.positive is not False):
        return False
    if isinstance(model, ElasticNet):  # coordinate descent reads CSC as it is
        takes_X = not is_sparse or (X.format == "csr" and X.indices.dtype == np.int32)
        if not model.copy_X and isinstance(X, np.ndarray) and X.flags.f_contiguous:
            n, p = X.shape  # the stock fit then holds only a few values a row
            takes_X = 8 * p * p + 1400 * p < 2 * n
        return takes_X and isinstance(model.precompute, bool | np.bool_)
    if isinstance(model, Ridge):  # the stochastic solvers sample rows
        solvers = ["auto", "lsqr", "sparse_cg"] + ["cholesky", "svd", "lbfgs"] * (not is_sparse)
        return isinstance(model.solver, str) and model.solver in solvers
    return True


def _dtype_of(model: Any, X: Any, is_frame: bool) -> np.dtype[Any] | None:
    """What the stock fit computes in, which for frames depends on the release."""
    if is_frame and any(hasattr(dtype, "na_value") for dtype in set(X.dtypes)):
        return None  # pandas' extension dtypes, which may be sparse
    if not is_frame and X.dtype.kind not in "iub" and X.dtype not in (np.float32, np.float64):
        return None
    head = X.head(1) if is_frame else np.zeros((1, 1), X.dtype)
    if isinstance(model, LinearRegression):  # it converts in two steps
        head = check_array(head, ensure_all_finite=False)
    dtype: np.dtype[Any] = check_array(
        head, dtype=[np.float64, np.float32], ensure_all_finite=False
    ).dtype
    return dtype


def _is_finite(source: Source) -> bool:
    """A plain mean is finite only if all its terms are."""
    arrays = [*source.pieces, *([] if source.matrix is None else [source.matrix.data])]
    for array in (x for x in arrays if x.size and x.dtype.kind == "f"):
        values = Dense("X", array, Threads(source.n_threads, None))
        if not np.isfinite(values.means(read_vector("ones", 1.0, [values], 0))).all():
            return False
    return True
