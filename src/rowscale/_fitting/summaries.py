"""What a pass leaves of the rows, and how the summaries of several chunks merge."""

from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

import numpy as np

from rowscale._fitting.tables import Sums, Table
from rowscale._validation import Array


class Mean(NamedTuple):
    """The means of `[X, y]` in two parts, so that the difference of two keeps its digits."""

    origin: Array
    rest: Array
    root: float  # of the weight sum, which unlike the sum cannot overflow or underflow

    def value(self) -> Array:
        return self.origin + self.rest


class Moments(NamedTuple):
    XtX: Array
    Xty: Array
    yty: Array
    weight_sum: float
    mean: Mean | None  # about which the products are taken


def sums_about_means(table: Table) -> tuple[Mean, Sums]:
    """Sums about an origin so near the means that centring them costs at most a digit.

    The first guess nearly always serves. The weights of `table` get scaled.
    """
    table.scale = table.vector.for_means().survey.scale
    origin = table.first_origin()
    for passes_left in reversed(range(4)):
        sums = table.sums(origin)
        first = sums.first()
        rest = first / sums.ones[0]
        is_far = first * rest > 0.9 * sums.second()
        if not (passes_left and is_far.any()):
            break
        origin = np.where(is_far, origin + rest, origin)
    return Mean(origin, rest, sqrt(sums.ones[0]) / sqrt(table.scale)), sums


def moments_of(table: Table, center: bool) -> Moments:
    if not center:
        sums = table.sums(np.zeros(table.n_features + table.n_targets))
        if not np.isfinite(sums.ones[0]):
            table.vector.check_finite()
        return Moments(sums.products, sums.targets[1:], sums.squares, sums.ones[0], None)
    mean, sums = sums_about_means(table)
    XtX, Xty, yty = sums.centered()
    XtX /= table.scale
    return Moments(XtX, Xty / table.scale, yty / table.scale, sums.ones[0] / table.scale, mean)


def merge_means(means: Sequence[Mean]) -> tuple[Mean, Array]:
    """The mean of all, and rows whose products are what the chunks' own means hid."""
    roots = np.array([mean.root for mean in means])
    origin = means[int(roots.argmax())].origin
    shares = (roots / roots.max()) ** 2
    rests = np.array([(mean.origin - origin) + mean.rest for mean in means])
    rest = shares @ rests / shares.sum()
    return Mean(origin, rest, roots.max() * sqrt(shares.sum())), roots[:, None] * (rests - rest)


def merge_moments(parts: Sequence[Moments]) -> Moments:
    XtX, Xty, yty, weight_sum = (
        sum(field[1:], field[0]) for field in list(zip(*parts, strict=True))[:4]
    )
    means = [part.mean for part in parts if part.mean is not None]
    if not means:
        return Moments(XtX, Xty, yty, weight_sum, None)
    mean, between = merge_means(means)
    X, y = np.hsplit(between, [len(XtX)])
    square = X.T @ X
    square = (square + square.T) / 2
    return Moments(XtX + square, Xty + X.T @ y, yty + (y * y).sum(0), weight_sum, mean)
