"""Exact tests for shared memory, for the pairs that addresses alone cannot clear."""

import os
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rowscale._kernels.check_overlap import may_share

Named = tuple[str, NDArray[Any]]


def footprint(
    address: int, shape: Sequence[int], strides: Sequence[int], itemsize: int
) -> NDArray[Any]:
    """An array that stands for a range of addresses. Its values must not be read."""
    interface = {
        "version": 3,
        "data": (address or 1, False),  # an empty tensor has address 0
        "shape": tuple(shape),
        "strides": tuple(strides),
        "typestr": f"|V{itemsize}",
        "descr": [("", f"|V{itemsize}")],  # optional, but NumPy 2.1.0 crashes without it
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _memmap_under(array: Any) -> Any:
    """The `np.memmap` that opened the file behind `array`, or None."""
    root = None
    while array is not None:
        if isinstance(array, np.memmap) and array.filename is not None:
            root = array
        array = getattr(array, "base", None)
    return root


def _place_in_file(array: NDArray[Any], root: Any) -> NDArray[Any]:
    position = array.ctypes.data - root.ctypes.data + root.offset
    return footprint(position + 1, array.shape, array.strides, array.itemsize)


def shares_memory(written: NDArray[Any], other: NDArray[Any]) -> bool:
    """Whether writing to one array changes the other, even through a mapped file."""
    if not may_share(written, other):
        return False
    if np.shares_memory(written, other):
        return True
    first, second = _memmap_under(written), _memmap_under(other)
    return (
        first is not None
        and second is not None
        and first.mode != "c"
        and os.path.realpath(first.filename) == os.path.realpath(second.filename)
        and np.shares_memory(_place_in_file(written, first), _place_in_file(other, second))
    )


def _overlaps_itself(array: NDArray[Any]) -> bool:
    # If any two slices along an axis meet, then the first meets a later one.
    array = np.asarray(array)
    return any(
        np.shares_memory(rest[:1], rest[1:])
        for rest in (array[(0,) * axis] for axis in range(array.ndim))
    )


def refuse_overlap(written: Named, other: Named) -> None:
    name, array = written
    if written is other:
        if _overlaps_itself(array):
            raise ValueError(
                f"{name} overlaps itself (several of its elements share memory), so it "
                "cannot be written to; pass a copy"
            )
    elif shares_memory(array, other[1]):
        raise ValueError(
            f"{name} and {other[0]} overlap (they share memory), so writing to {name} "
            f"would change {other[0]}; pass a copy of one of them"
        )
