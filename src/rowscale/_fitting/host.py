"""Problems in host memory: their fits are summarised in batches, and fill stacked results."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from rowscale._caching import cached_property
from rowscale._categoricals import Categorical, read_categoricals
from rowscale._fitting import iterative
from rowscale._fitting.batches import (
    Batch,
    SelectedFits,
    Selections,
    SingleFit,
    column_batches,
    selection_batches,
    single_batch,
)
from rowscale._fitting.factors import SummaryStack, empty_factors
from rowscale._fitting.layout import Layout
from rowscale._fitting.moments import Moments, moments_from
from rowscale._fitting.passes import settle, sum_products
from rowscale._fitting.problem import Problem
from rowscale._fitting.results import CompressedData, Fit, Gram
from rowscale._fitting.signed import Part, Signed, net_moments, solve_signed
from rowscale._fitting.solve import solve
from rowscale._fitting.sources import Source, read_source
from rowscale._fitting.stacks import check_room, fill, take
from rowscale._fitting.summary import Summary, summary_of
from rowscale._kernels.labels import list_rows
from rowscale._labels import Groups
from rowscale._operands import Operand
from rowscale._validation import Array
from rowscale._weight_columns import HostColumns, NegativeWeightError
from rowscale._weights import HostVector, Vector

Result = TypeVar("Result", Gram, Fit)
ITERATED = -1  # in place of a rank


class Reading(NamedTuple):
    source: Source
    batches: Iterable[Batch]
    count_rows: Callable[[], Any]  # that have weight, in each fit


class HostProblem(Problem):
    def __init__(
        self,
        operands: list[Operand],
        weights: Vector,
        n_fits: int | None = None,
        groups: Groups | None = None,
        categoricals: dict[int, Categorical] | None = None,
    ) -> None:
        super().__init__(
            operands, weights.to_host(), len(groups.labels.values) if groups else n_fits
        )
        self.groups, self.n_fits = groups, self.lead[0] if self.lead else 1
        self.categoricals = (
            read_categoricals(self.design) if categoricals is None else categoricals
        )
        if self.categoricals:
            self.n_features = self.layout.n_features

    @cached_property
    def layout(self) -> Layout:
        levels = {k: x.levels for k, x in self.categoricals.items()}
        return Layout.of(self.design, self.response, levels)

    def source(self, weights: HostVector | None = None) -> Source:
        weights = weights or self.weights.to_host()
        return read_source(self.design, self.response, weights, self.categoricals)

    @np.errstate(all="ignore")
    def summary(self) -> Summary:
        return summary_of(self, *self.stacks(), self.groups and self.groups.labels)

    @np.errstate(all="ignore")
    def gram(self, center: bool) -> Gram:
        if center:
            self._check_some_weight()
        return self._unstacked(net_moments(self.moments(center)).gram())

    @np.errstate(all="ignore")
    def compress(self, center: bool) -> CompressedData:
        self._check_some_weight()
        return take(self.stacks()[0].positive.compress(center), 0)

    @np.errstate(all="ignore")
    def lstsq(self, fit_intercept: bool, alpha: float) -> Fit:
        self._check_some_weight()
        fit = self.fits(fit_intercept, alpha)
        rank = None if ITERATED in fit.rank else fit.rank if self.lead else int(fit.rank[0])
        return self._unstacked(fit)._replace(rank=rank)

    def fits(self, fit_intercept: bool, alpha: float) -> Fit:
        """Each batch is solved as it is summarised, so the summaries are never all held."""
        k, p, t = self.n_fits, self.n_features, self.n_targets
        check_room(p, k * (p + 2) * t, k)
        fit = Fit(np.empty((k, p, t)), np.empty((k, t)), np.empty(k, np.intp), np.empty((k, t)))
        try:
            for batch in self._read(is_signed=False).batches:
                fill(fit, fit_batch(batch, fit_intercept, alpha))
        except NegativeWeightError:
            signed = self._by_sign(self._stack_of)
            return solve_signed(signed, fit_intercept, alpha, self.weights.threads.most)
        return fit

    def moments(self, center: bool) -> Signed[Moments]:
        k, p, t = self.n_fits, self.n_features, self.n_targets
        check_room(p, (k + 3) * (p + 2) * (p + t), k)
        try:
            return Signed(self._moments_of(center, self._read(is_signed=not center)))
        except NegativeWeightError:
            return self._by_sign(partial(self._moments_of, center))

    def stacks(self) -> tuple[Signed[SummaryStack], Array]:
        """And how many rows have weight in each fit."""
        reading = self._read(is_signed=False)
        try:
            signed = Signed(self._stack_of(reading))
        except NegativeWeightError:
            signed = self._by_sign(self._stack_of)
        return signed, np.atleast_1d(reading.count_rows())

    def _by_sign(self, compute: Callable[[Reading], Part]) -> Signed[Part]:
        reading, columns = self._read(is_signed=False), HostColumns.of(self.weights.to_host())
        fits, rows, sizes = columns.negative_part()
        bounds = fits.searchsorted(np.arange(self.n_fits + 1))
        negative = Selections(bounds[:-1], bounds[1:], rows, sizes)
        parts = (
            column_batches(reading.source, columns.positive_part(), False),
            selection_batches(
                SelectedFits(reading.source, np.arange(self.n_fits), False, negative)
            ),
        )
        return Signed(*(compute(reading._replace(batches=batches)) for batches in parts))

    def _moments_of(self, center: bool, reading: Reading) -> Moments:
        k, p, t = self.n_fits, self.n_features, self.n_targets
        parts = (
            (numbers, moments_from(sums, center))
            for batch in reading.batches
            for numbers, sums in sum_products(batch)
        )
        if k == 1:
            return next(parts)[1]
        shapes = [(p, p), (p, t), (t,), (), *([(p + t,), (p + t,), ()] if center else [])]
        return fill(Moments(*(np.empty((k, *shape)) for shape in shapes)), parts)

    def _stack_of(self, reading: Reading) -> SummaryStack:
        k, p, t = self.n_fits, self.n_features, self.n_targets
        parts = (part for batch in reading.batches for part in settle(batch))
        if k == 1:
            return next(parts)[1]
        height = min(p, np.max(reading.count_rows(), initial=0) if self.groups else self.n_rows)
        check_room(p, k * (height + 3) * (p + t), k)
        factors = empty_factors(k, height, p, t)
        fill(factors, ((numbers, part.factors) for numbers, part in parts))
        return SummaryStack(factors, reading.source.roundoffs)

    def _check_some_weight(self) -> None:
        if not self.lead:
            self.weights.for_means()

    def _unstacked(self, result: Result) -> Result:
        if not self.lead:
            return take(result, 0)
        return result._replace(groups=self.groups and self.groups.labels.values)

    def _read(self, is_signed: bool) -> Reading:
        design, response, weights = self.design, self.response, self.weights.to_host()
        if self.lead and not self.groups:
            columns = HostColumns.of(weights)
            is_needed = any(x.has_missing() for x in (design, response) if x) or not all(
                len(x.levels.values) for x in self.categoricals.values()
            )
            source = self.source(columns.presence(is_needed))
            return Reading(
                source, column_batches(source, columns, is_signed), columns.count_present
            )
        source = self.source()
        if not self.groups:
            return Reading(
                source, [single_batch(source, weights, is_signed)], weights.count_present
            )
        weights.check(is_signed)
        codes, ranks, _ = self.groups
        rows = Selections(
            *list_rows(codes, ranks, self.n_fits, weights.values, source.n_threads)
        )
        fits = SelectedFits(source, np.arange(self.n_fits), is_signed, rows)
        return Reading(source, selection_batches(fits), lambda: rows.stops - rows.starts)


def fit_batch(batch: Batch, fit_intercept: bool, alpha: float) -> Iterator[tuple[Array, Fit]]:
    """Wide sparse X is iterated on where that is likely to be quicker, or all that fits."""
    if (
        isinstance(batch, SingleFit)
        and batch.source.matrix
        and (steps := iterative.steps_worth_trying(batch))
    ):
        try:
            coef, intercept, rss = iterative.solve(batch, fit_intercept, alpha, steps)
        except np.linalg.LinAlgError:
            if not iterative.has_room_for_summary(batch):
                raise
        else:
            yield (
                batch.numbers,
                Fit(coef[None], intercept[None], np.array([ITERATED]), rss[None]),
            )
            return
    for numbers, summary in settle(batch):
        yield numbers, solve(summary, fit_intercept, alpha, batch.source.n_threads)
