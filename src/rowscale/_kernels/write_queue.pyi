from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from rowscale._kernels.rowscale_pool import Job

class WriteQueue:
    inplace: bool
    dtype: Any
    steps: list[Callable[[], object]]
    notices: list[Callable[[], object]]
    jobs: list[Job]
    read: list[tuple[str, NDArray[Any]]]
    def __init__(
        self, inplace: bool = False, out: object = None, dtype: Any = None
    ) -> None: ...
    def target_name(self, name: str) -> str: ...
    def claim(self, name: str, source: NDArray[Any], target: NDArray[Any]) -> None: ...
    def preserved(self, factors: NDArray[Any]) -> NDArray[Any]: ...
    def commit(self, n_threads: int) -> None: ...
