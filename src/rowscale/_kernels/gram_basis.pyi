from typing import Any

from numpy.typing import NDArray

from rowscale._fitting.sums import Basis

N_SLOTS: int

def changed_rows(basis: Basis, rows: NDArray[Any], n_features: int) -> NDArray[Any]: ...
