"""The public functions. Each checks everything, and only then commits its writes."""

from typing import Any, NamedTuple

from rowscale._arguments import Operand, read_factors, read_weighted
from rowscale._call import Call
from rowscale._kernels.shortcut import rescale_plain, scale_plain


class CenteredData(NamedTuple):
    """What `center_and_rescale` returns."""

    X: Any
    y: Any
    X_offset: Any
    y_offset: Any
    sample_weight_sqrt: Any


def rescale_data(
    X: Any,
    y: Any,
    sample_weight: Any,
    inplace: bool = False,
    *,
    out: tuple[Any, Any] | None = None,
    n_threads: int | None = None,
) -> tuple[Any, Any, Any]:
    """Multiply each row of X and y by the square root of its weight.

    Ordinary least squares on the result is weighted least squares on the input. To fit
    an intercept as well, use `center_and_rescale`.

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (n_samples,) or (n_samples, n)
    y : like X, or None
    sample_weight : array-like of shape (n_samples,) or (n_samples, 1), scalar or None
        Finite and not negative. None means all ones.
    inplace : bool, default=False
        Write to X and y themselves, or raise if that cannot be done.
    out : pair (X_out, y_out), optional
        Write to these. They must match the results in shape and dtype, and sparse ones
        must have the input's format and pattern.
    n_threads : int, optional
        The most threads to use. By default all cores, if the input is large.

    Returns
    -------
    X, y
        Of the class, format and layout that went in. Float and complex data keep
        their dtype; integers and bools become float64.
    sample_weight_sqrt : 1-D array
        float32 for float32 weights, otherwise float64.

    Raises
    ------
    ValueError, TypeError
        For bad input, before anything is written.

    Examples
    --------
    >>> import numpy as np, rowscale
    >>> X, y = np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([1.0, 1.0])
    >>> _ = rowscale.rescale_data(X, y, [4, 9], inplace=True)
    >>> X
    array([[ 2.,  4.],
           [ 9., 12.]])
    >>> y
    array([2., 3.])
    """
    if n_threads is None and (result := rescale_plain(X, y, sample_weight, inplace, out)):
        return result
    call = Call(inplace, out, n_threads)
    X, y, home, weights = read_weighted(X, y, sample_weight, out, call)
    roots = home.take_roots(weights, call)
    X_roots = X.adopt(roots)
    result = X.scale(X_roots, 0), y and y.scale(y.adopt(roots), 0), X_roots
    call.commit()
    return result


def scale_rows(
    X: Any,
    factors: Any,
    *,
    inplace: bool = False,
    out: Any = None,
    n_threads: int | None = None,
) -> Any:
    """Multiply each row of X by its factor.

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (n_rows,) or (n_rows, n_columns)
    factors : array-like of shape (n_rows,) or (n_rows, 1), or scalar
        Any real numbers. No root is taken.
    inplace, out, n_threads
        As in `rescale_data`, but `out` is one array.

    Returns
    -------
    X
        As in `rescale_data`.

    Examples
    --------
    >>> import rowscale, scipy.sparse
    >>> counts = scipy.sparse.csr_array([[1, 3], [0, 2]])
    >>> rowscale.scale_rows(counts, 1 / counts.sum(axis=1)).toarray()
    array([[0.25, 0.75],
           [0.  , 1.  ]])
    """
    return _scale(X, factors, 0, inplace, out, n_threads)


def scale_columns(
    X: Any,
    factors: Any,
    *,
    inplace: bool = False,
    out: Any = None,
    n_threads: int | None = None,
) -> Any:
    """Multiply each column of X by its factor.

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (n_rows, n_columns)
        A 1-D X is one column.
    factors : array-like of shape (n_columns,), a row or column of that length, or scalar
        Any real numbers. A pandas series must have a frame's column labels.
    inplace, out, n_threads
        As in `rescale_data`, but `out` is one array.

    Returns
    -------
    X
        As in `rescale_data`.

    Examples
    --------
    >>> import rowscale
    >>> rowscale.scale_columns([[1, 2], [3, 4]], [10, -1])
    array([[10., -2.],
           [30., -4.]])
    """
    return _scale(X, factors, 1, inplace, out, n_threads)


def center_and_rescale(
    X: Any,
    y: Any,
    sample_weight: Any,
    inplace: bool = False,
    *,
    out: tuple[Any, Any] | None = None,
    n_threads: int | None = None,
) -> CenteredData:
    """Subtract the weighted column means from X and y, then rescale their rows.

    Least squares without an intercept on the result gives the weighted coefficients,
    and the intercept is ``y_offset - X_offset @ coef``.

    Parameters
    ----------
    X, y, sample_weight, inplace, out, n_threads
        As in `rescale_data`. The weights must not sum to zero.

    Returns
    -------
    CenteredData
        The named tuple ``(X, y, X_offset, y_offset, sample_weight_sqrt)``. The offsets
        are the means, in double precision. For sparse X, which centring would fill,
        ``X`` is a `scipy.sparse.linalg.LinearOperator` that subtracts them implicitly
        from its attribute ``matrix``, the rescaled X. A sparse y comes back dense.

    Examples
    --------
    >>> import numpy as np, rowscale
    >>> data = rowscale.center_and_rescale([[0], [1], [2]], [1, 2, 5], [1, 1, 4])
    >>> coef = np.linalg.lstsq(data.X, data.y)[0]
    >>> print(f"{coef[0]:.4f} {data.y_offset - data.X_offset @ coef:.4f}")
    2.1429 0.6190
    """
    call = Call(inplace, out, n_threads)
    X, y, home, weights = read_weighted(X, y, sample_weight, out, call)
    roots = home.take_roots(weights, call)
    total = home.add_up(weights, call)
    X_roots = X.adopt(roots)
    X, X_offset = X.center(weights, X_roots, total)
    y, y_offset = y.center(weights, y.adopt(roots), total) if y else (None, None)
    call.commit()
    return CenteredData(X, y, X_offset, y_offset, X_roots)


def _scale(
    X: Any, factors: Any, axis: int, inplace: bool, out: Any, n_threads: int | None
) -> Any:
    if (
        n_threads is None
        and (result := scale_plain(X, factors, axis, inplace, out)) is not None
    ):
        return result
    call = Call(inplace, out, n_threads)
    X = Operand("X", X, out, call)
    result = X.scale(read_factors(factors, X, axis, call), axis)
    call.commit()
    return result
