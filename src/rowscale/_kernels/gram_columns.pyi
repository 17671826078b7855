from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def pairs_of(n_lead: int, n_targets: int) -> _Array: ...
def fits_per_job(n_fits: int, n_pairs: int, is_sparse: bool) -> int: ...
def column_sums(
    table: Any, is_sparse: bool, shares: list[list[_Array]], origin: _Array, pairs: _Array,
    is_signed: bool,
) -> tuple[_Array, bool, int]: ...  # fmt: skip
