"""What the columns of a summary stand for."""

from typing import Any, NamedTuple

from rowscale._operands import Operand


class Layout(NamedTuple):
    n_features: int
    y_shape: tuple[int, ...] | None  # of one row; None if there is no y
    columns: list[Any] | None  # a frame's names
    targets: list[Any] | None  # and those of y, if it is a frame

    @classmethod
    def of(cls, design: Operand, response: Operand | None) -> "Layout":
        y_shape = response.shape[1:] if response else None
        return cls((*design.shape, 1)[1], y_shape, _names(design), _names(response))

    def check_same(self, other: "Layout") -> None:
        for name, ours, theirs in [
            ("X", self.columns, other.columns),
            ("y", self.targets, other.targets),
        ]:
            if ours != theirs:
                raise ValueError(
                    f"these summaries do not add: the columns of {name} are "
                    f"{_listed(ours, theirs)} in one, and {_listed(theirs, ours)} in the "
                    "other; select the same columns, in the same order, from each batch"
                )
        if self != other:
            raise ValueError(
                f"these summaries do not add: one has {self.widths()}, and the other has "
                f"{other.widths()}"
            )

    def widths(self) -> str:
        y = "no y" if self.y_shape is None else "a 1-D y"
        if self.y_shape:
            y = f"{self.y_shape[0]:,} in y"
        return f"{self.n_features:,} column{'s' if self.n_features != 1 else ''} and {y}"


def _names(operand: Operand | None) -> list[Any] | None:
    if operand is None or operand.columns is None or len(operand.shape) == 1:
        return None
    return list(operand.columns)


def _listed(names: list[Any] | None, others: list[Any] | None) -> str:
    """A few of the names, from just before where they first differ from the others."""
    if names is None:
        return "unnamed"
    pairs = enumerate(zip(names, others or [], strict=False))
    first = next((k for k, (a, b) in pairs if a != b), min(len(names), len(others or [])))
    start = 0 if len(names) <= 8 else max(0, first - 1)
    shown = [*map(repr, names[start : start + 8])]
    return f"[{', '.join(['...'][:start] + shown + ['...'][: len(names[start + 8 :])])}]"
