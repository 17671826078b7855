"""Checks and messages that several containers share."""

from decimal import Decimal
from math import inf
from numbers import Real
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from rowscale._call import Call

FLOAT64 = np.dtype(np.float64)


def check_ndim(name: str, ndim: int) -> None:
    if not 0 < ndim < 3:
        raise ValueError(f"{name} must be 1-D or 2-D, but has {ndim} dimensions")


def check_numeric(name: str, dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "fciub":
        raise TypeError(f"{name} must hold numbers, but has dtype {dtype}")


def check_real(name: str, dtype: object, is_real: bool) -> None:
    if not is_real:
        raise TypeError(f"{name} must be real, but has the complex dtype {dtype}")


def holds_real_objects(array: NDArray[Any]) -> bool:
    return array.dtype == object and all(isinstance(x, Real | Decimal) for x in array.flat)


def as_numbers(name: str, value: Any) -> NDArray[Any]:
    """A list, scalar or array-like as an array of a numeric dtype."""
    try:
        array = np.asanyarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None
    if holds_real_objects(array):
        return array.astype(np.float64)
    check_numeric(name, array.dtype)
    return array


def result_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype.kind in "fc" else FLOAT64


def check_target(
    name: str,
    value: Any,
    target: Any,
    dtype: Any,
    kind: Any,
    call: Call,
) -> None:
    """Refuse a target that is no `kind`, or cannot hold the result for `value`."""
    if call.inplace:
        if value.dtype != dtype:
            raise TypeError(
                f"{name} has dtype {value.dtype}, which cannot hold the result in "
                "place; convert it to a float dtype, or use inplace=False"
            )
    elif not isinstance(target, kind):
        raise TypeError(
            f"out for {name} must be an array like {name}, not {type(target).__name__}"
        )
    elif target.shape != value.shape:
        raise ValueError(
            f"out for {name} has shape {tuple(target.shape)}, "
            f"but the result has shape {tuple(value.shape)}"
        )
    elif target.dtype != dtype:
        raise TypeError(
            f"out for {name} has dtype {target.dtype}, but the result has dtype {dtype}"
        )


def refuse_target(name: str, what: str, way_out: str, call: Call) -> NoReturn:
    option = "inplace=True" if call.inplace else "out="
    raise TypeError(
        f"{name} is {what}, which cannot be written to in place or through out; "
        f"drop {option} and use the result{way_out}"
    )


def refuse_weight(position: int, weight: object) -> NoReturn:
    raise ValueError(
        f"sample_weight must be finite and not negative, but is {weight} at position {position}"
    )


def refuse_missing(name: str, missing: NDArray[np.bool_]) -> None:
    if missing.any():
        raise ValueError(
            f"{name} has a missing value at position {missing.argmax()}; fill it in or drop it"
        )


def checked_total(total: Any) -> Any:
    if not 0 < total < inf:
        raise ValueError(
            f"sample_weight sums to {'zero' if total == 0 else 'infinity'}, "
            "so there is no weighted mean"
        )
    return total
