"""Problems in Array API arrays, reduced on their device by their own library.

No step depends on a value, but for the checks, so all of it can be traced and
differentiated. That rules out choosing a route: fits always take the QR factorisation.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from math import sqrt
from typing import Any

import numpy as np

from rowscale._fitting.factors import Factor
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
from rowscale._kernels.factor_stacks import reveal_stack
from rowscale._operands import Operand, devices
from rowscale._operands.array_api import DeviceArray
from rowscale._validation import Array, check_real, refuse_value
from rowscale._weights import HostVector, Vector, refuse_infinite_weight


class DeviceProblem(Problem):
    design: DeviceArray

    def __init__(self, operands: list[Operand], weights: Vector) -> None:
        super().__init__(operands, weights)
        design = self.design
        self.xp = xp = design.xp
        self.dtype, self.device = design.widest, devices.device_of(design.value)
        self.arrays = [self._on_device(operand) for operand in operands]
        with self._computing():
            self.w = xp.astype(design.place(weights), self.dtype)

    def gram(self, center: bool) -> Gram:
        xp, p = self.xp, self.n_features
        with self._computing():
            if not center:
                self._check_finite_weights()
            cross: Any = 0
            squares: Any = 0
            for part, rows in self._blocks(self.w, center):
                weighted = rows * self.w[part, None]
                cross = cross + rows[:, :p].T @ weighted
                squares = squares + xp.sum(rows[:, p:] * weighted[:, p:], axis=0)
            XtX, offsets = cross[:, :p], self._offsets(center)
            return Gram(XtX / 2 + XtX.T / 2, cross[:, p:], squares, *offsets, xp.sum(self.w))

    def compress(self, center: bool) -> CompressedData:
        with self._computing():
            X, y, root = self._factor(center)
            return CompressedData(
                X * root, y * root, *self._offsets(center), self.xp.sum(self.w)
            )

    def lstsq(self, fit_intercept: bool, alpha: float) -> Fit:
        """LAPACK solves the small triangle; the library only gives the derivatives."""
        xp, p, t = self.xp, self.n_features, self.n_targets
        tolerance = max(RANK_TOLERANCE, 20 * float(xp.finfo(self.dtype).eps))
        shape = p + 3, max(t, 1)  # the coefficients, the intercepts, the losses, the rank

        def by_lapack(rows: Array, means: Array, scale: Any = None) -> Array:
            scale = np.float64(root if scale is None else scale)
            result, means = np.full(shape, np.nan), means.astype(np.float64)
            if np.isfinite(rows * scale).all():  # a traced call has checked nothing
                with serial_algebra():
                    factor = Factor(
                        *(
                            x[0]
                            for x in reveal_stack(
                                rows[None] * np.float64(scale), p, tolerance, 1
                            )
                        ),
                        p,
                        tolerance,
                    )
                    mean = Mean(means[0], means[1], scale)
                    fit = fit_from(Compression(factor, mean, scale**2), fit_intercept, alpha)
                result[:-1, :t], result[-1] = (
                    np.vstack([fit.coef, fit.intercept, fit.rss]),
                    fit.rank,
                )
            return result

        with self._computing():
            X, y, root = self._factor(True)
            small = [xp.concat([X, y], axis=1), xp.stack(self._means)]
            small += [] if isinstance(root, float) else [root]
            result = devices.through_host(by_lapack, small, shape)
            fit, rank = result[:-1, :t], xp.astype(result[-1, 0], xp.int32)
            if any(devices.needs_gradient(x) or devices.is_traced(x) for x in small):
                factor = (X, y, root) if fit_intercept else self._factor(False)
                smooth = self._smooth_fit(factor, fit_intercept, alpha, tolerance)
                fit = fit + (smooth - devices.constant(smooth))
            return Fit(fit[:p, :], fit[p, :], rank, fit[p + 1, :])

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

    def _check_finite_weights(self) -> None:
        is_finite = self.xp.isfinite(self.w)
        if isinstance(self.weights, HostVector):
            self.weights.check_finite()
        elif devices.is_false(self.xp.all(is_finite)):
            position = int(self.xp.nonzero(~is_finite)[0][0])
            refuse_infinite_weight(position, float(self.w[position]))

    def _blocks(self, weights: Any, center: bool) -> Iterator[tuple[slice, Any]]:
        """Rows of `[X, y]`, which are zeros where the weight is."""
        xp = self.xp
        for part in self.design.parts(weights):
            rows = xp.concat(
                [xp.astype(x[part, :], self.dtype, copy=False) for x in self.arrays], axis=1
            )
            if center:
                rows = (rows - self._means[0]) - self._means[1]
            is_kept = weights[part, None] != 0
            if devices.needs_gradient(weights) or devices.is_traced(weights):
                is_kept = is_kept | xp.isfinite(rows)  # a weight of zero has a gradient too
            yield part, xp.where(is_kept, rows, xp.zeros_like(rows[:1, :1]))

    @cached_property
    def _shares(self) -> Any:
        return self.xp.astype(self.design.place(self.weights.shares()), self.dtype)

    @cached_property
    def _means(self) -> tuple[Any, Any]:
        """In two parts. A constant column has its value in the first, and 0 in the second."""
        xp, shares = self.xp, self._shares

        def about(origin: Any) -> Any:
            blocks = self._blocks(shares, False)
            return sum(xp.sum((x - origin) * shares[part, None], axis=0) for part, x in blocks)

        origin = about(0)
        origin = origin + about(origin)
        return origin, about(origin)

    def _offsets(self, center: bool) -> tuple[Any, Any]:
        if not center:
            return None, None
        means = self._means[0] + self._means[1]
        return means[: self.n_features], means[self.n_features :]

    def _factor(self, center: bool) -> tuple[Any, Any, Any]:
        """The triangle's X and y for weights that sum to 1, and the root of their true sum."""
        xp, p, shares = self.xp, self.n_features, self._shares
        self._check_finite_data()
        is_present = shares > 0  # the root of 0 has no gradient; `_blocks` may keep such rows
        roots = xp.sqrt(xp.where(is_present, shares, xp.ones_like(shares)))
        roots = xp.where(is_present, roots, xp.zeros_like(roots))
        triangles = [
            xp.linalg.qr(rows * roots[part, None])[1]
            for part, rows in self._blocks(shares, center)
        ]
        rows = triangles[0] if len(triangles) == 1 else xp.linalg.qr(xp.concat(triangles))[1]
        if isinstance(self.weights, HostVector):  # they may be out of the device's range
            root = sqrt(self.weights.survey.total) / sqrt(self.weights.survey.scale)
        else:
            root = xp.sqrt(xp.max(self.w)) / xp.max(roots)
        return rows[:, :p], rows[:, p:], root

    def _check_finite_data(self) -> None:
        xp, p = self.xp, self.n_features
        if not devices.is_false(xp.all(xp.isfinite(self._means[0]))):
            return
        for part, rows in self._blocks(self._shares, False):
            if not xp.all(xp.isfinite(rows)):
                row, column = (int(x[0]) for x in xp.nonzero(~xp.isfinite(rows)))
                name, place = ("X", column) if column < p else ("y", column - p)
                refuse_value(name, float(rows[row, column]), (part.start or 0) + row, place)

    def _smooth_fit(
        self, factor: tuple[Any, Any, Any], fit_intercept: bool, alpha: float, tolerance: float
    ) -> Any:
        """The coefficients over the intercepts and the losses, in differentiable steps."""
        xp, p, (X, y, root) = self.xp, self.n_features, factor
        tall = X
        if alpha:
            identity = xp.eye(p, dtype=self.dtype, device=self.device)
            tall = xp.concat([X, identity * (sqrt(alpha) / root)])
        units = devices.constant(xp.max(xp.abs(tall), axis=0))
        units = xp.where(units > 0, units, xp.ones_like(units))
        inverse = xp.linalg.pinv(tall / units, rtol=tolerance)[:, : X.shape[0]]
        coef = inverse @ y / units[:, None]
        rss = xp.sum(((y - X @ coef) * root) ** 2, axis=0)
        X_offset, y_offset = self._offsets(True)
        intercept = (y_offset - X_offset @ coef) * fit_intercept
        return xp.concat([coef, intercept[None, :], rss[None, :]])
