from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def number_bytes(labels: _Array) -> tuple[_Array, _Array]: ...
def number_objects(labels: Any) -> tuple[_Array, _Array]: ...
def list_rows(
    codes: _Array, ranks: _Array, n_groups: int, weights: _Array, n_threads: int
) -> tuple[_Array, _Array, _Array, _Array]: ...
