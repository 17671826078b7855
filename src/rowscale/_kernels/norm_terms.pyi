from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]
NAMES: tuple[str, ...]

def finish_partials(
    norm: Any, partials: _Array, underflowed: bool, n_threads: int
) -> _Array | None: ...
def rescue_scales(norm: Any, totals: _Array) -> _Array: ...
def finish_rescued(norm: Any, totals: _Array, scales: _Array) -> _Array: ...
