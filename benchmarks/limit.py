"""The limit: a bare pass over the bytes that a call must read and write."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.sparse import issparse

from .contenders import gather_index


def bare_pass(case, X, y, vector):
    """NumPy's flat loops on buffers of the same sizes, on as many threads."""
    values = X.data if issparse(X) else X
    n_values = values.size * (8 if values.dtype.kind == "i" else values.itemsize)
    if not issparse(X) and not X.flags.forc:  # memory moves in whole cache lines
        n_values = X.base.nbytes
    n_values += 0 if y is None else y.nbytes
    n_read = vector.nbytes if y is None else 0
    n_fresh = 0 if y is None else vector.nbytes  # the roots
    if issparse(X):
        names = [name for name in ("indptr", "indices") if hasattr(X, name)]
        pattern = [*getattr(X, "coords", ()), *(getattr(X, name) for name in names)]
        n_pattern = sum(index.nbytes for index in pattern)
        if case.mode == "copy":
            n_fresh += n_pattern
        elif case.mode == "out":
            n_read += 2 * n_pattern
        elif X.format != "dia":
            index = gather_index(X, case.axis)
            n_read += (X.indptr if index is None else index).nbytes
    if case.task == "center_and_rescale":
        n_read += n_values
    if case.mode == "copy":
        n_fresh, n_values = n_fresh + n_values, 0

    read, fresh, source = (np.ones(n // 8 + 64) for n in (n_read, n_fresh, n_values))
    target = source if case.mode == "in place" else source.copy()
    n_threads = case.n_threads or os.cpu_count()
    if n_read + n_fresh + n_values < 8 << 20:
        n_threads = 1
    pool = ThreadPoolExecutor(n_threads)

    def work(thread, new):
        def mine(array):
            return array[
                len(array) * thread // n_threads : len(array) * (thread + 1) // n_threads
            ]

        mine(read).max(initial=0)
        np.multiply(mine(fresh), 1.0, out=mine(new))
        np.multiply(mine(source), 1.0, out=mine(target))

    def call():
        new = np.empty_like(fresh)
        others = [pool.submit(work, thread, new) for thread in range(1, n_threads)]
        work(0, new)
        for other in others:
            other.result()

    return call
