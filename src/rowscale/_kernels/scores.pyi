from typing import Any

from numpy.typing import NDArray

from rowscale._fitting.batches import SingleFit
from rowscale._fitting.scores import Model
from rowscale._fitting.sources import Source
from rowscale._fitting.sums import Basis

_Array = NDArray[Any]

def score_rows(
    source: Source,
    rows: SingleFit,
    basis: Basis,
    model: Model,
    fits: _Array,
    clusters: _Array,
    n_clusters: int,
) -> _Array: ...
