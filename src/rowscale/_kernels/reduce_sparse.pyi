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
