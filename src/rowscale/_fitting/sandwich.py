"""The meat of a sandwich covariance: rows whose products are those of the scores.

A row's score is `s = w e / W`, for its residual e and the fit's weight sum W. The meat is the
sum of `u u'`, where u is `s [1, x - centre]` for each row, or its sum over each cluster.
"""

from typing import NamedTuple

import numpy as np

from rowscale._fitting.batches import SingleFit
from rowscale._fitting.coded import Coded
from rowscale._fitting.factors import SummaryStack, merge_summaries
from rowscale._fitting.host import HostProblem
from rowscale._fitting.means import Means
from rowscale._fitting.sources import Source
from rowscale._fitting.sums import Basis
from rowscale._kernels.labels import list_rows
from rowscale._kernels.scores import score_rows
from rowscale._keys import number_array
from rowscale._labels import Groups, rank_key
from rowscale._operands import Dense
from rowscale._operands.base import Compressed
from rowscale._validation import Array
from rowscale._weights import HostVector

LEAST_CLUSTER_VALUES = 1 << 17  # of the clusters' sums that are held at once
TINY = 1e-300
FAR = 100  # spreads, from which a mean must be subtracted in each row and not from the sums
_NONE = np.empty(0, np.intp)


class Model(NamedTuple):
    """For each fit, `e = -(([x, y] - origin) @ coef + constant)`."""

    origins: Array  # less the basis's; only the columns in the kernel's slots have one
    coef: Array  # and then -1, for y
    constants: Array
    roots: Array  # of the weight sums


