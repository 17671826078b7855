from typing import Any

from numpy.typing import NDArray

from rowscale._kernels.rowscale_pool import Job

_Array = NDArray[Any]

class LineNorms(Job):
    norms: _Array
    has_overflowed: bool

class DenseNorms(LineNorms):
    def __init__(
        self, source: _Array, target: _Array | None, mask: _Array | None, norm: Any,
        interleaved: bool,
    ) -> None: ...  # fmt: skip

class SegmentNorms(LineNorms):
    def __init__(
        self, source: _Array, target: _Array | None, norm: Any, indptr: _Array
    ) -> None: ...
