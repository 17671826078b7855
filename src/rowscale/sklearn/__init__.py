"""Make scikit-learn's weighted linear models prepare their data with our kernels."""

import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import sklearn
from sklearn.linear_model import _ridge

from rowscale.sklearn._preparation import Preparation

__all__ = ["patch", "patched", "unpatch"]

_PREPROCESS = (
    "(X, y, *, fit_intercept, copy=True, {}sample_weight=None, check_input=True, "
    "rescale_with_sw=True)"
)
# The patch relies on what each caller does with its arrays, which a signature does not
# show. So it takes only the releases whose callers have been read and tested.
_PREPROCESS_SIGNATURES = {
    "1.8": _PREPROCESS.format("copy_y=True, "),
    "1.9": _PREPROCESS.format(""),
}
_OTHER_SIGNATURES = {
    "_rescale_data": "(X, y, sample_weight, inplace=False)",
    "_get_rescaled_operator": "(X, X_offset, sample_weight_sqrt)",
}

_lock = threading.RLock()
_replaced: list[tuple[ModuleType, str, Callable[..., Any]]] = []
_open_blocks = 0
_patched_before_blocks = False


def patch() -> None:
    """Turn the patch on for this process. Repeating the call changes nothing.

    Raises
    ------
    RuntimeError
        If scikit-learn is not a supported release, or its private functions have been
        changed. Nothing is patched then.

    Examples
    --------
    >>> import rowscale
    >>> rowscale.sklearn.patch()
    >>> rowscale.sklearn.unpatch()
    """
    with _lock:
        if _replaced:
            return
        originals = _checked_originals()
        preparation = Preparation(originals)
        for module, name in _bindings(originals):
            _replaced.append((module, name, originals[name]))
            setattr(module, name, preparation.replacement(module.__name__, name))


def unpatch() -> None:
    """Put scikit-learn's own functions back, however often `patch` was called."""
    with _lock:
        while _replaced:
            setattr(*_replaced.pop())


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
    with _lock:
        if not _open_blocks:
            _patched_before_blocks = bool(_replaced)
        patch()
        _open_blocks += 1
    try:
        yield
    finally:
        with _lock:
            _open_blocks -= 1
            if _open_blocks or _patched_before_blocks:
                patch()
            else:
                unpatch()


def _checked_originals() -> dict[str, Any]:
    problem = f"cannot patch scikit-learn {sklearn.__version__}"
    release = ".".join(sklearn.__version__.split(".")[:2])
    if release not in _PREPROCESS_SIGNATURES:
        supported = " and ".join(_PREPROCESS_SIGNATURES)
        raise RuntimeError(f"{problem}: only {supported} are supported")
    signatures = {
        "_preprocess_data": _PREPROCESS_SIGNATURES[release],
        **_OTHER_SIGNATURES,
    }
    originals = {name: getattr(_ridge, name, None) for name in signatures}
    for name, function in originals.items():
        if not callable(function) or str(inspect.signature(function)) != signatures[name]:
            raise RuntimeError(f"{problem}: expected the function {name}{signatures[name]}")
    for module, name in _bindings(originals):
        if getattr(module, name) is not originals[name]:
            raise RuntimeError(f"{problem}: something else has replaced {name}")
    return originals


def _bindings(originals: dict[str, Any]) -> list[tuple[ModuleType, str]]:
    """Each private module of `linear_model` holds its own name for a function."""
    return [
        (module, name)
        for path, module in list(sys.modules.items())
        if path.startswith("sklearn.linear_model._")
        for name in originals
        if name in vars(module)
    ]
