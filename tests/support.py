"""Awkward inputs, and an oracle in plain NumPy."""

import os
import pickle
import subprocess
import sys
import textwrap
import tracemalloc
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import rowscale
from rowscale._kernels.rowscale_pool import swap_grain
from rowscale._threads import read_threads

ROOT = Path(__file__).parent.parent
FLOATS = ["f8", "f4", "c16", "c8", "g", "G", "f2", ">f8", ">f4", ">c16", ">c8", ">f2"]
INTEGERS = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", ">i4", ">u2"]
LAYOUTS = ["C", "F", "slice", "F slice", "strided", "reversed", "unaligned", "field"]
ARRAY_FORMATS = ["csr", "csc", "coo", "bsr", "dia"]
FORMATS = [*ARRAY_FORMATS, "lil", "dok"]
NORMS = ["l2", "l1", "max", "sum", "l0"]
MODES = ["copy", "inplace", "out"]


@contextmanager
def grain(n_bytes):
    old = swap_grain(n_bytes, n_bytes)
    try:
        yield
    finally:
        swap_grain(*old)


def default_thread_count():
    return read_threads(None).most


def values(shape, dtype="f8", seed=0):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        native = dtype.newbyteorder("=")
        return rng.integers(limits.min, limits.max, shape, native).astype(dtype)
    result = rng.normal(size=shape).astype(np.longdouble) / 3
    if dtype.kind == "c":
        result = result + 1j * rng.normal(size=shape)
    return result.astype(dtype)


def weights(n, dtype="f8", seed=1):
    return np.random.default_rng(seed).uniform(0.1, 5, n).astype(dtype)


def laid_out(array, layout):
    """A writable copy with the named kind of strides."""
    shape, dtype = array.shape, array.dtype
    if layout in ("C", "F"):
        result = np.zeros(shape, dtype, layout)
    elif layout in ("slice", "F slice"):
        table = np.zeros([n + 2 for n in shape], dtype, "F" if "F" in layout else "C")
        result = table[tuple(slice(1, -1) for _ in shape)]
    elif layout == "strided":
        result = np.zeros((*shape, 3), dtype)[..., 1]
    elif layout == "reversed":
        result = np.flip(np.zeros(shape, dtype))
    elif layout == "unaligned":
        result = np.zeros(array.nbytes + 1, np.uint8)[1:].view(dtype).reshape(shape)
    else:
        result = np.zeros(shape, [("flag", "u1"), ("value", dtype)])["value"]
    result[...] = array
    return result


def sparse(shape, format="csr", dtype="f8", kind="array", density=0.3, seed=0):
    keep = np.random.default_rng(seed).random(shape) < density
    matrix = sp.coo_array(np.where(keep, values(shape, dtype, seed), np.zeros((), dtype)))
    if format == "dia":  # built directly, with padding, to skip an efficiency warning
        offsets = np.arange(-shape[0] - 1, shape[1] + 2, 3)
        data = values((len(offsets), shape[1]), dtype, seed)
        matrix = sp.dia_array((data, offsets), shape=shape)
    elif format == "bsr":
        block = [max(k for k in (1, 2, 3) if n % k == 0) for n in shape]
        matrix = matrix.tobsr(blocksize=tuple(block))
    return getattr(sp, f"{format}_{kind}")(matrix)


def stored(matrix):
    """(values, rows, columns) of the stored entries, in their stored order."""
    format = matrix.format
    if format == "lil":
        rows = np.repeat(np.arange(matrix.shape[0]), list(map(len, matrix.rows)))
        return (
            np.array([*chain(*matrix.data)], matrix.dtype),
            rows,
            [*chain(*matrix.rows)],
        )
    if format == "dok":
        return stored(matrix.tocsr().sorted_indices())
    if format == "coo":
        return matrix.data, *matrix.coords
    if format == "dia":
        columns = np.broadcast_to(np.arange(matrix.data.shape[1]), matrix.data.shape)
        rows = columns - matrix.offsets[:, None]
        inside = (rows >= 0) & (rows < matrix.shape[0]) & (columns < matrix.shape[1])
        return matrix.data[inside], rows[inside], columns[inside]
    lengths = np.diff(matrix.indptr)
    major = np.repeat(np.arange(len(lengths)), lengths)
    data, minor = matrix.data[: len(major)], matrix.indices[: len(major)]
    if format == "bsr":
        block, i, j = np.indices(data.shape).reshape(3, -1)
        height, width = data.shape[1:]
        return data.ravel(), major[block] * height + i, minor[block] * width + j
    return (data, major, minor) if format == "csr" else (data, minor, major)


