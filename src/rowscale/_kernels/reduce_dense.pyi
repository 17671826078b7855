from typing import Any

from numpy.typing import NDArray

from rowscale._kernels.check_weights import Survey

def dense_column_means(
    values: NDArray[Any], weights: NDArray[Any], survey: Survey, n_threads: int
) -> NDArray[Any]: ...
