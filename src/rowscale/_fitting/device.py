"""Problems in Array API arrays, reduced on their device by their own library.

No step depends on a value, but for the checks, so all of it can be traced and
differentiated. That rules out choosing a route: fits always take the QR factorisation.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from math import prod, sqrt
from typing import Any, cast

import numpy as np

from rowscale._fitting.factors import reveal
from rowscale._fitting.host import fit_from, serial_algebra
from rowscale._fitting.problem import (
    RANK_TOLERANCE,
    CompressedData,
    Fit,
    Gram,
    Problem,
)
from rowscale._fitting.routes import Compression
from rowscale._fitting.summaries import Mean
from rowscale._operands import Operand, devices
from rowscale._operands.array_api import DeviceArray
from rowscale._validation import Array, check_real, refuse_value
from rowscale._weight_columns import HostColumns
from rowscale._weights import HostVector, Vector

BATCH_VALUES = 1 << 24  # of a temporary, which has a block of rows for each fit of a batch


class DeviceBatches(Problem):
    """Columns of weights, a batch of them at a time."""

    def __init__(self, operands: list[Operand], weights: Vector, n_fits: int | None) -> None:
        super().__init__(operands, weights, n_fits)
        self.operands = operands

    def gram(self, center: bool) -> Gram:
        return Gram(*self._joined(lambda batch: batch.gram(center), not center))

    def lstsq(self, fit_intercept: bool, alpha: float) -> Fit:
        return Fit(*self._joined(lambda batch: batch.lstsq(fit_intercept, alpha), False))

    def _joined(self, solve: Callable[[Problem], Any], is_signed: bool) -> list[Any]:
        design, weights, (n_fits,) = cast(DeviceArray, self.design), self.weights, self.lead
        if isinstance(weights, HostVector):
            weights = HostColumns.of(weights)
        weights.check(is_signed)
        height = self.n_rows // len(design.parts(weights))
        count = max(
            1, BATCH_VALUES // max(self.n_rows, 1, height * (self.n_features + self.n_targets))
        )
        results = []
        for start in range(0, max(1, n_fits), count):
            stop = min(start + count, n_fits)
            results.append(
                solve(DeviceProblem(self.operands, weights.some(start, stop), stop - start))
            )
        with devices.computing_on(design.value):
            fields = zip(*results, strict=True)
            return [None if x[0] is None else design.xp.concat(x) for x in fields]


class DeviceProblem(Problem):
    """With columns of weights, they and all that follows from them have a leading axis."""

    design: DeviceArray

    def __init__(self, operands: list[Operand], weights: Vector, n_fits: int | None) -> None:
        super().__init__(operands, weights, n_fits)
        design = self.design
        self.xp = design.xp
        self.dtype, self.device = design.widest, devices.device_of(design.value)
        self.arrays = [self._on_device(operand) for operand in operands]
        with self._computing():
            self.w = self._placed(weights)

    def gram(self, center: bool) -> Gram:
        xp, p = self.xp, self.n_features
        with self._computing():
            if not center:
                self.weights.check(is_signed=True)
            cross: Any = 0
            squares: Any = 0
            for part, rows in self._blocks(self.w, center):
                weighted = rows * self.w[..., part, None]
                cross = cross + rows[..., :p].mT @ weighted
                squares = squares + xp.sum(rows[..., p:] * weighted[..., p:], axis=-2)
            XtX, total = cross[..., :p], xp.sum(self.w, axis=-1)
            return Gram(
                XtX / 2 + XtX.mT / 2, cross[..., p:], squares, *self._offsets(center), total
            )

    def compress(self, center: bool) -> CompressedData:
        with self._computing():
            (X, y), root = self._factor(center), self._root
            return CompressedData(
                X * root, y * root, *self._offsets(center), self.xp.sum(self.w)
            )

    def lstsq(self, fit_intercept: bool, alpha: float) -> Fit:
        """LAPACK solves the small triangle; the library only gives the derivatives."""
        xp, p, t = self.xp, self.n_features, self.n_targets
        tolerance = max(RANK_TOLERANCE, 20 * float(xp.finfo(self.dtype).eps))
        shape = p + 3, max(t, 1)  # the coefficients, the intercepts, the losses, the rank
        n_fits = prod(self.lead)

        def by_lapack(rows: Array, means: Array, given_roots: Any = None) -> Array:
            roots = np.array(root if given_roots is None else given_roots, float).reshape(
                n_fits
            )
            rows = rows.reshape(n_fits, *rows.shape[-2:]) * roots[:, None, None]
            means = means.astype(np.float64).reshape(2, n_fits, p + t)
            is_spoilt = ~np.isfinite(rows).all(axis=(1, 2))  # a traced call has checked nothing
            rows[is_spoilt] = 0
            with serial_algebra():
                mean = Mean(means[0], means[1], roots)
                compression = Compression(reveal(rows, p, tolerance), mean, roots**2)
                fit = fit_from(compression, fit_intercept, alpha)
            result = np.zeros((n_fits, *shape))
            result[:, :p, :t], result[:, -1] = fit.coef, fit.rank[:, None]
            result[:, p, :t], result[:, p + 1, :t] = fit.intercept, fit.rss
            result[is_spoilt, :-1] = np.nan
            return result.reshape(self.lead + shape)

        with self._computing():
            (X, y), root = self._factor(True), self._root
            small = [xp.concat([X, y], axis=-1), xp.stack(self._means)]
            small += [] if isinstance(self.weights, HostVector) else [root]
            result = devices.through_host(by_lapack, small, self.lead + shape)
            fit, rank = result[..., :-1, :t], xp.astype(result[..., -1, 0], xp.int32)
            if any(devices.needs_gradient(x) or devices.is_traced(x) for x in small):
                factor = (X, y) if fit_intercept else self._factor(False)
                smooth = self._smooth_fit(factor, fit_intercept, alpha, tolerance)
                fit = fit + (smooth - devices.constant(smooth))
            return Fit(fit[..., :p, :], fit[..., p, :], rank, fit[..., p + 1, :])

    @contextmanager
    def _computing(self) -> Iterator[None]:
        with devices.computing_on(self.design.value), np.errstate(all="ignore"):
            yield

    def _on_device(self, operand: Operand) -> Any:
        xp, value = self.xp, operand.value
        if not (isinstance(operand, DeviceArray) and operand.xp is xp):
            pieces = [np.empty((self.n_rows, 0)), *operand.dense_columns(None)]
            return self.design.place(HostVector(np.hstack(pieces), operand.threads))
        check_real(operand.name, value.dtype, not xp.isdtype(value.dtype, "complex floating"))
        return self.design.beside(value if value.ndim == 2 else value[:, None])

    def _placed(self, vector: Vector) -> Any:
        values = self.xp.astype(self.design.place(vector), self.dtype)
        return values.T if self.lead else values

    def _blocks(self, weights: Any, center: bool) -> Iterator[tuple[slice, Any]]:
        """Rows of `[X, y]`, which are zeros where the weight is."""
        xp = self.xp
        for part in self.design.parts(weights):
            rows = xp.concat(
                [xp.astype(x[part, :], self.dtype, copy=False) for x in self.arrays], axis=1
            )
            if center:
                rows = (rows - self._means[0]) - self._means[1]
            is_kept = weights[..., part, None] != 0
            if devices.needs_gradient(weights) or devices.is_traced(weights):
                is_kept = is_kept | xp.isfinite(rows)  # a weight of zero has a gradient too
            yield (
                part,
                xp.where(is_kept, rows, xp.zeros((), dtype=self.dtype, device=self.device)),
            )

    @cached_property
    def _shares(self) -> Any:
        return self._placed(self.weights.shares())

    @cached_property
    def _root(self) -> Any:
        """Of the weights' sum. That of host weights may be out of the device's range."""
        if isinstance(self.weights, HostColumns):
            return self.weights.root_sums()[:, None, None]
        if isinstance(self.weights, HostVector):
            return sqrt(self.weights.survey.total) / sqrt(self.weights.survey.scale)
        xp = self.xp
        most, share = (xp.max(x, axis=-1)[..., None, None] for x in (self.w, self._shares))
        return self._root_of(most) / xp.sqrt(xp.where(share == 0, share + 1, share))

    def _root_of(self, x: Any) -> Any:
        """The root of 0 has no gradient, and gets 0."""
        xp = self.xp
        return xp.where(x > 0, xp.sqrt(xp.where(x > 0, x, x + 1)), xp.zeros_like(x))

    @cached_property
    def _means(self) -> tuple[Any, Any]:
        """Two rows. A constant column has its value in the first, and 0 in the second."""
        xp, shares = self.xp, self._shares

        def about(origin: Any) -> Any:
            return sum(
                xp.sum((x - origin) * shares[..., part, None], axis=-2, keepdims=True)
                for part, x in self._blocks(shares, False)
            )

        origin = about(0)
        origin = origin + about(origin)
        return origin, about(origin)

    def _offsets(self, center: bool) -> tuple[Any, Any]:
        if not center:
            return None, None
        xp, means = self.xp, (self._means[0] + self._means[1])[..., 0, :]
        has_weight = xp.any(self._shares > 0, axis=-1, keepdims=True)
        means = xp.where(has_weight, means, xp.full_like(means, xp.nan))
        return means[..., : self.n_features], means[..., self.n_features :]

    def _factor(self, center: bool) -> tuple[Any, Any]:
        """The triangle's X and y, for weights that sum to 1."""
        xp, p, shares = self.xp, self.n_features, self._shares
        self._check_finite_data()
        roots = self._root_of(shares)
        triangles = [
            self._triangle(rows * roots[..., part, None])
            for part, rows in self._blocks(shares, center)
        ]
        rows = triangles[0]
        if len(triangles) > 1:
            rows = self._triangle(xp.concat(triangles, axis=-2))
        return rows[..., :p], rows[..., p:]

    def _triangle(self, rows: Any) -> Any:
        """Zeros on top keep the reflections from mixing a heavy row into very light ones."""
        xp, (height, width) = self.xp, rows.shape[-2:]
        if height >= width:
            rows = xp.concat([xp.zeros_like(rows[..., :width, :]), rows], axis=-2)
        return xp.linalg.qr(rows)[1]

    def _check_finite_data(self) -> None:
        xp, p = self.xp, self.n_features
        if not devices.is_false(xp.all(xp.isfinite(self._means[0]))):
            return
        for part, rows in self._blocks(self._shares, False):
            if not xp.all(xp.isfinite(rows)):
                where = tuple(int(x[0]) for x in xp.nonzero(~xp.isfinite(rows)))
                row, column = where[-2:]
                name, place = ("X", column) if column < p else ("y", column - p)
                refuse_value(name, float(rows[where]), (part.start or 0) + row, place)

    def _smooth_fit(
        self, factor: tuple[Any, Any], fit_intercept: bool, alpha: float, tolerance: float
    ) -> Any:
        """The coefficients over the intercepts and the losses, in differentiable steps."""
        xp, p, (X, y), root = self.xp, self.n_features, factor, self._root
        if isinstance(self.weights, HostVector):
            root = xp.asarray(root, dtype=self.dtype, device=self.device)
        tall = X
        if alpha:
            identity = xp.eye(p, dtype=self.dtype, device=self.device)
            penalty = sqrt(alpha) / xp.where(root > 0, root, xp.ones_like(root))
            tall = xp.concat([X, identity * penalty], axis=-2)
        units = devices.constant(xp.max(xp.abs(tall), axis=-2, keepdims=True))
        units = xp.where(units > 0, units, xp.ones_like(units))
        inverse = xp.linalg.pinv(tall / units, rtol=tolerance)[..., : X.shape[-2]]
        coef = inverse @ y / units.mT
        rss = xp.sum(((y - X @ coef) * root) ** 2, axis=-2, keepdims=True)
        means = self._means[0] + self._means[1]
        intercept = (means[..., p:] - means[..., :p] @ coef) * fit_intercept
        return xp.concat([coef, intercept, rss], axis=-2)
