cimport cython
from libc.math cimport NAN
from libc.stdint cimport int32_t


@cython.final
cdef class Levels:
    cdef list arrays
    cdef Py_ssize_t n_numeric, n_categoricals
    cdef const Py_ssize_t* numeric
    cdef const int32_t* features
    cdef const Py_ssize_t* bounds
    cdef const Py_ssize_t* spans

    cdef inline Py_ssize_t feature_of(
        self, Py_ssize_t categorical, double code, double* value
    ) noexcept nogil:
        """The indicator that a row has. A missing level is NaN in the first."""
        cdef Py_ssize_t start = self.bounds[categorical], feature = -1
        if 0 <= code < self.bounds[categorical + 1] - start:
            feature = self.features[start + <Py_ssize_t>code]
        value[0] = 1 if feature >= 0 else NAN
        return feature if feature >= 0 else self.spans[2 * categorical]
