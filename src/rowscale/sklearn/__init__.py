"""scikit-learn's linear models, fitted in one pass where that is faster."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from sklearn import linear_model

from rowscale._threads import no_fork
from rowscale.sklearn._fit import in_one_pass, sparing_X

__all__ = ["ElasticNet", "Lasso", "LinearRegression", "Ridge", "patch", "patched", "unpatch"]


class LinearRegression(linear_model.LinearRegression):  # type: ignore[misc]
    """`sklearn.linear_model.LinearRegression`, fitted in one pass where that is faster.

    Examples
    --------
    >>> from rowscale.sklearn import LinearRegression
    >>> model = LinearRegression().fit([[0], [1], [2]], [1, 2, 5], [1, 1, 4])
    >>> print(f"{model.coef_[0]:.4f}")
    2.1429
    """

    fit = in_one_pass(linear_model.LinearRegression.fit)


class Ridge(linear_model.Ridge):  # type: ignore[misc]
    """`sklearn.linear_model.Ridge`, fitted in one pass where that is faster."""

    fit = in_one_pass(linear_model.Ridge.fit)


class ElasticNet(linear_model.ElasticNet):  # type: ignore[misc]
    """`sklearn.linear_model.ElasticNet`, fitted in one pass where that is faster."""

    fit = in_one_pass(linear_model.ElasticNet.fit)


class Lasso(linear_model.Lasso):  # type: ignore[misc]
    """`sklearn.linear_model.Lasso`, fitted in one pass where that is faster."""

    fit = in_one_pass(linear_model.Lasso.fit)


_FITS: dict[type, Callable[..., Any]] = {
    linear_model.LinearRegression: LinearRegression.fit,
    linear_model.Ridge: Ridge.fit,
    linear_model.ElasticNet: ElasticNet.fit,
    linear_model.Lasso: Lasso.fit,
    linear_model.ElasticNetCV: sparing_X(linear_model.ElasticNetCV.fit),
    linear_model.LassoCV: sparing_X(linear_model.LassoCV.fit),
}
_replaced: dict[Any, Any] = {}  # each patched class's own fit, or None if it inherits one
_open_blocks = 0
_patched_before_blocks = False


def patch() -> None:
    """Give the stock classes the same fits, for this process. Repeating it changes nothing.

    Examples
    --------
    >>> import rowscale
    >>> rowscale.sklearn.patch()
    >>> rowscale.sklearn.unpatch()
    """
    with no_fork:
        for model, fit in _FITS.items():
            _replaced.setdefault(model, vars(model).get("fit"))
            model.fit = fit  # type: ignore[attr-defined]


def unpatch() -> None:
    """Put scikit-learn's own fits back, however often `patch` was called."""
    with no_fork:
        while _replaced:
            model, fit = _replaced.popitem()
            if fit is None:
                del model.fit
            else:
                model.fit = fit


@contextmanager
def patched() -> Iterator[None]:
    """Patch for a `with` block, then return to the state before it.

    Blocks may nest, or overlap in several threads; the last to end restores the state.

    Examples
    --------
    >>> import rowscale
    >>> from sklearn.linear_model import LinearRegression
    >>> with rowscale.sklearn.patched():
    ...     model = LinearRegression().fit([[0], [1], [2]], [1, 2, 5], [1, 1, 4])
    >>> print(f"{model.coef_[0]:.4f}")
    2.1429
    """
    global _open_blocks, _patched_before_blocks
    with no_fork:
        if not _open_blocks:
            _patched_before_blocks = bool(_replaced)
        patch()
        _open_blocks += 1
    try:
        yield
    finally:
        with no_fork:
            _open_blocks -= 1
            if _open_blocks or _patched_before_blocks:
                patch()
            else:
                unpatch()
