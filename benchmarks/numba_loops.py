"""Parallel Numba loops with no checks of any kind. They work in place."""

from contextlib import suppress
from functools import cache

import numpy as np

with suppress(ModuleNotFoundError):  # asv imports every module, with or without Numba
    from numba import njit, prange


@cache
def compiled(loop):
    return njit(parallel=True, cache=True)(loop)


def roots_and_y(weights, y):
    roots = np.empty_like(weights)
    for i in prange(len(weights)):
        root = np.sqrt(weights[i])
        roots[i] = root
        y[i] *= root
    return roots


def segments(data, indptr, factors):
    for i in prange(len(factors)):
        factor = factors[i]
        # Unsigned positions spare the test for negative ones.
        for k in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            data[k] *= factor


def gather(data, indices, factors):
    for k in prange(len(data)):
        data[k] *= factors[np.uint64(indices[k])]


def dense_rows(X, factors):
    for i in prange(X.shape[0]):
        factor = factors[i]
        for j in range(X.shape[1]):
            X[i, j] *= factor


def dense_columns(X, factors):
    for i in prange(X.shape[0]):
        for j in range(X.shape[1]):
            X[i, j] *= factors[j]
