"""PyTorch's sparse tensors in host memory, which our kernels read as SciPy matrices."""

from typing import Any

import numpy as np
import scipy.sparse
import torch

from rowscale._norms import Norm
from rowscale._operands.base import Operand, unwrapped
from rowscale._operands.sparse import Sparse
from rowscale._operands.tensor import DTYPES, as_tensor, note_write, view, within_torch_limit
from rowscale._threads import Threads
from rowscale._validation import Array
from rowscale._writes import Writes

_FORMATS = {torch.sparse_csr: "csr", torch.sparse_csc: "csc", torch.sparse_coo: "coo"}


class SparseTensor(Sparse):
    def __init__(self, name: str, value: Any, threads: Threads) -> None:
        super().__init__(name, _as_matrix(name, value), within_torch_limit(threads))
        self.tensor = value

    def among(self, arguments: tuple[Any, ...]) -> Operand:
        if any(isinstance(x, torch.Tensor) and x.requires_grad for x in arguments):
            raise TypeError(
                f"{self.name} is a sparse tensor, through which no gradient is passed, but "
                "another argument needs one; detach it"
            )
        return self

    def exported(self, result: Any) -> Any:
        return as_tensor(result)

    def transform(
        self, factors: Array, axis: int, *, offsets: Any = None, into: Any, writes: Writes
    ) -> Any:
        target = self._target(into, writes)
        result = super().transform(factors, axis, offsets=offsets, into=target, writes=writes)
        return self._returned(result, into) if offsets is None else result

    def normalize(self, norm: Norm, *, into: Any, writes: Writes) -> Any:
        target = self._target(into, writes)
        return self._returned(super().normalize(norm, into=target, writes=writes), into)

    def filled(self, into: Any, writes: Writes) -> tuple[Operand, Any]:
        if isinstance(unwrapped(into), torch.Tensor):
            raise TypeError(
                f"{self.name} is sparse, and centring fills it, so the result cannot be "
                f"written to a tensor; pass {self.name}.to_dense()"
            )
        return super().filled(into, writes)

    def _target(self, into: Any, writes: Writes) -> Any:
        dtype = writes.dtype_for(self.name, self.value.dtype, "fd")
        if into is None:
            return None
        tensor, label = unwrapped(into), writes.target_name(self.name)
        writes.check_target(
            self.name,
            tensor,
            kind=torch.Tensor,
            shape=self.shape,
            dtype=getattr(torch, dtype.name),
        )
        if tensor.layout is not self.tensor.layout:
            raise TypeError(f"{label} has the layout {tensor.layout}, not {self.tensor.layout}")
        note_write(label, tensor, writes)
        return self.value if tensor is self.tensor else _as_matrix(label, tensor)

    def _returned(self, matrix: Any, into: Any) -> Any:
        """A copy's tensor shares the matrix's values, which are yet to be written."""
        if into is not None:
            return into
        values, options = (
            torch.from_numpy(matrix.data),
            {"size": self.shape, "check_invariants": False},
        )
        if matrix.format == "coo":
            indices = torch.from_numpy(np.stack(matrix.coords))
            return torch.sparse_coo_tensor(
                indices, values, is_coalesced=self.tensor.is_coalesced(), **options
            )
        pattern = map(torch.from_numpy, (matrix.indptr, matrix.indices))
        return torch.sparse_compressed_tensor(
            *pattern, values, layout=self.tensor.layout, **options
        )


def _as_matrix(name: str, tensor: Any) -> Any:
    """With the tensor's own memory, and unchecked, since SciPy's constructors may copy."""
    _check_supported(name, tensor)
    format = _FORMATS[tensor.layout]
    if format == "coo":  # only these two give the entries of a tensor that is not coalesced
        matrix = scipy.sparse.coo_array(tuple(tensor.shape))
        matrix.data, matrix.coords = view(tensor._values()), tuple(view(tensor._indices()))
        matrix.has_canonical_format = False
        return matrix
    is_csr = format == "csr"
    matrix = (scipy.sparse.csr_array if is_csr else scipy.sparse.csc_array)(tuple(tensor.shape))
    matrix.data = view(tensor.values())
    matrix.indptr = view(tensor.crow_indices() if is_csr else tensor.ccol_indices())
    matrix.indices = view(tensor.col_indices() if is_csr else tensor.row_indices())
    return matrix


def _check_supported(name: str, tensor: Any) -> None:
    kind = None
    if tensor.layout not in _FORMATS:
        kind = "blocked"
    elif tensor.dense_dim():
        kind = "hybrid"
    elif tensor.ndim not in (1, 2):
        kind = "batched" if tensor.ndim else "0-D"
    if kind:
        raise TypeError(
            f"{name} is a {kind} tensor of the layout {tensor.layout}, which is not supported; "
            "pass a plain 2-D CSR, CSC or COO one"
        )
    if tensor.requires_grad:
        raise TypeError(
            f"{name} is a sparse tensor that needs a gradient, which it cannot get; detach it"
        )
    if not tensor.is_cpu:
        raise TypeError(
            f"{name} is a sparse tensor on {tensor.device}, which is not supported; "
            f"pass {name}.cpu()"
        )
    if tensor.dtype not in DTYPES:
        raise TypeError(
            f"{name} is a sparse tensor of {tensor.dtype}, which NumPy lacks; "
            f"pass {name}.float()"
        )
