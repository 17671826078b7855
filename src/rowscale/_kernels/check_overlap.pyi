from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

def is_mapped(array: NDArray[Any]) -> bool: ...
def footprint(
    address: int, shape: Sequence[int], strides: Sequence[int], itemsize: int
) -> NDArray[Any]: ...
def same_view(a: NDArray[Any], b: NDArray[Any]) -> bool: ...
