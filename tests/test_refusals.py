"""Bad input: a message that names the cause, and every argument unchanged."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.lib.stride_tricks import as_strided

from rowscale import center_and_rescale, rescale_data, scale_columns, scale_rows

from .support import ARRAY_FORMATS, assert_refused, sparse, values, weights

LARGE = 1_000_000  # enough for threads with the default settings
W = np.array([4.0, 9.0])


@pytest.fixture(params=[rescale_data, center_and_rescale])
def function(request):
    return request.param


@pytest.fixture(params=[np.array, sp.csr_array, sp.csc_matrix, sp.coo_array])
def X(request):
    return request.param([[1.0, 2.0], [3.0, 4.0]])


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("w", "message"),
    [
        (np.array([4.0]), "sample_weight has length 1, but X has 2 rows"),
        (np.ones(3), "sample_weight has length 3, but X has 2 rows"),
        (np.array([4.0, -9.0]), "sample_weight .* -9.0 at position 1"),
        ([4, -9], "sample_weight .* -9 at position 1"),
        (np.array([np.nan, 1.0]), "nan at position 0"),
        (np.array([1, np.inf], "f4"), "inf at position 1"),
        (-1, "not negative"),
        (np.array([4, 9j]), "sample_weight must be real"),
        (["4", "9"], "sample_weight must hold numbers"),
        ("49", "sample_weight must hold numbers"),
        ([4, None], "sample_weight must hold numbers"),
        (np.array([4, 9], "m8[s]"), "sample_weight must hold numbers"),
        ([[4], [9, 1]], "sample_weight is not a rectangular"),
        (np.ones((2, 2)), r"sample_weight must be 1-D .* \(2, 2\)"),
        (np.ones((1, 2)), r"sample_weight must be 1-D .* \(1, 2\)"),
        (
            np.ma.array(W, mask=[0, 1]),
            "sample_weight has a missing value at position 1",
        ),
        (sp.csr_array([[4], [9]]), "sample_weight must be dense"),
    ],
)
def test_bad_weights(function, X, w, message):
    assert_refused(message, function, X, np.ones(2), w, inplace=True)


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_a_bad_weight_last_in_a_large_input(function, bad, dtype):
    w = weights(LARGE, dtype)
    w[-1] = bad
    arguments = np.ones((LARGE, 2)), np.ones(LARGE), w
    assert_refused(f"position {LARGE - 1}$", function, *arguments, inplace=True)
    w[12345] = bad
    assert_refused("position 12345$", function, *arguments, inplace=True)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.ones(3), "X has 2 rows, but y has 3"),
        (np.ones(1), "X has 2 rows, but y has 1"),
        (np.ones((2, 1, 1)), "y must be 1-D or 2-D, but has 3"),
        (1.0, "y must be 1-D or 2-D, but has 0"),
        (np.array([1, 2]), "y has dtype int.*in place"),
        (np.array([1.0, 2.0], object), "y has dtype object.*in place"),
        (read_only(np.ones(2)), "y is read-only"),
        ([1.0, 2.0], "y is a list.*inplace=True"),
        (np.array(["a", "b"]), "y must hold numbers"),
        ({1: 2}, "y has the unsupported type builtins.dict"),
        (as_strided(np.ones(1), (2,), (0,)), "y overlaps itself"),
        (as_strided(np.ones(3), (2, 2), (8, 8)), "y overlaps itself"),
        (as_strided(np.ones(3), (2,), (4,)), "y overlaps itself"),
        (sp.lil_array(np.ones((2, 1))), "y is in LIL format.*tocsr"),
        (sp.dok_matrix(np.ones((2, 1))), "y is in DOK format.*tocsr"),
    ],
)
def test_bad_y_leaves_X_alone(function, X, y, message):
    assert_refused(message, function, X, y, W, inplace=True)


def test_bad_sparse_targets(function):
    X = sp.csr_array(np.eye(2, dtype=int))
    assert_refused("X has dtype int", function, X, np.ones(2), W, inplace=True)
    X = sp.csr_array(np.eye(2))
    read_only(X.data)
    assert_refused("X is read-only", function, X, np.ones(2), W, inplace=True)


def test_X_and_y_sharing_elements(function):
    X = np.array([[1.0, 2.0], [3.0, 4.0]])
    for y in (X[:, 1], X, X.T, X.ravel()[1:3], X.view("f4")[:, 1]):
        assert_refused("X and y overlap", function, X, y, W, inplace=True)
    X = sp.csr_array(X)
    assert_refused("X and y overlap", function, X, X.data[2:], W, inplace=True)
    X.indices = X.indices.astype("i8")
    y = X.indices.view("f8")[:2]
    assert_refused("y and the index arrays of X overlap", function, X, y, W, inplace=True)


def test_overlap_only_at_the_last_element_of_a_large_input(function):
    buffer = np.ones(3 * LARGE)
    X, y = buffer[: 2 * LARGE].reshape(-1, 2), buffer[2 * LARGE - 1 : -1]
    assert_refused("X and y overlap", function, X, y, weights(LARGE), inplace=True)


def test_one_file_mapped_twice(function, tmp_path):
    np.save(path := tmp_path / "table.npy", values((4, 3)))
    first, second = (np.load(path, mmap_mode="r+") for _ in range(2))
    assert_refused("X and y overlap", function, first, second[:, 1], 4, inplace=True)
    assert_refused("overlap", scale_rows, first[1:], 4, out=second[:-1])
    rescale_data(first[:, :2], second[:, 2], 4, inplace=True)
    np.testing.assert_array_equal(first, values((4, 3)) * 2)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.ones((2, 2)), "out must be a pair"),
        ((np.ones((2, 2)),), "out must be a pair"),
        ((np.ones((2, 2)), None), "out needs an array"),
        ((np.ones((2, 3)), np.ones(2)), r"out for X has shape \(2, 3\)"),
        ((np.ones((2, 2)), np.ones((2, 1))), "out for y has shape"),
        ((np.ones((2, 2)), np.ones(2, "f4")), "out for y has dtype float32"),
        ((np.ones((2, 2)), [1.0, 1.0]), "out for y must be an array"),
        ((np.ones((2, 2)), read_only(np.ones(2))), "out for y is read-only"),
        ((np.ones((2, 2)), np.ma.array(W, mask=[1, 0])), "same mask"),
        ((sp.csr_array(np.ones((2, 2))), np.ones(2)), "out for X must be an array"),
    ],
)
def test_out_that_does_not_match(function, out, message):
    assert_refused(message, function, values((2, 2)), values(2), W, out=out)


def test_out_that_overlaps(function):
    table, y, free = np.ones((3, 2)), np.ones(2), np.ones((2, 2))
    X = table[:2]
    for out, message in [
        ((table[1:], np.ones(2)), "out for X and X overlap"),
        ((X.T, np.ones(2)), "out for X and X overlap"),
        ((free, X[:, 0]), "out for y and X overlap"),
        ((free, y[::-1]), "out for y and y overlap"),
        ((free, free[0]), "out for X and out for y overlap"),
    ]:
        assert_refused(message, function, X, y, W, out=out)
    message = "out for X and sample_weight overlap"
    assert_refused(message, function, X, y, free[0], out=(free, np.ones(2)))


def test_out_with_inplace(function, X):
    out = X.copy(), np.ones(2)
    assert_refused("out cannot be combined", function, X, np.ones(2), W, True, out=out)
    assert_refused("out cannot be combined", scale_rows, X, W, inplace=True, out=out[0])


@pytest.mark.parametrize("format", ARRAY_FORMATS)
def test_sparse_out_needs_the_same_format_and_pattern(format):
    X = sparse((12, 12), format)
    other_format = sparse((12, 12), "csc" if format == "csr" else "csr")
    assert_refused("out for X has format", scale_rows, X, 2, out=other_format)
    assert_refused("out for X must be an array like", scale_rows, X, 2, out=X.toarray())
    out = X.copy()
    index = out.offsets if format == "dia" else out.col if format == "coo" else out.indices
    index[-1] -= 1
    assert_refused("same sparsity pattern", scale_rows, X, 2, out=out)


def test_bad_factors():
    X = np.ones((2, 3))
    assert_refused("factors has length 3, but X has 2 rows", scale_rows, X, [1, 2, 3])
    assert_refused("factors has length 1, but X has 3 columns", scale_columns, X, [1])
    assert_refused("1-D X is one column", scale_columns, np.ones(3), [1, 2, 3])
    assert_refused("factors has length 2, but X has 3", scale_columns, X, W, inplace=True)
    assert_refused("out for X and X overlap", scale_rows, X, W, out=X[::-1])
    assert_refused("out for X and factors overlap", scale_rows, X + 1, X.ravel()[:2], out=X)
    assert_refused("out for X has shape", scale_rows, X, W, out=np.ones((3, 2)))
    assert_refused("X is read-only", scale_rows, read_only(X + 1), W, inplace=True)
    assert_refused("factors must be real", scale_rows, X, 1j, inplace=True)
    assert_refused("factors must hold numbers", scale_rows, X, None, inplace=True)


@pytest.mark.parametrize("n_threads", [0, -1, 1.5, "2"])
def test_bad_thread_counts(n_threads):
    assert_refused("n_threads", scale_rows, np.ones(2), W, inplace=True, n_threads=n_threads)


@pytest.mark.parametrize("format", ["csr", "csc", "bsr"])
@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize(
    ("attribute", "corrupt", "message"),
    [
        ("indptr", lambda a: a[:-1], "indptr has length"),
        ("indptr", lambda a: a + 1, "indptr starts at 1"),
        ("indptr", lambda a: np.array([*a[:-1], a[-1] + 1]), "indptr ends at"),
        ("indptr", lambda a: np.array([*a[:-1], -1], a.dtype), "indptr decreases"),
        (
            "indptr",
            lambda a: np.array([0, 2**62, -(2**62) - 9, *a[3:]]),
            "indptr decreases",
        ),
        ("indptr", lambda a: a.astype(float), "indptr is not a 1-D array of integers"),
        ("indices", lambda a: a[:-1], "indptr ends at"),
        ("indices", lambda a: a[:, None], "indices is not a 1-D array"),
        ("data", lambda a: a[:-1], "indptr ends at"),
        ("data", lambda a: a[None], "data has . dimensions"),
        ("data", list, "data is not an array"),
    ],
)
def test_corrupt_structure(function, format, inplace, attribute, corrupt, message):
    X = sparse((12, 12), format)
    setattr(X, attribute, corrupt(getattr(X, attribute)))
    assert_refused(f"X is a corrupt.*{message}", function, X, np.ones(12), 4, inplace)


@pytest.mark.parametrize("format", ["csc", "coo"])
@pytest.mark.parametrize("dtype", ["i4", "i8"])
@pytest.mark.parametrize("bad", [-1, LARGE, "min", "max"])
def test_a_bad_index_last_in_a_large_input(function, format, dtype, bad):
    rows = np.arange(2 * LARGE, dtype=dtype) % LARGE
    X = sp.csc_array((np.ones(2 * LARGE), rows, np.array([0, LARGE, 2 * LARGE], dtype)))
    X = X.asformat(format)
    index = X.row if format == "coo" else X.indices
    index[-1] = getattr(np.iinfo(index.dtype), bad) if isinstance(bad, str) else bad
    message = f"index {index[-1]} at position {2 * LARGE - 1}, which is out of range"
    for inplace in (False, True):
        assert_refused(message, function, X, np.ones(LARGE), 4, inplace)


def test_a_bad_indptr_last_in_a_large_y():
    y = sp.csr_array(np.ones((2 * LARGE, 1)))
    y.indptr[-2] += 2
    message = f"y is a corrupt csr matrix: indptr decreases at position {2 * LARGE}"
    assert_refused(message, rescale_data, np.ones(2 * LARGE), y, 4, inplace=True)


def test_other_corrupt_formats():
    coo, dia, lil, bsr = (sparse((6, 6), format) for format in ("coo", "dia", "lil", "bsr"))
    coo.data, dia.offsets, bsr.data = coo.data[1:], dia.offsets[1:], np.ones((4, 4, 3))
    lil.rows[0].append(1)
    assert_refused(r"coords\[0\] has length", scale_rows, coo, 2, inplace=True)
    assert_refused("offsets has length", scale_rows, dia, 2, inplace=True)
    assert_refused("do not tile", scale_rows, bsr, 2, inplace=True)
    assert_refused("rows and data differ", scale_rows, lil, 2)


@pytest.mark.parametrize("link", ["hardlink_to", "symlink_to"])
def test_one_file_under_two_names(function, tmp_path, link):
    np.save(tmp_path / "a.npy", np.ones(4))
    getattr(tmp_path / "b.npy", link)(tmp_path / "a.npy")
    X, y = (np.load(tmp_path / name, mmap_mode="r+") for name in ("a.npy", "b.npy"))
    assert_refused("X and y overlap", function, X, y, 4, inplace=True)


@pytest.mark.parametrize("convert", [np.array, sp.csr_array])
def test_the_advice_on_making_out_works_for_integers(convert):
    X = convert([[1, 2], [3, 0]])
    assert_refused(r"make it with scale_rows\(X, 1\)", scale_rows, X, W, out=X.copy())
    assert scale_rows(X, W, out=scale_rows(X, 1))[1, 0] == 27
