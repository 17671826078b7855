"""The tables of a `Coded` matrix, by which a kernel finds each code's indicator."""

cimport cython
cimport numpy as cnp

import numpy as np

cnp.import_array()


@cython.final
cdef class Levels:
    def __init__(self, coded):
        numeric, bounds, spans = (
            np.ascontiguousarray(x, np.intp) for x in (coded.numeric, coded.bounds, coded.spans)
        )
        features = np.ascontiguousarray(coded.features, np.int32)
        self.n_numeric, self.n_categoricals = len(numeric), len(coded.codes)
        if (
            spans.shape != (self.n_categoricals, 2) or bounds[len(spans)] != len(features)
            or sum([piece.shape[1] for piece in coded.pieces]) != len(numeric)
            or max(numeric.max(initial=-1), features.max(initial=-1)) >= coded.n_columns
        ):
            raise ValueError("the levels do not fit the source")
        self.arrays = [numeric, features, bounds, spans]
        self.numeric = <const Py_ssize_t*>cnp.PyArray_DATA(numeric)
        self.features = <const int32_t*>cnp.PyArray_DATA(features)
        self.bounds = <const Py_ssize_t*>cnp.PyArray_DATA(bounds)
        self.spans = <const Py_ssize_t*>cnp.PyArray_DATA(spans)
