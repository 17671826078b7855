from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def are_distinct(indices: _Array, indptr: _Array, bound: int, n_threads: int) -> bool: ...
def are_pairs_rising(major: _Array, minor: _Array, n_threads: int) -> bool: ...
def select_band(
    lines: _Array, start: int, low: int, high: int, out: _Array
) -> tuple[int, int]: ...