def scaled(X, factors, axis=0):
    """NumPy's in-place product on a copy of X, or of its stored values."""
    if sp.issparse(X):
        data, *places = stored(X)
        return scaled(data, factors[places[axis]])
    result = X.astype(X.dtype if X.dtype.kind in "fc" else np.float64)
    with np.errstate(all="ignore"):
        result *= factors[:, None] if axis == 0 and X.ndim == 2 else factors
    return result


def assert_same(actual, expected):
    """Equal dtypes, shapes, values and signs of zero."""
    if sp.issparse(actual):
        actual = stored(actual)[0]
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    for a, b in ((actual.real, expected.real), (actual.imag, expected.imag)):
        np.testing.assert_array_equal(a, b)
        assert (np.signbit(a) == np.signbit(b))[b == b].all()


def assert_same_fits(arguments, reference, fetch=lambda result: result):
    """All three functions agree on two forms of (X, y, weights), up to rounding."""

    def results(*data):
        for center in (False, True):
            yield rowscale.gram(*data, center=center)
            yield rowscale.lstsq(*data, fit_intercept=center)
            yield rowscale.lstsq(*data, fit_intercept=center, alpha=0.7)
            yield rowscale.compress_data(*data, center=center)

    for lazy, expected in zip(results(*arguments), results(*reference), strict=True):
        actual = fetch(lazy)
        assert [getattr(x, "shape", ()) for x in lazy] == [np.shape(x) for x in actual]
        if isinstance(expected, rowscale.CompressedData):  # its rows are not unique
            actual, expected = (
                (*rowscale.gram(*x[:2])[:3], *x[2:]) for x in (actual, expected)
            )
        for ours, theirs in zip(actual, expected, strict=True):
            assert (ours is None) == (theirs is None)
            if ours is not None:
                assert np.shape(ours) == np.shape(theirs)
                np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-11)


def assert_each_fit(arguments, reference, fetch=lambda result: result, **options):
    """Many fits agree with a single call for each column of the reference's weights."""
    X, y, W = reference
    X = X.toarray() if sp.issparse(X) else np.asarray(X)
    for center in (False, True):
        grams = fetch(rowscale.gram(*arguments, center=center, **options))
        assert (grams.X_offset is None) == (not center)
        np.testing.assert_array_equal(grams.XtX, grams.XtX.transpose(0, 2, 1))
        for alpha in (0, 0.7):
            fits = rowscale.lstsq(*arguments, fit_intercept=center, alpha=alpha, **options)
            fits = fetch(fits)
            assert len(fits.coef) == len(grams.XtX) == W.shape[1]
            for k, w in enumerate(W.T):
                many = (type(x)(*(f if f is None else f[k] for f in x)) for x in (grams, fits))
                _assert_is_single(*many, (X, y, w), center, alpha)


