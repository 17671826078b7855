"""Scaling plain, valid NumPy input, without the Python layer.

That layer costs 3 us, twice the rest of a 100 x 20 call. This runs the same jobs
and refuses nothing: at any doubt it returns None, and the general path decides.
"""

cimport numpy as cnp

import numpy as np

from rowscale._kernels.scale_dense import DenseScaling
from rowscale._kernels.check_overlap import suspect_pairs
from rowscale._kernels.check_weights import checked_roots

from rowscale._kernels.rowscale_pool cimport run

cnp.import_array()


cdef bint is_plain(array, int max_ndim, Py_ssize_t n_rows):
    return (
        cnp.PyArray_CheckExact(array)
        and cnp.PyArray_ISFLOAT(array)
        and 0 < cnp.PyArray_NDIM(array) <= max_ndim
        and cnp.PyArray_DIM(array, 0) == n_rows
    )


cdef bint fits(target, cnp.ndarray source):
    return (
        cnp.PyArray_CheckExact(target)
        and cnp.PyArray_ISWRITEABLE(target)
        and cnp.PyArray_SAMESHAPE(target, source)
        and (<cnp.ndarray>target).descr is source.descr
    )


def rescale_plain(X, y, weights, inplace, out):
    if not cnp.PyArray_CheckExact(weights) or cnp.PyArray_NDIM(weights) != 1:
        return None
    cdef Py_ssize_t n = cnp.PyArray_DIM(weights, 0)
    if not (is_plain(X, 2, n) and is_plain(y, 2, n) and is_plain(weights, 1, n)):
        return None
    if not inplace and out is None:
        X_out, y_out = np.empty_like(X), np.empty_like(y)
    else:
        if out is None:
            X_out, y_out, read = X, y, []
        elif not inplace and type(out) is tuple and len(out) == 2:
            X_out, y_out = out
            read = [("", X), ("", y), ("", weights)]
        else:
            return None
        if not (fits(X_out, X) and fits(y_out, y)):
            return None
        if suspect_pairs([("", X_out), ("", y_out)], read):
            return None
    roots, fault = checked_roots(weights, None)
    if fault >= 0:
        return None
    run([DenseScaling(X, X_out, roots, 0), DenseScaling(y, y_out, roots, 0)], None)
    return X_out, y_out, roots


def scale_plain(X, factors, int axis, inplace, out):
    if not (cnp.PyArray_CheckExact(X) and cnp.PyArray_ISFLOAT(X) and cnp.PyArray_NDIM(X) == 2):
        return None
    if not is_plain(factors, 1, cnp.PyArray_DIM(X, axis)):
        return None
    if not cnp.PyArray_ISNOTSWAPPED(factors) or cnp.PyArray_ITEMSIZE(factors) == 2:
        return None
    if not inplace and out is None:
        out = np.empty_like(X)
    else:
        read = [("", factors)]
        if out is None:
            out = X
        elif inplace:
            return None
        else:
            read.append(("", X))
        if not fits(out, X) or suspect_pairs([("", out)], read):
            return None
    run([DenseScaling(X, out, factors, axis)], None)
    return out
