"""Problems in Dask arrays: one lazy pass summarises each chunk, and a tree merges those."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import dask
import dask.array as da
import numpy as np

from rowscale._fitting.host import HostProblem
from rowscale._fitting.moments import Moments, merge_moments
from rowscale._fitting.problem import Problem
from rowscale._fitting.results import CompressedData, Fit, Gram
from rowscale._fitting.solve import solve
from rowscale._fitting.stacks import check_room
from rowscale._fitting.summary import SummaryStack, merge_summaries
from rowscale._operands import read_operand
from rowscale._operands.dask import check_length, starts_of, weights_chunk
from rowscale._threads import read_threads
from rowscale._validation import Array, check_real
from rowscale._weight_columns import HostColumns
from rowscale._weights import HostVector, refuse_zero_sum

Shapes = list[tuple[int, ...] | None]  # of each field of a result; None for no value
# Merging two summaries costs as much as summing this many dense rows a feature, or many more
# sparse ones. So chunks with fewer rows are joined first.
LEAST_HEIGHT = 16
LEAST_JOINED = 100  # features; below, a merge costs less than a task


class LazyProblem(Problem):
    def gram(self, center: bool) -> Gram:
        p, t = self.n_features, self.n_targets
        moments = self._reduce(
            partial(HostProblem.moments, center=center), merge_moments, center
        )
        shapes: Shapes = [(p, p), (p, t), (t,), *self._offsets(center), ()]
        return Gram(*self._fields(partial(_gram, not self.lead), moments, shapes))

    def compress(self, center: bool) -> CompressedData:
        height = min(self.n_rows, self.n_features) + 1  # whatever the rank turns out to be
        shapes: Shapes = [(height, self.n_features), (height, self.n_targets)]
        summary = self._reduce(HostProblem.summary, merge_summaries, True)
        finish = partial(_compress, center, height)
        return CompressedData(
            *self._fields(finish, summary, [*shapes, *self._offsets(center), ()])
        )

    def lstsq(self, fit_intercept: bool, alpha: float) -> Fit:
        p, t = self.n_features, self.n_targets
        summary = self._reduce(HostProblem.summary, merge_summaries, True)
        finish = partial(_lstsq, not self.lead, self.design.roundoffs(), fit_intercept, alpha)
        coef, intercept, rank, rss = self._fields(finish, summary, [(p, t), (t,), (), (t,)])
        return Fit(coef, intercept, rank.astype(np.int64), rss)

    def _offsets(self, center: bool) -> Shapes:
        return [(self.n_features,), (self.n_targets,)] if center else [None, None]

    def _reduce(
        self, summarise: Callable[[HostProblem], Any], merge: Any, with_means: bool
    ) -> Any:
        """A lazy array of one object, which stands for all the rows."""
        design, weights, p = self.design, self.weights, self.n_features
        check_room(p, prod(self.lead) * p * p, *self.lead)
        if isinstance(weights, HostVector) and self.lead:  # checked at once
            HostColumns.of(weights).check(is_signed=not with_means)
        elif isinstance(weights, HostVector):
            weights.for_means() if with_means else weights.check(is_signed=True)
        X, y = design.value, self._lazy_y()
        for name, array in ("X", X), ("y", y):
            check_real(
                name, getattr(array, "dtype", None), array is None or array.dtype.kind != "c"
            )
        X = _joined_rows(X, LEAST_HEIGHT * p) if p >= LEAST_JOINED else X
        rows = design.place(weights).rechunk((X.chunks[0], *self.lead))
        y = None if y is None else y.rechunk({0: X.chunks[0]})
        summaries = da.blockwise(
            partial(_summarise, summarise, design.threads.requested),
            *("i", X, "ij"[: X.ndim], y, None if y is None else "ik"[: y.ndim]),
            *(rows, "il"[: rows.ndim], starts_of(rows), "i"),
            adjust_chunks={"i": 1},
            align_arrays=False,
            meta=np.empty(0, object),
        )
        merged = partial(_merge, merge)
        options = {"keepdims": True, "split_every": 8, "meta": np.empty(0, object)}
        return da.reduction(summaries, merged, merged, dtype=object, **options)

    def _fields(self, finish: Callable[[Any], Any], summary: Any, shapes: Shapes) -> list[Any]:
        (box,) = summary.to_delayed(optimize_graph=False)
        whole = [shape if shape is None else self.lead + shape for shape in shapes]
        result = dask.delayed(_finish, pure=True)(finish, whole, box)
        return [
            None if shape is None else da.from_delayed(result[k], shape, np.float64)
            for k, shape in enumerate(whole)
        ]

    def _lazy_y(self) -> Any:
        if self.response is None or self.response.computed_by == "dask":
            return self.response and self.response.value
        pieces, rows = self.response.dense_columns(None), self.design.value.chunks[0]
        return da.from_array(np.hstack(pieces) if len(pieces) != 1 else pieces[0], (rows, -1))


def _joined_rows(X: Any, least: int) -> Any:
    """X with neighbouring chunks joined, until each has that many rows or is the last."""
    runs: list[list[int]] = [[]]
    heights = X.chunks[0]
    for k in range(len(heights)):
        if sum(heights[j] for j in runs[-1]) >= least:
            runs.append([])
        runs[-1].append(k)
    if len(runs) == len(heights):
        return X
    blocks, join = X.to_delayed(optimize_graph=False), dask.delayed(_joined, pure=True)
    return da.concatenate(
        [
            da.from_delayed(
                join([join(list(blocks[k]), 1) for k in run], 0),
                (sum(heights[k] for k in run), X.shape[1]),
                X.dtype,
            )
            for run in runs
        ]
    )


def _joined(chunks: Any, axis: int) -> Any:
    """Dask's own concatenation does not know every class of sparse chunk."""
    if not isinstance(chunks, list) or len(chunks) == 1:
        return chunks[0] if isinstance(chunks, list) else chunks
    if all(isinstance(chunk, np.ndarray) for chunk in chunks):
        return (np.ma if any(map(np.ma.isMA, chunks)) else np).concatenate(chunks, axis)
    import scipy.sparse

    return (scipy.sparse.hstack if axis else scipy.sparse.vstack)(chunks, "csr")


