from typing import Any

from numpy.typing import NDArray

def dense_column_sums(
    values: NDArray[Any], weights: NDArray[Any], n_threads: int | None
) -> NDArray[Any]: ...
