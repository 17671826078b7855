"""Merges of a stack's members, each under a multiplier of its weights."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rowscale._fitting.batches import BATCH_VALUES, Batch, Request, SingleFit
from rowscale._fitting.factors import Factors, SummaryStack, empty_factors, merge_parts
from rowscale._fitting.passes import settle
from rowscale._fitting.sources import Source
from rowscale._fitting.stacks import check_room, fill, has_room, take
from rowscale._fitting.sums import Basis, Sums
from rowscale._kernels.gram_basis import changed_rows
from rowscale._validation import Array

FEW = 8  # members of a merge, or merges, below which products save nothing
MOST_SHARED = 4  # passes in a shared basis
TINY = 1e-60  # three such factors are still far from underflow


class Picks(NamedTuple):
    """Merge i is of `members[bounds[i]:bounds[i + 1]]`, as in a CSR matrix."""

    multipliers: Array  # all positive
    members: Array
    bounds: Array

    def totals(self, values: Array) -> Array:
        """For each merge, the sum of these values of its members, with no multipliers."""
        return np.diff(np.concatenate([[0], values[self.members].cumsum()])[self.bounds])


def combine(stack: SummaryStack, picks: Picks, n_threads: int) -> SummaryStack:
    (_, height, width), p = stack.factors.rows.shape, stack.n_features
    lengths = np.diff(picks.bounds)
    m, height = len(lengths), min(p, int(lengths.max(initial=0)) * (height + 1))
    check_room(p, m * (height + 3) * width, m)
    result, is_left = empty_factors(m, height, p, width - p), lengths > 0
    for numbers, part in _by_products(stack, picks, (lengths >= FEW).nonzero()[0], n_threads):
        fill(result, [(numbers, part.factors._replace(rows=part.factors.rows[:, :height]))])
        is_left[numbers] = False
    fill(result, _by_rows(stack, picks, is_left.nonzero()[0], n_threads))
    return stack._replace(factors=result).trimmed()


def _by_rows(
    stack: SummaryStack, picks: Picks, merges: Array, n_threads: int
) -> Iterator[tuple[Array, Factors]]:
    """Factorise the members' rows together. Merges of about one size go in a batch."""
    lengths, (_, height, width) = np.diff(picks.bounds)[merges], stack.factors.rows.shape
    classes = np.ceil(4 * np.log2(lengths))
    for kind in np.unique(classes):
        own, size = merges[classes == kind], lengths[classes == kind].max()
        count = max(2 * n_threads, BATCH_VALUES // (size * (height + 3) * (width + 1)))
        for start in range(0, len(own), count):
            numbers = own[start : start + count]
            places = picks.bounds[numbers] + np.arange(size)[:, None]
            is_real = places < picks.bounds[numbers + 1]
            places *= is_real
            parts = take(stack.factors, picks.members[places])
            parts = parts.reweighted(picks.multipliers[places] * is_real)
            yield numbers, merge_parts(stack._replace(factors=parts), n_threads).factors


def _by_products(
    stack: SummaryStack, picks: Picks, merges: Array, n_threads: int
) -> Iterator[tuple[Array, SummaryStack]]:
    """Those of the merges that sums of the members' Gram matrices settle."""
    factors, p = stack.factors, stack.n_features
    (k, height, width), has_weight = factors.rows.shape, factors.roots > 0
    if len(merges) < FEW or FEW * height < p or not has_weight.any():
        return
    if not has_room(4 * k * (p + 1) * (width + 1)):
        return
    from scipy.sparse import csr_array

    matrix = csr_array(picks, shape=(len(picks.bounds) - 1, k))
    means = np.sort(factors.means.values()[has_weight], axis=0)
    source = Source(None, (), 0, p, width - p, stack.roundoffs, n_threads, 0)
    members = _Members(factors, Basis.about(means[len(means) // 2]))
    count = max(64, 8 * BATCH_VALUES // max(k, (p + 1) * (width + 1)))
    for start in range(0, len(merges), count):
        numbers = merges[start : start + count]
        some = matrix[numbers]
        is_dense = 16 * some.nnz > k * len(numbers)
        yield from settle(
            _Merges(source, numbers, False, members, some.toarray() if is_dense else some)
        )


class _Members:
    """The members' sums of products in a basis. Those in the first basis are kept."""

    def __init__(self, factors: Factors, first: Basis) -> None:
        self.factors, self.first = factors, first
        self.first_sums = self.sums(first)

    def sums(self, basis: Basis) -> tuple[Array, bool]:
        """For each member, `[1, X]` by `[1, X, y]` and y's squares; and if a term is tiny."""
        rows, residuals, origins, offsets, roots, _ = self.factors
        (k, height, width), n_lead = rows.shape, 1 + rows.shape[2] - residuals.shape[1]
        table = np.zeros((k, 1 + height, 1 + width))
        table[:, 0, 0], table[:, 0, 1:] = 1, (origins - basis.placement[0, 0]) + offsets
        table[:, 1:, 1:] = rows
        table[roots == 0] = 0
        table = changed_rows(basis, table.reshape(-1, 1 + width), n_lead - 1).reshape(
            table.shape
        )
        table *= roots[:, None, None]
        squares = (table[..., n_lead:] ** 2).sum(axis=1) + (residuals * roots[:, None]) ** 2
        products = (table[..., :n_lead].mT @ table).reshape(k, -1)
        return np.hstack([products, squares]), bool(((abs(table) < TINY) & (table != 0)).any())


@dataclass(frozen=True)
class _Merges(Batch):
    """Their sums are one product with the members' sums, so they must share a basis.

    A merge that would need a basis of its own is dropped.
    """

    members: _Members
    multipliers: Any  # a row for each merge, dense or CSR
    n_shared: int = 0

    def sums(self, basis: Basis | None) -> Sums:
        members, multipliers, m = self.members, self.multipliers, len(self.numbers)
        p, width = self.source.n_features, self.source.width
        each, is_tiny = members.sums(basis) if basis else members.first_sums
        totals, squares = np.split(multipliers @ each, [(p + 1) * (width + 1)], axis=1)
        totals = totals.reshape(m, p + 1, width + 1)
        is_served = np.isfinite(totals).all(axis=(1, 2)) & np.isfinite(squares).all(axis=1)
        totals[~(is_served & (totals[:, 0, 0] > TINY)), 0, 0] = np.nan
        is_tiny |= (multipliers > 0).sum() > (multipliers > TINY).sum()
        depth = (members.factors.rows.shape[1] + multipliers.shape[1]) / 4
        return Sums(
            *(totals[:, 0, : p + 1], totals[:, 1:, 1 : p + 1], totals[..., p + 1 :], squares),
            *(np.full(m, is_tiny), np.full(m, depth), np.ones(m)),
            np.broadcast_to((basis or members.first).placement, (m, 3, width)),
        )

    def again(self, fits: Array, basis: Basis) -> Iterator[Request]:
        if basis.elimination is None or self.n_shared >= MOST_SHARED:
            return
        ranks = basis.elimination.counts[:, 1]
        if len(own := ranks.nonzero()[0]) >= FEW // 2:
            rest = replace(
                self,
                numbers=self.numbers[fits[own]],
                multipliers=self.multipliers[fits[own]],
                n_shared=self.n_shared + 1,
            )
            yield rest, basis.of(own[[ranks[own].argmax()]])

    def single(self, fit: int) -> SingleFit:
        raise AssertionError("a merge whose sums are not finite is dropped")
