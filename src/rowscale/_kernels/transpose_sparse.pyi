from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def transposed(
    data: _Array, indices: _Array, indptr: _Array, n_rows: int, n_threads: int
) -> tuple[_Array, _Array, _Array] | None: ...
