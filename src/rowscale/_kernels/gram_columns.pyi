from typing import Any

from numpy.typing import NDArray

from rowscale._fitting.sources import Source
from rowscale._fitting.sums import Basis

_Array = NDArray[Any]

def count_pairs(source: Source) -> int: ...
def fits_per_job(source: Source, n_fits: int) -> int: ...
def column_sums(
    source: Source,
    shares: list[list[_Array]],
    basis: Basis,
    is_signed: bool,
    omits_negative: bool,
) -> tuple[_Array, _Array, _Array, _Array, bool, int]: ...
