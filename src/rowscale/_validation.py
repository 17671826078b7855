"""What counts as numbers, and the messages that several containers share."""

from decimal import Decimal
from numbers import Real
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Position = int | tuple[int, ...]  # in a vector; or a row and a column
_FLOAT64 = np.dtype(np.float64)


def is_foreign(dtype: np.dtype[Any]) -> bool:
    """Whether it is a real dtype of another library, such as ml_dtypes' bfloat16."""
    return dtype.isbuiltin == 2 and np.can_cast(dtype, _FLOAT64)


def check_numeric(name: str, dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "fciub" or dtype.isbuiltin == 2:
        raise TypeError(f"{name} must hold numbers of a NumPy dtype, but has dtype {dtype}")


def check_real(name: str, dtype: object, is_real: bool) -> None:
    if not is_real:
        raise TypeError(f"{name} must be real, but has the complex dtype {dtype}")


def holds_real_objects(array: Array) -> bool:
    return array.dtype == object and all(isinstance(x, Real | Decimal) for x in array.flat)


def as_numbers(name: str, value: Any) -> Array:
    """A list, scalar or array-like as an array of a dtype that the kernels know."""
    try:
        array = np.asanyarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None
    if holds_real_objects(array) or is_foreign(array.dtype):
        return array.astype(np.float64)
    check_numeric(name, array.dtype)
    return array


def result_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype.kind in "fc" else _FLOAT64


def place_of(position: Position) -> str:
    row, *column = np.ravel(position)
    return f"in row {row}, column {column[0]}" if column else f"at position {row}"


def refuse_missing(name: str, missing: NDArray[np.bool_]) -> None:
    if missing.any():
        first = np.unravel_index(missing.argmax(), missing.squeeze().shape or 1)
        place = place_of(tuple(map(int, first)))
        raise ValueError(f"{name} has a missing value {place}; fill it in or drop it")


def refuse_value(name: str, value: object, row: object, column: object) -> NoReturn:
    raise ValueError(
        f"{name} has {value} in row {row}, column {column}; fill it in, or give that row "
        "the weight zero"
    )
