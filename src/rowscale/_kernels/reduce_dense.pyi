from typing import Any

from numpy.typing import NDArray

from rowscale._kernels.check_weights import Survey

def dense_column_means(
    values: NDArray[Any], weights: NDArray[Any], survey: Survey, n_threads: int
) -> NDArray[Any]: ...
def dense_totals(
    values: NDArray[Any],
    mask: NDArray[Any] | None,
    name: str,
    scales: NDArray[Any] | None,
    partials: NDArray[Any] | None,
    n_threads: int,
) -> tuple[NDArray[Any], bool]: ...
