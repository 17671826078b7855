"""Problems in host memory, reduced by our kernels and solved by LAPACK."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import threadpoolctl

from rowscale._fitting import iterative
from rowscale._fitting.factors import uncentered
from rowscale._fitting.problem import CompressedData, Fit, Gram, Problem, check_room
from rowscale._fitting.routes import Compression, compress
from rowscale._fitting.summaries import Moments, moments_of
from rowscale._fitting.tables import SparseTable, Table, read_table
from rowscale._kernels.factor_stacks import solve_stack

_lock = threading.Lock()
_n_users = 0
_blas_threads: list[int] = []


@cache
def _blas_libraries() -> list[Any]:
    return threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def serial_algebra() -> Iterator[None]:
    """Keep BLAS on one thread, and NumPy quiet about NaN and overflow.

    BLAS's threads would change the last bits, and spin on our cores afterwards. Calls may
    overlap, which `threadpool_limits` does not allow for: the last to leave restores it.
    """
    global _n_users
    with _lock:
        if not _n_users:
            _blas_threads[:] = [library.num_threads for library in _blas_libraries()]
            for library in _blas_libraries():
                library.set_num_threads(1)
        _n_users += 1
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        with _lock:
            _n_users -= 1
            if not _n_users:
                for library, count in zip(_blas_libraries(), _blas_threads, strict=True):
                    library.set_num_threads(count)


class HostProblem(Problem):
    def read_table(self) -> Table:
        return read_table(self.design, self.response, self.weights.to_host())

    @serial_algebra()
    def gram(self, center: bool) -> Gram:
        p = self.n_features
        check_room(p, 3 * p * (p + self.n_targets))
        return gram_from(moments_of(self.read_table(), center))

    @serial_algebra()
    def compress(self, center: bool) -> CompressedData:
        return compressed_from(compress(self.read_table()), center)

    @serial_algebra()
    def lstsq(self, fit_intercept: bool, alpha: float) -> Fit:
        return fit_table(self.read_table(), fit_intercept, alpha)


def fit_table(table: Table, fit_intercept: bool, alpha: float) -> Fit:
    p = table.n_features
    if isinstance(table, SparseTable) and (steps := iterative.steps_worth_trying(table)):
        try:
            equations = iterative.NormalEquations(table, fit_intercept)
            coef, rss = equations.solve(np.full(table.n_targets, alpha), steps)
            means = equations.origin + equations.rest
            return Fit(coef, means[p:] - means[:p] @ coef, None, rss)
        except np.linalg.LinAlgError:
            if not iterative.has_room_for_direct(table):
                raise
    return fit_from(compress(table), fit_intercept, alpha)


def gram_from(moments: Moments) -> Gram:
    XtX, Xty, yty, weight_sum, mean = moments
    offsets = (None, None) if mean is None else np.split(mean.value(), [XtX.shape[-1]], -1)
    return Gram(XtX, Xty, yty, offsets[0], offsets[1], weight_sum)


def compressed_from(compression: Compression, center: bool) -> CompressedData:
    factor, mean, weight_sum = compression
    rows, _, p, _ = factor if center else uncentered(factor, mean.value(), mean.root)
    X_offset, y_offset = np.split(mean.value(), [p]) if center else (None, None)
    return CompressedData(
        rows[:, :p].copy(), rows[:, p:].copy(), X_offset, y_offset, weight_sum
    )


def fit_from(
    compression: Compression, fit_intercept: bool, alpha: float, n_threads: int = 1
) -> Fit:
    factor, mean, _ = compression
    if factor.rows.ndim == 3:
        return Fit(
            *solve_stack(factor, mean.value(), mean.root, fit_intercept, alpha, n_threads)
        )
    coef, intercept, rank, rss = solve_stack(
        factor.stacked(), mean.value()[None], np.array([mean.root]), fit_intercept, alpha, 1
    )
    return Fit(coef[0], intercept[0], int(rank[0]), rss[0])
