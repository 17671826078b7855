from typing import Any

from numpy.typing import NDArray

from rowscale._fitting.batches import SingleFit
from rowscale._fitting.sources import Source
from rowscale._fitting.sums import Basis

_Array = NDArray[Any]

def sparse_sums(
    source: Source, rows: SingleFit, basis: Basis, with_pairs: bool
) -> tuple[_Array, _Array, _Array, _Array, bool, int]: ...

class NormalProduct:
    def __init__(self, source: Source, rows: SingleFit, basis: Basis) -> None: ...
    def __call__(self, constant: float, vector: _Array) -> _Array: ...
