from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def sparse_totals(
    data: _Array,
    indices: _Array,
    length: int,
    name: str,
    scales: _Array | None,
    *,
    partials: _Array | None = None,
    indptr: _Array | None = None,
    n_threads: int = 1,
) -> tuple[_Array, bool]: ...
