"""Problems in host memory: their fits are summarised in batches, and fill stacked results."""

from collections.abc import Iterator
from typing import TypeVar

import numpy as np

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
from rowscale._fitting.moments import Moments, moments_from
from rowscale._fitting.passes import sum_products, summarize
from rowscale._fitting.problem import Problem
from rowscale._fitting.results import CompressedData, Fit, Gram
from rowscale._fitting.solve import solve
from rowscale._fitting.sources import Source, read_source
from rowscale._fitting.stacks import check_room, fill, take
from rowscale._fitting.summary import Factors, SummaryStack
from rowscale._kernels.labels import list_rows
from rowscale._labels import Groups
from rowscale._operands import Operand
from rowscale._validation import Array
from rowscale._weight_columns import HostColumns
from rowscale._weights import Vector

Result = TypeVar("Result", Gram, Fit)
ITERATED = -1  # in place of a rank


class HostProblem(Problem):
    def __init__(
        self,
        operands: list[Operand],
        weights: Vector,
        n_fits: int | None = None,
        groups: Groups | None = None,
    ) -> None:
        super().__init__(operands, weights.to_host(), len(groups.labels) if groups else n_fits)
        self.groups, self.n_fits = groups, self.lead[0] if self.lead else 1

    @np.errstate(all="ignore")
    def gram(self, center: bool) -> Gram:
        if center:
            self._check_some_weight()
        return self._unstacked(self.moments(center).gram())

    @np.errstate(all="ignore")
    def compress(self, center: bool) -> CompressedData:
        self._check_some_weight()
        return self.summary().compress(center)

    @np.errstate(all="ignore")
    def lstsq(self, fit_intercept: bool, alpha: float) -> Fit:
        self._check_some_weight()
        k, p, t = self.n_fits, self.n_features, self.n_targets
        check_room(p, k * (p + 2) * t, k)
        fit = fill(
            Fit(np.empty((k, p, t)), np.empty((k, t)), np.empty(k, np.intp), np.empty((k, t))),
            (
                x
                for batch in self._read(False)[1]
                for x in fit_batch(batch, fit_intercept, alpha)
            ),
        )
        rank = None if ITERATED in fit.rank else fit.rank if self.lead else int(fit.rank[0])
        return self._unstacked(fit)._replace(rank=rank)

    def moments(self, center: bool) -> Moments:
        k, p, t = self.n_fits, self.n_features, self.n_targets
        check_room(p, (k + 3) * (p + 2) * (p + t), k)
        parts = (
            (numbers, moments_from(sums, center))
            for batch in self._read(is_signed=not center)[1]
            for numbers, sums in sum_products(batch)
        )
        if k == 1:
            return next(parts)[1]
        shapes = [(p, p), (p, t), (t,), (), *([(p + t,), (p + t,), ()] if center else [])]
        return fill(Moments(*(np.empty((k, *shape)) for shape in shapes)), parts)

    def summary(self) -> SummaryStack:
        (source, batches), k = self._read(is_signed=False), self.n_fits
        parts = (part for batch in batches for part in summarize(batch))
        if k == 1:
            return next(parts)[1]
        height, width = min(self.n_rows, self.n_features), source.width
        check_room(self.n_features, k * (height + 3) * width, k)
        shapes = [(height, width), (self.n_targets,), (width,), (width,), (), ()]
        factors = Factors(*(np.zeros((k, *shape)) for shape in shapes))
        fill(factors, ((numbers, part.factors) for numbers, part in parts))
        return SummaryStack(factors, source.roundoffs)

    def _check_some_weight(self) -> None:
        if not self.lead:
            self.weights.for_means()

    def _unstacked(self, result: Result) -> Result:
        if not self.lead:
            return take(result, 0)
        return result._replace(groups=self.groups and self.groups.labels)

    def _read(self, is_signed: bool) -> tuple[Source, Iterator[Batch]]:
        design, response, weights = self.design, self.response, self.weights.to_host()
        if self.lead and not self.groups:
            columns = HostColumns.of(weights)
            is_needed = any(x.has_missing() for x in (design, response) if x)
            source = read_source(design, response, columns.presence(is_needed))
            return source, column_batches(source, columns, is_signed)
        source = read_source(design, response, weights)
        if not self.groups:
            return source, iter([single_batch(source, weights, is_signed)])
        weights.check(is_signed)
        codes, ranks, _ = self.groups
        rows = Selections(
            *list_rows(codes, ranks, self.n_fits, weights.values, source.n_threads)
        )
        fits = SelectedFits(source, np.arange(self.n_fits), is_signed, rows)
        return source, selection_batches(fits)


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
    for numbers, summary in summarize(batch):
        yield numbers, solve(summary, fit_intercept, alpha, batch.source.n_threads)
