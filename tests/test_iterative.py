"""Fits to sparse X that is too wide for a Gram matrix."""

import numpy as np
import pytest
import scipy.sparse as sp

from rowscale import lstsq
from rowscale._fitting import iterative
from rowscale.sklearn import Ridge


def word_counts(rng, n, p, n_words):
    words = (rng.zipf(1.2, n * n_words) - 1) % p
    return sp.csr_array((np.ones(len(words)), (np.arange(n).repeat(n_words), words)), (n, p))


def one_hot(rng, n, *n_levels):
    blocks = [(np.ones(n), (np.arange(n), (rng.zipf(1.3, n) - 1) % k)) for k in n_levels]
    return sp.hstack([sp.csr_array(x, (n, k)) for x, k in zip(blocks, n_levels, strict=True)])


def by_eigenvectors(X, y, alpha):
    """Of the smaller Gram matrix; the counts leave a wide gap above its null space."""
    X = X.toarray()
    X -= X.mean(axis=0)
    is_tall = len(X) > X.shape[1]
    squares, vectors = np.linalg.eigh(X.T @ X if is_tall else X @ X.T)
    inverse = vectors * np.where(squares > 1e-7, 1 / (squares + alpha), 0) @ vectors.T
    return inverse @ (y @ X) if is_tall else y @ inverse @ X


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
        exact = by_eigenvectors(X, y, alpha)
        assert np.linalg.norm(coef - exact) < tolerance * np.linalg.norm(exact)


def _wide_design(seed):
    """Sparse designs of each kind, with dependent columns and mixed units."""
    rng = np.random.default_rng(seed)
    n, units = 1500, 10.0 ** rng.integers(-3, 7, 3)
    numbers = rng.lognormal(size=(n, 3)) * units
    balanced = sp.csr_array((np.ones(n), (np.arange(n), np.arange(n) % 100)))
    blocks = [
        [word_counts(rng, 60, 200, 20)],
        [one_hot(rng, n, 80, 30)],
        [one_hot(rng, n, 80, 30, 5), numbers],
        [balanced, 1.7e9 + rng.uniform(0, 1e4, (n, 1))],
        [word_counts(rng, n, 100, 6), np.round(numbers[:, :2]) @ [[1, 0, 1], [0, 1, 1]]],
    ][seed % 5]
    X = sp.hstack([sp.csr_array(x) for x in blocks], "csr")
    return (
        X,
        rng.normal(size=X.shape[0]),
        rng.uniform(0.5, 4, X.shape[0]) * 10 ** rng.integers(4),
    )


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("alpha", [0, 1e-10, 1e-3, 10])
def test_an_iterated_fit_is_within_a_millionth(seed, alpha, monkeypatch):
    X, y, w = _wide_design(seed)
    direct = lstsq(X.toarray(), y, w, fit_intercept=True, alpha=alpha)
    monkeypatch.setattr(iterative, "steps_worth_trying", lambda fit: 2000)
    fit = lstsq(X, y, w, fit_intercept=True, alpha=alpha)
    assert fit.rank is None
    assert abs(fit.coef - direct.coef).max() <= 1e-6 * abs(direct.coef).max()


def test_columns_that_nearly_depend_on_others_are_refused_not_guessed(monkeypatch):
    rng = np.random.default_rng(0)
    near = rng.normal(size=(3000, 1)) + 1e-10 * rng.normal(size=(3000, 2))
    X = sp.hstack([one_hot(rng, 3000, 600), near], "csr")
    monkeypatch.setattr(iterative, "has_room", lambda n_values: False)
    with pytest.raises(np.linalg.LinAlgError, match="raise alpha"):
        lstsq(X, rng.normal(size=3000), fit_intercept=True)


def _wide_with_incomes(scale):
    rng, n, p = np.random.default_rng(0), 600, 1500
    counts = sp.random_array((n, p), density=50 / p, rng=0)
    return sp.hstack([counts, scale * rng.lognormal(size=(n, 1))], "csr"), rng.normal(size=n)


@pytest.mark.parametrize("scale", [1e2, 1e3, 1e4, 1e5, 1e6])
def test_wide_X_with_a_column_in_large_units(scale, monkeypatch):
    X, y = _wide_with_incomes(scale)
    monkeypatch.setattr(iterative, "steps_worth_trying", lambda fit: 2000)
    fit, direct = (lstsq(x, y, fit_intercept=True) for x in (X, X.toarray()))
    assert abs(fit.coef - direct.coef).max() <= 1e-6 * abs(direct.coef).max()
    for alpha in (1, 1e-8):
        exact = lstsq(X.toarray(), y, fit_intercept=True, alpha=alpha).coef
        assert abs(Ridge(alpha).fit(X, y).coef_ - exact).max() < 3e-4 * abs(exact).max()
