"""The weighted means of fits, and how those of several parts of the rows merge."""

from typing import NamedTuple

import numpy as np

from rowscale._validation import Array


class Means(NamedTuple):
    """Means are held in two parts, so that the difference of two keeps its digits."""

    origins: Array  # near the means
    offsets: Array  # from there to the means
    roots: Array  # of the weight sums, which unlike the sums cannot overflow or underflow

    def values(self) -> Array:
        """NaN for a fit with no weight."""
        return np.where(self.roots[..., None] > 0, self.origins + self.offsets, np.nan)


def merge_means(parts: Means) -> tuple[Means, Array, Array]:
    """Merge along the first axis. Also give each part's root over the whole's, and the *gaps*.

    Two parts' products about their common mean are those about their own, plus `g g'` for the
    gap `g = sqrt(W₁ W₂ / W) (mean₂ - mean₁)` (Chan, Golub and LeVeque, Am. Stat. 37, 1983).
    The parts join one by one, the heaviest first, and the gaps are for weights that sum to 1.
    """
    order = np.argsort(-parts.roots, axis=0, kind="stable")[..., None]
    origins, offsets, roots = (
        np.take_along_axis(x, order, 0) for x in (*parts[:2], parts.roots[..., None])
    )
    offsets = np.where(roots > 0, (origins - origins[0]) + offsets, 0)
    relative = np.where(roots > 0, roots / roots[0], 0)
    totals = np.maximum((relative**2).cumsum(0), 1)
    so_far = (relative**2 * offsets).cumsum(0) / totals
    gaps = (offsets[1:] - so_far[:-1]) * relative[1:]
    gaps *= np.sqrt(totals[:-1] / totals[1:] / totals[-1])
    root = (roots[0] * np.sqrt(totals[-1]))[..., 0]
    shares = np.where(parts.roots > 0, parts.roots / root, 0)[..., None]
    return Means(origins[0], so_far[-1], root), shares, gaps


def subtract_means(whole: Means, part: Means) -> tuple[Means, Array]:
    """The means of the rest, and the gaps by which its products fall short of the difference.

    This undoes a merge. The gaps are for the whole's weights summing to 1.
    """
    has_part = part.roots[:, None] > 0
    share = np.where(has_part, (part.roots / whole.roots)[:, None] ** 2, 0)
    distances = (part.origins - whole.origins) + (part.offsets - whole.offsets)
    distances, odds = np.where(has_part, distances, 0), share / (1 - share)
    roots = whole.roots * np.sqrt(1 - share[:, 0])
    return Means(whole.origins, whole.offsets - odds * distances, roots), np.sqrt(
        odds
    ) * distances
