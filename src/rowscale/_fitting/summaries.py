"""What a pass leaves of the rows, and how the summaries of several chunks merge.

Those of many fits have a leading axis. There, one with no weight has the origin NaN.
"""

from collections.abc import Sequence
from math import sqrt
from typing import Any, NamedTuple

import numpy as np

from rowscale._fitting.tables import Sums, Table
from rowscale._validation import Array


class Mean(NamedTuple):
    """The means of `[X, y]` in two parts, so that the difference of two keeps its digits."""

    origin: Array
    rest: Array
    root: Any  # of the weight sum, which unlike the sum cannot overflow or underflow

    def value(self) -> Array:
        return self.origin + self.rest


class Moments(NamedTuple):
    XtX: Array
    Xty: Array
    yty: Array
    weight_sum: Any
    mean: Mean | None  # about which the products are taken


def is_far(sums: Sums) -> Array:
    """For each column, whether centring its sums would cost more than a digit."""
    first = sums.first()
    return first * (first / sums.ones[..., :1]) > 0.9 * sums.second()


def sums_about_means(table: Table) -> tuple[Mean, Sums]:
    """Sums about an origin so near the means that centring them costs at most a digit.

    The first guess nearly always serves. The weights of `table` get scaled.
    """
    table.scale = table.vector.for_means().survey.scale
    origin = table.first_origin()
    for passes_left in reversed(range(4)):
        sums = table.sums(origin)
        rest, must_move = sums.first() / sums.ones[0], is_far(sums)
        if not (passes_left and must_move.any()):
            break
        origin = np.where(must_move, origin + rest, origin)
    return Mean(origin, rest, sqrt(sums.ones[0]) / sqrt(table.scale)), sums


def moments_of(table: Table, center: bool) -> Moments:
    if not center:
        sums = table.sums(np.zeros(table.width))
        if not np.isfinite(sums.ones[0]):
            table.vector.check(is_signed=True)
        return Moments(sums.products, sums.targets[1:], sums.squares, sums.ones[0], None)
    mean, sums = sums_about_means(table)
    XtX, Xty, yty = sums.centered()
    XtX /= table.scale
    return Moments(XtX, Xty / table.scale, yty / table.scale, sums.ones[0] / table.scale, mean)


def merge_means(means: Sequence[Mean]) -> tuple[Mean, Array]:
    """The mean of all, and rows whose products are what the chunks' own means hid."""
    origins, rests, roots = (np.array(field) for field in zip(*means, strict=True))
    roots = roots[..., None]
    origin, most = np.take_along_axis(origins, roots.argmax(0)[None], 0)[0], roots.max(0)
    shares = np.where(roots > 0, roots / most, 0) ** 2
    rests, total = np.where(roots > 0, (origins - origin) + rests, 0), shares.sum(0)
    rest = (shares * rests).sum(0) / np.maximum(total, 1)
    between = np.moveaxis(roots * (rests - rest), 0, -2)
    return Mean(origin, rest, (most * np.sqrt(total))[..., 0]), between


def merge_moments(parts: Sequence[Moments]) -> Moments:
    XtX, Xty, yty, weight_sum = (
        sum(field[1:], field[0]) for field in list(zip(*parts, strict=True))[:4]
    )
    means = [part.mean for part in parts if part.mean is not None]
    if not means:
        return Moments(XtX, Xty, yty, weight_sum, None)
    mean, between = merge_means(means)
    X, y = np.split(between, [XtX.shape[-1]], axis=-1)
    square = X.mT @ X
    square = (square + square.mT) / 2
    return Moments(XtX + square, Xty + X.mT @ y, yty + (y * y).sum(-2), weight_sum, mean)
