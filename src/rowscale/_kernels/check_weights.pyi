from typing import Any

from numpy.typing import NDArray

def checked_roots(weights: NDArray[Any], n_threads: int) -> tuple[NDArray[Any], int]: ...

class Survey:
    scale: float
    total: float
    is_valid: bool
    witnesses: tuple[int, int, int]
    def __init__(self, weights: NDArray[Any], n_threads: int) -> None: ...
