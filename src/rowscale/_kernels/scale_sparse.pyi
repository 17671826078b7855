from typing import Any

from numpy.typing import NDArray

from rowscale._kernels.rowscale_pool import Job

_Array = NDArray[Any]

class SegmentScaling(Job):
    def __init__(
        self, source: _Array, target: _Array, factors: _Array, indptr: Any
    ) -> None: ...

class GatherScaling(Job):
    def __init__(
        self,
        source: _Array,
        target: _Array,
        factors: _Array,
        indices: _Array,
        indptr: _Array | None,
        n_threads: int,
    ) -> None: ...

class BlockScaling(Job):
    def __init__(
        self, source: _Array, target: _Array, factors: _Array, index: Any, axis: int
    ) -> None: ...

class DiagonalScaling(Job):
    def __init__(
        self,
        source: _Array,
        target: _Array,
        factors: _Array,
        offsets: _Array,
        shape: tuple[int, ...],
        axis: int,
    ) -> None: ...
