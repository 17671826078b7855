"""Fits to sparse X that is too wide for a Gram matrix."""

import numpy as np
import pytest
import scipy.sparse as sp

from rowscale import lstsq
from rowscale.sklearn import Ridge


def word_counts(rng, n, p, n_words):
    words = (rng.zipf(1.2, n * n_words) - 1) % p
    return sp.csr_array((np.ones(len(words)), (np.arange(n).repeat(n_words), words)), (n, p))


def one_hot(rng, n, *n_levels):
    blocks = [(np.ones(n), (np.arange(n), (rng.zipf(1.3, n) - 1) % k)) for k in n_levels]
    return sp.hstack([sp.csr_array(x, (n, k)) for x, k in zip(blocks, n_levels, strict=True)])


def by_svd(X, y, alpha):
    X = X.toarray()
    left, singular, right = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    gains = np.where(singular > 1e-9, singular / (singular**2 + alpha), 0)
    return (y @ left * gains) @ right


@pytest.mark.parametrize("is_tall", [False, True], ids=["words", "one-hot"])
def test_a_small_penalty_keeps_the_coefficients_in_the_row_space(is_tall):
    rng = np.random.default_rng(0)
    X = one_hot(rng, 21_000, 600, 300).tocsr() if is_tall else word_counts(rng, 900, 4000, 100)
    y = X @ rng.normal(size=X.shape[1]) + rng.normal(size=X.shape[0])
    for coef, alpha, tolerance in [
        (Ridge(1e-3).fit(X, y).coef_, 1e-3, 0.1),
        (Ridge().fit(X, y, np.full(len(y), 1000.0)).coef_, 1e-3, 0.1),
        (lstsq(X, y, fit_intercept=True, alpha=1e-10).coef, 1e-10, 1e-6),
    ]:
        exact = by_svd(X, y, alpha)
        assert np.linalg.norm(coef - exact) < tolerance * np.linalg.norm(exact)
