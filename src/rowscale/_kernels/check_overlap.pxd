cimport numpy as cnp


cdef bint shares_memory(cnp.ndarray written, cnp.ndarray other)
cdef bint overlaps_itself(array)
cpdef bint same_view(cnp.ndarray a, cnp.ndarray b)