class Scores:
    def __init__(
        self, problem: HostProblem, summary: SummaryStack, center: bool, coef: Array
    ) -> None:
        self.problem, self.source, means = problem, problem.source(), summary.factors.means
        zeros = np.zeros_like(means.origins)
        self.centres = means if center else Means(zeros, zeros, means.roots)
        origins, offsets, roots = self.centres
        origins = np.where(roots[:, None] > 0, origins, 0)
        spreads = np.hypot.reduce(summary.factors.rows, axis=1, initial=0)
        spreads[:, -1] = np.hypot(spreads[:, -1], summary.factors.residuals[:, 0])
        has_slot = _is_dense(self.source)
        if isinstance(self.source.matrix, Compressed):
            has_slot |= (abs(origins) > FAR * spreads).any(axis=0)
        # Doubles are read exactly about no origin, but a sparse feature needs one to get a
        # slot. A long integer is exact only about a near one, so its fit is taken apart.
        self.shared = np.where(has_slot & ~_is_dense(self.source), TINY, 0)
        is_long = has_slot & (abs(origins) >= 2.0**52) & (abs(origins) > FAR**2 * spreads)
        self.bases = np.where(is_long, origins, self.shared)
        self.is_apart = is_long.any(axis=1)
        self.rest = offsets + np.where(has_slot, 0, origins)  # of the centres
        coef = np.pad(coef, [(0, 0), (0, 1)], constant_values=-1)
        constants = -np.einsum("kj,kj->k", self.rest, coef)
        self.model = Model(origins - self.bases, coef, constants, np.ascontiguousarray(roots))
        groups = problem.groups
        self.fits = groups.ranks[groups.codes] if groups else _NONE

    def meat_of_rows(self) -> Array:
        """The summary of X under the weights s² is such rows, with the accuracy of QR."""
        problem, p = self.problem, self.source.n_features
        scores = self._pass(None, self.fits, _NONE, 0)
        units = np.zeros(problem.n_fits)  # so that the squares stay in range
        if len(self.fits):
            np.maximum.at(units, self.fits, abs(scores))
        else:
            units[:] = max(scores.max(initial=0), -scores.min(initial=0))
        units[units == 0] = 1
        scores /= units[self.fits] if problem.groups else units
        scores *= scores
        squares = HostVector(scores, problem.weights.threads)
        meat = HostProblem(
            [problem.design], squares, None, problem.groups, problem.categoricals
        )
        factors = meat.stacks()[0].positive.factors
        origins, offsets, _ = self.centres
        rows = np.pad(factors.rows, [(0, 0), (1, 0), (1, 0)])
        rows[:, 0, 0] = 1
        rows[:, 0, 1:] = (factors.origins - origins[:, :p]) + (factors.offsets - offsets[:, :p])
        return _weighted(rows, factors.roots * units)

    def meat_of_clusters(self, clusters: Groups) -> tuple[Array, Array]:
        """And the number of clusters that have weight in each fit."""
        problem, p = self.problem, self.source.n_features
        cells, fit_of_cell = self._cells(clusters)
        weights, n_cells = problem.weights.values, len(fit_of_cell)
        has_weight = np.zeros(n_cells, bool)
        has_weight[cells if weights.all() else cells[weights != 0]] = True
        count = max(LEAST_CLUSTER_VALUES, len(cells)) // (1 + p) + 1
        if n_cells > count:
            starts, stops, positions, _ = list_rows(
                cells, np.arange(n_cells), n_cells, weights, self.source.n_threads
            )
        parts = None if n_cells else self._summary_of(np.empty((0, 1 + p)), fit_of_cell)
        for start in range(0, n_cells, count):
            own = fit_of_cell[start : start + count]
            if n_cells > count:
                rows = positions[starts[start] : stops[start + len(own) - 1]]
                fits = self.fits[rows] if len(self.fits) else _NONE
                sums = self._pass(rows, fits, cells[rows] - start, len(own))
            else:
                sums = self._pass(None, self.fits, cells, n_cells)
            sums[:, 1:] -= sums[:, :1] * self.rest[own, :p]
            part = self._summary_of(sums, own)
            parts = part if parts is None else merge_summaries([parts, part])
        assert parts
        factors = parts.factors
        rows = np.concatenate([factors.means.values()[:, None], factors.rows], axis=1)
        counts = np.bincount(fit_of_cell[has_weight], minlength=problem.n_fits)
        return _weighted(rows, factors.roots), counts

    def _cells(self, clusters: Groups) -> tuple[Array, Array]:
        """A number for each row's cluster within its fit, and the fit of each such number."""
        numbers, size = clusters.ranks[clusters.codes], len(clusters.labels.values)
        if not len(self.fits):
            return numbers, np.zeros(size, np.intp)
        codes, ranks, (pairs, *_) = rank_key(number_array(self.fits * size + numbers))
        return ranks[codes], pairs // size

    def _summary_of(self, sums: Array, fits: Array) -> SummaryStack:
        threads, groups = self.problem.weights.threads, self.problem.groups
        groups = groups and Groups(fits, np.arange(self.problem.n_fits), groups.labels)
        ones = HostVector(np.ones(len(sums)), threads)
        return (
            HostProblem([Dense("scores", sums, threads)], ones, None, groups)
            .stacks()[0]
            .positive
        )

    def _pass(self, positions: Array | None, fits: Array, cells: Array, n_cells: int) -> Array:
        if not (len(fits) and self.is_apart.any()):
            origin = self.shared if len(fits) or not len(self.bases) else self.bases[0]
            return self._pass_about(origin, positions, fits, cells, n_cells)
        result = np.zeros((n_cells, self.source.width) if n_cells else len(fits))
        kinds = np.where(self.is_apart[fits], fits, -1)
        order = kinds.argsort(kind="stable")
        for places in np.split(order, np.diff(kinds[order]).nonzero()[0] + 1):
            rows, origin = (
                places if positions is None else positions[places],
                self.bases[fits[places[0]]],
            )
            if not n_cells:
                result[places] = self._pass_about(origin, rows, fits[places], _NONE, 0)
                continue
            first, stop = cells[places].min(), cells[places].max() + 1
            result[first:stop] += self._pass_about(
                origin, rows, fits[places], cells[places] - first, stop - first
            )
        return result

    def _pass_about(
        self, origin: Array, positions: Array | None, fits: Array, cells: Array, n_cells: int
    ) -> Array:
        weights = self.problem.weights.to_host()
        if positions is not None:
            weights = HostVector(weights.values[positions], weights.threads)
        rows = SingleFit(self.source, _NONE, False, weights, positions)
        return score_rows(
            self.source, rows, Basis.about(origin), self.model, fits, cells, n_cells
        )


def _is_dense(source: Source) -> Array:
    is_dense = np.full(source.width, source.matrix is None)
    is_dense[-1] = True
    if isinstance(source.matrix, Coded):
        is_dense[source.matrix.numeric] = True
    return is_dense


def _weighted(rows: Array, roots: Array) -> Array:
    return np.where(roots[:, None, None] > 0, rows * roots[:, None, None], 0)
