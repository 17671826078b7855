"""The form in which a rescaled sparse X goes on to scikit-learn's solvers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
import sklearn

from rowscale._operands.sparse_operator import CenteredOperator

_LARGE = 200_000  # entries; below this, SciPy's products have less overhead


def for_solver(X: Any, roots: Any) -> Any:
    """What scikit-learn's own product would leave. X is dense, or the patch's own."""
    if not scipy.sparse.issparse(X):
        return X
    # Rows of weight zero would slow each iteration, but dropping them costs a pass.
    if np.count_nonzero(roots == 0) > len(roots) // 16:
        X.eliminate_zeros()
    interface = sklearn.get_config().get("sparse_interface")  # 1.8 has no such setting
    # The solvers' products are a quarter faster on CSR than on tall CSC.
    X = (scipy.sparse.csr_array if interface == "sparray" else scipy.sparse.csr_matrix)(X)
    # Once it has freed a block of this size, glibc keeps a solver's vectors on the heap.
    # Otherwise each iteration may fault them in anew, at twice the cost of its products.
    np.empty(min(3 * len(roots), 4_000_000))
    return X


def rescaled_operator(
    original: Callable[..., Any], X: Any, X_offset: Any, sample_weight_sqrt: Any
) -> Any:
    """Ridge spends most of a sparse fit applying this operator; ours uses threads."""
    if scipy.sparse.issparse(X) and X.nnz >= _LARGE:
        return CenteredOperator(X, X_offset, sample_weight_sqrt)
    return original(X, X_offset, sample_weight_sqrt)
