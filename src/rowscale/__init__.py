"""Multiply the rows of X and y by the square roots of their sample weights."""

from importlib import import_module
from types import ModuleType

from rowscale._api import (
    CenteredData,
    center_and_rescale,
    rescale_data,
    scale_columns,
    scale_rows,
)

__all__ = [
    "CenteredData",
    "center_and_rescale",
    "rescale_data",
    "scale_columns",
    "scale_rows",
]


def __getattr__(name: str) -> ModuleType:
    if name == "sklearn":  # on first use, since it imports scikit-learn
        return import_module("rowscale.sklearn")
    raise AttributeError(f"module 'rowscale' has no attribute {name!r}")
