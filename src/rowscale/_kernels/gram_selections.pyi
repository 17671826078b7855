from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]
_Mean = tuple[_Array, _Array, _Array]

def selection_moments(
    table: Any, is_sparse: bool, selections: Any, center: bool
) -> tuple[_Array, _Array, _Array, _Array, _Mean, _Array]: ...
def selection_factors(
    table: Any, is_sparse: bool, selections: Any, tolerance: float
) -> tuple[_Array, _Array, _Array, _Mean, _Array]: ...
