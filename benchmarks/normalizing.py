"""Contenders for whole jobs of normalising. Their calls return (X, None).

The case's task is "L2 rows", "L2 columns", "counts" (to a sum of 10,000) or "TF-IDF".
"""

import numpy as np
import scipy.sparse.linalg
from scipy.sparse import issparse

import rowscale

TOTAL = 1e4


def ours(case, X, y, vector):
    options = {"inplace": True} if case.mode == "in place" else {"dtype": np.float32}
    if case.task == "counts":
        return lambda: (rowscale.normalize(X, "sum", target=TOTAL, **options), None)
    if case.task.startswith("L2"):
        return lambda: (rowscale.normalize(X, axis=1 - case.axis, **options), None)

    def tf_idf():
        idf = 1 + np.log((1 + X.shape[0]) / (1 + rowscale.norms(X, "l0", axis=0)))
        weighted = rowscale.scale_columns(X, idf, dtype=np.float64)
        return rowscale.normalize(weighted, inplace=True), None

    return tf_idf


def reference(case, X, y, vector):
    from sklearn.feature_extraction.text import TfidfTransformer
    from sklearn.preprocessing import normalize

    if case.task == "TF-IDF":
        return lambda: (TfidfTransformer().fit_transform(X), None)
    if case.task.startswith("L2"):
        return lambda: (normalize(X, axis=1 - case.axis, copy=False), None)


def normalize_total(case, X, y, vector):
    if case.task != "counts":
        return None
    import scanpy

    X = scipy.sparse.csr_matrix(X)  # some releases take a sparse array for a dense one
    data = scanpy.AnnData(X)

    def call():
        data.X = X  # or it would keep the floats that it made of integers
        scanpy.pp.normalize_total(data, target_sum=TOTAL)
        return data.X, None

    return call


def expected(case, X):
    X = X.astype(float)  # SciPy sorts this copy
    if case.task == "TF-IDF":
        X = X.multiply(1 + np.log((1 + X.shape[0]) / (1 + (X != 0).sum(axis=0))))
    if case.task == "counts":
        lengths = X.sum(axis=1) / TOTAL
    else:
        lengths = (scipy.sparse.linalg if issparse(X) else np.linalg).norm(
            X, axis=1 - case.axis
        )
    factors = 1 / np.where(lengths > 0, lengths, 1)
    return X * (factors if case.axis else factors[:, None])
