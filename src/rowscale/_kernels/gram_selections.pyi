from typing import Any

from numpy.typing import NDArray

from rowscale._fitting.batches import Selections
from rowscale._fitting.sources import Source
from rowscale._fitting.sums import Basis

_Arrays = tuple[NDArray[Any], ...]

def selection_sums(
    source: Source, selections: Selections, basis: Basis | None, is_signed: bool
) -> _Arrays: ...
def selection_rows(source: Source, selections: Selections) -> _Arrays: ...
