"""What the fitting functions return."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar


def _add(result: Any, other: Any) -> Any:
    if isinstance(other, Gram | CompressedData | Fit | int):  # `sum` starts from 0
        raise TypeError(
            f"a {type(result).__name__} cannot be added to; add the results of "
            "rowscale.summarize for each batch, and call gram, compress or lstsq on their sum"
        )
    return tuple(result) + other


def _add_to(result: Any, other: Any) -> Any:
    return _add(result, other) if isinstance(other, int) else NotImplemented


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


_kind: Any
for _kind in Gram, CompressedData, Fit:  # as tuples, they would silently concatenate
    _kind.__add__, _kind.__radd__ = _add, _add_to

Result = TypeVar("Result", Gram, CompressedData, Fit)
_BY_TARGET = {"Xty", "yty", "y", "y_offset", "coef", "intercept", "rss"}


def shaped_like_y(
    result: Result, y_shape: tuple[int, ...] | None, export: Callable[[Any], Any] = lambda x: x
) -> Result:
    """Drop the axis of the targets if y is 1-D, and their fields if there is no y."""
    fields = result._asdict()
    for name, field in fields.items():
        if field is None or name == "groups":
            continue
        if name in _BY_TARGET and y_shape is None:
            fields[name] = None
        elif name in _BY_TARGET and not y_shape:
            fields[name] = export(field[0] if field.ndim == 1 else field[..., 0])
        else:
            fields[name] = export(field)
    return type(result)(**fields)
