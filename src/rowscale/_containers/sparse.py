"""SciPy sparse arrays and matrices."""

from itertools import chain
from typing import Any, NoReturn

import numpy as np
import scipy.sparse

from rowscale._call import Call
from rowscale._containers import dense
from rowscale._containers.dense import Array, Weighting
from rowscale._containers.sparse_structure import Structure
from rowscale._kernels.check_overlap import is_mapped
from rowscale._kernels.rowscale_pool import Job
from rowscale._kernels.scale_dense import DenseScaling
from rowscale._kernels.scale_sparse import (
    BlockScaling,
    DiagonalScaling,
    GatherScaling,
    SegmentScaling,
)
from rowscale._validation import (
    check_ndim,
    check_numeric,
    check_target,
    refuse_target,
    result_dtype,
)

ON_HOST = True
_SPARSE = (scipy.sparse.sparray, scipy.sparse.spmatrix)
_BUILDERS = ("lil", "dok")  # they keep Python objects, not arrays


def accept(name: str, value: Any) -> Any:
    check_ndim(name, len(value.shape))
    if value.format not in _BUILDERS and not isinstance(value.data, np.ndarray):
        raise TypeError(f"{name} is a corrupt sparse matrix: its data is not an array")
    check_numeric(name, value.dtype)
    return value


def scale(name: str, value: Any, target: Any, factors: Array, axis: int, call: Call) -> Any:
    if value.format not in _BUILDERS:
        return _scale(Structure(name, value, call), target, factors, axis, call)
    own_call = Call(False, None, call.n_threads)
    result = scale(name, _as_arrays(name, value, target, call), None, factors, axis, own_call)
    own_call.commit()
    return type(value)(result)


def center(
    name: str, value: Any, target: Any, weighting: Weighting, call: Call
) -> tuple[Any, Any]:
    # Here, so that plain scaling does not wait for scipy.sparse.linalg to load.
    from rowscale._containers.sparse_centering import CenteredOperator, column_sums

    if value.format in _BUILDERS:
        value = _as_arrays(name, value, target, call)
    structure = Structure(name, value, call)
    if name == "y":
        return _center_densely(structure, target, weighting, call)
    weights, roots, total = weighting
    rescaled = _scale(structure, target, roots, 0, call)
    offsets = column_sums(structure, weights) / total
    operator = CenteredOperator(rescaled, offsets, roots, call.n_threads)
    return operator, offsets[0] if value.ndim == 1 else offsets


def to_numpy(name: str, value: Any, call: Call) -> NoReturn:
    raise TypeError(f"{name} must be dense, not sparse; pass {name}.toarray()")


def _as_arrays(name: str, value: Any, target: Any, call: Call) -> Any:
    """A LIL or DOK matrix in a format that keeps arrays."""
    if target is not None:
        what = f"in {value.format.upper()} format"
        refuse_target(name, what, ", or convert it with tocsr()", call)
    if value.format == "dok":
        return value.tocoo()
    lengths = list(map(len, value.rows))
    if len(lengths) != value.shape[0] or lengths != list(map(len, value.data)):
        raise ValueError(f"{name} is a corrupt lil matrix: rows and data differ in length")
    # SciPy's tocsr() would round long doubles.
    data = np.fromiter(chain.from_iterable(value.data), value.dtype)
    indices = np.fromiter(chain.from_iterable(value.rows), np.int64)
    return scipy.sparse.csr_array((data, indices, np.cumsum([0, *lengths])), value.shape)


def _center_densely(
    structure: Structure, target: Any, weighting: Weighting, call: Call
) -> tuple[Any, Any]:
    """Solvers take an operator for X, but need the values of y."""
    if isinstance(target, _SPARSE):
        raise TypeError(
            "y is sparse, and centring fills it, so the result cannot be written to a "
            "sparse matrix; pass y.toarray()"
        )
    for axis in structure.indices:
        structure.check_indices(axis)
    return dense.center("y", structure.matrix.toarray(), target, weighting, call)


def _scale(source: Structure, target: Any, factors: Array, axis: int, call: Call) -> Any:
    dtype = result_dtype(source.data.dtype)
    if target is None:
        target = source.empty_like(dtype)
        data = target.data
    else:
        data = _checked_target(source, target, dtype, call)
        source.check_indices(axis)
    call.jobs.append(_job(source, data, call.preserved(factors), axis))
    return target


def _checked_target(source: Structure, target: Any, dtype: Any, call: Call) -> Array:
    name = source.name
    check_target(name, source.matrix, target, dtype, _SPARSE, call)
    label = f"the index arrays of {name}"
    call.read += [(label, index) for index in source.index_arrays()]
    data = source.data
    if target is not source.matrix:
        if target.format != source.format:
            raise TypeError(f"out for {name} has format {target.format}, not {source.format}")
        out = Structure(call.target_name(name), target, call)
        if not out.has_pattern_of(source):
            raise ValueError(
                f"out for {name} must have the same sparsity pattern as {name}, in the "
                f"same order; make it with {name}.copy()"
            )
        call.read += [("its index arrays", index) for index in out.index_arrays()]
        data = out.data
    call.claim(name, source.data, data)
    return data


def _job(source: Structure, target: Array, factors: Array, axis: int) -> Job:
    data, index = source.data, source.indices.get(axis)
    if axis == len(source.bounds):  # a 1-D array is one column
        return DenseScaling(data, target, factors, axis)
    if source.offsets is not None:
        offsets = source.offsets.astype(np.int64)
        return DiagonalScaling(data, target, factors, offsets, source.bounds, axis)
    if source.format == "bsr":
        return BlockScaling(data, target, factors, index if axis else source.indptr, axis)
    if index is None:
        return SegmentScaling(data, target, factors, source.indptr)
    # Bands would take several passes through a file.
    indptr = None if is_mapped(data) or is_mapped(target) else source.indptr
    return GatherScaling(data, target, factors, index, indptr)
