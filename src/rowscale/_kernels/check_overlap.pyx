"""Ruling out shared memory from addresses alone, fast enough for every tiny call."""

cimport numpy as cnp

from rowscale._kernels.grid cimport Grid, grid_of, magnitude

from mmap import mmap

cnp.import_array()


cpdef bint is_mapped(cnp.ndarray array):
    if not cnp.PyArray_BASE(array):
        return False
    owner = array
    while owner is not None and not isinstance(owner, mmap):
        owner = getattr(owner, "base", None)
    return owner is not None


cpdef bint may_share(cnp.ndarray a, cnp.ndarray b):
    """False only if no byte can be reached through both arrays."""
    cdef Grid first = grid_of(a), second = grid_of(b)
    if first.low < second.high and second.low < first.high:
        return True
    return is_mapped(a) and is_mapped(b)  # perhaps one file at two addresses


cdef bint may_repeat(cnp.ndarray array):
    """False if each axis steps clear over all the finer ones."""
    cdef cnp.npy_intp* shape = cnp.PyArray_DIMS(array)
    cdef cnp.npy_intp* strides = cnp.PyArray_STRIDES(array)
    cdef int axis, other, ndim = cnp.PyArray_NDIM(array)
    cdef Py_ssize_t span
    if not cnp.PyArray_SIZE(array):
        return False
    for axis in range(ndim):
        span = cnp.PyArray_ITEMSIZE(array)
        for other in range(ndim):
            if other != axis and magnitude(strides[other]) <= magnitude(strides[axis]):
                span += (shape[other] - 1) * magnitude(strides[other])
        if shape[axis] > 1 and magnitude(strides[axis]) < span:
            return True
    return False


def suspect_pairs(list written, list read):
    """The pairs of (name, array) entries that need an exact test for shared memory.

    An entry paired with itself may reach one element twice.
    """
    cdef list pairs = []
    cdef tuple entry, other
    cdef Py_ssize_t k = 0
    for entry in written:
        k += 1
        if may_repeat(entry[1]):
            pairs.append((entry, entry))
        for other in written[k:] + read:
            if may_share(entry[1], other[1]):
                pairs.append((entry, other))
    return pairs


def same_view(cnp.ndarray a, cnp.ndarray b):
    """Whether two arrays of one shape are the same values at the same addresses."""
    cdef int axis
    for axis in range(cnp.PyArray_NDIM(a)):
        if cnp.PyArray_DIM(a, axis) > 1:
            if cnp.PyArray_STRIDE(a, axis) != cnp.PyArray_STRIDE(b, axis):
                return False
    return cnp.PyArray_DATA(a) == cnp.PyArray_DATA(b) and a.dtype == b.dtype
