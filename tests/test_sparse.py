import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.linear_model._base import _rescale_data

from rowscale import rescale_data, scale_columns, scale_rows

from .support import (
    ARRAY_FORMATS,
    FORMATS,
    MODES,
    assert_same,
    laid_out,
    options_for,
    scaled,
    sparse,
    stored,
    unchanged,
    values,
    weights,
)

SCALERS = [scale_rows, scale_columns]


def arrays_of(X):
    found = [x for x in vars(X).values() if isinstance(x, np.ndarray)]
    return found + list(getattr(X, "coords", ()))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("dtype", ["f8", "f4", "c16", "c8", "g", "i4", "?"])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_copy_keeps_class_and_pattern(format, kind, dtype, axis):
    X = sparse((30, 22), format, dtype, kind)
    factors = values(X.shape[axis])
    factors[3] = 0
    with unchanged(X):
        result = SCALERS[axis](X, factors)
    assert type(result) is type(X)
    assert_same(result, scaled(X, factors, axis))
    np.testing.assert_array_equal(stored(result)[1:], stored(X)[1:])
    assert not any(np.shares_memory(a, b) for a in arrays_of(X) for b in arrays_of(result))


@pytest.mark.parametrize("format", ARRAY_FORMATS)
@pytest.mark.parametrize("mode", ["inplace", "out"])
@pytest.mark.parametrize("dtype", ["f8", "f4", "c16"])
@pytest.mark.usefixtures("fine_grain")
def test_the_same_buffers_are_written(format, mode, dtype):
    X, y, w = sparse((60, 1200), format, dtype), sparse((60, 2), format), weights(60)
    expected = scaled(X, np.sqrt(w)), scaled(y, np.sqrt(w))
    options = options_for(mode, X, y)
    targets = options.get("out", (X, y))
    buffers = [target.data for target in targets]
    for index in arrays_of(X):
        index.flags.writeable = index is buffers[0]
    result = rescale_data(X, y, w, n_threads=3, **options)
    for k in range(2):
        assert result[k] is targets[k]
        assert result[k].data is buffers[k]
        assert_same(result[k], expected[k])


@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_matches_the_dia_product_and_scikit_learn(format, dtype):
    X, y = sparse((4000, 300), format, dtype), sparse((4000, 3), "csr", dtype)
    w = weights(4000, dtype)
    ours = rescale_data(X, y, w)
    diagonal = sp.dia_matrix((np.sqrt(w), 0), shape=(4000, 4000))
    for theirs in (_rescale_data(X, y, w), (diagonal @ X, diagonal @ y)):
        for k in range(2):
            assert_same(ours[k].toarray(), theirs[k].toarray())


def with_row_lengths(lengths, index="i4"):
    indptr = np.concatenate([[0], np.cumsum(lengths)])
    X = sp.csr_array((len(lengths), 50))
    X.data, X.indptr = values(indptr[-1]), indptr.astype(index)
    X.indices = np.random.default_rng(0).integers(50, size=indptr[-1]).astype(index)
    return X


# Either side of each reach, of a long segment, of a block and of a part.
LENGTHS = [0, 1, *(n + step for n in (8, 32, 192, 256) for step in (-1, 0, 1)), 70_000]


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("n_short_rows", [0, 3000])
@pytest.mark.parametrize("index", ["i4", "i8"])
def test_row_lengths_around_each_threshold(length, n_short_rows, index):
    rng = np.random.default_rng(length)
    lengths = rng.permutation([length] * 9 + [*rng.poisson(1, n_short_rows), 0, 5])
    for X in (with_row_lengths(lengths, index), with_row_lengths(lengths, index).T):
        for axis, function in enumerate(SCALERS):
            factors = values(X.shape[axis])
            expected = scaled(X, factors, axis)
            assert_same(function(X, factors, inplace=True), expected)