@np.errstate(all="ignore")
def _summarise(summarise: Any, n_threads: int | None, *chunks: Any) -> Array:
    X, y, weights, start = chunks
    weights, threads = _joined(weights, 1), read_threads(n_threads)
    given = [("X", X)] if y is None else [("X", X), ("y", y)]
    operands = [read_operand(name, _joined(x, 1), threads) for name, x in given]
    for operand in operands:
        check_length(operand, 0, weights)
    vector = weights_chunk(weights, start, threads)
    return _boxed(summarise(HostProblem(operands, vector, *weights.shape[1:])))


@np.errstate(all="ignore")
def _merge(merge: Any, boxes: Array, axis: object = None, keepdims: bool = True) -> Array:
    return _boxed(merge(list(boxes))) if len(boxes) > 1 else boxes


def _boxed(summary: Any) -> Array:
    box = np.empty(1, object)
    box[0] = summary
    return box


@np.errstate(all="ignore")
def _finish(finish: Callable[[Any], Any], shapes: Shapes, box: Array) -> list[Array | None]:
    return [
        None if shape is None else np.asarray(x, np.float64).reshape(shape)
        for x, shape in zip(finish(box[0]), shapes, strict=False)
    ]


def _check_some_weight(is_single: bool, roots: Array | None) -> None:
    if is_single and roots is not None and not roots[0]:
        refuse_zero_sum()


def _gram(is_single: bool, moments: Moments) -> Gram:
    _check_some_weight(is_single, moments.roots)
    return moments.gram()


def _compress(center: bool, height: int, summary: SummaryStack) -> CompressedData:
    _check_some_weight(True, summary.factors.roots)
    data = summary.compress(center)
    X, y = (np.pad(rows, [(0, height - len(rows)), (0, 0)]) for rows in data[:2])
    return data._replace(X=X, y=y)


def _lstsq(
    is_single: bool,
    roundoff: Array | float,
    fit_intercept: bool,
    alpha: float,
    summary: SummaryStack,
) -> Fit:
    _check_some_weight(is_single, summary.factors.roots)
    roundoffs = np.maximum(summary.roundoffs, roundoff)
    return solve(summary._replace(roundoffs=roundoffs), fit_intercept, alpha)
