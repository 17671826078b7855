from typing import Any

from numpy.typing import NDArray

from rowscale._fitting.batches import SingleFit
from rowscale._fitting.sources import Source
from rowscale._fitting.sums import Basis

_Array = NDArray[Any]

def dense_sums(
    source: Source, rows: SingleFit, basis: Basis
) -> tuple[_Array, _Array, _Array, _Array, bool, int]: ...
