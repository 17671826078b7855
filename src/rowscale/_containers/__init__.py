"""One module for each kind of input, loaded when such input first arrives.

Every module has:

- ``accept(name, value)``: refuse what it cannot take; return an object with a shape.
- ``scale(name, value, target, factors, axis, call)``: check, add the writes to `call`
  and return the result. `target` is None for a copy.
- ``center(name, value, target, weighting, call)``: the same, and return the offsets.
  `weighting` is the triple (weights, their roots, their sum).
- ``to_numpy(name, value, call)``: weights or factors as a NumPy array.
- ``ON_HOST``: whether it computes with NumPy vectors. If not, it also has the vector
  functions of `dense`, ``adopt`` and ``follow`` to bring NumPy arrays over, and
  ``is_traced`` for a vector that has no values to bring to NumPy.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from rowscale._containers import dense

# A library that is not imported yet cannot have made the value.
_CLASSES = [
    ("numpy", "ndarray", "dense"),
    ("builtins", "list", "dense"),
    ("builtins", "tuple", "dense"),
    ("builtins", "range", "dense"),
    ("builtins", "memoryview", "dense"),
    ("array", "array", "dense"),
    ("numpy", "generic", "dense"),
    ("numbers", "Number", "dense"),
    ("scipy.sparse", "sparray", "sparse"),
    ("scipy.sparse", "spmatrix", "sparse"),
    ("pandas", "DataFrame", "pandas"),
    ("pandas", "Series", "pandas"),
    ("polars", "DataFrame", "polars"),
    ("polars", "Series", "polars"),
    ("dask.array", "Array", "dask"),
    ("torch", "Tensor", "array_api"),
    ("cupy", "ndarray", "array_api"),
]
_by_type: dict[type, ModuleType] = {}


def find_container(value: Any) -> ModuleType | None:
    if container := _by_type.get(type(value)):
        return container
    for library, class_name, name in _CLASSES:
        if isinstance(value, getattr(sys.modules.get(library), class_name, ())):
            container = _by_type[type(value)] = import_module(f"{__name__}.{name}")
            return container
    # Not remembered: one class of JAX tracer stands for many kinds of value.
    if hasattr(value, "__array_namespace__"):
        return import_module(f"{__name__}.array_api")
    return None


def container_of(name: str, value: Any) -> ModuleType:
    container = _by_type.get(type(value)) or find_container(value)
    if container is None:
        kind = type(value)
        raise TypeError(
            f"{name} has the unsupported type {kind.__module__}.{kind.__name__}; pass a "
            "NumPy, SciPy, Dask or Array API array, or an eager pandas or polars frame"
        )
    return container


__all__ = ["container_of", "dense", "find_container"]
