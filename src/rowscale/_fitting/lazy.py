"""Problems in Dask arrays: one lazy pass summarises each chunk, and a tree merges those."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import dask
import dask.array as da
import numpy as np

from rowscale._fitting.host import compressed_from, fit_from, gram_from, serial_algebra
from rowscale._fitting.many import all_compressions, all_moments, column_fits
from rowscale._fitting.problem import CompressedData, Fit, Gram, Problem, check_room
from rowscale._fitting.routes import compress, merge_compressions
from rowscale._fitting.summaries import merge_moments, moments_of
from rowscale._fitting.tables import read_table
from rowscale._operands import read_operand
from rowscale._operands.dask import check_length, starts_of, weights_chunk
from rowscale._threads import read_threads
from rowscale._validation import Array, check_real
from rowscale._weight_columns import HostColumns
from rowscale._weights import HostVector, refuse_zero_sum

Shapes = list[tuple[int, ...] | None]  # of each field of a result; None for no value


class LazyProblem(Problem):
    def gram(self, center: bool) -> Gram:
        p, t = self.n_features, self.n_targets
        summarise = partial(all_moments if self.lead else moments_of, center=center)
        summary = self._reduce(summarise, merge_moments, center)
        shapes: Shapes = [(p, p), (p, t), (t,), *self._offsets(center), ()]
        return Gram(*self._fields(gram_from, summary, shapes))

    def compress(self, center: bool) -> CompressedData:
        height = min(self.n_rows, self.n_features) + 1  # whatever the rank turns out to be
        shapes: Shapes = [(height, self.n_features), (height, self.n_targets)]
        finish = partial(_padded, center=center, height=height)
        summary = self._reduce(compress, merge_compressions, True)
        return CompressedData(
            *self._fields(finish, summary, [*shapes, *self._offsets(center), ()])
        )

    def lstsq(self, fit_intercept: bool, alpha: float) -> Fit:
        p, t = self.n_features, self.n_targets
        finish = partial(fit_from, fit_intercept=fit_intercept, alpha=alpha)
        summary = self._reduce(
            all_compressions if self.lead else compress, merge_compressions, True
        )
        coef, intercept, rank, rss = self._fields(finish, summary, [(p, t), (t,), (), (t,)])
        return Fit(coef, intercept, rank.astype(np.int64), rss)

    def _offsets(self, center: bool) -> Shapes:
        return [(self.n_features,), (self.n_targets,)] if center else [None, None]

    def _reduce(self, summarise: Callable[[Any], Any], merge: Any, with_means: bool) -> Any:
        """A lazy array of one object: the summary, or None if no row has weight."""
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
        rows = design.place(weights).rechunk((X.chunks[0], *self.lead))
        summaries = da.blockwise(
            partial(_summarise, summarise, with_means, design.threads.requested),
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
        result = dask.delayed(_finish, pure=True)(finish, box)
        return [
            None if shape is None else da.from_delayed(result[k], self.lead + shape, np.float64)
            for k, shape in enumerate(shapes)
        ]

    def _lazy_y(self) -> Any:
        if self.response is None:
            return None
        y, rows = self.response.value, self.design.value.chunks[0]
        if self.response.computed_by != "dask":
            pieces = self.response.dense_columns(None)
            y = da.from_array(np.hstack(pieces) if len(pieces) != 1 else pieces[0], (rows, -1))
        return y.rechunk({0: rows})


def _summarise(summarise: Any, with_means: bool, n_threads: int | None, *chunks: Any) -> Array:
    X, y, weights, start = chunks
    weights = _side_by_side(weights)
    threads = read_threads(n_threads)
    vector = weights_chunk(weights, start, threads)
    design = read_operand("X", _side_by_side(X), threads)
    response = None if y is None else read_operand("y", _side_by_side(y), threads)
    for operand in filter(None, (design, response)):
        check_length(operand, 0, weights)
    if weights.ndim == 2:
        with serial_algebra():
            return _boxed(summarise(column_fits(design, response, vector)))
    if with_means and not vector.survey.total:
        return _boxed(None)
    with serial_algebra():
        return _boxed(summarise(read_table(design, response, vector)))


def _side_by_side(chunks: Any) -> Any:
    """Dask's own concatenation does not know every class of sparse chunk."""
    if not isinstance(chunks, list) or len(chunks) == 1:
        return chunks[0] if isinstance(chunks, list) else chunks
    if all(isinstance(chunk, np.ndarray) for chunk in chunks):
        return (np.ma.hstack if any(map(np.ma.isMA, chunks)) else np.hstack)(chunks)
    import scipy.sparse

    return scipy.sparse.hstack(chunks, "csr")


def _merge(merge: Any, boxes: Array, axis: object = None, keepdims: bool = True) -> Array:
    parts = [part for part in boxes if part is not None]
    with serial_algebra():
        return _boxed(merge(parts) if len(parts) > 1 else (*parts, None)[0])


def _boxed(summary: Any) -> Array:
    box = np.empty(1, object)
    box[0] = summary
    return box


def _finish(finish: Callable[[Any], Any], box: Array) -> list[Array | None]:
    if box[0] is None:
        refuse_zero_sum()
    with serial_algebra():
        return [x if x is None else np.asarray(x, np.float64) for x in finish(box[0])]


def _padded(compression: Any, center: bool, height: int) -> CompressedData:
    data = compressed_from(compression, center)
    X, y = (np.pad(rows, [(0, height - len(rows)), (0, 0)]) for rows in data[:2])
    return data._replace(X=X, y=y)
