from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def sparse_product(
    data: _Array,
    vector: _Array,
    length: int,
    *,
    indptr: _Array | None,
    sources: _Array | None,
    targets: _Array | None,
    scale: float,
    spare_bytes: int,
    n_threads: int,
) -> _Array | None: ...
def sparse_totals(
    data: _Array,
    indices: _Array,
    length: int,
    name: str,
    scales: _Array | None,
    partials: _Array | None,
    n_threads: int,
) -> tuple[_Array, bool] | None: ...
