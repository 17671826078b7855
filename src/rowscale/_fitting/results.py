"""What the fitting functions return."""

from typing import Any, NamedTuple


class Gram(NamedTuple):
    """What `gram` returns."""

    XtX: Any
    Xty: Any
    yty: Any
    X_offset: Any
    y_offset: Any
    weight_sum: Any
    groups: Any = None


class CompressedData(NamedTuple):
    """What `compress_data` returns."""

    X: Any
    y: Any
    X_offset: Any
    y_offset: Any
    weight_sum: Any


class Fit(NamedTuple):
    """What `lstsq` returns."""

    coef: Any
    intercept: Any
    rank: Any
    rss: Any
    groups: Any = None
