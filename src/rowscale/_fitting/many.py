"""Many fits in host memory: their summaries arrive in batches, and fill stacked results."""

import numpy as np

from rowscale._fitting.columns import ColumnFits
from rowscale._fitting.factors import Factor
from rowscale._fitting.host import fit_from, fit_table, gram_from, serial_algebra
from rowscale._fitting.problem import Fit, Gram, Problem, check_room
from rowscale._fitting.routes import Compression, compress
from rowscale._fitting.selections import SelectedFits, Selections
from rowscale._fitting.summaries import Mean, Moments, moments_of
from rowscale._fitting.tables import Table, read_table
from rowscale._kernels.labels import list_rows
from rowscale._labels import Groups
from rowscale._operands import Operand
from rowscale._validation import Array
from rowscale._weight_columns import HostColumns
from rowscale._weights import HostVector, Vector

Fits = ColumnFits | SelectedFits


class ManyProblems(Problem):
    def __init__(self, operands: list[Operand], weights: Vector, groups: Groups | None) -> None:
        super().__init__(operands, weights)
        self.groups, self.labels = groups, groups and groups.labels

    @serial_algebra()
    def gram(self, center: bool) -> Gram:
        moments = all_moments(self._read_fits(is_signed=not center), center)
        return gram_from(moments)._replace(groups=self.labels)

    @serial_algebra()
    def lstsq(self, fit_intercept: bool, alpha: float) -> Fit:
        fits, p, t = self._read_fits(is_signed=False), self.n_features, self.n_targets
        k, is_iterated = fits.n_fits, False
        check_room(p, k * (p + 2) * t, k)
        coef, intercept, rss = np.empty((k, p, t)), np.empty((k, t)), np.empty((k, t))
        rank = np.empty(k, np.intp)
        for which, part in fits.compressions():
            if isinstance(part, Table):
                fit = fit_table(part, fit_intercept, alpha)
            else:
                fit = fit_from(part, fit_intercept, alpha, fits.table.n_threads)
            is_iterated |= fit.rank is None
            coef[which], intercept[which], rss[which] = fit.coef, fit.intercept, fit.rss
            rank[which] = 0 if is_iterated else fit.rank
        return Fit(coef, intercept, None if is_iterated else rank, rss, self.labels)

    def _read_fits(self, is_signed: bool) -> Fits:
        weights = self.weights.to_host()
        if self.groups is None:
            return column_fits(self.design, self.response, weights)
        weights.check(is_signed)
        codes, ranks, labels = self.groups
        table = read_table(self.design, self.response, weights)
        listed = list_rows(codes, ranks, len(labels), weights.values, table.n_threads)
        return SelectedFits(table, Selections(*listed), np.arange(len(labels)))


def column_fits(design: Operand, response: Operand | None, weights: HostVector) -> ColumnFits:
    columns = HostColumns.of(weights)
    is_masked = any(getattr(x, "mask", None) is not None for x in (design, response))
    return ColumnFits(read_table(design, response, columns.presence(is_masked)), columns)


def all_moments(fits: Fits, center: bool) -> Moments:
    k, p, t = fits.n_fits, fits.table.n_features, fits.table.n_targets
    check_room(p, (k + 3) * (p + 2) * (p + t), k)
    fields = [np.empty((k, *shape)) for shape in ((p, p), (p, t), (t,), ())]
    means = _empty_means(fits) if center else []
    for which, part in fits.moments(center):
        *products, mean = moments_of(part, center) if isinstance(part, Table) else part
        for whole, values in zip(fields + means, [*products, *(mean or ())], strict=True):
            whole[which] = values
    XtX, Xty, yty, totals = fields
    return Moments(XtX, Xty, yty, totals, Mean(*means) if center else None)


def all_compressions(fits: Fits) -> Compression:
    table, k = fits.table, fits.n_fits
    height = min(len(table.weights), table.n_features)
    check_room(table.n_features, k * (height + 1) * table.width, k)
    rows, pivots = np.empty((k, height + 1, table.width)), np.empty((k, height), np.intp)
    totals, means = np.empty(k), _empty_means(fits)
    for which, part in fits.compressions():
        factor, mean, totals[which] = compress(part) if isinstance(part, Table) else part
        # A factor can be higher only if it is not settled, and will be replaced.
        own = min(height, factor.pivots.shape[-1])
        rows[which], pivots[which] = 0, -1
        rows[which, :own], rows[which, -1] = factor.rows[..., :own, :], factor.rows[..., -1, :]
        pivots[which, :own] = factor.pivots[..., :own]
        for whole, values in zip(means, mean, strict=True):
            whole[which] = values
    return Compression(Factor(rows, pivots, table.n_features), Mean(*means), totals)


def _empty_means(fits: Fits) -> list[Array]:
    shape = fits.n_fits, fits.table.width
    return [np.empty(shape), np.empty(shape), np.empty(fits.n_fits)]
