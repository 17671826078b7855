"""The interface of a weighted problem, its results, and the refusals that all kinds share."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, TypeVar

from rowscale._operands import Operand
from rowscale._weights import Vector

RANK_TOLERANCE = 1e-13  # of a unit column's distance from the others; rounding is near 1e-15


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


Result = TypeVar("Result", Gram, CompressedData, Fit)


class Problem(ABC):
    """X, y and the weights. In the results, y has a last axis of `n_targets`, maybe of 0."""

    def __init__(
        self, operands: list[Operand], weights: Vector, n_fits: int | None = None
    ) -> None:
        self.design = operands[0]
        self.response = operands[1] if len(operands) == 2 else None
        self.weights = weights
        self.lead: tuple[int, ...] = () if n_fits is None else (n_fits,)
        self.n_rows, self.n_features = (*self.design.shape, 1)[:2]
        self.n_targets = 0 if self.response is None else (*self.response.shape, 1)[1]

    @abstractmethod
    def gram(self, center: bool) -> Gram: ...

    def compress(self, center: bool) -> CompressedData:
        raise NotImplementedError("only a single problem can be compressed")

    @abstractmethod
    def lstsq(self, fit_intercept: bool, alpha: float) -> Fit: ...

    def shaped(self, result: Result, *names: str) -> Result:
        """The result as the caller gets it, with the named fields in the shape of y."""
        fields = result._asdict()
        for name, field in fields.items():
            if field is None or name == "groups":
                continue
            if name in names and (self.response is None or len(self.response.shape) == 1):
                field = self.response and (field[0] if field.ndim == 1 else field[..., 0])
            fields[name] = None if field is None else self.design.exported(field)
        return type(result)(**fields)


def check_room(n_features: int, n_values: int, n_fits: int = 1) -> None:
    """Refuse work on `n_values` doubles that would not fit in memory."""
    if has_room(n_values):
        return
    if n_fits > 1:
        raise ValueError(
            f"{n_fits:,} fits of {n_features:,} columns need {8 * n_values / 1e9:,.1f} GB, "
            "which is more than is free; make fewer in a call"
        )
    raise ValueError(
        f"X has {n_features:,} columns, so this needs {8 * n_values / 1e9:,.1f} GB, which "
        f"is more than is free (a square matrix takes {8 * n_features**2 / 1e9:,.1f} GB); "
        "use fewer columns, or lstsq on sparse X"
    )


def has_room(n_values: int) -> bool:
    if n_values < 1 << 24:
        return True
    import psutil

    return bool(8 * n_values < psutil.virtual_memory().available)
