from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]
_Sums = tuple[_Array, _Array, _Array, _Array, bool, int]

def dense_sums(table: Any, origin: _Array, mix: tuple[_Array, _Array] | None) -> _Sums: ...
def dense_triangles(table: Any, origin: _Array) -> _Array: ...