def _assert_is_single(gram, fit, data, center, alpha):
    """Each number is judged against the size of the columns that made it."""
    X, y, w = data
    if not w.any():
        assert (fit.rank, gram.weight_sum, abs(gram.XtX).sum(), fit.rss.sum()) == (0, 0, 0, 0)
        assert np.isnan(fit.coef).all()
        assert not center or np.isnan([*gram.X_offset, *fit.intercept.ravel()]).all()
        return

    def assert_near(actual, expected, tolerance):
        assert np.shape(actual) == np.shape(expected)
        assert (abs(actual - expected) <= tolerance + 1e-320).all(), (actual, expected)

    single = rowscale.gram(*data, center=center)
    norms, y_norms = np.sqrt(single.XtX.diagonal()), np.sqrt(single.yty)
    assert_near(gram.XtX, single.XtX, 1e-12 * np.outer(norms, norms))
    assert_near(gram.Xty, single.Xty, 1e-12 * np.multiply.outer(norms, y_norms))
    assert_near(gram.yty, single.yty, 1e-12 * single.yty)
    assert_near(gram.weight_sum, single.weight_sum, 1e-13 * single.weight_sum)
    sizes = abs(X[w > 0]).max(axis=0)
    if center:
        assert_near(gram.X_offset, single.X_offset, 1e-14 * sizes)
        assert_near(gram.y_offset, single.y_offset, 1e-14 * abs(y[w > 0]).max())
    expected = rowscale.lstsq(*data, fit_intercept=center, alpha=alpha)
    assert fit.rank == expected.rank
    unit = rowscale.gram(X, y, w / w.max(), center=center)
    norms = np.sqrt(unit.XtX.diagonal())
    largest = max(abs(expected.coef.T * norms).max(), 1e-3 * np.sqrt(unit.yty).max())
    assert_near(fit.coef.T * norms, expected.coef.T * norms, 1e-9 * largest)
    assert not center or not fit.coef[norms == 0].any()
    slack = sizes @ (abs(fit.coef - expected.coef) + 1e-13 * abs(fit.coef))
    assert_near(fit.intercept, expected.intercept, 2 * slack + 1e-13)
    assert_near(fit.rss, expected.rss, 1e-9 * single.yty)


def exact_norms(X, norm, axis):
    X = X.astype(np.result_type(X, np.longdouble)).reshape((*X.shape, 1)[:2])
    terms = {"l2": abs(X) ** 2, "sum": X, "l0": X != 0}.get(norm, abs(X))
    totals = terms.max(axis, initial=0) if norm == "max" else terms.sum(axis, np.longdouble)
    return np.sqrt(totals) if norm == "l2" else totals


def assert_normalized(X, norms, result, norm, axis, target, rounding=1e-14):
    """The norms are right up to a sum's rounding, and the result to two units of theirs."""
    size = exact_norms(X, "l1" if norm == "sum" else norm, axis)
    assert norms.shape == size.shape
    assert (abs(norms - exact_norms(X, norm, axis)) <= rounding * size).all()
    if result is None:
        return
    factors = target / np.where(norms != 0, norms, target).astype(np.longdouble)
    expected = X * (factors[:, None] if axis and X.ndim == 2 else factors)
    limits = np.finfo(result.dtype if result.real.itemsize < 8 else float)
    with np.errstate(all="ignore"):
        tolerance = 2 * (limits.eps * abs(expected) + limits.smallest_subnormal)
        is_near = abs(result - expected) <= tolerance
        assert (is_near | (result == expected.astype(result.dtype))).all()


def blank(X):
    """A target for `out=` that holds none of the right values."""
    out = X.copy() if sp.issparse(X) else np.zeros_like(X)
    dtype = X.dtype if X.dtype.kind in "fc" else np.float64
    if not sp.issparse(X):
        return out.astype(dtype)
    out.data = np.full(out.data.shape, 7, dtype)
    return out


def options_for(mode, *operands):
    if mode != "out":
        return {"inplace": mode == "inplace"}
    outs = tuple(None if x is None else blank(x) for x in operands)
    return {"out": outs if len(outs) > 1 else outs[0]}


def _state(value):
    if sp.issparse(value):  # its own methods may not survive a corrupt matrix
        value = vars(value)
    if isinstance(value, dict):
        return [_state(item) for item in value.items()]
    if isinstance(value, tuple | list):
        return [_state(item) for item in value]
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.dtype, value.shape, np.asarray(value).tobytes()
    return pickle.dumps(value)


@contextmanager
def unchanged(*arguments):
    before = _state(arguments)
    yield
    assert _state(arguments) == before


def assert_refused(message, function, *arguments, **options):
    with (
        unchanged(arguments, options),
        pytest.raises((ValueError, TypeError), match=message),
    ):
        function(*arguments, **options)


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def run_python(*arguments, cwd=ROOT, **environment):
    """The output of a fresh interpreter, which must succeed."""
    process = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | environment,
        timeout=600,
        check=False,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout.strip()


def run_script(script, **environment):
    return run_python("-c", textwrap.dedent(script), **environment)
