from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def sparse_sums(
    table: Any, origin: _Array, mix: tuple[_Array, _Array] | None, with_pairs: bool
) -> tuple[_Array, _Array, _Array, _Array, bool, int]: ...
def normal_product(table: Any, vector: _Array) -> _Array | None: ...
