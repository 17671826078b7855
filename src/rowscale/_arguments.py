"""Reading a call's arguments: each goes to its container, and the lengths must agree."""

from types import ModuleType
from typing import Any

import numpy as np

from rowscale._call import Call
from rowscale._containers import container_of, dense, find_container
from rowscale._kernels.check_overlap import same_view


class Operand:
    """X or y, with its container and the target of its result (None for a copy)."""

    __slots__ = ("call", "container", "name", "target", "value")

    def __init__(self, name: str, value: Any, out: Any, call: Call) -> None:
        self.name = name
        self.call = call
        self.container = container = container_of(name, value)
        self.target = value if call.inplace else out
        self.value = container.accept(name, value)

    def adopt(self, vector: Any) -> Any:
        """Checked weights or factors, moved to where this operand is computed."""
        container = self.container
        if type(vector) is not np.ndarray:
            home = find_container(vector) or dense
            if home is not container:
                vector = home.to_numpy("sample_weight", vector, self.call)
        return vector if container.ON_HOST else container.adopt(vector, self.value)

    def scale(self, factors: Any, axis: int) -> Any:
        return self.container.scale(
            self.name, self.value, self.target, factors, axis, self.call
        )

    def center(self, weights: Any, roots: Any, total: Any) -> tuple[Any, Any]:
        weighting = self.adopt(weights), roots, self.adopt(total)
        return self.container.center(self.name, self.value, self.target, weighting, self.call)


def read_weighted(
    X: Any, y: Any, sample_weight: Any, out: Any, call: Call
) -> tuple[Operand, Operand | None, ModuleType, Any]:
    """The operands, then the container that holds the weights, and the weights."""
    X_out, y_out = (None, None) if out is None else _unpack(out, y)
    X = Operand("X", X, X_out, call)
    operands = [X]
    if y is not None:
        y = Operand("y", y, y_out, call)
        operands.append(y)
        if X.value.shape[0] != y.value.shape[0]:
            raise ValueError(f"X has {X.value.shape[0]} rows, but y has {y.value.shape[0]}")
    if sample_weight is None:
        sample_weight = 1.0
    home, weights = _read_vector("sample_weight", sample_weight, operands, 0, call)
    return X, y, home, weights


def read_factors(factors: Any, X: Operand, axis: int, call: Call) -> Any:
    home, factors = _read_vector("factors", factors, [X], axis, call)
    return X.adopt(home.as_factors(factors))


def _unpack(out: Any, y: Any) -> tuple[Any, Any]:
    if not isinstance(out, tuple | list) or len(out) != 2:
        raise TypeError("out must be a pair (X_out, y_out)")
    if out[0] is None or (out[1] is None) != (y is None):
        raise ValueError("out needs an array for X, and one for y unless y is None")
    return out[0], out[1]


def _read_vector(
    name: str, value: Any, operands: list[Operand], axis: int, call: Call
) -> tuple[ModuleType, Any]:
    """One real number for each place along `axis`, and the container that holds them.

    That is NumPy, unless they share a device or a task graph with an operand.
    """
    shape = operands[0].value.shape
    length = shape[axis] if axis < len(shape) else 1
    home: ModuleType = dense
    vector = value
    if type(value) is not np.ndarray or value.dtype.kind != "f":
        home = find_container(value) or dense
        if home.ON_HOST or not (
            home.is_traced(value) or any(x.container is home for x in operands)
        ):
            home, value = dense, home.to_numpy(name, value, call)
        vector = home.as_vector(name, value)
    if vector.shape != (length,):
        vector = _flattened(name, vector, home, length, axis)
        if vector.shape[0] != length:
            hint = " (a 1-D X is one column; see scale_rows)" * (axis == len(shape))
            raise ValueError(
                f"{name} has length {vector.shape[0]}, "
                f"but X has {length} {'columns' if axis else 'rows'}{hint}"
            )
    if not home.ON_HOST:
        for operand in operands:
            if operand.container is dense and operand.target is None:
                operand.value = home.follow(operand.value, vector)
                operand.container = container_of(operand.name, operand.value)
    elif not call.inplace and operands[0].target is not None:
        _guard_from_out(name, vector, operands, call)
    return home, vector


def _flattened(name: str, vector: Any, home: ModuleType, length: int, axis: int) -> Any:
    if vector.ndim == 0:
        return home.broadcast(vector, length)
    if vector.ndim == 1:
        return vector
    if vector.ndim == 2 and vector.shape[1] == 1:
        return vector[:, 0]
    if vector.ndim == 2 and vector.shape[0] == 1 and axis == 1:
        return vector[0, :]
    raise ValueError(
        f"{name} must be 1-D or a single column, but has shape {tuple(vector.shape)}"
    )


def _guard_from_out(name: str, vector: Any, operands: list[Operand], call: Call) -> None:
    """`out` may be an input, but may not write over a part of the vector by the way."""
    for operand in operands:
        target = operand.target
        if target is operand.value or (
            isinstance(target, np.ndarray)
            and target.shape == vector.shape
            and same_view(target, vector)
        ):
            return
    call.read.append((name, vector))
