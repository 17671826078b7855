"""Problems in Array API arrays, reduced on their device by their own library.

No step depends on a value, but for the checks, so all of it can be traced. That rules out
choosing passes: the rows are summarised by QR, and the host solves the summary.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from math import prod, sqrt
from typing import Any, cast

import numpy as np

from rowscale._caching import cached_property
from rowscale._fitting.problem import Problem
from rowscale._fitting.results import CompressedData, Fit, Gram
from rowscale._fitting.solve import solve
from rowscale._fitting.summary import Factors, SummaryStack
from rowscale._operands import Operand, devices
from rowscale._operands.array_api import DeviceArray
from rowscale._validation import FLOAT64_ROUNDOFF, Array, check_real, refuse_value
from rowscale._weight_columns import HostColumns
from rowscale._weights import HostVector, Vector

BATCH_VALUES = 1 << 24  # of a temporary, which has a block of rows for each fit of a batch
QR_HEIGHT = 256  # rows of one factorisation, whose rounding grows with them


class DeviceBatches(Problem):
    """Columns of weights, a batch of them at a time."""

    def __init__(self, operands: list[Operand], weights: Vector, n_fits: int | None) -> None:
        super().__init__(operands, weights, n_fits)
        self.operands = operands

    def gram(self, center: bool) -> Gram:
        return Gram(*self._joined(lambda batch: batch.gram(center), not center))

    def lstsq(self, fit_intercept: bool, alpha: float) -> Fit:
        return Fit(*self._joined(lambda batch: batch.lstsq(fit_intercept, alpha), False))

    def _joined(self, compute: Callable[[Problem], Any], is_signed: bool) -> list[Any]:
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
                compute(DeviceProblem(self.operands, weights.some(start, stop), stop - start))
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
            for part, rows in self._blocks(self.w, *(self._means if center else ())):
                weighted = rows * self.w[..., part, None]
                cross = cross + rows[..., :p].mT @ weighted
                squares = squares + xp.sum(rows[..., p:] * weighted[..., p:], axis=-2)
            XtX, total = cross[..., :p], xp.sum(self.w, axis=-1)
            return Gram(
                XtX / 2 + XtX.mT / 2, cross[..., p:], squares, *self._offsets(center), total
            )

    def compress(self, center: bool) -> CompressedData:
        with self._computing():
            rows, p = self._factor(center, self._has_derivative) * self._root, self.n_features
            return CompressedData(
                rows[:, :p], rows[:, p:], *self._offsets(center), self.xp.sum(self.w)
            )

    def lstsq(self, fit_intercept: bool, alpha: float) -> Fit:
        xp, p, t = self.xp, self.n_features, self.n_targets
        with self._computing():
            rows = self._factor(True, has_derivative=False)
            small = [rows, xp.stack(self._means)]
            if not isinstance(self.weights, HostVector):
                small.append(self._root)
            # The coefficients over the intercepts, the losses and the rank; then the inverse.
            n_more = rows.shape[-2] + 1 + p * bool(alpha) if self._has_derivative else 0
            shape = *self.lead, p + 3, max(t, 1) + n_more
            solver = partial(self._solve_on_host, shape, fit_intercept, alpha)
            result = devices.through_host(solver, small, shape)
            fit, rank = result[..., :-1, :t], xp.astype(result[..., -1, 0], xp.int32)
            if self._has_derivative:
                smooth = self._smooth_fit(result[..., :p, max(t, 1) :], fit_intercept, alpha)
                fit = fit + (smooth - devices.constant(smooth))
            return Fit(fit[..., :p, :], fit[..., p, :], rank, fit[..., p + 1, :])

    @np.errstate(all="ignore")
    def _solve_on_host(
        self,
        shape: tuple[int, ...],
        fit_intercept: bool,
        alpha: float,
        rows: Array,
        means: Array,
        roots: Any = None,
    ) -> Array:
        k, p, t = prod(self.lead), self.n_features, self.n_targets
        roots = np.array(self._root if roots is None else roots, float).reshape(k)
        rows = rows.astype(np.float64).reshape(k, *rows.shape[-2:])
        is_spoilt = ~np.isfinite(rows).all(axis=(1, 2))  # a traced call has checked nothing
        rows[is_spoilt] = 0
        origins, offsets = means.astype(np.float64).reshape(2, k, p + t)
        summary = SummaryStack(
            Factors(rows, np.zeros((k, t)), origins, offsets, roots, roots**2),
            np.full(p, self.design.roundoffs()),
            max(FLOAT64_ROUNDOFF, 20 * float(np.finfo(means.dtype).eps)),
        )
        fit, result = solve(summary, fit_intercept, alpha), np.zeros((k, *shape[-2:]))
        result[:, :p, :t], result[:, -1] = fit.coef, fit.rank[:, None]
        result[:, p, :t], result[:, p + 1, :t] = fit.intercept, fit.rss
        if shape[-1] > max(t, 1):
            result[:, :p, max(t, 1) :] = _pseudo_inverse(summary, fit_intercept, alpha)
        result[is_spoilt, :-1] = np.nan
        return result.reshape(shape)

    @cached_property
    def _has_derivative(self) -> bool:
        return any(map(devices.may_have_derivative, [*self.arrays, self.w]))

    @contextmanager
    def _computing(self) -> Iterator[None]:
        with devices.computing_on(self.design.value), np.errstate(all="ignore"):
            yield

    def _on_device(self, operand: Operand) -> Any:
        xp, value = self.xp, operand.value
        if not (isinstance(operand, DeviceArray) and operand.xp is xp):
            pieces = [np.empty((self.n_rows, 0)), *operand.dense_columns(None)]
            if self.dtype == xp.float64 and {x.dtype.str for x in pieces[1:]} in (
                {"<i8"},
                {"<u8"},
            ):
                return xp.asarray(np.hstack(pieces[1:]), device=self.device)
            return self.design.place(HostVector(np.hstack(pieces), operand.threads))
        check_real(operand.name, value.dtype, not xp.isdtype(value.dtype, "complex floating"))
        return self.design.beside(value if value.ndim == 2 else value[:, None])

    def _placed(self, vector: Vector) -> Any:
        values = self.xp.astype(self.design.place(vector), self.dtype)
        return values.T if self.lead else values

    def _blocks(self, weights: Any, *origins: Any) -> Iterator[tuple[slice, Any]]:
        """Rows of `[X, y]` less each origin in turn, which are zeros where the weight is."""
        xp = self.xp
        for part in self.design.parts(weights):
            given = [x[part, :] for x in self.arrays]
            floats = [xp.astype(x, self.dtype, copy=False) for x in given]
            rows = xp.concat(floats, axis=1)
            if origins:
                rows = rows - origins[0]
            if origins and self.dtype == xp.float64 and any(map(self._is_long, given)):
                rows = rows + xp.concat(list(map(self._remainders, given, floats)), axis=1)
            for origin in origins[1:]:
                rows = rows - origin
            is_kept = weights[..., part, None] != 0
            if devices.may_have_derivative(weights):
                is_kept = is_kept | xp.isfinite(rows)  # a weight of zero has a gradient too
            yield (
                part,
                xp.where(is_kept, rows, xp.zeros((), dtype=self.dtype, device=self.device)),
            )

    def _remainders(self, given: Any, floats: Any) -> Any:
        """What long integers lost as floats. The bits above their last 11 are a float."""
        xp = self.xp
        if not self._is_long(given):
            return xp.zeros_like(floats)
        low = given & 0x7FF
        return (xp.astype(given ^ low, self.dtype) - floats) + xp.astype(low, self.dtype)

    def _is_long(self, array: Any) -> bool:
        return (
            self.xp.isdtype(array.dtype, "integral") and self.xp.iinfo(array.dtype).bits == 64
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

        def about(*origins: Any) -> Any:
            return sum(
                xp.sum(x * shares[..., part, None], axis=-2, keepdims=True)
                for part, x in self._blocks(shares, *origins)
            )

        origin = about()
        origin = origin + about(origin)
        return origin, about(origin)

    def _offsets(self, center: bool) -> tuple[Any, Any]:
        if not center:
            return None, None
        xp, means = self.xp, (self._means[0] + self._means[1])[..., 0, :]
        has_weight = xp.any(self._shares > 0, axis=-1, keepdims=True)
        means = xp.where(has_weight, means, xp.full_like(means, xp.nan))
        return means[..., : self.n_features], means[..., self.n_features :]

    def _factor(self, center: bool, has_derivative: bool) -> Any:
        """A triangle with the products of `[X, y]`, for weights that sum to 1.

        Short runs of rows round less, but may be singular, and then have no derivative.
        """
        xp, shares = self.xp, self._shares
        self._check_finite_data()
        roots = self._root_of(shares)
        reduce = self._triangle if has_derivative else self._triangle_by_runs
        triangles = [
            reduce(rows * roots[..., part, None])
            for part, rows in self._blocks(shares, *(self._means if center else ()))
        ]
        return triangles[0] if len(triangles) == 1 else reduce(xp.concat(triangles, axis=-2))

    def _triangle(self, rows: Any) -> Any:
        """Zeros on top keep the reflections from mixing a heavy row into very light ones."""
        xp, (height, width) = self.xp, rows.shape[-2:]
        if height >= width:
            rows = xp.concat([xp.zeros_like(rows[..., :width, :]), rows], axis=-2)
        return xp.linalg.qr(rows)[1]

    def _triangle_by_runs(self, rows: Any) -> Any:
        xp, rows, width = self.xp, devices.constant(rows), rows.shape[-1]
        height = max(QR_HEIGHT, 8 * width)
        while width and (n_runs := rows.shape[-2] // height) > 1:
            runs = xp.reshape(
                rows[..., : n_runs * height, :], (*self.lead, n_runs, height, width)
            )
            triangles = xp.reshape(self._triangle(runs), (*self.lead, n_runs * width, width))
            rows = xp.concat([triangles, rows[..., n_runs * height :, :]], axis=-2)
        return self._triangle(rows)

    def _check_finite_data(self) -> None:
        xp, p = self.xp, self.n_features
        if not devices.is_false(xp.all(xp.isfinite(self._means[0]))):
            return
        for part, rows in self._blocks(self._shares):
            if not xp.all(xp.isfinite(rows)):
                where = tuple(int(x[0]) for x in xp.nonzero(~xp.isfinite(rows)))
                row, column = where[-2:]
                name, place = ("X", column) if column < p else ("y", column - p)
                refuse_value(name, float(rows[where]), (part.start or 0) + row, place)

    def _smooth_fit(self, inverse: Any, fit_intercept: bool, alpha: float) -> Any:
        """The coefficients over the intercepts and the losses, in steps that have derivatives.

        With `coef = P u` for the constant pseudo-inverse P, the normal equations for u have a
        projection as their matrix. Adding its complement makes that the identity.
        """
        xp, p, shares = self.xp, self.n_features, self._shares[..., None]
        origins = self._means if fit_intercept else ()
        rows = xp.concat([x for _, x in self._blocks(self._shares, *origins)], axis=-2)
        root = self._root
        if isinstance(self.weights, HostVector):
            root = xp.asarray(root, dtype=self.dtype, device=self.device)
        whitened, y = rows[..., :p] @ inverse, rows[..., p:]
        weighted = (whitened * shares).mT
        matrix = weighted @ whitened
        if alpha:
            penalty = inverse * (sqrt(alpha) / xp.where(root > 0, root, xp.ones_like(root)))
            matrix = matrix + penalty.mT @ penalty
        identity = xp.eye(inverse.shape[-1], dtype=self.dtype, device=self.device)
        u = xp.linalg.solve(identity + (matrix - devices.constant(matrix)), weighted @ y)
        coef, means = inverse @ u, self._means[0] + self._means[1]
        rss = xp.sum((y - whitened @ u) ** 2 * self.w[..., None], axis=-2, keepdims=True)
        intercept = (means[..., p:] - means[..., :p] @ coef) * fit_intercept
        return xp.concat([coef, intercept, rss], axis=-2)


def _pseudo_inverse(summary: SummaryStack, fit_intercept: bool, alpha: float) -> Array:
    """The coefficients for a target of 1 in each row in turn: the summary's, the penalty's, and
    that of the means.
    """
    factors, p = summary.factors, summary.n_features
    rows, roots = factors.rows[..., :p], np.where(factors.roots > 0, factors.roots, 1)
    if alpha:
        rows = np.concatenate([rows, np.eye(p) * (sqrt(alpha) / roots[:, None, None])], axis=1)
        summary = summary._replace(roundoffs=np.zeros(p))
    k, height, _ = rows.shape
    targets = np.broadcast_to(np.eye(height + 1), (k, height + 1, height + 1))
    means = np.hstack([(factors.origins + factors.offsets)[:, :p], targets[:, -1]])
    rows = np.concatenate([rows, targets[:, :-1]], axis=2)
    factors = Factors(
        rows, np.zeros((k, height + 1)), means, np.zeros_like(means), roots, roots
    )
    return solve(summary._replace(factors=factors), fit_intercept, 0).coef
