from typing import Any

from numpy.typing import NDArray

def checked_roots(weights: NDArray[Any], n_threads: int | None) -> tuple[NDArray[Any], int]: ...
