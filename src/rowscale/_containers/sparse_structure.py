"""The arrays of a SciPy matrix: checking them, copying them and comparing them.

SciPy checks a matrix when it is built, if at all. Our kernels trust what passes here.
"""

import copy
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from rowscale._call import Call
from rowscale._kernels.check_indices import first_difference, first_fall, first_out_of_range

Array = NDArray[Any]


class Structure:
    """A CSR, CSC, BSR, COO or DIA matrix, with its arrays cut to the stored entries.

    `indices` has the index array of each axis that has one. Their values cost a pass
    to check, so that is left to `check_indices`.
    """

    def __init__(self, name: str, matrix: Any, call: Call) -> None:
        self.name = name
        self.matrix = matrix
        self.n_threads = call.n_threads
        self.format: str = matrix.format
        self.bounds: tuple[int, ...] = matrix.shape
        self.data: Array = matrix.data
        self.indptr: Array | None = None
        self.offsets: Array | None = None
        self.indices: dict[int, Array] = {}
        self._checked: set[int] = set()
        ndim = 3 if self.format == "bsr" else 2 if self.format == "dia" else 1
        if self.data.ndim != ndim:
            self._corrupt(f"data has {self.data.ndim} dimensions")
        if self.format == "coo":
            self._read_coordinates()
        elif self.format == "dia":
            self.offsets = self._read("offsets", matrix.offsets, len(self.data))
        else:
            self._read_compressed()

    def _read_coordinates(self) -> None:
        if len(self.matrix.coords) != len(self.bounds):
            self._corrupt("coords does not have one index array for each axis")
        for axis, index in enumerate(self.matrix.coords):
            self.indices[axis] = self._read(self._label(axis), index, len(self.data))

    def _read_compressed(self) -> None:
        if self.format == "bsr":
            block = self.data.shape[1:]
            if 0 in block or self.bounds[0] % block[0] or self.bounds[1] % block[1]:
                self._corrupt(f"the blocks of data, {block}, do not tile its shape")
            self.bounds = self.bounds[0] // block[0], self.bounds[1] // block[1]
        minor = 0 if self.format == "csc" else len(self.bounds) - 1
        n_segments = self.bounds[1 - minor] if len(self.bounds) == 2 else 1
        self.indptr = indptr = self._read("indptr", self.matrix.indptr, n_segments + 1)
        if indptr.item(0) != 0:
            self._corrupt(f"indptr starts at {indptr[0]}, not at 0")
        if (fall := first_fall(indptr, self.n_threads)) >= 0:
            self._corrupt(f"indptr decreases at position {fall + 1}")
        indices = self._read("indices", self.matrix.indices, None)
        n_stored = indptr.item(-1)
        if n_stored != len(self.data) or n_stored != len(indices):
            if n_stored > min(len(self.data), len(indices)):
                self._corrupt(f"indptr ends at {n_stored}, beyond data or indices")
            self.data, indices = self.data[:n_stored], indices[:n_stored]
        self.indices[minor] = indices

    def _read(self, label: str, index: Any, length: int | None) -> Array:
        index = np.asarray(index)
        dtype = index.dtype
        if index.ndim != 1 or dtype.kind not in "iu":
            self._corrupt(f"{label} is not a 1-D array of integers")
        if length is not None and len(index) != length:
            self._corrupt(f"{label} has length {len(index)}, not {length}")
        if dtype.kind == "i" and dtype.itemsize >= 4 and dtype.isnative:
            return index
        return index.astype(np.int64)  # SciPy makes no such arrays; only assignment can

    def _label(self, axis: int) -> str:
        return f"coords[{axis}]" if self.format == "coo" else "indices"

    def _corrupt(self, cause: str) -> NoReturn:
        raise ValueError(f"{self.name} is a corrupt {self.format} matrix: {cause}")

    def check_indices(self, axis: int, copy_to: Array | None = None) -> None:
        if axis not in self.indices or (axis in self._checked and copy_to is None):
            return
        index, bound = self.indices[axis], self.bounds[axis]
        fault = first_out_of_range(index, bound, self.n_threads, copy_to)
        if fault >= 0:
            self._corrupt(
                f"{self._label(axis)} has the index {index[fault]} at position {fault}, "
                f"which is out of range for {bound}"
            )
        self._checked.add(axis)

    def index_arrays(self) -> list[Array]:
        first = self.offsets if self.indptr is None else self.indptr
        return [*self.indices.values(), *(() if first is None else (first,))]

    def empty_like(self, dtype: np.dtype[Any]) -> Any:
        """A matrix with a checked copy of the pattern, and values yet to be written."""
        # The constructors would narrow the indices and check them once more.
        result = copy.copy(self.matrix)
        result.data = np.empty_like(self.data, dtype, subok=False)
        copies = [np.empty(len(index), index.dtype) for index in self.indices.values()]
        for axis, copy_to in zip(self.indices, copies, strict=True):
            self.check_indices(axis, copy_to)
        if self.indptr is not None:
            result.indptr, result.indices = self.indptr.copy(), copies[0]
        elif self.offsets is not None:
            result.offsets = self.offsets.copy()
        else:
            result.coords = tuple(copies)
        return result

    def has_pattern_of(self, other: "Structure") -> bool:
        return self.data.shape == other.data.shape and all(
            mine is theirs or first_difference(mine, theirs, self.n_threads) < 0
            for mine, theirs in zip(self.index_arrays(), other.index_arrays(), strict=True)
        )
