from typing import Any

from numpy.typing import NDArray

from rowscale._kernels.rowscale_pool import Job

class DenseScaling(Job):
    def __init__(
        self,
        source: NDArray[Any],
        target: NDArray[Any],
        factors: NDArray[Any],
        axis: int,
        offsets: NDArray[Any] | None = None,
        mask: NDArray[Any] | None = None,
    ) -> None: ...
