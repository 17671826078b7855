"""A fit with names and standard errors."""

from typing import Any

import numpy as np

from rowscale._fitting.factors import SummaryStack
from rowscale._fitting.host import HostProblem
from rowscale._fitting.layout import Layout
from rowscale._fitting.results import Regression
from rowscale._fitting.sandwich import Scores
from rowscale._fitting.solve import solve
from rowscale._fitting.stacks import check_room
from rowscale._labels import Groups
from rowscale._validation import Array


@np.errstate(all="ignore")
def regression(
    problem: HostProblem, fit_intercept: bool, errors: str, clusters: Groups | None
) -> Regression:
    """With the factor R of X, the covariance is `A'A` for `A = B inv(R) inv(R)'`.

    B is the meat's rows (White, Econometrica 48, 1980) or, for classical errors, a multiple of
    R. The products go from left to right, so no inverse of a Gram matrix is formed.
    """
    k, p, n_threads = problem.n_fits, problem.n_features, problem.weights.threads.most
    check_room(p, 8 * k * (p + 2) ** 2, k)
    if not (problem.groups or problem.n_rows):
        raise ValueError("X has no rows")
    if not problem.groups:
        problem.weights.for_means()
    (whole, _), n_rows = problem.stacks()
    is_kept = _kept_features(problem.layout, whole, fit_intercept)
    summary, units = _in_units_of_y(whole.of_columns(np.append(is_kept, True)))
    fit, other = (solve(summary, x, 0, n_threads) for x in (fit_intercept, not fit_intercept))
    spans_ones = fit.rank != other.rank  # centring then costs a dimension
    rank = fit.rank + fit_intercept * (n_rows > 0)
    rows, inverse, is_determined = summary.inverted(fit_intercept, n_threads)
    if not fit_intercept and not is_determined.all():
        is_determined |= _determined_by_centring(summary, spans_ones, n_threads)
    roots, freedom = whole.factors.roots, np.where(n_rows > rank, n_rows - rank, np.nan)
    if errors == "classical":
        meat = np.pad(rows[..., :-1], [(0, 0), (1, 0), (1, 0)])
        meat[:, 0, 0], factors = 1, fit.rss[:, 0] / roots / roots / freedom
        meat *= units[..., None]
    else:
        coef = np.zeros((k, p))
        coef[:, is_kept] = fit.coef[..., 0] * units
        meat, factors = _meat(
            Scores(problem, whole, fit_intercept, coef), errors, clusters, n_rows, freedom
        )
        meat = meat[..., np.append(True, is_kept)]
    influence, coef = meat[..., 1:] @ inverse @ inverse.mT, fit.coef[..., 0] * units
    names = _names(problem, is_kept)
    if fit_intercept:
        means = summary.factors.means.values()[:, :-1, None]
        influence = np.concatenate([meat[..., :1] - influence @ means, influence], axis=2)
        coef, names = np.hstack([fit.intercept * units, coef]), ["Intercept", *names]
        is_determined = np.column_stack([~spans_ones, is_determined])
    scales = np.where(is_determined, np.sqrt(factors)[:, None], np.nan)
    influence *= scales[:, None]
    covariance = influence.mT @ influence
    fields = [
        coef,
        np.hypot.reduce(influence, axis=1),
        covariance / 2 + covariance.mT / 2,
        _r_squared(summary, fit.rss[:, 0], fit_intercept | spans_ones),
        n_rows,
        rank,
    ]
    if problem.groups:
        return Regression(names, *fields, problem.groups.labels.values)  # type: ignore[call-arg]
    coef, stderr, covariance, r_squared, n_rows, rank = (x[0] for x in fields)
    return Regression(names, coef, stderr, covariance, r_squared, int(n_rows), int(rank), None)


def _kept_features(layout: Layout, summary: SummaryStack, fit_intercept: bool) -> Array:
    """Each categorical loses the levels with no weight and then, as in a formula, its first."""
    factors, starts = summary.factors, layout.starts()
    has_weight: Any = (factors.means.values() > 0).any(axis=0) | factors.rows.any(axis=(0, 1))
    is_kept = np.ones(layout.n_features, bool)
    for number, position in enumerate(sorted(layout.levels)):
        own = is_kept[starts[position] : starts[position + 1]]
        own &= has_weight[starts[position] : starts[position + 1]]
        if own.any() and (fit_intercept or number):
            own[own.argmax()] = False
    return is_kept


def _in_units_of_y(summary: SummaryStack) -> tuple[SummaryStack, Array]:
    """With y over a power of two for each fit, so that its squares stay in range; and those."""
    rows, residuals, origins, offsets, *_ = summary.factors  # copies, which are ours to change
    sizes = abs(np.column_stack([rows[..., -1], residuals])).max(axis=1, keepdims=True)
    units = np.ldexp(1.0, np.frexp(sizes)[1])
    for values in rows[..., -1], residuals, origins[:, -1:], offsets[:, -1:]:
        values /= units
    return summary, units


def _determined_by_centring(summary: SummaryStack, spans_ones: Array, n_threads: int) -> Array:
    """With no intercept, large means blur the dependencies, but not those of the centred X.

    Of those, the ones that the means satisfy too remain. A coefficient takes part in none of
    them if its row of the null space is a multiple of what the means leave of it.
    """
    rows, inverse, is_determined = summary.inverted(True, n_threads)
    null_space = np.eye(summary.n_features) - inverse @ rows[..., :-1]
    null_space *= ~is_determined[..., None] * ~is_determined[:, None]
    means = summary.factors.means.values()[:, None, :-1]
    sizes = np.hypot(np.hypot.reduce(rows[..., :-1], axis=1, initial=0)[:, None], means)
    null_space /= np.where(sizes > 0, sizes, 1)
    left = means @ null_space
    rest = null_space - (null_space @ left.mT) * (left / (left @ left.mT))
    is_multiple = abs(rest).max(axis=2, initial=0) < 1e-8 * abs(null_space).max(
        axis=2, initial=0
    )
    return is_determined | (spans_ones[:, None] & is_multiple)


def _meat(
    scores: Scores, errors: str, clusters: Groups | None, n_rows: Array, freedom: Array
) -> tuple[Array, Array]:
    """And the factor for a small sample, which is NaN where no errors can be told."""
    if clusters is None:
        meat, factors = scores.meat_of_rows(), n_rows / freedom
    else:
        meat, counts = scores.meat_of_clusters(clusters)
        factors = counts / np.where(counts > 1, counts - 1, np.nan) * (n_rows - 1) / freedom
    return meat, factors if errors == "HC1" else np.where(np.isnan(factors), np.nan, 1)


def _r_squared(summary: SummaryStack, rss: Array, is_centred: Array) -> Array:
    """About the mean of y if the model can fit a constant, and otherwise about zero."""
    factors = summary.factors
    squares = summary.target_variances()[:, 0]
    squares += np.where(is_centred, 0, factors.means.values()[:, -1] ** 2)
    return np.where(
        squares > 0, np.maximum(0, 1 - rss / factors.roots / factors.roots / squares), np.nan
    )


def _names(problem: HostProblem, is_kept: Array) -> list[object]:
    names = problem.layout.feature_names()
    if names is None:
        own = (
            getattr(problem.design.value, "name", None)
            if len(problem.design.shape) == 1
            else None
        )
        names = [own] if own else [f"x{j}" for j in range(len(is_kept))]
    return [name for name, keeps in zip(names, is_kept, strict=True) if keeps]