@pytest.mark.parametrize("n_rows", [131_072, 131_073, 1_572_864, 1_572_865])
@pytest.mark.parametrize("dtype", ["f8", "c8"])
@pytest.mark.parametrize("is_sorted", [True, False])
def test_gather_with_and_without_prefetching_and_bands(n_rows, dtype, is_sorted):
    rng = np.random.default_rng(0)
    columns = [rng.integers(n_rows, size=n) for n in (90_001, 0, 3, 40_000, 0)]
    indices = np.concatenate([np.sort(rows) if is_sorted else rows for rows in columns])
    indptr = np.cumsum([0, *map(len, columns)])
    X = sp.csc_matrix((values(len(indices), dtype), indices, indptr), shape=(n_rows, 5))
    expected = scaled(X, weights(n_rows))
    assert_same(scale_rows(X, weights(n_rows), inplace=True), expected)


@pytest.mark.parametrize("format", ["csr", "coo", "dok"])
def test_one_dimensional_arrays(format):
    X = sp.coo_array(np.array([1.0, 0, 2, 3])).asformat(format)
    for mode in MODES if format != "dok" else ["copy"]:
        y = X.copy()
        result = rescale_data(np.ones(4), y, [4, 1, 9, 0], **options_for(mode, np.ones(4), y))
        assert type(result[1]) is type(X)
        assert result[1].toarray().tolist() == [2, 0, 6, 0]
    assert scale_columns(X, [2]).toarray().tolist() == [2, 0, 4, 6]


def test_float32_stays_float32_with_float64_weights():
    X = sp.csc_array(np.array([[1, 2], [3, 4]], "f4"))
    result = rescale_data(X, None, np.array([4.0, 9.0]))[0]
    assert (type(result), result.dtype) == (sp.csc_array, np.float32)
    assert result.toarray().tolist() == [[2, 4], [9, 12]]


def test_sorting_a_copy_leaves_the_input_alone():
    X = sp.csr_array(([1.0, 2.0, 3.0], [1, 0, 1], [0, 2, 3]))
    result = scale_rows(X, [2, 3])
    with unchanged(X):
        result.sort_indices()
    assert result.data.tolist() == [4, 2, 9]


@pytest.mark.parametrize("mode", MODES)
def test_data_beyond_the_last_entry_is_left_alone(mode):
    X = sp.csr_array(np.eye(2))
    X.data, X.indices = np.array([1.0, 1.0, 5.0]), np.array([0, 1, -99])
    result = scale_columns(X, [2, 3], **options_for(mode, X))
    assert result.toarray().tolist() == [[2, 0], [0, 3]]
    assert X.data[2] == 5


@pytest.mark.parametrize("index", ["i2", "u4", ">i4"])
def test_index_dtypes_that_only_assignment_can_give(index):
    X = sparse((9, 9), "csc")
    expected = scaled(X, weights(9))
    X.indices, X.indptr = X.indices.astype(index), X.indptr.astype(index)
    scale_rows(X, weights(9), inplace=True)
    assert_same(X.data, expected)


@pytest.mark.parametrize("layout", ["F", "strided", "unaligned"])
@pytest.mark.parametrize("format", ["bsr", "dia"])
def test_data_of_several_dimensions_in_any_layout(format, layout):
    X = sparse((12, 10), format)
    X.data = laid_out(X.data, layout)
    expected = scaled(X, weights(12))
    assert_same(scale_rows(X, weights(12)), expected)
    assert_same(scale_rows(X, weights(12), inplace=True), expected)


@pytest.mark.parametrize("width", [2, 3, 5])
def test_dia_padding_keeps_its_values(width):
    X = sp.dia_array((np.ones((3, width)), [-1, 1, 40]), shape=(3, 3))
    expected = np.array([[3, 4, 1, 1, 1], [1, 2, 3, 1, 1], [1] * 5], float)[:, :width]
    assert_same(scale_rows(X, [2, 3, 4]).data, expected)
    assert_same(scale_rows(X, [2, 3, 4], inplace=True).data, expected)


def test_factors_may_be_the_data_itself():
    X = sp.csr_array(np.fliplr(np.diag([2.0, 3.0, 4.0])))
    assert scale_columns(X, X.data, inplace=True).data.tolist() == [8, 9, 8]
