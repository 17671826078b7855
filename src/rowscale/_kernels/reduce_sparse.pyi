from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def compressed_product(
    data: _Array, indptr: Any, indices: _Array, vector: _Array, n_threads: int | None
) -> _Array: ...
def compressed_transposed_product(
    data: _Array,
    indptr: Any,
    indices: _Array,
    vector: _Array,
    length: int,
    n_threads: int | None,
    spare_bytes: int = ...,
) -> _Array: ...
def coordinate_transposed_product(
    data: _Array,
    rows: _Array,
    columns: _Array,
    vector: _Array,
    length: int,
    n_threads: int | None,
) -> _Array: ...
