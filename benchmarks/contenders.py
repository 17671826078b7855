"""rowscale and its rivals on NumPy and SciPy input.

A contender takes a case and its own copy of the input, does any set-up, and returns the
call to time, or None if it has nothing for that case. The call returns (X, y, ...).
"""

from functools import partial

import numpy as np
import scipy.sparse
from scipy.sparse import issparse

import rowscale

from . import numba_loops as loops
from .inputs import duplicate


def ours(case, X, y, vector):
    function = getattr(rowscale, case.task)
    options = {"inplace": case.mode == "in place", "n_threads": case.n_threads}
    if case.mode == "out":
        options["out"] = duplicate(X) if y is None else (duplicate(X), duplicate(y))
    if y is None:
        return lambda: (function(X, vector, **options), None)
    return partial(function, X, y, vector, **options)


def reference(case, X, y, vector):
    """scikit-learn's private functions: a `dia_matrix` product, or broadcasting."""
    from sklearn.linear_model._base import _preprocess_data, _rescale_data

    inplace = case.mode == "in place"
    if case.task == "rescale_data":
        return partial(_rescale_data, X, y, vector, inplace)
    if case.task == "center_and_rescale":
        options = {"fit_intercept": True, "copy": not inplace, "check_input": False}
        return partial(_preprocess_data, X, y, sample_weight=vector, **options)
    if not issparse(X):
        return broadcasting(case, X, y, vector)

    def product():
        diagonal = scipy.sparse.dia_matrix((vector, 0), shape=(len(vector),) * 2)
        return X @ diagonal if case.axis else diagonal @ X, None

    return product


def inplace_row_scale(case, X, y, vector):
    from sklearn.utils import sparsefuncs

    if getattr(X, "format", None) not in ("csr", "csc") or case.mode != "in place":
        return None
    scale = sparsefuncs.inplace_column_scale if case.axis else sparsefuncs.inplace_row_scale
    return _with_numpy_for_y(case, y, vector, lambda s: scale(X, s) or X)


def broadcasting(case, X, y, vector):
    """Plain NumPy; for sparse input, on the `data` array."""
    out = _output(case, X)
    if not issparse(X):
        shape = (1, -1) if case.axis else (-1, 1)
        return _with_numpy_for_y(
            case, y, vector, lambda s: np.multiply(X, s.reshape(shape), out=out)
        )
    if X.format not in ("csr", "csc", "coo"):
        return None
    index = gather_index(X, case.axis)

    def scale(s):
        target = X.copy() if out is None else out
        spread = np.repeat(s, np.diff(X.indptr)) if index is None else s[index]
        np.multiply(X.data, spread, out=target.data)
        return target

    return _with_numpy_for_y(case, y, vector, scale)


def pytorch(case, X, y, vector):
    import torch

    if issparse(X) or X.dtype.kind == "i" or case.task == "center_and_rescale":
        return None
    if not X.dtype.isnative:
        return None
    torch.set_num_threads(case.n_threads or torch.get_num_interop_threads())
    X_out, y_out = (_tensor(_output(case, array)) for array in (X, y))
    X, y, vector = _tensor(X), _tensor(y), _tensor(vector)

    def call():
        # Mixed dtypes would make PyTorch convert all of X.
        s = (vector if y is None else vector.sqrt()).to(X.real.dtype)
        result = torch.mul(X, s if case.axis else s[:, None], out=X_out)
        if y is None:
            return result, None
        return result, torch.mul(y, s if y.ndim == 1 else s[:, None], out=y_out)

    return call


def numba_loop(case, X, y, vector):
    import numba

    if case.mode != "in place" or case.task == "center_and_rescale":
        return None
    if X.dtype not in (np.float32, np.float64, np.complex64, np.complex128):
        return None
    if not issparse(X):
        turn = X.flags.f_contiguous and not X.flags.c_contiguous
        loop = loops.dense_columns if case.axis != turn else loops.dense_rows
        scale = partial(loops.compiled(loop), X.T if turn else X)
    elif X.format not in ("csr", "csc", "coo"):
        return None
    elif (index := gather_index(X, case.axis)) is None:
        scale = partial(loops.compiled(loops.segments), X.data, X.indptr)
    else:
        scale = partial(loops.compiled(loops.gather), X.data, index)
    roots_and_y, dense_rows = map(loops.compiled, (loops.roots_and_y, loops.dense_rows))
    numba.set_num_threads(case.n_threads or numba.config.NUMBA_NUM_THREADS)

    def call():
        if y is None:
            s = vector
        elif y.ndim == 1:
            s = roots_and_y(vector, y)
        else:
            dense_rows(y, s := np.sqrt(vector))
        scale(s)
        return X, y

    return call


def gather_index(X, axis):
    """The array that gives each entry's place along `axis`, if there is one."""
    if X.format == "coo":
        return X.coords[axis]
    return X.indices if X.format == ("csr" if axis else "csc") else None


def _output(case, array):
    return {"in place": lambda x: x, "out": duplicate}.get(case.mode, lambda x: None)(array)


def _tensor(array):
    import torch

    return None if array is None else torch.from_numpy(array)


def _with_numpy_for_y(case, y, vector, scale_X):
    if case.task == "center_and_rescale":
        return None
    if y is None:
        return lambda: (scale_X(vector), None)
    y_out = _output(case, y)

    def call():
        s = np.sqrt(vector)
        return scale_X(s), np.multiply(y, s if y.ndim == 1 else s[:, None], out=y_out)

    return call
