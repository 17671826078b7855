from typing import Any

from numpy.typing import NDArray

from rowscale._fitting.batches import SingleFit
from rowscale._fitting.ridge_paths import Tables
from rowscale._fitting.sources import Source
from rowscale._fitting.sums import Basis

def leave_one_out(
    source: Source,
    rows: SingleFit,
    basis: Basis,
    tables: Tables,
    residuals: NDArray[Any] | None,
) -> NDArray[Any]: ...
