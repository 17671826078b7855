"""A call's X, y and weights. Each place where data may live has its own kind of problem."""

from abc import ABC, abstractmethod
from typing import TypeVar

from rowscale._fitting.results import CompressedData, Fit, Gram
from rowscale._operands import Operand
from rowscale._weights import Vector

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
