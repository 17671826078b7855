"""Random inputs against the NumPy oracle, split finely enough to reach the threads."""

import numpy as np
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from rowscale import center_and_rescale, rescale_data, scale_columns, scale_rows

from .support import (
    FLOATS,
    INTEGERS,
    LAYOUTS,
    MODES,
    assert_same,
    grain,
    laid_out,
    options_for,
    scaled,
    sparse,
    stored,
    unchanged,
    values,
    weights,
)

choice = st.sampled_from
sizes = st.integers(0, 12) | st.integers(0, 300)
seeds = st.integers(0, 1000)
grains = choice([64, 1000, 30_000, 1 << 20])


@st.composite
def dense_arrays(draw, n_rows):
    shape = draw(st.tuples(st.just(n_rows), sizes) | st.just((n_rows,)))
    dtype = draw(choice(["f8", "f4"]) | choice(FLOATS) | choice(INTEGERS))
    return laid_out(values(shape, dtype, draw(seeds)), draw(choice(LAYOUTS)))


@st.composite
def sparse_arrays(draw, n_rows, formats=("csr", "csc", "coo", "bsr", "dia")):
    """Unsorted, with duplicates, empty segments, mixed index widths and strides."""
    shape, format, seed = (n_rows, draw(sizes)), draw(choice(formats)), draw(seeds)
    dtype = draw(choice(["f8", "f4", "c16", "c8", "g", "i8"]))
    if format in ("bsr", "dia"):
        return sparse(shape, format, dtype, seed=seed)
    rng = np.random.default_rng(seed)
    n_major, n_minor = shape[::-1] if format == "csc" else shape
    lengths = rng.poisson(draw(choice([0, 0.3, 4, 20, 70])) * (n_minor > 0), n_major)
    lengths[rng.random(n_major) < draw(choice([0, 0.8]))] = 0

    def index(array):
        return laid_out(array.astype(draw(choice(["i4", "i8"]))), draw(choice(LAYOUTS)))

    X = getattr(sp, f"{format}_{draw(choice(['array', 'matrix']))}")(shape)
    minor = index(rng.integers(max(n_minor, 1), size=lengths.sum()))
    if format == "coo":
        X.coords = index(rng.permutation(np.repeat(np.arange(n_major), lengths))), minor
    else:
        X.indptr, X.indices = index(np.cumsum([0, *lengths])), minor
    X.data = laid_out(values(len(minor), dtype, seed), draw(choice(["C", *LAYOUTS])))
    return X


def operands(n_rows):
    return dense_arrays(n_rows) | sparse_arrays(n_rows)


def modes(*arrays):
    writable = all(x is None or x.dtype.kind in "fc" for x in arrays)
    return choice(MODES if writable else ["copy", "out"])


@given(st.data(), sizes, grains, st.none() | st.integers(1, 4))
def test_rescale_data(data, n_rows, n_bytes, n_threads):
    X, y = data.draw(operands(n_rows)), data.draw(operands(n_rows) | st.none())
    w = weights(n_rows, data.draw(choice(["f8", "f4", "u1"])))
    roots = np.sqrt(w if w.dtype.kind == "f" else w.astype(float))
    expected = [None if x is None else scaled(x, roots) for x in (X, y)]
    mode = data.draw(modes(X, y))
    options = options_for(mode, X, y)
    w = laid_out(w, data.draw(choice(LAYOUTS)))
    with grain(n_bytes), unchanged(w, *(() if mode == "inplace" else (X, y))):
        result = rescale_data(X, y, w, n_threads=n_threads, **options)
    assert_same(result[0], expected[0])
    assert_same(result[2], roots)
    if y is not None:
        assert_same(result[1], expected[1])


@given(st.data(), sizes, grains, choice([0, 1]), choice([None, 3]))
def test_plain_factors(data, n_rows, n_bytes, axis, n_threads):
    X = data.draw(operands(n_rows))
    factors = values((*X.shape, 1)[axis], data.draw(choice(["f8", "f4", "g", "i1"])))
    factors = laid_out(factors, data.draw(choice(LAYOUTS)))
    expected = scaled(X, factors, axis)
    options = options_for(data.draw(modes(X)), X)
    with grain(n_bytes):
        result = (scale_rows, scale_columns)[axis](X, factors, n_threads=n_threads, **options)
    assert_same(result, expected)


def as_complex_array(X):
    if not sp.issparse(X):
        return np.asarray(X, complex)
    result = np.zeros(X.shape, complex)
    data, *places = stored(X)
    np.add.at(result, tuple(places), data.astype(complex))
    return result


@given(st.data(), sizes.filter(bool), grains)
def test_center_and_rescale(data, n_rows, n_bytes):
    X, w = data.draw(operands(n_rows)), weights(n_rows)
    full = as_complex_array(X)
    means = np.average(full, axis=0, weights=w) if full.size else np.zeros(0)
    expected = ((full - means).T * np.sqrt(w)).T
    options = options_for(data.draw(modes(X)), X, None)
    with grain(n_bytes):
        result = center_and_rescale(X, None, w, n_threads=3, **options)
        actual = result.X @ np.eye(X.shape[1]) if sp.issparse(X) else result.X
    size = np.abs(full).max(initial=1)
    np.testing.assert_allclose(result.X_offset, means, 0, 1e-12 * size)
    precision = max(float(np.finfo(result.X.dtype).eps), 1e-13)
    np.testing.assert_allclose(actual, expected, 0, 20 * precision * size)


@given(st.data(), st.integers(1, 60), grains, choice([0, 1]), st.booleans())
def test_corrupt_indices_are_refused_or_harmless(data, n_rows, n_bytes, axis, inplace):
    X = data.draw(sparse_arrays(n_rows, ("csr", "csc", "coo", "bsr")))
    X.data = X.data.astype(float) if X.dtype.kind == "i" else X.data
    index = data.draw(choice(X.coords if X.format == "coo" else (X.indptr, X.indices)))
    if len(index):
        limits = np.iinfo(index.dtype)
        bad = choice([limits.min, limits.max, *X.shape]) | st.integers(-2, 400)
        index[data.draw(st.integers(0, len(index) - 1))] = data.draw(bad)
    factors, before = values(X.shape[axis]), X.data.copy()
    try:
        with grain(n_bytes):
            result = (scale_rows, scale_columns)[axis](X, factors, inplace=inplace)
    except ValueError as error:
        refusal = str(error)
    else:
        refusal, actual = None, stored(result)[0]
        X.data = before
        assert (stored(X)[1 + axis] >= 0).all()  # the oracle would wrap these around
        assert_same(actual, scaled(X, factors, axis))
    if refusal:
        assert "corrupt" in refusal
        assert_same(X.data, before)
